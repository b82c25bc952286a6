//! The tenant's image pull secret, which holds all of its registry credentials.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Attempt, Halt, Step, apply::guarded};
use crate::{
    model::{
        kind::{Key, Kind},
        secret::Secret,
    },
    render::{self, base64},
    store::Object,
};

/// Docker's format has no place for an id, so the credentials are kept by id beside it.
const BY_ID: &str = "towline.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub domain: String,
    pub username: String,
    pub password: Secret,
}

pub type Credentials = BTreeMap<String, Credential>;

impl Attempt<'_> {
    /// Edits the credentials. With none left, the Secret goes.
    pub async fn edit_credentials(&self, tenant: &str, namespace: &str, edit: impl FnOnce(&mut Credentials)) -> Step {
        let (cluster, pool) = (&self.context.cluster, &self.context.style.pool);
        let key = Key { kind: Kind::Secret, namespace: namespace.into(), name: render::pull_secret_name(pool) };
        let json = self.read_own(&key).await?;
        let live = json.as_ref().map(|json| Object::project(key.kind, json));
        let before = json.and_then(stored).unwrap_or_default();
        let mut after = before.clone();
        edit(&mut after);

        // The record errs on the side of the Secret's being there.
        if !after.is_empty() {
            self.context.db.record_pull_secret(tenant, namespace, true).await?;
        }
        let result = match &live {
            _ if after == before => Ok(()),
            Some(live) if after.is_empty() => self.write(cluster.delete(&key.path(), &live.uid, false)).await?,
            _ => {
                let secret = guarded(manifest(&key, json!(render::tenant_labels(pool, tenant)), &after), live.as_ref());
                match self.write(cluster.apply(&key, &secret, false)).await? {
                    Err(error) if error.is_not_found() => {
                        self.create_namespace(namespace, tenant).await?;
                        self.write(cluster.apply(&key, &secret, false)).await?.map(drop)
                    }
                    Err(error) if error.is_conflict() => return Err(Halt::Retry(format!("{key} changed meanwhile"))),
                    result => result.map(drop),
                }
            }
        };
        self.or_blame(result, format!("write {key}")).await?;
        if after.is_empty() {
            self.context.db.record_pull_secret(tenant, namespace, false).await?;
        }
        Ok(())
    }
}

fn stored(secret: Value) -> Option<Credentials> {
    let secret: core::Secret = serde_json::from_value(secret).ok()?;
    serde_json::from_slice(&secret.data?.get(BY_ID)?.0).ok()
}

fn manifest(key: &Key, labels: Value, credentials: &Credentials) -> Value {
    let auth = |Credential { domain, username, password }: &Credential| {
        (
            domain.clone(),
            json!({"username": username, "password": password, "auth": base64(&format!("{username}:{}", password.expose()))}),
        )
    };
    let config = json!({"auths": Map::from_iter(credentials.values().map(auth))});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": key.name, "namespace": key.namespace, "labels": labels},
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": base64(&config.to_string()), BY_ID: base64(&json!(credentials).to_string())},
    })
}
