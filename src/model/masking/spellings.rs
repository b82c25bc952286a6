//! The encodings in which programs commonly print a value.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Libraries differ in what else they leave as it is.
const ESCAPED_IN_URLS: [&AsciiSet; 4] = [
    RESERVED,
    // Python's `quote`.
    &RESERVED.remove(b'/'),
    // JavaScript's `encodeURIComponent`.
    &RESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
    // Go's user information.
    &RESERVED.remove(b'$').remove(b'&').remove(b'+').remove(b',').remove(b';').remove(b'='),
];
/// A shorter stretch of base64 could turn up by chance.
const SHORTEST_BASE64: usize = 7;

pub(super) fn of(value: &str) -> Vec<String> {
    let escaped = [in_urls(value), in_strings(value), in_html(value), in_shells(value)].concat();
    [in_base64(value), in_hex(value), in_wrapped_lines(value), escaped].concat()
}

/// The lines that `base64`, `openssl base64` and `xxd -p` print, for a log that is read one line at a time.
fn in_wrapped_lines(value: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for printed in [value.to_owned(), format!("{value}\n")] {
        let base64 = STANDARD.encode(&printed);
        for (encoded, width) in [(&base64, 76), (&base64, 64), (&hex(&printed), 60)] {
            if encoded.len() > width {
                let chunks = encoded.as_bytes().chunks(width).filter(|chunk| chunk.len() >= SHORTEST_BASE64);
                lines.extend(chunks.map(|chunk| String::from_utf8_lossy(chunk).into_owned()));
            }
        }
    }
    lines
}

/// Inside longer text, as in HTTP's basic authentication, a value may begin at any of a group's three bytes. The
/// characters at its ends then depend on its neighbours, and are left out.
fn in_base64(value: &str) -> Vec<String> {
    let mut spellings = vec![STANDARD.encode(value)];
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for (bytes_before, mixed_characters) in [(0, 0), (1, 2), (2, 3)] {
            let mut encoded = engine.encode([&[0; 2][..bytes_before], value.as_bytes()].concat());
            if !(bytes_before + value.len()).is_multiple_of(3) {
                encoded.pop();
            }
            let own = encoded.get(mixed_characters..).filter(|own| own.len() >= SHORTEST_BASE64);
            spellings.extend(own.map(String::from));
        }
    }
    spellings
}

fn in_hex(value: &str) -> Vec<String> {
    let lower = hex(value);
    vec![lower.to_uppercase(), lower]
}

fn hex(value: &str) -> String {
    String::from_iter(value.bytes().map(|byte| format!("{byte:02x}")))
}

fn in_urls(value: &str) -> Vec<String> {
    let encoded = ESCAPED_IN_URLS.map(|escaped| utf8_percent_encode(value, escaped).to_string());
    encoded.into_iter().flat_map(|url| [url.replace("%20", "+"), url]).collect()
}

/// As JSON, and as the debug output of most languages, has it between the quotes.
fn in_strings(value: &str) -> Vec<String> {
    let quoted = serde_json::json!(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let escaping = |is_escaped: fn(char) -> bool| -> String {
        let escape =
            |c: char| String::from_iter(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        json.chars().map(|c| if is_escaped(c) { escape(c) } else { c.to_string() }).collect()
    };
    let by_python = escaping(|c| !c.is_ascii());
    let by_php = by_python.replace('/', "\\/");
    let by_go = escaping(|c| "<>&".contains(c));
    let in_single_quotes = json.replace("\\\"", "\"").replace('\'', "\\'");
    vec![json.to_owned(), by_python, by_php, by_go, in_single_quotes]
}

fn in_html(value: &str) -> Vec<String> {
    let text = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let attribute = text.replace('"', "&quot;");
    vec![text, attribute.replace('\'', "&#39;"), attribute.replace('\'', "&#x27;")]
}

/// As `set` and `set -x` have it between single quotes.
fn in_shells(value: &str) -> Vec<String> {
    vec![value.replace('\'', r"'\''"), value.replace('\'', r#"'"'"'"#)]
}
