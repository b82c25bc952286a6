//! Text that may be stored, and must never be shown.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MASK: &str = "[secret]";
/// Masking anything shorter, such as `1`, would garble a message, and so give the secret away.
const SHORTEST: usize = 4;

/// It serialises as it is, for storage, but has no `Display`, and hides from `Debug`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The bytes that it stands for as base64, which may be wrapped into lines.
    pub fn decoded(&self) -> Option<Vec<u8>> {
        STANDARD.decode(String::from_iter(self.0.split_ascii_whitespace())).ok()
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks the given secrets in text from elsewhere, such as a container's log. It works line by
/// line, so that a log cut in the middle of a key is masked too.
pub fn scrub<'a>(text: &str, secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    scrub_after(0, text, secrets)
}

/// Like [`scrub`], for the first lines that are read of a log's end. The container runtime stores a long line in
/// parts, and a read may begin at any of them, and so with the rest of a secret.
pub fn scrub_from_midway(text: &str, secrets: &[Secret]) -> String {
    let rests = lines(secrets).flat_map(|line| line.char_indices().map(move |(at, _)| &line[at..]));
    let longest = rests.filter(|rest| rest.len() >= SHORTEST && text.starts_with(rest)).map(str::len).max();
    scrub_after(longest.unwrap_or(0), text, secrets)
}

fn lines<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> impl Iterator<Item = &'a str> {
    let lines = secrets.into_iter().flat_map(|secret| secret.0.lines());
    lines.map(str::trim).filter(|line| line.len() >= SHORTEST)
}

/// Masks the first `hidden_bytes` of the text, and the secrets anywhere in it.
fn scrub_after<'a>(hidden_bytes: usize, text: &str, secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    let mut hidden = vec![false; text.len()];
    hidden[..hidden_bytes].fill(true);
    for line in lines(secrets) {
        for (start, _) in text.match_indices(line) {
            hidden[start..start + line.len()].fill(true);
        }
    }
    let mut scrubbed = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        if !hidden[at] {
            scrubbed.push(c);
        } else if at == 0 || !hidden[at - 1] {
            scrubbed.push_str(MASK);
        }
    }
    scrubbed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_partial_secrets_are_masked() {
        let secrets = ["hunter", "hunter2", "line one\nline two", "", "secret"].map(Secret::from);
        assert_eq!(scrub("pw=hunter2; line two; ok", &secrets), "pw=[secret]; [secret]; ok");
        assert_eq!(format!("{:?}", secrets[0]), MASK);
    }

    #[test]
    fn only_the_start_of_a_read_is_taken_for_the_rest_of_a_secret() {
        let secrets = ["pässword-one", "word"].map(Secret::from);
        assert_eq!(scrub_from_midway("ässword-one, word\n-one", &secrets), "[secret], [secret]\n-one");
        assert_eq!(scrub_from_midway("one more", &secrets), "one more");
    }
}
