//! What tells one cluster from another, and from its own past.

use http::Method;
use k8s_openapi::{List, api::core::v1::Namespace};

use super::{Cluster, Error, PING_DEADLINE, Result, counted, request};

/// A list, because that is all that a worker's role may do with namespaces, and only a list has the cluster's version.
const PATH: &str = "/api/v1/namespaces?fieldSelector=metadata.name%3Dkube-system";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Of the namespace kube-system, which is made with the cluster and can't be deleted.
    pub uid: String,
    /// It goes back only with etcd.
    pub version: i64,
}

impl Cluster {
    pub async fn identity(&self) -> Result<Identity> {
        let client = self.connection.client();
        let list = client.request::<List<Namespace>>(request(Method::GET, PATH, None)?);
        let list = counted("PING".into(), PING_DEADLINE, list).await?;
        let uid = list.items.into_iter().next().and_then(|namespace| namespace.metadata.uid);
        let uid = uid.ok_or_else(|| Error::Unreachable("it has no namespace kube-system yet".into()))?;
        let version = list.metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0);
        Ok(Identity { uid, version })
    }
}
