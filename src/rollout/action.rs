//! The writes that a step can ask for.

use std::sync::Arc;

use super::{CredentialEdit, Selection};
use crate::{
    model::{kind::Key, name::Id, release::RulePorts},
    render::{Manifest, job::JobObjects},
    store::Object,
};

/// One write to the cluster.
#[derive(Debug)]
pub enum Action {
    Apply(Manifest),
    /// Applies a workload with a count of 0.
    Empty(Manifest),
    /// Sets the count of the manifest's workload. `from` is the count of the release before.
    SetCount {
        manifest: Manifest,
        from: u32,
    },
    /// Sets a StatefulSet's count to one on the way to the release's.
    LowerCount {
        workload: Key,
        to: u32,
    },
    Grow {
        claim: Arc<Object>,
        size: String,
    },
    /// Changes an annotation, so that the kubelet looks at a pod again, or a ReplicaSet at its Deployment.
    Nudge {
        object: Arc<Object>,
        round: u8,
    },
    /// A workload stays until its pods are gone.
    Delete(Arc<Object>),
    /// Deletes a workload at once, whatever it still owns.
    Abandon(Arc<Object>),
    DeleteReplicaSets(Selection),
    DeleteNamespace {
        name: String,
        uid: String,
    },
    /// Queues the task by which a service follows its siblings.
    HaveFollow(Id),
    /// Makes those of them that aren't there yet.
    CreateJob(Box<JobObjects>),
    ResumeJob(Arc<Object>),
    /// Takes Towline's scheduling gate off a Job's pod.
    LetThrough {
        pod: Key,
        uid: String,
    },
    /// Deletes a Job, or one of its pods.
    DeleteJob(Arc<Object>),
    EditCredentials(CredentialEdit),
    /// Makes the namespace of the task's tenant what its row says now.
    ApplyPolicy,
    /// Opens just these ports of the task's service to anyone.
    Admit {
        namespace: String,
        ports: RulePorts,
    },
    RemovePolicy,
}
