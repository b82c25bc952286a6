use super::*;

const CLEAN: &str = "\
tenant: {id: acme}
services:
  - id: web
    image: web:1
    config_files:
      - path: /etc/motd
        content: |
          привет 商店
";

fn services(text: impl AsRef<[u8]>) -> Vec<Service> {
    read(text.as_ref()).unwrap().into_iter().flat_map(|document| document.services).collect()
}

fn error(text: &str) -> String {
    read(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn files_read_alike_however_they_are_saved() {
    let clean = services(CLEAN);
    assert_eq!(clean[0].config_files[0].content.expose(), "привет 商店\n");
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = serde_json::json!({"tenant": {"id": "acme"}, "services": clean});
    let tabbed = serde_json::to_string_pretty(&json).unwrap().replace("  ", "\t");
    assert_eq!(services(format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"))), clean);
    assert_eq!(services(format!("# note\n---\n---\n{CLEAN}...\n---\n")), clean);
    assert_eq!(services(format!("{CLEAN}    replicas: \"1\"\n    kind:\n")), clean);
    assert_eq!(services(utf16), clean);
    assert_eq!(services(json.to_string()), clean);
    assert_eq!(services(tabbed), clean);
}

#[test]
fn bytes_that_are_no_text_are_refused() {
    let error = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
    assert_eq!(decode(b"\xfe\xff\0a").unwrap(), "a");
    assert_eq!(error(b"a\n\xef\xbf\xbd\ncaf\xe9\n"), "line 3: this is not UTF-8; save the file as UTF-8");
    // Half of a surrogate pair, and half of a unit.
    assert_eq!(error(b"\xff\xfe\0\xd8a\0"), "line 1: the file is not valid UTF-16");
    assert_eq!(error(b"\xff\xfea\0b"), "line 1: the file is not valid UTF-16");
}

#[test]
fn anchors_merge_and_a_later_document_keeps_the_tenant() {
    let text = "tenant: {id: acme}\nx-base: &base {image: a, replicas: 3}\nservices:\n\
                - {<<: *base, id: one, replicas: 2}\n\
                ---\nservices: [{id: two, image: b, env: , probes: }]\n";
    let documents = read(text.as_bytes()).unwrap();
    assert_eq!((documents[0].services[0].replicas.get(), documents[0].services[0].image.as_deref()), (2, Some("a")));
    assert_eq!(&*documents[1].tenant.id, "acme");
}

#[test]
fn unquoted_values_are_kept_as_typed() {
    let typed = ["007", "1.10", "true", "no", "0x1F", "1e3", "2024-01-02", "12:30", ""];
    let env: String =
        typed.iter().enumerate().map(|(at, value)| format!("  - name: V{at}\n    value: {value}\n")).collect();
    let service =
        &services(format!("services:\n- id: 42\n  image: a\n  version: 1.0\n  args: [-p, 80]\n  env:\n{env}"))[0];
    assert_eq!(service.env.iter().map(|variable| variable.value.expose()).collect::<Vec<_>>(), typed);
    assert_eq!((&*service.id, service.version.as_deref(), &*service.args[1]), ("42", Some("1.0"), "80"));
}

#[test]
fn a_mistake_names_its_line_and_field() {
    let second = |fields: &str| error(&format!("{CLEAN}---\nservices:\n  - id: api\n    image: a\n{fields}"));
    assert_eq!(second("    replica: 2\n"), "line 13: services[0].replica: unknown key; did you mean `replicas`?");
    assert_eq!(second("    replicas: two\n"), "line 13: services[0].replicas: expected a whole number");
    assert_eq!(second("    command: run\n"), "line 13: services[0].command: expected a list");
    assert_eq!(
        second("    ports:\n      - port: 70000\n"),
        "line 14: services[0].ports[0].port: 70000 is not between 1 and 65535"
    );
    assert_eq!(
        second("    ports:\n      - port: 1\n      - port: 1\n"),
        "line 15: services[0].ports[1]: an earlier entry has the same port"
    );
    assert_eq!(second("  - id: web\n"), "line 13: services[1].id: web is defined twice");
    assert_eq!(second("  - id: db\n"), "line 13: services[1].image: a workload needs an image");
    assert_eq!(error("\nservice: []\n"), "line 2: service: unknown key; did you mean `services`?");
    assert!(error("services:\n  - id: [\n").starts_with("line "));
    assert_eq!(error("# nothing\n"), "line 1: the file defines nothing");
}

#[test]
fn text_that_needs_quotes_is_told_so() {
    for schedule in ["*/5 * * * *", "* * * * *", "@daily"] {
        let message = error(&format!("services:\n  - id: a\n    schedule: {schedule}\n"));
        assert!(message.starts_with("line 3: ") && message.ends_with("needs quotes"), "{message}");
    }
}

#[test]
fn a_mistake_beside_a_secret_does_not_show_it() {
    let message = error("services:\n- {id: a, image: a, env: [{name: A, value: hunter2, secret: maybe}]}\n");
    assert_eq!(message, "line 2: services[0].env[0].secret: expected true or false");
}

#[test]
fn oversized_files_are_refused() {
    let mut bomb = String::from("x-0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    for level in 1..20 {
        bomb += &format!("x-{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    }
    assert!(error(&bomb).contains("aliases expanded"));
    assert!(error(&" ".repeat(MAX_BYTES + 1)).contains("8 MiB"));
    assert!(error(&format!("x-a: {}{}", "[".repeat(100), "]".repeat(100))).contains("32 deep"));
}
