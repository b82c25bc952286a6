//! The builds that pods report for images which they name only by a tag.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;

use super::{Detail, View};
use crate::model::{image::Digests, name::Image};

/// They go by the image in the pod's spec, so those of a pod that someone has edited fit no release.
pub(super) fn project(pod: &Value, status: &PodStatus) -> Digests {
    let specs =
        || ["containers", "initContainers"].into_iter().filter_map(|list| pod["spec"][list].as_array()).flatten();
    let statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let reports = statuses.filter_map(|container| {
        let spec = specs().find(|spec| spec["name"] == container.name)?;
        let image = spec["image"].as_str()?.parse().ok().filter(Image::can_move)?;
        let digest = image.reported_build(&container.image_id)?;
        Some((image, digest))
    });
    reports.collect()
}

impl View {
    /// By revision, a canary's and a scheduled job's too. Where pods disagree, the oldest counts, since the
    /// tag has moved after it.
    pub fn reported_builds(&self) -> BTreeMap<String, Digests> {
        let mut pods = Vec::from_iter(self.iter().filter_map(|object| match &object.detail {
            Detail::Pod(pod) if pod.ready && !pod.builds.is_empty() => Some(&**pod),
            Detail::JobPod(run) if !run.pod.builds.is_empty() => Some(&run.pod),
            _ => None,
        }));
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.life.started));
        pods.into_iter().map(|pod| (pod.revision.clone(), pod.builds.clone())).collect()
    }
}
