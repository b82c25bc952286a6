//! Looks at what a pod takes from its namespace without Towline's having made it: an account, Secrets and claims.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use serde_json::Value;

use crate::{
    cluster::{Cluster, Result},
    model::{
        definition::Spread,
        kind::{ApiType, Key, Kind},
        labels,
        outcome::{Code, Outcome},
        release::{PodSpec, Surroundings},
        secret::Secret,
    },
    runs::secrets,
    store::accounts,
};

/// What one pod borrows.
pub struct Borrowed<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
    pub spec: &'a PodSpec,
}

impl Borrowed<'_> {
    /// Refuses a pod that lacks any of it, before a serving one makes way. `of_default_account` saves
    /// a request, where the store knows those pull secrets.
    pub async fn check(
        &self,
        of_default_account: Option<Vec<String>>,
    ) -> Result<std::result::Result<Surroundings, Outcome>> {
        if self.cluster.home.as_deref() == Some(self.namespace) && self.borrows_anything() {
            let message = format!(
                "namespace {} holds the workers' keys and account, \
                 so no service in it may have `from_secret`, `claim` or `service_account`",
                self.namespace
            );
            return Ok(Err(Outcome::failed(Code::InvalidDefinition, message)));
        }
        if let Some(refusal) = self.missing_value().await?.or(self.missing_claim().await?) {
            return Ok(Err(refusal));
        }
        let account = self.spec.options.service_account.as_deref().unwrap_or(accounts::DEFAULT);
        let found = match of_default_account.filter(|_| account == accounts::DEFAULT) {
            Some(known) => Some(known),
            None => pull_secrets(self.cluster, self.namespace, Some(account)).await?,
        };
        let Some(pull_secrets) = found else {
            let message = format!("namespace {} has no service account {account}", self.namespace);
            return Ok(Err(Outcome::failed(Code::MissingConfig, message)));
        };
        let spread = self.spec.options.spread.unwrap_or_default();
        let has_zones = spread == Spread::Require && self.has_zones().await?;
        let has_karpenter = spread == Spread::Prefer && self.cluster.has_karpenter().await?;
        Ok(Ok(Surroundings { pull_secrets, has_zones, has_karpenter, ..Surroundings::default() }))
    }

    /// The values, to keep them out of messages. One that is gone is `None`.
    pub async fn secrets(&self) -> Result<Vec<Option<Secret>>> {
        let mut values = Vec::new();
        for (name, keys) in self.keys_by_secret() {
            values.extend(secrets::read(self.cluster, self.namespace, name, keys).await?);
        }
        Ok(values)
    }

    fn borrows_anything(&self) -> bool {
        let has_claim = self.spec.volumes.iter().any(|volume| volume.claim.is_some() && volume.from.is_none());
        has_claim || self.spec.options.service_account.is_some() || !self.keys_by_secret().is_empty()
    }

    async fn has_zones(&self) -> Result<bool> {
        let path = format!("{}?limit=1&labelSelector={}", ApiType::of::<Node>().path(None), labels::ZONE);
        let nodes: Option<Value> = self.cluster.get(&path).await?;
        Ok(nodes.is_some_and(|nodes| nodes["items"][0].is_object()))
    }

    fn keys_by_secret(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for borrowed in self.spec.borrowed_values() {
            keys.entry(&*borrowed.name).or_default().insert(&*borrowed.key);
        }
        keys
    }

    async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        self.cluster.get(&Key { kind, namespace: self.namespace.into(), name: name.into() }.path()).await
    }

    async fn missing_value(&self) -> Result<Option<Outcome>> {
        for (name, keys) in self.keys_by_secret() {
            let (code, message) = match self.get(Kind::Secret, name).await? {
                None => (Code::MissingConfig, format!("namespace {} has no Secret {name}", self.namespace)),
                Some(secret) if is_towlines(&secret) => {
                    (Code::InvalidDefinition, format!("Secret {name} is Towline's own, so `from_secret` can't name it"))
                }
                Some(secret) => match keys.iter().find(|key| secret["data"][**key].is_null()) {
                    Some(key) => (Code::MissingConfig, format!("Secret {name} has no key {key}")),
                    None => continue,
                },
            };
            return Ok(Some(Outcome::failed(code, message)));
        }
        Ok(None)
    }

    async fn missing_claim(&self) -> Result<Option<Outcome>> {
        for volume in &self.spec.volumes {
            let Some(name) = &volume.claim else { continue };
            let (code, message) = match (self.get(Kind::PersistentVolumeClaim, name).await?, &volume.from) {
                (Some(claim), Some(owner)) if is_lasting_claim_of(owner, &claim) => continue,
                (_, Some(owner)) => {
                    let remedy = "start or upgrade that service first, without any volume `from` this one";
                    (
                        Code::VolumeUnavailable,
                        format!("service {owner} has no claim for volume {}: {remedy}", volume.name),
                    )
                }
                (None, None) => (Code::VolumeUnavailable, format!("namespace {} has no claim {name}", self.namespace)),
                (Some(claim), None) if is_towlines(&claim) => {
                    let remedy = "another service's shared volume takes `from`";
                    (
                        Code::InvalidDefinition,
                        format!("claim {name} is Towline's own, so `claim` can't name it; {remedy}"),
                    )
                }
                (Some(_), None) => continue,
            };
            return Ok(Some(Outcome::failed(code, message)));
        }
        Ok(None)
    }
}

/// Those of that account, or of the default one. `None` if there is no such account.
pub(super) async fn pull_secrets(
    cluster: &Cluster,
    namespace: &str,
    account: Option<&str>,
) -> Result<Option<Vec<String>>> {
    let account = account.unwrap_or(accounts::DEFAULT);
    let path = ApiType::of::<ServiceAccount>().object_path(Some(namespace), account);
    Ok(match cluster.get(&path).await? {
        Some(account) => Some(accounts::pull_secrets(&account)),
        // Kubernetes makes the default one a moment after the namespace.
        None => (account == accounts::DEFAULT).then(Vec::new),
    })
}

/// A volume that was once `persistent` keeps such a claim, which pods on other nodes could not mount.
fn is_lasting_claim_of(service: &str, claim: &Value) -> bool {
    let metadata = &claim["metadata"];
    let is_shared = claim["spec"]["accessModes"][0] == "ReadWriteMany";
    is_shared && metadata["labels"][labels::SERVICE] == service && metadata["deletionTimestamp"].is_null()
}

/// Towline deletes its own objects when their service is done with them, and its pull secret is not for pods to read.
fn is_towlines(object: &Value) -> bool {
    object["metadata"]["labels"][labels::MANAGED_BY] == labels::MANAGER
}
