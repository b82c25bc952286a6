//! The tenant's image pull secret, which holds all of its registry credentials.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    fields::{bytes, to_json},
    pull_secret_name, tenant_labels,
};
use crate::model::secret::Secret;

const DOCKER_CONFIG: &str = ".dockerconfigjson";
/// Docker's format has no place for an id, so the credentials are kept by id beside it.
const BY_ID: &str = "towline.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub domain: String,
    pub username: String,
    pub password: Secret,
}

/// By id.
pub type Credentials = BTreeMap<String, Credential>;

#[derive(Serialize)]
struct DockerConfig<'a> {
    /// By domain.
    auths: BTreeMap<&'a str, DockerAuth<'a>>,
}

#[derive(Serialize)]
struct DockerAuth<'a> {
    username: &'a str,
    password: &'a str,
    auth: String,
}

/// The Secret that holds these credentials. Of several for one domain, the last by id is used.
pub fn pull_secret(namespace: &str, pool: &str, tenant: &str, credentials: &Credentials) -> Value {
    let mut auths = BTreeMap::new();
    for credential in credentials.values() {
        let username = credential.username.as_str();
        let password = credential.password.expose();
        let auth = STANDARD.encode(format!("{username}:{password}"));
        auths.insert(credential.domain.as_str(), DockerAuth { username, password, auth });
    }
    let data = BTreeMap::from([
        (DOCKER_CONFIG.into(), bytes(&to_json(&DockerConfig { auths }).to_string())),
        (BY_ID.into(), bytes(&to_json(credentials).to_string())),
    ]);
    to_json(&core::Secret {
        metadata: ObjectMeta {
            name: Some(pull_secret_name(pool)),
            namespace: Some(namespace.into()),
            labels: Some(tenant_labels(pool, tenant)),
            ..Default::default()
        },
        type_: Some("kubernetes.io/dockerconfigjson".into()),
        data: Some(data),
        ..Default::default()
    })
}

/// The credentials in a live Secret, or `None` if they can't be read.
pub fn stored(secret: Value) -> Option<Credentials> {
    let secret: core::Secret = serde_json::from_value(secret).ok()?;
    serde_json::from_slice(&secret.data?.get(BY_ID)?.0).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_secret_serves_docker_and_gives_the_credentials_back() {
        let credential = Credential { domain: "registry.test".into(), username: "u".into(), password: "p".into() };
        let credentials = Credentials::from([("first".into(), credential)]);
        let secret = pull_secret("shop", "towline", "acme", &credentials);

        let config = r#"{"auths":{"registry.test":{"auth":"dTpw","password":"p","username":"u"}}}"#;
        let by_id = r#"{"first":{"domain":"registry.test","password":"p","username":"u"}}"#;
        let expected = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "towline-registry", "namespace": "shop", "labels": tenant_labels("towline", "acme")},
            "type": "kubernetes.io/dockerconfigjson",
            "data": {".dockerconfigjson": STANDARD.encode(config), "towline.json": STANDARD.encode(by_id)},
        });
        assert_eq!(secret, expected);
        assert_eq!(stored(secret), Some(credentials));
    }
}
