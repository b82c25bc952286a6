//! Gives an earlier release's pod the secrets that run now, because the earlier ones may have leaked or been revoked.

use std::collections::BTreeSet;

use super::variables::Values;
use crate::model::release::{EnvValue, PodSpec};

/// The names of variables, and the paths of files.
#[derive(Debug, Default, PartialEq)]
pub struct Secrets {
    /// These differed, and now have their running value.
    pub kept: BTreeSet<String>,
    /// These have their earlier value, because they are no secrets of the running pod.
    pub restored: BTreeSet<String>,
}

pub fn keep(earlier: &mut PodSpec, running: &PodSpec) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.keep_variables(&mut earlier.main.env, &running.main.env);
    for (id, _, plugin) in &mut earlier.plugins {
        // A plugin that the running pod lacks would inherit the service's variables.
        let counterpart = running.plugins.iter().find(|(its, ..)| its == id).map_or(&running.main, |(.., it)| it);
        secrets.keep_variables(&mut plugin.env, &counterpart.env);
    }
    for file in &mut earlier.files {
        match running.files.iter().find(|it| it.path == file.path && it.content.is_secret()) {
            Some(current) if current.content != file.content => {
                (file.content, file.base64) = (current.content.clone(), current.base64);
                secrets.kept.insert(file.path.to_string());
            }
            None if file.content.is_secret() => _ = secrets.restored.insert(file.path.to_string()),
            Some(_) | None => {}
        }
    }
    // With the same variables, it has all that the running pod has imported.
    if earlier.main.env == running.main.env {
        earlier.imports.clone_from(&running.imports);
    }
    secrets
}

impl Secrets {
    fn keep_variables(&mut self, earlier: &mut Values, running: &Values) {
        let is_secret = |value: &EnvValue| !matches!(value, EnvValue::Plain(_));
        for (name, value) in earlier {
            match running.get(name).filter(|current| is_secret(current)) {
                Some(current) if current != value => {
                    *value = current.clone();
                    self.kept.insert(name.clone());
                }
                None if is_secret(value) => _ = self.restored.insert(name.clone()),
                Some(_) | None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{definitions, release};

    fn spec(password: &str, more: &str) -> PodSpec {
        let file = format!(
            "services: [{{id: web, image: a, plugins: [{{id: p, image: p}}],
                          env: [{{name: PW, value: {password}, secret: true}},
                                {{name: URL, value: 'u:${{PW}}'}}, {more}],
                          config_files: [{{path: /pw, content: '${{PW}}'}}]}}]"
        );
        release(&definitions(&file)[0]).pod.unwrap().spec
    }

    #[test]
    fn a_replaced_secret_stays_replaced_wherever_it_went_and_plain_values_go_back() {
        let own = "{name: A, value: old}, {name: GONE, value: x, secret: true}";
        let mut earlier = spec("leaked", own);
        let secrets = keep(&mut earlier, &spec("fresh", "{name: A, value: new}, {name: NEW, value: y, secret: true}"));
        assert_eq!(earlier, spec("fresh", own));
        assert_eq!(Vec::from_iter(secrets.kept), ["/pw", "PW", "URL"]);
        assert_eq!(Vec::from_iter(secrets.restored), ["GONE"]);
    }
}
