//! What the operator demands of every new pod, whichever release it is from.

use std::collections::BTreeMap;

use super::{
    RenderSettings, is_allowed,
    template::{self, Plan},
};
use crate::model::{
    definition::{Labels, Mistake, PodSecurity, Toleration},
    labels,
    name::LabelKey,
    release::{HouseRules, PodSpec, Release},
};

impl RenderSettings {
    pub fn house_rules(&self, labels: &Labels, annotations: &BTreeMap<LabelKey, String>) -> HouseRules {
        let keys = labels.keys().chain(annotations.keys());
        let refused = keys.filter(|key| labels::is_reserved(key) || !is_allowed(key, &self.allowed_pod_metadata));
        HouseRules {
            is_restricted: self.pod_security == Some(PodSecurity::Restricted),
            left_out: refused.cloned().collect(),
            patch: self.pod_patch.clone(),
        }
    }

    /// Refuses a toleration that the operator hasn't allowed, unless one of the `released` has it already.
    pub fn check_tolerations(&self, spec: &PodSpec, released: &[&Release]) -> Result<(), Mistake> {
        let specs = released.iter().flat_map(|it| it.pod.iter().chain(it.canary.as_ref().map(|canary| &canary.pod)));
        let in_use = Vec::from_iter(specs.flat_map(|pod| &pod.spec.tolerations).map(|toleration| &toleration.key));
        for Toleration { key, .. } in &spec.tolerations {
            if !is_allowed(key, &self.tolerations) && !in_use.contains(&key) {
                return Err(Mistake::new("tolerations", format!("TOWLINE_TOLERATIONS doesn't list the key {key}")));
            }
        }
        Ok(())
    }

    /// Renders a release's pod again, with a mark that has its pods replaced.
    pub fn restart(&self, release: &mut Release, task_id: &str, salt: &str) -> Result<(), Mistake> {
        let Some(pod) = &release.pod else { return Ok(()) };
        let plan = Plan { restart: Some(task_id.to_owned()), ..Plan::of(pod) };
        release.pod = Some(template::render(plan, release, self, salt)?);
        self.fit_drain(release, salt)
    }

    /// Renders a pod that is to be replaced anyway again, if its rules have come behind another kind of proxy.
    pub fn fit_drain(&self, release: &mut Release, salt: &str) -> Result<(), Mistake> {
        let is_behind_cloud = release.network.is_behind_cloud();
        if let Some(pod) = release.pod.as_ref().filter(|pod| pod.surroundings.is_behind_cloud != is_behind_cloud) {
            let mut plan = Plan::of(pod);
            plan.surroundings.is_behind_cloud = is_behind_cloud;
            release.pod = Some(template::render(plan, release, self, salt)?);
        }
        Ok(())
    }

    /// Renders a release's pod again, if it has builds that were learned after its template was made.
    pub fn pin(&self, release: &mut Release, salt: &str) -> Result<(), Mistake> {
        if let Some(pod) = release.pod.as_ref().filter(|pod| pod.unpinned_images().next().is_some()) {
            release.pod = Some(template::render(Plan::of(pod), release, self, salt)?);
        }
        Ok(())
    }

    /// Renders a release's pod again, if the rules have changed since it was made.
    pub fn impose(&self, release: &mut Release, is_tenant_restricted: bool, salt: &str) -> Result<(), Mistake> {
        let Some(pod) = &release.pod else { return Ok(()) };
        let mut spec = pod.spec.clone();
        spec.house_rules = self.house_rules(&spec.options.labels, &spec.options.annotations);
        spec.options.is_restricted = is_tenant_restricted;
        if spec == pod.spec {
            return Ok(());
        }
        if spec.must_be_restricted() && spec.run_as_user.is_some_and(|user| user.get() == 0) {
            return Err(Mistake::new("run_as_user", "that release runs as root, which `restricted` no longer allows"));
        }
        let plan = Plan { spec, ..Plan::of(pod) };
        release.pod = Some(template::render(plan, release, self, salt)?);
        Ok(())
    }
}
