//! Refuses `${NAME:text}` where nobody has said what it is. It may be a variable with a fallback, another program's
//! placeholder such as `${env:TOKEN}`, or a part of a password. Expansion would change the last two.

use std::fmt::Display;

use super::expand::{Piece, pieces};
use crate::model::{
    definition::{EnvVar, Mistake, Service},
    keyring::Opener,
    secret::Secret,
};

type Checked = Result<(), Mistake>;

/// A value that can't be opened here is checked by the task that opens it.
pub fn check(service: &Service, opener: Opener) -> Checked {
    if service.expand.is_some() {
        return Ok(());
    }
    for (at, file) in service.config_files.iter().enumerate() {
        if file.expand.is_none() && !file.base64 {
            check_value(format_args!("config_files[{at}].content"), &file.content, file.sealed, opener)
                .map_err(|mistake| named(mistake, &file.path))?;
        }
    }
    check_env("env", &service.env, opener)?;
    check_words("command", &service.command)?;
    check_words("args", &service.args)?;
    check_words("release_command", &service.release_command)?;
    check_words("check_command", &service.check_command)?;
    for (at, plugin) in service.plugins.iter().enumerate() {
        check_env(&format!("plugins[{at}].env"), &plugin.env, opener)?;
        check_words(&format!("plugins[{at}].command"), &plugin.command)?;
        check_words(&format!("plugins[{at}].args"), &plugin.args)?;
    }
    Ok(())
}

pub fn check_env(field: &str, env: &[EnvVar], opener: Opener) -> Checked {
    for (at, variable) in env.iter().enumerate().filter(|(_, variable)| variable.expand.is_none()) {
        check_value(format_args!("{field}[{at}].value"), &variable.value, variable.sealed, opener)
            .map_err(|mistake| named(mistake, &variable.name))?;
    }
    Ok(())
}

/// A position finds the line of a file, and only a name finds a row in SQL.
fn named(mistake: Mistake, name: impl Display) -> Mistake {
    Mistake::new(mistake.field, format_args!("{name}: {}", mistake.reason))
}

fn check_words(field: &str, words: &[String]) -> Checked {
    words.iter().enumerate().try_for_each(|(at, word)| refuse(format_args!("{field}[{at}]"), word))
}

fn check_value(field: impl Display, value: &Secret, is_sealed: bool, opener: Opener) -> Checked {
    opener.read(value, is_sealed).map_or(Ok(()), |text| refuse(field, text.expose()))
}

/// The mistake names the line, and quotes nothing.
pub(super) fn refuse(field: impl Display, text: &str) -> Checked {
    let mut line = 1;
    for piece in pieces(text) {
        match piece {
            Piece::Text(text) => line += text.matches('\n').count(),
            Piece::Variable { fallback: None, .. } => {}
            Piece::Variable { fallback: Some(_), .. } => {
                let place = if text.trim_end().contains('\n') { format!(" in its line {line}") } else { String::new() };
                let reason = format!(
                    "`${{NAME:text}}`{place} is ambiguous: set `expand: false` to keep it as written, or \
                     `expand: true` if the text is the variable's fallback. A variable, a file and the service each \
                     take that key"
                );
                return Err(Mistake::new(field, reason));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::definitions;

    fn mistake(fields: &str) -> Option<Mistake> {
        check(&definitions(&format!("services: [{{id: a, image: a, {fields}}}]"))[0].service, Opener::Blind).err()
    }

    #[test]
    fn each_place_is_named_unless_its_service_has_a_setting_and_no_text_is_shown() {
        let cases = [
            ("env: [{name: A, value: '${B} ${X:-y}'}, {name: PW, value: 'a${PW:oops}b'}]", "env[1].value"),
            ("config_files: [{path: /log.xml, content: '${date:oops}'}]", "config_files[0].content"),
            ("command: ['${A:oops}']", "command[0]"),
            ("args: [a, '--log=${date:oops}']", "args[1]"),
            ("release_command: ['${A:}']", "release_command[0]"),
            ("plugins: [{id: p, image: a, env: [{name: B, value: '${B:}'}]}]", "plugins[0].env[0].value"),
            ("plugins: [{id: p, image: a, args: ['${B:oops}']}]", "plugins[0].args[0]"),
        ];
        for (fields, place) in cases {
            let found = mistake(fields).unwrap();
            assert_eq!(found.field, place);
            assert!(!found.reason.contains("oops"));
            assert_eq!(mistake(&format!("{fields}, expand: true")), None);
            assert_eq!(mistake(&format!("{fields}, expand: false")), None);
        }
    }

    #[test]
    fn a_setting_of_its_own_settles_it_and_a_file_names_the_line() {
        assert_eq!(mistake("env: [{name: A, value: '${A:a}', expand: true}]"), None);
        assert_eq!(mistake("config_files: [{path: /a, content: '${env:A}', expand: false}]"), None);
        let found = mistake(r#"config_files: [{path: /a, content: "a: ${A}\n\nb: ${env:B}\n"}]"#).unwrap();
        assert!(found.reason.contains("in its line 3"), "{found}");
    }
}
