//! Finds the name server that pods get, when the operator names one.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Service;
use tokio::sync::Mutex;

use crate::{
    cluster::{self, Cluster},
    model::{
        kind::Key,
        outcome::{Code, Outcome},
        release::PodDns,
    },
};

const CACHE_TIME: Duration = Duration::from_secs(10);

pub struct Resolver {
    service: Option<Key>,
    cluster_domain: String,
    cached: Mutex<Option<(Instant, PodDns)>>,
}

impl Resolver {
    pub fn new(service: Option<Key>, cluster_domain: String) -> Self {
        Self { service, cluster_domain, cached: Mutex::default() }
    }

    pub fn is_on(&self) -> bool {
        self.service.is_some()
    }

    /// An address that was read before then is not used again.
    pub async fn forget_before(&self, moment: Option<Instant>) {
        self.cached.lock().await.take_if(|(read_at, _)| Some(*read_at) < moment);
    }

    /// Pods get the Service's cluster IP, which lasts, and not its pods' addresses, which don't.
    pub async fn resolve(&self, cluster: &Cluster) -> cluster::Result<Result<Option<PodDns>, Outcome>> {
        let Some(key) = &self.service else { return Ok(Ok(None)) };
        let mut cached = self.cached.lock().await;
        if cached.as_ref().is_none_or(|(at, _)| at.elapsed() > CACHE_TIME) {
            let service: Option<Service> = cluster.get(&key.path()).await?;
            let address =
                service.and_then(|it| it.spec?.cluster_ip).filter(|ip| ip.parse::<std::net::IpAddr>().is_ok());
            *cached = address
                .map(|address| (Instant::now(), PodDns { address, cluster_domain: self.cluster_domain.clone() }));
        }
        let missing = || {
            Outcome::failed(
                Code::DnsUnavailable,
                format!("TOWLINE_POD_DNS names {}/{}, which is no Service with a cluster IP", key.namespace, key.name),
            )
        };
        Ok(cached.clone().map(|(_, dns)| Some(dns)).ok_or_else(missing))
    }
}
