//! Finds out what the cluster and SQL have that bears on a service's HTTP rules.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::networking::v1::IngressClass;
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::Value;

use super::admission;
use crate::{
    cluster::{self, Cluster, Query},
    compose::entrance::{self, Entrance},
    db::{self, Db},
    executor::{Attempt, Halt, Result},
    model::{
        gateway::LiveGateway,
        kind::{ApiType, Key, Kind},
        labels,
        name::is_dns_name,
        outcome::{Code, Outcome},
        release::Release,
    },
    render::{self, RenderSettings},
};

const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
/// The worker's own watch tries again about as often.
const WATCH_PAUSE: Duration = Duration::from_secs(3);

pub async fn find(
    attempt: &Attempt<'_>,
    release: &Release,
    is_new: bool,
) -> Result<std::result::Result<Entrance, Outcome>> {
    let context = attempt.context;
    for kind in entrance::kinds(&release.network, &context.settings) {
        match require_kind(attempt, kind).await {
            Err(Halt::End(outcome)) => return Ok(Err(outcome)),
            result => result?,
        }
    }
    let found = in_cluster(&context.cluster, &context.settings, release, is_new).await;
    let mut found = attempt.or_blame(found, "read what serves the rules").await?;
    if let Ok(entrance) = &mut found {
        if let Some(controller) = &entrance.controller
            && let Some(refusal) = admission::refusal(attempt, release, controller).await?
        {
            return Ok(Err(refusal));
        }
        add_neighbours(entrance, &context.db, release).await?;
    }
    Ok(found)
}

/// Fails a task that would write a kind of the Gateway API that this worker does without.
pub async fn require_kind(attempt: &Attempt<'_>, kind: Kind) -> Result {
    let context = attempt.context;
    if !context.store.is_unused(kind) {
        return Ok(());
    }
    let obstacle = obstacle_to_kind(&context.cluster, &context.settings.pool, kind).await;
    match attempt.or_blame(obstacle, format!("list {}", kind.api().plural)).await? {
        Some(obstacle) => Err(Outcome::failed(Code::GatewayUnavailable, obstacle).into()),
        None => {
            Err(Halt::Later { reason: format!("the worker begins to watch {}", kind.api().plural), delay: WATCH_PAUSE })
        }
    }
}

/// Why a kind of the Gateway API can't be used, and the remedy.
pub async fn obstacle_to_kind(cluster: &Cluster, pool: &str, kind: Kind) -> cluster::Result<Option<String>> {
    match cluster.list(&Query::new(kind, None, &labels::of_pool(pool)), drop).await {
        Ok(_) => Ok(None),
        Err(error) if error.is_not_found() => Ok(Some(lacks_definition(kind))),
        Err(error) if error.is_forbidden() => {
            Ok(Some(format!("this account may not list {}: give it the Helm chart's ClusterRole", kind.api().plural)))
        }
        Err(error) => Err(error),
    }
}

fn lacks_definition(kind: Kind) -> String {
    let remedy = match kind {
        Kind::ListenerSet => "of version 1.5 or later, or set TOWLINE_GATEWAY_TLS=gateway",
        _ => "of version 1.2 or later",
    };
    format!("the cluster has no {kind:?}: install the standard CRDs of the Gateway API, {remedy}")
}

/// The inner error says what is missing.
pub async fn gateway(cluster: &Cluster, key: &Key) -> cluster::Result<std::result::Result<LiveGateway, String>> {
    if let Some(gateway) = cluster.get::<Value>(&key.path()).await? {
        return Ok(Ok(LiveGateway::deserialize(&gateway)?));
    }
    let api = key.kind.api();
    if cluster.discover(&GroupVersionKind::gvk(&api.group, &api.version, &api.kind)).await?.is_none() {
        return Ok(Err(lacks_definition(key.kind)));
    }
    Ok(Err(format!("there is no Gateway {}/{}: create it, or correct TOWLINE_GATEWAY", key.namespace, key.name)))
}

pub async fn in_cluster(
    cluster: &Cluster,
    settings: &RenderSettings,
    release: &Release,
    is_new: bool,
) -> cluster::Result<std::result::Result<Entrance, Outcome>> {
    let mut found = Entrance::default();
    if let Some(key) = &settings.gateway {
        match gateway(cluster, key).await? {
            Ok(live) => {
                found.gateway_fault = live.fault();
                found.controller = controller_of(cluster, &live).await?;
                found.has_asked_for_controller = true;
                found.gateway = Some(live.spec);
            }
            Err(missing) => return Ok(Err(Outcome::failed(Code::GatewayUnavailable, missing))),
        }
    } else if is_new || entrance::depends_on_controller(&release.network, settings) {
        add_controller(&mut found, cluster, settings.ingress_class.as_deref()).await?;
    }
    add_issuance(&mut found, cluster, release).await?;
    Ok(Ok(found))
}

async fn controller_of(cluster: &Cluster, gateway: &LiveGateway) -> cluster::Result<Option<String>> {
    let Some(name) = gateway.spec.gateway_class_name.as_deref().filter(|name| is_dns_name(name)) else {
        return Ok(None);
    };
    let class = cluster.get::<Value>(&ApiType::gateway_class().object_path(None, name)).await?;
    Ok(class.and_then(|class| class["spec"]["controllerName"].as_str().map(str::to_owned)))
}

async fn add_controller(found: &mut Entrance, cluster: &Cluster, named: Option<&str>) -> cluster::Result<()> {
    let mut classes = Vec::new();
    let query = Query::of(ApiType::of::<IngressClass>(), None, String::new());
    cluster.list(&query, |json| classes.extend(IngressClass::deserialize(json))).await?;
    let is_default = |class: &&IngressClass| {
        class.metadata.annotations.as_ref().and_then(|it| it.get(DEFAULT_CLASS)).is_some_and(|value| value == "true")
    };
    let class = match named {
        Some(name) => classes.iter().find(|class| class.metadata.name.as_deref() == Some(name)),
        None => classes.iter().find(is_default).or(classes.first().filter(|_| classes.len() == 1)),
    };
    found.has_asked_for_controller = true;
    found.lacks_class = named.is_some() && class.is_none();
    found.controller = class.and_then(|class| class.spec.as_ref()?.controller.clone());
    Ok(())
}

async fn add_issuance(found: &mut Entrance, cluster: &Cluster, release: &Release) -> cluster::Result<()> {
    let issued = release.network.http_rules.iter().filter(|rule| rule.issuer.is_some());
    for domain in BTreeSet::from_iter(issued.map(|rule| &rule.domain)) {
        let name = render::issued_secret_name(&release.identity, domain);
        let key = Key { kind: Kind::Secret, namespace: release.identity.namespace.to_string(), name };
        if cluster.get::<serde::de::IgnoredAny>(&key.path()).await?.is_none() {
            found.unissued.push(domain.clone());
        }
    }
    if !found.unissued.is_empty() {
        let issuers = GroupVersionKind::gvk("cert-manager.io", "v1", "ClusterIssuer");
        found.lacks_cert_manager = cluster.discover(&issuers).await?.is_none();
    }
    Ok(())
}

/// Only on a Gateway do other services' domains matter here.
pub async fn add_neighbours(found: &mut Entrance, db: &Db, release: &Release) -> db::Result<()> {
    if found.gateway.is_some() {
        let domains = Vec::from_iter(release.network.http_rules.iter().map(|rule| &rule.domain));
        (found.sharers, found.contested) = db.domain_neighbours(&release.identity, &domains).await?;
    }
    Ok(())
}
