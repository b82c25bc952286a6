//! The doctor's checks that no tenant can reach another, or gets its requests.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde_json::Value;

use super::{Checks, cluster::Reached};
use crate::{
    cluster::{Cluster, Query},
    db::Db,
    executor::facts::endpoints::Resolved,
    model::{kind::Kind, labels, text},
    render::RenderSettings,
    store::addresses,
};

pub(super) async fn check(db: &Db, reached: Option<&Reached>, checks: &mut Checks) {
    checks.add("isolation", "check DATABASE_URL", isolation(db).await);
    // Other checks have named a cluster that doesn't answer, and a setting that is wrong.
    let Some(reached @ Reached { cluster, settings: Some(settings), .. }) = reached else { return };
    let remedy = "send apply_rule to each service that it names; no request is lost, and no pod is replaced";
    checks.add("collisions", remedy, collisions(cluster, &settings.pool).await);
    let remedy = "define other endpoints, or allow these by TOWLINE_TRUSTED_NAMESPACES or TOWLINE_ENDPOINT_NETWORKS";
    if let Some(db) = reached.own_rows(db) {
        checks.add("endpoints", remedy, endpoints(&db, cluster, settings).await);
    }
}

/// Either may be meant, so neither is a fault.
async fn isolation(db: &Db) -> anyhow::Result<String> {
    let mut findings = Vec::new();
    let open = db.open_tenants().await?;
    if !open.is_empty() {
        findings.push(format!("other tenants can reach these, which have `isolated: false`: {}", text::list(open)));
    }
    let defaults = db.default_isolations().await?;
    let withdrawn = text::list(defaults.iter().filter(|it| !it.is_in_place).map(|it| &it.namespace));
    if !withdrawn.is_empty() {
        findings.push(format!(
            "only someone else's NetworkPolicy guards these namespaces, until their tenants have `isolated: true`: \
             {withdrawn}"
        ));
    }
    Ok(if findings.is_empty() { "every tenant is kept from the others".into() } else { findings.join("; ") })
}

async fn endpoints(db: &Db, cluster: &Cluster, settings: &RenderSettings) -> anyhow::Result<&'static str> {
    let released = db.released_endpoints().await?;
    let mut faults = Vec::new();
    if !released.is_empty() {
        let known = addresses::read(cluster).await?;
        for service in released {
            let resolved = Resolved::of(service.addresses).await;
            let obstacles = resolved.obstacles(&known, settings.allowance(&service.namespace));
            faults.extend(obstacles.iter().map(|(address, _)| format!("{address} of {}", service.id)));
        }
    }
    ensure!(faults.is_empty(), "these lead into the cluster, outside their tenant's namespace: {}", text::list(faults));
    Ok("none leads into the cluster")
}

async fn collisions(cluster: &Cluster, pool: &str) -> anyhow::Result<&'static str> {
    let mut targets = Targets::default();
    for kind in [Kind::Ingress, Kind::HTTPRoute, Kind::GRPCRoute] {
        match cluster.list(&Query::of(kind.api(), None, String::new()), |route| targets.add(&route, pool)).await {
            Err(error) if kind.is_of_gateway_api() && (error.is_not_found() || error.is_forbidden()) => {}
            result => _ = result?,
        }
    }
    let collisions = targets.collisions();
    ensure!(collisions.is_empty(), "an ingress controller may take these for one: {}", collisions.join("; "));
    Ok("no route leads to a name that another spells too")
}

/// By the name that Traefik makes of a namespace, a Service and a port.
#[derive(Default)]
struct Targets(BTreeMap<String, BTreeSet<Target>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    /// `namespace/name`.
    service: String,
    /// The pool's service whose route leads there. `None` for anyone else's route.
    owner: Option<String>,
}

impl Targets {
    fn add(&mut self, route: &Value, pool: &str) {
        let metadata = &route["metadata"];
        let is_ours = metadata["labels"][labels::POOL] == pool;
        let owner = metadata["labels"][labels::SERVICE].as_str().filter(|_| is_ours).map(String::from);
        for (backend, port) in backends(&route["spec"]) {
            let namespace = backend["namespace"].as_str().or(metadata["namespace"].as_str()).unwrap_or_default();
            let name = backend["name"].as_str().unwrap_or_default();
            let joined = format!("{namespace}-{name}-{port}");
            let words = joined.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            let target = Target { service: format!("{namespace}/{name}"), owner: owner.clone() };
            self.0.entry(Vec::from_iter(words).join("-")).or_default().insert(target);
        }
    }

    fn collisions(&self) -> Vec<String> {
        let collides = |targets: &&BTreeSet<Target>| {
            let services = BTreeSet::from_iter(targets.iter().map(|target| &target.service));
            services.len() > 1 && targets.iter().any(|target| target.owner.is_some())
        };
        let describe = |target: &Target| match &target.owner {
            Some(owner) => format!("{} of service {owner}", target.service),
            None => target.service.clone(),
        };
        self.0.values().filter(collides).map(|targets| text::list(targets.iter().map(describe))).collect()
    }
}

/// The Services that an Ingress or a route leads to, each with its port's number or name.
fn backends(spec: &Value) -> Vec<(&Value, &Value)> {
    let items = |list| Value::as_array(list).into_iter().flatten();
    let mut backends = Vec::new();
    for rule in items(&spec["rules"]) {
        backends.extend(items(&rule["backendRefs"]).map(|backend| (backend, &backend["port"])));
        for service in items(&rule["http"]["paths"]).map(|path| &path["backend"]["service"]) {
            backends.push((service, service["port"].get("number").unwrap_or(&service["port"]["name"])));
        }
    }
    backends
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn two_services_collide_if_their_joined_names_agree_and_one_is_the_pools() {
        let route = |namespace: &str, pool: &str, rule: Value| {
            let labels = json!({labels::POOL: pool, labels::SERVICE: "web"});
            json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": {"rules": [rule]}})
        };
        let ingress =
            |name, port: Value| json!({"http": {"paths": [{"backend": {"service": {"name": name, "port": port}}}]}});
        let routes = [
            route("acme-prod", "ours", ingress("web", json!({"number": 80}))),
            route("acme-prod", "ours", ingress("web", json!({"number": 80}))),
            route("acme", "theirs", json!({"backendRefs": [{"name": "prod--web", "port": 80}]})),
            route("acme", "ours", ingress("prod-web", json!({"number": 81}))),
            route("a", "theirs", ingress("b-c", json!({"name": "http"}))),
            route("a-b", "theirs", ingress("c", json!({"name": "http"}))),
        ];
        let mut targets = Targets::default();
        routes.iter().for_each(|route| targets.add(route, "ours"));
        assert_eq!(targets.collisions(), ["acme-prod/web of service web, acme/prod--web"]);
    }
}
