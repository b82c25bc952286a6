//! Finds the credentials in a line of a secret, such as a URL's password, and leaves out its hosts, users and flags.

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;

/// No credential is longer, and this keeps the search linear.
const LONGEST: usize = 4096;
/// Letters and digits in a row that no word or host name has.
const SHORTEST_RANDOM_RUN: usize = 16;

/// How the name of a setting ends whose value is a credential.
const CREDENTIAL_ENDINGS: [&str; 13] = [
    "password",
    "passwd",
    "passphrase",
    "requirepass",
    "pwd",
    "secret",
    "token",
    "apikey",
    "secretkey",
    "privatekey",
    "accesskey",
    "credential",
    "credentials",
];
/// The last words of names whose value may also be an ordinary one, as in `sort_key: name` or `auth: basic`.
const AMBIGUOUS_WORDS: [&str; 7] = ["key", "auth", "authorization", "sig", "signature", "salt", "pin"];
const NO_VALUE: [&str; 7] = ["true", "false", "null", "none", "required", "disabled", "enabled"];

pub(super) fn find(line: &str) -> Vec<String> {
    let mut found = Vec::new();
    found.extend(line.split_whitespace().flat_map(in_url));
    found.extend(assigned(line));
    found.extend(after_a_word(line));
    found.extend(in_pgpass(line));
    found.extend(random_tokens(line));
    found.retain(|value| !NO_VALUE.iter().any(|word| value.eq_ignore_ascii_case(word)));
    found.extend(["Bearer ", "Basic "].iter().filter_map(|scheme| line.trim().strip_prefix(scheme)));
    let passwords = Vec::from_iter(found.iter().filter_map(|value| in_basic_login(value)));
    found.into_iter().flat_map(as_programs_read_it).chain(passwords).collect()
}

/// The password of `user:password` in base64, as HTTP and Docker's `auth` have it.
fn in_basic_login(value: &str) -> Option<String> {
    let login = String::from_utf8(STANDARD.decode(value).ok()?).ok()?;
    Some(login.split_once(':')?.1.to_owned())
}

/// The value as it is written, and with the escapes of a URL or of a JSON string resolved.
fn as_programs_read_it(value: &str) -> Vec<String> {
    let mut values = vec![value.to_owned()];
    values.extend(percent_decode_str(value).decode_utf8().ok().map(String::from));
    values.extend(serde_json::from_str::<String>(&format!("\"{value}\"")).ok());
    values.dedup();
    values
}

/// The password of `scheme://user:password@host`, or of `user:password@host`. It may have an `@` itself, and so may
/// the rest of the URL, so both ends are tried.
fn in_url(word: &str) -> Vec<&str> {
    let after_scheme = word.split_once("://").map_or(word, |(_, rest)| rest);
    let user_infos = [after_scheme.split_once('@'), after_scheme.rsplit_once('@')].into_iter().flatten();
    let logins = user_infos.filter_map(|(user_info, _)| user_info.split_once(':'));
    logins.filter(|(user, _)| !user.contains('/') && *user != "mailto").map(|(_, password)| password).collect()
}

/// The values in `NAME=value`, `name: value`, `"name": "value"`, `'name' => 'value'` and `<name>value</name>`.
fn assigned(line: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for (at, separator) in line.match_indices(['=', ':', '>']) {
        let before = line[..at].trim_end_matches([' ', '\t', '"', '\'', ']']);
        let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).next().unwrap_or_default();
        let after = &line[at + 1..];
        let after = if separator == "=" { after.strip_prefix('>').unwrap_or(after) } else { after };
        let rest = &after[..after.floor_char_boundary(LONGEST)];
        match sensitivity(name) {
            Sensitivity::None => {}
            Sensitivity::Credential => found.extend(values_at(rest)),
            Sensitivity::Ambiguous => found.extend(values_at(rest).into_iter().filter(|value| !is_word(value))),
        }
    }
    found
}

/// A value without quotes may run to the end of the line, or to the next setting in it, so both count.
fn values_at(text: &str) -> Vec<&str> {
    let text = text.trim();
    if let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        let inside = &text[1..];
        let mut ends = inside.match_indices(quote).map(|(at, _)| at);
        return vec![&inside[..ends.find(|&at| !inside[..at].ends_with('\\')).unwrap_or(inside.len())]];
    }
    let text = ["Bearer ", "Basic "].iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
    let first = text.split([' ', ';', '&', ',', '<', '"']).next().unwrap_or_default();
    vec![text, first, text.split(';').next().unwrap_or_default(), text.split(" #").next().unwrap_or_default()]
}

/// The values in `requirepass value`, `--password value`, and the lines of a `.netrc`.
fn after_a_word(line: &str) -> Vec<&str> {
    let words = Vec::from_iter(line.split_whitespace());
    let is_setting = words.len() == 2 || words.first() == Some(&"machine");
    let names_credential =
        |word: &str| (is_setting || word.starts_with("--")) && sensitivity(word) == Sensitivity::Credential;
    words.windows(2).filter(|pair| names_credential(pair[0])).flat_map(|pair| values_at(pair[1])).collect()
}

/// The last field of `host:port:database:user:password`.
fn in_pgpass(line: &str) -> Option<&str> {
    match Vec::from_iter(line.trim().splitn(5, ':'))[..] {
        [_, port, _, _, password] if port == "*" || port.parse::<u16>().is_ok() => Some(password),
        _ => None,
    }
}

/// What was plainly generated is a credential wherever it stands, as in the path of a webhook.
fn random_tokens(line: &str) -> impl Iterator<Item = &str> {
    let is_random = |run: &str| {
        run.len() >= SHORTEST_RANDOM_RUN
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    let tokens = line.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c));
    tokens.filter(move |token| token.len() <= LONGEST && token.split(['_', '-', '+']).any(is_random))
}

#[derive(PartialEq)]
enum Sensitivity {
    None,
    Ambiguous,
    Credential,
}

/// It goes by the end of the name, so that `token_url` and `password_file` are none.
fn sensitivity(name: &str) -> Sensitivity {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let letters = name.replace(['_', '-', '.'], "").to_ascii_lowercase();
    let last_word = last_word(name).to_ascii_lowercase();
    if CREDENTIAL_ENDINGS.iter().any(|ending| letters.ends_with(ending)) || matches!(&*last_word, "pass" | "pw") {
        Sensitivity::Credential
    } else if AMBIGUOUS_WORDS.contains(&&*last_word) || letters.ends_with("keybase") {
        Sensitivity::Ambiguous
    } else {
        Sensitivity::None
    }
}

/// Of `API_KEY`, `api-key` or `AccountKey`.
fn last_word(name: &str) -> &str {
    let word = name.rsplit(['_', '-', '.']).next().unwrap_or_default();
    let is_camel_case = word.ends_with(|c: char| c.is_ascii_lowercase());
    word.rfind(|c: char| c.is_ascii_uppercase()).filter(|_| is_camel_case).map_or(word, |at| &word[at..])
}

fn is_word(value: &str) -> bool {
    let is_path = value.starts_with('/') && value.contains('.');
    is_path || (value.len() < SHORTEST_RANDOM_RUN && value.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c)))
}
