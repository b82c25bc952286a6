//! What a name resolves to, where it matters only if it does.

use std::{net::IpAddr, time::Duration};

const PATIENCE: Duration = Duration::from_secs(2);

/// Nothing for a name that doesn't resolve in time.
pub async fn resolve(address: &str) -> Vec<IpAddr> {
    match tokio::time::timeout(PATIENCE, tokio::net::lookup_host((address, 0))).await {
        Ok(Ok(resolved)) => resolved.map(|target| target.ip()).collect(),
        Ok(Err(_)) | Err(_) => Vec::new(),
    }
}
