use serde_json::Value;

use super::*;

/// Releases as format 1 stored them. Ledgers hold such releases for good, so these files never change.
const FORMAT_1: [&str; 4] = [
    include_str!("golden/format-1/stateless.json"),
    include_str!("golden/format-1/stateful.json"),
    include_str!("golden/format-1/third-party-addresses.json"),
    include_str!("golden/format-1/third-party-domain.json"),
];

const FORMAT_2: [&str; 2] =
    [include_str!("golden/format-2/stateful.json"), include_str!("golden/format-2/options.json")];

#[test]
fn a_release_of_any_format_is_written_back_as_it_was_read() {
    for text in FORMAT_1.into_iter().chain(FORMAT_2) {
        let release: Release = serde_json::from_str(text).unwrap();
        let stored: Value = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_value(&release).unwrap(), stored);
    }
}

#[test]
fn an_outline_holds_nothing_that_can_be_large_or_secret() {
    let release: Release = serde_json::from_str(FORMAT_1[0]).unwrap();
    let whole = serde_json::to_string(&release).unwrap();
    let outline = serde_json::to_string(&release.outline()).unwrap();
    let dropped = [
        ("the template", "containers"),
        ("a secret", "hunter2"),
        ("a variable", "EMPTY"),
        ("a file", "run.sh"),
        ("the command", "serve"),
        ("an argument", "--password"),
        ("a probe's command", "check"),
        ("a plugin's variable", "another"),
        ("a plugin's config", "level"),
        ("a certificate", "the chain"),
        ("a private key", "the key"),
        ("an annotation", "snippet"),
        ("the version", "1.2"),
        ("a key of `configs`", "hostname"),
    ];
    for (what, text) in dropped {
        assert!(whole.contains(text), "the release lacks {what}");
        assert!(!outline.contains(text), "the outline holds {what}");
    }
}

#[test]
fn the_order_in_which_secrets_are_sealed_never_changes() {
    let order = |text| {
        let secrets = serde_json::from_str::<Release>(text).unwrap().take_secrets();
        Vec::from_iter(secrets.iter().map(|secret| secret.expose())).join("|")
    };
    assert_eq!(order(FORMAT_1[0]), "|hunter2||hunter2||another|hunter2||hunter2|hunter2|another|the key");
    assert_eq!(order(FORMAT_2[1]), "hunter2|https://u:|@hunter2|aHVudGVyMg==|aHVudGVyMg==|hunter2|https://u:|@hunter2");
}

#[test]
fn pods_with_a_limit_on_storage_settle_until_the_kubelet_has_looked() {
    let seconds = |fields: &str| {
        let file = format!("services: [{{id: a, image: a, {fields}}}]");
        crate::testing::release(&crate::testing::definitions(&file)[0]).settling_time().as_secs()
    };
    let limited = "resources: {ephemeral-storage: 1Mi}";
    assert_eq!([seconds(""), seconds(limited), seconds(&format!("{limited}, settle_seconds: 3"))], [10, 25, 3]);
}
