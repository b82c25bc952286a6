//! Finds `${NAME:fallback}` where nobody has said that it is meant. Other programs' placeholders look
//! the same, such as `${env:TOKEN}`, and so may a password. Expansion changes them, whether or not it
//! knows the name.

use super::expand::{Piece, pieces};
use crate::model::{
    definition::{EnvVar, Service},
    keyring::Opener,
    secret::Secret,
    text,
};

/// It names places, and quotes nothing.
pub fn note(service: &Service, opener: Opener) -> Option<String> {
    if !service.expand {
        return None;
    }
    let is_suspect = |value: &Secret, is_sealed, expand: Option<bool>| {
        expand.is_none() && opener.read(value, is_sealed).is_ok_and(|text| has_fallback(text.expose()))
    };
    let is_suspect_variable = |variable: &&EnvVar| is_suspect(&variable.value, variable.sealed, variable.expand);

    let mut places = Vec::new();
    for file in service.config_files.iter().filter(|file| !file.base64) {
        if is_suspect(&file.content, file.sealed, file.expand) {
            places.push(format!("file {}", file.path));
        }
    }
    places.extend(service.env.iter().filter(is_suspect_variable).map(|variable| format!("variable {}", variable.name)));
    if service.command.iter().chain(&service.args).chain(&service.release_command).any(|word| has_fallback(word)) {
        places.push("its command line".into());
    }
    for plugin in &service.plugins {
        if plugin.command.iter().chain(&plugin.args).any(|word| has_fallback(word)) {
            places.push(format!("the command line of plugin {}", plugin.id));
        }
        let variables = plugin.env.iter().filter(is_suspect_variable);
        places.extend(variables.map(|variable| format!("variable {} of plugin {}", variable.name, plugin.id)));
    }
    if places.is_empty() {
        return None;
    }
    Some(format!(
        "`${{NAME:fallback}}` is replaced, by the variable or else by the fallback, in {}: `expand: false` on a \
         file, a variable or the service keeps the text as written, \
         and `expand: true` on a file or variable says that it is meant",
        text::list(places)
    ))
}

fn has_fallback(text: &str) -> bool {
    pieces(text).any(|piece| matches!(piece, Piece::Variable { fallback: Some(_), .. }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::definitions;

    #[test]
    fn each_place_is_named_unless_it_has_a_setting_and_no_text_is_shown() {
        let file = "services: [{id: a, image: a,
                    env: [{name: PW, value: 'a${PW:oops}b', secret: true}, {name: MEANT, value: '${A:a}', expand: true},
                          {name: SIMPLE, value: '${PW} ${X:-y}'}],
                    config_files: [{path: /log.xml, content: '${date:yyyy}'},
                                   {path: /kept, content: '${env:A}', expand: false}],
                    args: ['--log=${date:yyyy}'], plugins: [{id: p, image: a, env: [{name: B, value: '${B:}'}]}]}]";
        let note = note(&definitions(file)[0].service, Opener::Blind).unwrap();
        assert!(note.contains("in file /log.xml, variable PW, its command line, variable B of plugin p: "), "{note}");
        assert!(!note.contains("oops"));
    }
}
