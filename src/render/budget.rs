//! The disruption budget, by which a drain takes a service's pods one at a time.

use k8s_openapi::{api::policy::v1 as policy, apimachinery::pkg::util::intstr::IntOrString};

use super::{Manifest, Renderer};
use crate::model::{kind::Kind, labels::Part};

impl Renderer<'_> {
    pub(super) fn budget(&self) -> Option<Manifest> {
        if !self.release.has_budget {
            return None;
        }
        let spec = policy::PodDisruptionBudgetSpec {
            selector: Some(self.label_selector()),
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
