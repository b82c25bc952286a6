//! The disruption budget, by which a drain takes a service's pods one at a time.

use k8s_openapi::{api::policy::v1 as policy, apimachinery::pkg::util::intstr::IntOrString};

use super::{Manifest, Renderer};
use crate::model::{
    kind::Kind,
    labels::{self, Part},
};

impl Renderer<'_> {
    pub(super) fn budget(&self) -> Option<Manifest> {
        if !self.release.has_any_budget() {
            return None;
        }
        // One budget covers both sides, because Kubernetes evicts no pod that has two. But a single stable pod gains
        // nothing from it unless the canary can take its requests, and while it is down it would hold up the drain.
        let mut selector = self.label_selector();
        if !self.release.has_budget && self.release.canary_serves_alone() {
            selector
                .match_labels
                .get_or_insert_default()
                .insert(labels::PART.into(), <&str>::from(Part::Canary).into());
        }
        let spec = policy::PodDisruptionBudgetSpec {
            selector: Some(selector),
            max_unavailable: Some(IntOrString::Int(1)),
            // Otherwise a tenant whose pods never get ready could hold on to a node for ever.
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            ..Default::default()
        };
        let budget = policy::PodDisruptionBudget { spec: Some(spec), ..Default::default() };
        // People name their own budgets after the workload, and Towline takes nothing over.
        let name = self.release.identity.name_for("budget", "");
        Some(self.manifest(Kind::PodDisruptionBudget, Part::Budget, name, budget))
    }
}
