//! The doctor's check of the workers' rights in the cluster.

use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::{Event, Namespace, Node, ServiceAccount},
    networking::v1::IngressClass,
};
use serde_json::json;

use crate::{
    cluster::Cluster,
    model::{
        kind::{ApiType, Kind},
        text,
    },
    render::policy,
};

const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

struct Right {
    api: ApiType,
    subresource: Option<&'static str>,
    verbs: &'static [&'static str],
}

fn right(api: ApiType, verbs: &'static [&'static str]) -> Right {
    Right { api, subresource: None, verbs }
}

fn required() -> Vec<Right> {
    let managed = Kind::ALL.iter().filter(|&&kind| kind != Kind::Pod && !kind.is_optional());
    let mut rights = Vec::from_iter(managed.map(|kind| right(kind.api(), MANAGE)));
    rights.extend([
        right(Kind::Pod.api(), &["list", "watch", "patch", "delete"]),
        right(ApiType::of::<Namespace>(), &["list", "create", "delete"]),
        right(ApiType::of::<ReplicaSet>(), &["list", "delete"]),
        right(ApiType::of::<Event>(), &["list"]),
        Right { subresource: Some("log"), ..right(Kind::Pod.api(), &["get"]) },
    ]);
    rights
}

/// A worker serves without these, and lacks only what they are for.
fn optional() -> [(&'static str, Vec<Right>); 7] {
    let mut of_policies =
        Vec::from(policy::kinds().map(|api| right(api, &["get", "list", "create", "patch", "delete"])));
    of_policies.push(right(ApiType::of::<Namespace>(), &["patch"]));
    let of_gateway = Kind::ALL.iter().filter(|kind| kind.is_of_gateway_api());
    [
        ("disruption budgets", vec![right(Kind::PodDisruptionBudget.api(), MANAGE)]),
        ("jobs", vec![right(Kind::Job.api(), MANAGE), right(Kind::CronJob.api(), MANAGE)]),
        ("service accounts' pull secrets", vec![right(ApiType::of::<ServiceAccount>(), &["get", "list", "watch"])]),
        ("a Gateway", of_gateway.map(|kind| right(kind.api(), MANAGE)).collect()),
        ("telling which ingress controller serves a rule", vec![right(ApiType::of::<IngressClass>(), &["list"])]),
        ("tenants' policies", of_policies),
        ("`spread: require`", vec![right(ApiType::of::<Node>(), &["list"])]),
    ]
}

/// Returns the finding.
pub(super) async fn check(cluster: &Cluster) -> anyhow::Result<String> {
    let lacking = denied(cluster, required()).await?;
    anyhow::ensure!(lacking.is_empty(), "this account may not {}", text::list(lacking));
    let mut features = Vec::new();
    for (feature, rights) in optional() {
        if !denied(cluster, rights).await?.is_empty() {
            features.push(feature);
        }
    }
    if features.is_empty() {
        return Ok("this account has all that a worker needs".into());
    }
    Ok(format!("a worker can serve, but needs the Helm chart's ClusterRole for {}", text::list(features)))
}

async fn denied(cluster: &Cluster, rights: Vec<Right>) -> anyhow::Result<Vec<String>> {
    let mut denied = Vec::new();
    for Right { api, subresource, verbs } in rights {
        for verb in verbs {
            if !is_allowed(cluster, verb, &api, subresource).await? {
                let suffix = subresource.map(|name| format!("/{name}")).unwrap_or_default();
                denied.push(format!("{verb} {}{suffix}", api.plural));
            }
        }
    }
    Ok(denied)
}

async fn is_allowed(cluster: &Cluster, verb: &str, api: &ApiType, subresource: Option<&str>) -> anyhow::Result<bool> {
    let attributes = ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(api.group.clone()),
        resource: Some(api.plural.clone()),
        subresource: subresource.map(str::to_owned),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let question = SelfSubjectAccessReview { spec, ..Default::default() };
    let answer = cluster.create(&ApiType::of::<SelfSubjectAccessReview>().path(None), &json!(question)).await?;
    let answer: SelfSubjectAccessReview = serde_json::from_value(answer)?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
