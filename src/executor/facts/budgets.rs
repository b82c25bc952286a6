//! Finds out whether a service's pods can have a disruption budget of Towline's.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use crate::{
    cluster::{Cluster, Query, Result},
    model::{kind::Kind, labels, text},
};

/// Why pods with these labels can't have one. Kubernetes evicts no pod that two budgets cover.
pub async fn obstacle(
    cluster: &Cluster,
    pool: &str,
    namespace: &str,
    pod_labels: &BTreeMap<String, String>,
) -> Result<Option<String>> {
    let of_others = Query::new(Kind::PodDisruptionBudget, Some(namespace), &format!("{}!={pool}", labels::POOL));
    let mut budgets = Vec::new();
    cluster.list(&of_others, |json| budgets.extend(PodDisruptionBudget::deserialize(&json))).await?;
    let covering = budgets.into_iter().filter_map(|budget| {
        let selector = Selector::try_from(budget.spec?.selector?).ok()?;
        budget.metadata.name.filter(|_| selector.matches(pod_labels))
    });
    let names = Vec::from_iter(covering);
    Ok((!names.is_empty()).then(|| format!("its pods have someone else's: {}", text::list(names))))
}
