//! Finds out whether `isolated: true` would keep out the proxy of a service's first rules.
//!
//! The tenant's NetworkPolicy admits namespaces and networks. A cloud's load balancer is in no namespace, and Cilium's
//! proxy is in neither.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::{
    cluster::Query,
    executor::{Attempt, Result, policy},
    model::{
        definition::Isolation,
        json::items,
        kind::{ApiType, Kind},
        outcome::{Code, Outcome},
        proxy::Proxy,
        release::Release,
    },
    render::policy::Scope,
    store::Owner,
};

/// Rules that are served already are left alone, because someone may have admitted their proxy in another way.
pub async fn refusal(attempt: &Attempt<'_>, release: &Release, controller: &str) -> Result<Option<Outcome>> {
    let settings = &attempt.context.settings;
    let (namespace, tenant) = (&release.identity.namespace, &release.identity.tenant_id);
    let is_cilium = Proxy::CILIUM.contains(&controller);
    let is_unlisted_cloud =
        Proxy::of_controller(controller).is_some_and(Proxy::is_clouds_own) && settings.trusted_networks.is_empty();
    let view = attempt.context.store.view(&Owner::new(namespace, &release.identity.service_id));
    let has_routes = view.iter().any(|object| object.key.kind == Kind::Ingress || object.key.kind.is_gateway_route());
    if has_routes || !(is_cilium || is_unlisted_cloud) {
        return Ok(None);
    }
    let is_strict = policy::read_policy(attempt).await?.is_some_and(|it| it.isolation() == Some(Isolation::Strict));
    if !is_strict
        || policy::policy_of_someone_else(attempt, &Scope { tenant, namespace, settings }).await?.is_some()
        || (is_cilium && cilium_admits_its_proxy(attempt, namespace).await?)
    {
        return Ok(None);
    }
    let remedy = if is_cilium {
        "admit the entity `ingress` by a CiliumNetworkPolicy"
    } else {
        "list its networks in TOWLINE_TRUSTED_NETWORKS"
    };
    let message = format!(
        "the rules would serve nobody, because `isolated: true` keeps out the proxy of {controller}: {remedy}, \
         or leave `isolated` unset"
    );
    Ok(Some(Outcome::failed(Code::RouteRefused, message)))
}

async fn cilium_admits_its_proxy(attempt: &Attempt<'_>, namespace: &str) -> Result<bool> {
    let mut is_admitted = false;
    for (kind, scope) in [("CiliumNetworkPolicy", Some(namespace)), ("CiliumClusterwideNetworkPolicy", None)] {
        let api = ApiType(ApiResource::from_gvk(&GroupVersionKind::gvk("cilium.io", "v2", kind)));
        let query = Query::of(api, scope, String::new());
        match attempt.context.cluster.list(&query, |policy| is_admitted |= admits_proxy(&policy)).await {
            Err(error) if error.is_not_found() => {}
            listed => _ = attempt.or_blame(listed, "list Cilium's policies").await?,
        }
    }
    Ok(is_admitted)
}

fn admits_proxy(policy: &Value) -> bool {
    let rules = items(&policy["specs"]).chain([&policy["spec"]]).flat_map(|spec| items(&spec["ingress"]));
    let mut entities = rules.flat_map(|rule| items(&rule["fromEntities"])).filter_map(Value::as_str);
    entities.any(|entity| matches!(entity, "ingress" | "cluster" | "all"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_entity_that_covers_the_proxy_admits_it() {
        let from = |entity| json!({"ingress": [{"fromEntities": [entity]}]});
        assert!(admits_proxy(&json!({"spec": from("ingress")})) && admits_proxy(&json!({"specs": [from("cluster")]})));
        assert!(!admits_proxy(&json!({"spec": from("world")})));
    }
}
