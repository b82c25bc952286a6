//! The ingress and Gateway controllers that need something of their own from a rule.

use serde::{Deserialize, Serialize};

/// What serves HTTP rules. It is stored with a release, so no variant is ever renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proxy {
    IngressNginx,
    Traefik,
    /// Any of the controllers that configure Envoy.
    Envoy,
    /// The AWS Load Balancer Controller.
    Aws,
    Google,
    /// Any other load balancer of a cloud's own.
    OtherCloud,
}

impl Proxy {
    /// The names of Cilium's controllers.
    pub const CILIUM: [&str; 2] = ["io.cilium/gateway-controller", "cilium.io/ingress-controller"];

    /// By the controller that an IngressClass or a GatewayClass names.
    pub fn of_controller(name: &str) -> Option<Self> {
        Some(match name {
            "k8s.io/ingress-nginx" => Self::IngressNginx,
            "traefik.io/ingress-controller" | "traefik.io/gateway-controller" => Self::Traefik,
            "gateway.envoyproxy.io/gatewayclass-controller"
            | "istio.io/gateway-controller"
            | "istio.io/ingress-controller"
            | "projectcontour.io/gateway-controller"
            | "projectcontour.io/ingress-controller" => Self::Envoy,
            _ if Self::CILIUM.contains(&name) => Self::Envoy,
            "ingress.k8s.aws/alb" | "gateway.k8s.aws/alb" => Self::Aws,
            "networking.gke.io/gateway" | "k8s.io/ingress-gce" => Self::Google,
            "eks.amazonaws.com/alb"
            | "application-networking.k8s.aws/gateway-api-controller"
            | "alb.networking.azure.io/alb-controller"
            | "azure/application-gateway" => Self::OtherCloud,
            _ => return None,
        })
    }

    /// Such a one is configured through its cloud's API, and so takes far longer to follow a change.
    pub fn is_clouds_own(self) -> bool {
        matches!(self, Self::Aws | Self::Google | Self::OtherCloud)
    }
}
