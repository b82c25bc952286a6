//! The annotations without which the AWS Load Balancer Controller serves no rule to the outside.
//!
//! Some of them would have it replace a load balancer, and so change its address. They are therefore written only for
//! rules that have had them from the start. A rule's own annotations win over all of them.

use std::collections::BTreeMap;

use super::fields::string_map;
use crate::model::{
    digest,
    release::{HttpRule, Identity},
};

const NLB_SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";
const NLB_INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";
const NLB_BOTH_TRANSPORTS: &str = "service.beta.kubernetes.io/aws-load-balancer-enable-tcp-udp-listener";
const PUBLIC: &str = "internet-facing";
/// The controller tries the Ingresses of a group from the lowest order up, and takes none above this.
const LAST_ORDER: usize = 1000;

/// Without them, each Ingress is an internal load balancer of its own, which needs a node port.
pub(super) fn of_ingress(identity: &Identity, rule: &HttpRule) -> BTreeMap<String, String> {
    let group = format!("towline-{}", digest::hex(format!("{}/{}", identity.namespace, rule.domain), 32));
    let depth = rule.path.split('/').filter(|segment| !segment.is_empty()).count();
    string_map([
        ("alb.ingress.kubernetes.io/scheme", PUBLIC),
        ("alb.ingress.kubernetes.io/target-type", "ip"),
        ("alb.ingress.kubernetes.io/group.name", &group),
        ("alb.ingress.kubernetes.io/group.order", &LAST_ORDER.saturating_sub(depth).to_string()),
    ])
}

/// For a Service of the type LoadBalancer. Nothing says whose the cluster is, and other clouds ignore these.
pub(super) fn add_to_load_balancer(annotations: &mut BTreeMap<String, String>, has_both_transports: bool) {
    if !annotations.contains_key(NLB_INTERNAL) {
        annotations.entry(NLB_SCHEME.into()).or_insert(PUBLIC.into());
    }
    if has_both_transports {
        annotations.entry(NLB_BOTH_TRANSPORTS.into()).or_insert("true".into());
    }
}
