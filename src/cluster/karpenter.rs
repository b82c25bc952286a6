//! Whether Karpenter makes the cluster's nodes, as it also does under EKS Auto Mode and AKS' node auto-provisioning.

use std::time::{Duration, Instant};

use serde::de::IgnoredAny;

use super::{Cluster, Result};

/// Installing it is rare, so one answer serves for this long.
const LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(super) struct Finding {
    is_installed: bool,
    at: Instant,
}

impl Cluster {
    /// By default every account may ask which API groups there are. One that may not finds none.
    pub async fn has_karpenter(&self) -> Result<bool> {
        let known = *self.karpenter.lock();
        if let Some(finding) = known.filter(|finding| finding.at.elapsed() < LIFE) {
            return Ok(finding.is_installed);
        }
        let is_installed = match self.get::<IgnoredAny>("/apis/karpenter.sh").await {
            Err(error) if error.is_forbidden() => false,
            group => group?.is_some(),
        };
        *self.karpenter.lock() = Some(Finding { is_installed, at: Instant::now() });
        Ok(is_installed)
    }
}
