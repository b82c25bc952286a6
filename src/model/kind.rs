//! The kinds of object that make up a service.

use std::{fmt, ops::Deref};

use k8s_openapi::api::{apps, autoscaling, batch, core, discovery, networking, policy};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Resource};
use serde::{Deserialize, Serialize};

/// Listed in the order of removal: traffic stops first, and data goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::VariantArray)]
pub enum Kind {
    HorizontalPodAutoscaler,
    PodDisruptionBudget,
    Ingress,
    HTTPRoute,
    GRPCRoute,
    ListenerSet,
    Gateway,
    EndpointSlice,
    Service,
    Deployment,
    StatefulSet,
    CronJob,
    Job,
    Pod,
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
}

/// Where the API serves a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiType(pub ApiResource);

impl Deref for ApiType {
    type Target = ApiResource;

    fn deref(&self) -> &ApiResource {
        &self.0
    }
}

impl ApiType {
    pub fn of<R: Resource<DynamicType = ()>>() -> Self {
        Self(ApiResource::erase::<R>(&()))
    }

    fn of_gateway_api(kind: &str, plural: &str) -> Self {
        Self(ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(super::gateway::GROUP, "v1", kind), plural))
    }

    pub fn gateway_class() -> Self {
        Self::of_gateway_api("GatewayClass", "gatewayclasses")
    }

    /// cert-manager's order for one certificate.
    pub fn certificate() -> Self {
        Self(ApiResource::from_gvk(&GroupVersionKind::gvk("cert-manager.io", "v1", "Certificate")))
    }

    /// The path of the collection, in one namespace or in all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        DynamicObject::url_path(self, namespace)
    }

    pub fn object_path(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{name}", self.path(namespace))
    }

    /// Whether only the metadata of such objects may be read.
    pub fn holds_config(&self) -> bool {
        self.api_version == "v1" && matches!(&*self.kind, "Secret" | "ConfigMap")
    }
}

impl Kind {
    pub const ALL: &[Kind] = <Self as strum::VariantArray>::VARIANTS;

    pub fn api(self) -> ApiType {
        match self {
            Self::HorizontalPodAutoscaler => ApiType::of::<autoscaling::v2::HorizontalPodAutoscaler>(),
            Self::PodDisruptionBudget => ApiType::of::<policy::v1::PodDisruptionBudget>(),
            Self::Ingress => ApiType::of::<networking::v1::Ingress>(),
            Self::HTTPRoute => ApiType::of_gateway_api("HTTPRoute", "httproutes"),
            Self::GRPCRoute => ApiType::of_gateway_api("GRPCRoute", "grpcroutes"),
            Self::ListenerSet => ApiType::of_gateway_api("ListenerSet", "listenersets"),
            Self::Gateway => ApiType::of_gateway_api("Gateway", "gateways"),
            Self::EndpointSlice => ApiType::of::<discovery::v1::EndpointSlice>(),
            Self::Service => ApiType::of::<core::v1::Service>(),
            Self::Deployment => ApiType::of::<apps::v1::Deployment>(),
            Self::StatefulSet => ApiType::of::<apps::v1::StatefulSet>(),
            Self::CronJob => ApiType::of::<batch::v1::CronJob>(),
            Self::Job => ApiType::of::<batch::v1::Job>(),
            Self::Pod => ApiType::of::<core::v1::Pod>(),
            Self::ConfigMap => ApiType::of::<core::v1::ConfigMap>(),
            Self::Secret => ApiType::of::<core::v1::Secret>(),
            Self::PersistentVolumeClaim => ApiType::of::<core::v1::PersistentVolumeClaim>(),
        }
    }

    /// Only these kinds are optional: a cluster may lack them, and a pool without a Gateway needs no right on them.
    pub fn is_of_gateway_api(self) -> bool {
        self.is_gateway_route() || matches!(self, Self::ListenerSet | Self::Gateway)
    }

    pub fn is_gateway_route(self) -> bool {
        matches!(self, Self::HTTPRoute | Self::GRPCRoute)
    }

    pub fn is_workload(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet)
    }

    pub fn owns_pods(self) -> bool {
        self.is_workload() || matches!(self, Self::CronJob | Self::Job)
    }

    /// Whether a release lists such objects, and Towline undoes edits of them. Pods are their workload's, a Job
    /// runs once, and a claim is only ever made or grown.
    pub fn is_kept_as_applied(self) -> bool {
        !matches!(self, Self::Pod | Self::Job | Self::PersistentVolumeClaim)
    }

    /// Narrows a selector to what Towline wrote: Kubernetes copies a Service's labels onto the
    /// slices that it makes itself.
    pub fn selector(self, selector: &str) -> String {
        match self {
            Self::EndpointSlice => format!("{selector},{}={}", super::labels::SLICE_MANAGER, super::labels::MANAGER),
            _ => selector.to_owned(),
        }
    }
}

/// Names one object in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn path(&self) -> String {
        self.kind.api().object_path(Some(&self.namespace), &self.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

/// The log of one run of a container.
#[derive(Clone, Debug, PartialEq)]
pub struct LogSource {
    pub pod: Key,
    pub container: String,
    /// The run before its last restart.
    pub previous: bool,
}

impl LogSource {
    /// The path has a query already, so further parameters follow an `&`.
    pub fn path(&self) -> String {
        format!("{}/log?container={}&previous={}", self.pod.path(), self.container, self.previous)
    }
}
