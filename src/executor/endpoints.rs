//! Waits until new Services lead somewhere, before routes are moved to them.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{Attempt, Halt, Result};
use crate::{
    cluster::Query,
    model::{
        kind::{Key, Kind},
        labels,
    },
};

/// Kubernetes' controller takes some 20 Services a second, and every slot of every worker may have brought one.
const PATIENCE: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_millis(200);

pub async fn wait_for(attempt: &Attempt<'_>, services: &[Key]) -> Result {
    let deadline = Instant::now() + PATIENCE;
    for service in services {
        while !has_endpoints(attempt, service).await? {
            if Instant::now() > deadline {
                return Err(Halt::Retry(format!("{service} has got no endpoints")));
            }
            attempt.lease.check()?;
            tokio::time::sleep(INTERVAL).await;
        }
    }
    Ok(())
}

/// Kubernetes makes a slice with all the pods that there are. One of Towline's own needs the prober's verdict.
async fn has_endpoints(attempt: &Attempt<'_>, service: &Key) -> Result<bool> {
    let selector = format!("{}={}", labels::SERVICE_NAME, service.name);
    let mut are_judged = Vec::new();
    let note = |slice: Value| {
        let annotations = &slice["metadata"]["annotations"];
        are_judged.push(annotations[labels::PROBE].is_null() || annotations[labels::HEALTH].is_string());
    };
    let query = Query::of(Kind::EndpointSlice.api(), Some(&service.namespace), selector);
    let listed = attempt.context.cluster.list(&query, note).await;
    attempt.or_blame(listed, format!("list the endpoints of {service}")).await?;
    Ok(!are_judged.is_empty() && !are_judged.contains(&false))
}
