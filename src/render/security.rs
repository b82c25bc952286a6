//! What a pod may do on its node. Every pod passes the Pod Security level `baseline`.

use k8s_openapi::api::core::v1 as core;

use crate::model::release::PodSpec;

pub(super) fn of_pod(spec: &PodSpec) -> core::PodSecurityContext {
    core::PodSecurityContext {
        run_as_user: spec.run_as_user.map(|id| id.get().into()),
        run_as_non_root: spec.is_restricted().then_some(true),
        fs_group: spec.fs_group.map(|id| id.get().into()),
        seccomp_profile: Some(core::SeccompProfile { type_: "RuntimeDefault".into(), ..Default::default() }),
        ..Default::default()
    }
}

pub(super) fn of_container(spec: &PodSpec) -> core::SecurityContext {
    // The kernel refuses to run a file that carries a capability which the container lacks, as many web servers do.
    let least = core::Capabilities { drop: Some(vec!["ALL".into()]), add: Some(vec!["NET_BIND_SERVICE".into()]) };
    core::SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: spec.is_restricted().then_some(least),
        read_only_root_filesystem: spec.options.read_only_root.then_some(true),
        ..Default::default()
    }
}
