use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::prelude::*;

use super::*;

fn masked(text: &str, secret: &str) -> String {
    mask(text, &[secret.into()])
}

#[test]
fn overlapping_and_partial_secrets_are_masked() {
    let secrets = ["hunter", "hunter2", "line one\nline two", "", "secret"].map(Secret::from);
    assert_eq!(mask("pw=hunter2; line two; ok", &secrets), "pw=[secret]; [secret]; ok");
    assert_eq!(format!("{:?}", secrets[0]), MASK);
}

#[test]
fn only_the_start_of_a_read_is_taken_for_the_rest_of_a_secret() {
    let secrets = ["pässword-one", "word"].map(Secret::from);
    assert_eq!(mask_from_midway("ässword-one, word\n-one", &secrets), "[secret], [secret]\n-one");
    assert_eq!(mask_from_midway("one more", &secrets), "one more");
}

#[test]
fn the_credential_in_a_secret_is_masked_on_its_own() {
    let cases = [
        ("postgres://shop:tulips@db:5432/orders?sslmode=require", "tulips"),
        ("redis://:tu%40li%2Fps@cache", "tu@li/ps"),
        ("amqp://shop:tu@li/ps@broker/orders", "tu@li/ps"),
        ("shop:tulips@tcp(db:3306)/orders", "tulips"),
        ("jdbc:mysql://db/orders?user=shop&password=tulips&ssl=true", "tulips"),
        ("host=db user=shop password=tulips dbname=orders", "tulips"),
        ("Server=db;User Id=shop;Password=two tulips;Encrypt=true", "two tulips"),
        ("AccountName=shop;AccountKey=dHVsaXBz+/9==;Suffix=net", "dHVsaXBz+/9=="),
        ("https://hooks.example.com/services/T0001/x9Yq2LmN8pQr4StU7vWz", "x9Yq2LmN8pQr4StU7vWz"),
        ("DB_HOST=db\nDB_PASSWORD=tulips\n", "tulips"),
        ("export DB_PASS='two tulips' # ours\nA=1", "two tulips"),
        ("A=1\r\nSMTP_PASSWORD_2=tu;li ps\r\n", "tu;li ps"),
        (r#"{"user": "shop", "api_key": "tu\"lips", "region": "north"}"#, "tu\"lips"),
        ("production:\n  clientSecret: tulips # ours\n", "tulips"),
        ("<db>\n<password>tulips</password>\n</db>", "tulips"),
        ("$config = ['password' => 'tulips'];", "tulips"),
        ("port 6379\nrequirepass tulips\n", "tulips"),
        ("machine example.com login shop password tulips", "tulips"),
        ("db:5432:orders:shop:tulips", "tulips"),
        ("Bearer tulips.42", "tulips.42"),
        ("Basic c2hvcDp0dWxpcHM=", "tulips"),
        (r#"{"auths": {"r.test": {"auth": "c2hvcDp0dWxpcHM="}}}"#, "tulips"),
        ("Authorization: Bearer tulips.42", "tulips.42"),
    ];
    for (secret, credential) in cases {
        assert_eq!(masked(&format!("denied for <{credential}>"), secret), "denied for <[secret]>", "{secret}");
    }
}

#[test]
fn the_ordinary_words_of_a_secret_are_not() {
    let secret = "[default]\nproduction:\n  url: postgres://shop:tulips@localhost:5432/orders?sslmode=require\n  \
                  sort_key: name\n  auth: basic\n  use_token: true\n  token_url: https://login.example.com\n  \
                  password_file: /run/password\n  key: /etc/tls/server.pem\n  bypass: cache\n  \
                  host: orders-primary-north-01.example.com\n  from: mailto:orders@example.com\n";
    let text = "production: shop can't reach postgres at localhost:5432, orders-primary-north-01.example.com or \
                https://login.example.com [default]; basic auth is true, so require a name in /run/password, \
                /etc/tls/server.pem or the cache";
    assert_eq!(masked(text, secret), text);
}

#[test]
fn a_value_is_masked_in_the_usual_encodings() {
    let secret = "mysql://shop:t%C3%BC%20li%2Fp%26s%22%21@db";
    let spellings = [
        "tü li/p&s\"!",
        "t%C3%BC+li%2Fp%26s%22%21",
        "t%C3%BC%20li/p%26s%22%21",
        "t%C3%BC%20li%2Fp%26s%22!",
        r#"tü li/p&s\"!"#,
        r#"t\u00fc li\/p&s\"!"#,
        r#"tü li/p\u0026s\"!"#,
        "tü li/p&amp;s&quot;!",
        "74c3bc206c692f7026732221",
        "dMO8IGxpL3AmcyIh",
    ];
    for spelling in spellings {
        assert_eq!(masked(&format!("got {spelling}."), secret), "got [secret].", "{spelling}");
    }
    assert_eq!(masked(r#"{"key": "first\nsecond"}"#, "first\nsecond\n"), r#"{"key": "[secret]"}"#);
}

#[test]
fn a_value_is_masked_in_a_shells_quotes() {
    assert_eq!(masked(r#"PW='tu'"'"'lips' PW='tu'\''lips'"#, "tu'lips"), "PW='[secret]' PW='[secret]'");
}

#[test]
fn what_an_encoder_has_wrapped_is_masked_and_keeps_its_lines() {
    let secret = "thirty-four tulips in a long, long row";
    let lines = ["7468697274792d666f75722074756c69707320696e2061206c6f6e672c20", "6c6f6e6720726f77"];
    assert_eq!(masked(&format!("a\n{}\n{}\n\nb\n", lines[0], lines[1]), secret), "a\n[secret]\n[secret]\n\nb\n");
    assert_eq!(lines.map(|line| masked(line, secret)), [MASK; 2]);
    // Within longer text, the break may fall anywhere.
    assert_eq!(masked("QT0xIFBXPXR1bG\nlwcy00MiBCPTI=", "tulips-42"), "QT0xIFBXPX[secret]\n[secret]iBCPTI=");
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn base64_of_any_text_around_a_secret_keeps_little_of_it(
        user in "[a-z]{0,9}", password in "[ -~]{4}[a-z]{8,20}[!-~]", rest in "[a-z]{0,5}",
    ) {
        let encoded = STANDARD.encode(format!("{user}:{password}{rest}"));
        let shown = masked(&encoded, &password).replace(MASK, "");
        prop_assert!(encoded.len() - shown.len() >= password.len(), "{encoded} as {shown}");
    }

    #[test]
    fn no_secret_makes_it_panic_or_shows_whole(secret in "[a-zé=:@'\"%<> \\\\/]{0,12}(password|key)[=:> ]\\PC{0,20}") {
        let shown = masked(&format!("a {secret} b"), &secret);
        prop_assert!(!shown.contains(secret.trim()));
    }
}
