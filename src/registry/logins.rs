//! The credentials in a pod's pull secrets, and which of them are for which image.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use crate::model::{
    image::{Reference, canonical_registry},
    secret::Secret,
};

/// Each costs a request or two, and some registries lock an account after a few failures.
const MOST_TRIED: usize = 3;

#[derive(Debug, PartialEq)]
pub(super) struct Login {
    pub username: String,
    pub password: Secret,
}

/// Each with the registry, and perhaps the path, that it is for.
#[derive(Debug, Default)]
pub struct Logins(Vec<(String, Login)>);

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    username: String,
    password: Secret,
    /// Both of those, in base64.
    auth: Secret,
}

impl Entry {
    fn into_login(self) -> Login {
        let both = self.auth.decoded().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        match both.split_once(':') {
            Some((username, password)) => Login { username: username.into(), password: password.into() },
            None => Login { username: self.username, password: self.password },
        }
    }
}

impl Logins {
    /// The kubelet too passes over a Secret that it can't read.
    pub fn add(&mut self, secret: &core::Secret) {
        let file = secret.data.as_ref().and_then(|data| data.get(".dockerconfigjson"));
        if let Some(config) = file.and_then(|file| serde_json::from_slice::<DockerConfig>(&file.0).ok()) {
            self.0.extend(config.auths.into_iter().map(|(scope, entry)| (scope, entry.into_login())));
        }
    }

    pub(super) fn for_image(&self, image: &Reference) -> Vec<&Login> {
        self.0.iter().filter(|(scope, _)| covers(scope, image)).map(|(_, login)| login).take(MOST_TRIED).collect()
    }
}

/// A scope is written as a host or a URL, perhaps with `*` for the first label, and with a path in the registry.
fn covers(scope: &str, image: &Reference) -> bool {
    let scope = scope.trim_start_matches("https://").trim_start_matches("http://");
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let host = canonical_registry(host);
    let is_its_registry = match (host.strip_prefix("*."), image.registry.split_once('.')) {
        (Some(parent), Some((_, its_parent))) => parent == its_parent,
        _ => host == image.registry,
    };
    let path = path.trim_end_matches('/');
    let is_whole_registry = ["", "v1", "v2"].contains(&path);
    is_its_registry && (is_whole_registry || format!("{}/", image.repository).starts_with(&format!("{path}/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_only_for_their_own_registry() {
        let is_for = |(scope, image)| covers(scope, &Reference::parse(image).unwrap());
        let own = [
            ("r.test", "r.test/a"),
            ("https://R.test:5000/v2/", "r.test:5000/a"),
            ("https://index.docker.io/v1/", "nginx"),
            ("*.r.test", "eu.r.test/a"),
            ("r.test/team", "r.test/team/a"),
        ];
        assert_eq!(own.map(is_for), [true; 5]);
        let others = [
            ("r.test", "r.test:5000/a"),
            ("r.test", "r.test.evil.test/a"),
            ("r.test", "evil.test/r.test/a"),
            ("docker.io", "r.test/a"),
            ("*.r.test", "a.evil.r.test/a"),
            ("r.test/team", "r.test/teammate/a"),
        ];
        assert_eq!(others.map(is_for), [false; 6]);
    }
}
