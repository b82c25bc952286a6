//! Finds `${NAME}` and `${NAME:fallback}` in text. All else, the shell's forms too, is plain text.

/// A longer fallback is taken for plain text, which keeps the search for its end linear.
const MAX_FALLBACK_BYTES: usize = 2048;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable { name: &'a str, fallback: Option<&'a str>, written: &'a str },
}

pub fn pieces(mut text: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let (piece, length) = first_piece(text);
        text = &text[length..];
        Some(piece)
    })
}

/// The piece that the text begins with, and its length in bytes.
fn first_piece(text: &str) -> (Piece<'_>, usize) {
    let plain = |length: usize| (Piece::Text(&text[..length]), length);
    match text.find('$') {
        None => plain(text.len()),
        Some(0) if text.starts_with("$$") => plain(2),
        Some(0) => variable(text).unwrap_or_else(|| plain(1)),
        Some(dollar) => plain(dollar),
    }
}

fn variable(text: &str) -> Option<(Piece<'_>, usize)> {
    let inside = text.strip_prefix("${")?;
    let (name, rest) = inside.split_at(inside.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))?);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        return None;
    }
    let fallback = match rest.strip_prefix(':') {
        // `${X:-y}` and `${X-a:b}` are the shell's.
        Some(rest) if rest.starts_with(['-', '=', '?', '+']) || name.contains('-') => return None,
        Some(rest) => Some(&rest[..closing_brace(rest)?]),
        None if rest.starts_with('}') => None,
        None => return None,
    };
    let length = "${}".len() + name.len() + fallback.map_or(0, |fallback| fallback.len() + 1);
    Some((Piece::Variable { name, fallback, written: &text[..length] }, length))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    for (at, byte) in text.bytes().take(MAX_FALLBACK_BYTES).enumerate() {
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]
        #[test]
        fn no_text_is_lost(text in r"(\$|\{|\}|:|-|A|é|\$\{A){0,12}") {
            let written = pieces(&text).map(|(Piece::Text(text) | Piece::Variable { written: text, .. })| text);
            let again: String = written.collect();
            prop_assert_eq!(again, text);
        }
    }
}
