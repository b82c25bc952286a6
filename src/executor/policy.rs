//! Writes a tenant's policy: its namespace's labels, its quota, and its isolation.
//!
//! None of these objects is watched, so each is read before it is written.

use std::time::Duration;

use k8s_openapi::api::{
    core::v1::{Namespace, ResourceQuota},
    networking::v1::NetworkPolicy,
};
use serde_json::{Value, json};

use super::{Attempt, Halt, Result, namespace, ownership, read};
use crate::{
    cluster::Query,
    db::policies::{AppliedPolicy, OpenService},
    model::{
        definition::{Isolation, PodSecurity, Policy},
        json::merged,
        kind::ApiType,
        labels,
        outcome::{Code, Outcome},
        release::RulePorts,
        text,
    },
    render::{
        self, isolation,
        policy::{self, PolicyObject, Scope},
    },
};

/// Several first starts of one tenant may write the same object at once.
const MAX_CONFLICTS: usize = 5;
const QUOTA_LOOKS: u32 = 100;
const QUOTA_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The row may have changed, or the namespace is new. Until all is written, the policy counts as not applied.
    Change,
    /// A service's task has found it not applied, as many others may have at the same moment.
    FirstUse,
}

/// What a policy takes in its namespace.
pub struct Plan {
    pub wanted: Vec<PolicyObject>,
    pub surplus: Vec<Live>,
    isolation: Option<Isolation>,
    pub remarks: Vec<String>,
}

/// `None` if the task's tenant has no row.
pub async fn read_policy(attempt: &Attempt<'_>) -> Result<Option<Policy>> {
    let tenant = attempt.task.tenant_id.as_deref().unwrap_or_default();
    Ok(attempt.context.db.policy(tenant).await?.transpose().map_err(Outcome::from)?)
}

/// Returns what the outcome should mention.
pub async fn apply(attempt: &Attempt<'_>, occasion: Occasion) -> Result<Vec<String>> {
    if occasion == Occasion::Change {
        return write(attempt, occasion).await;
    }
    // Each run writes the openings of all of the tenant's services, so many first starts must not each make one.
    let mut own_result = None;
    let run = async { own_result.insert(write(attempt, occasion).await).as_ref().ok().cloned() };
    let tenant = attempt.task.tenant_id.as_deref().unwrap_or_default();
    let shared_remarks = Box::pin(attempt.context.first_policies.join(tenant, run)).await;
    match (own_result, shared_remarks) {
        (Some(result), _) => result,
        (None, Some(remarks)) => Ok(remarks),
        // What has halted another task may not concern this one.
        (None, None) => write(attempt, occasion).await,
    }
}

async fn write(attempt: &Attempt<'_>, occasion: Occasion) -> Result<Vec<String>> {
    let db = &attempt.context.db;
    let settings = &attempt.context.settings;
    let Some(policy) = read_policy(attempt).await? else { return Ok(Vec::new()) };
    let (tenant, namespace) = (&*policy.id, &*policy.namespace);
    remove_from(attempt, db.abandoned_namespaces(tenant).await?).await?;
    let has_rules = policy.has_rules() || settings.pod_security.is_some();
    let is_empty = !has_rules && policy.isolation().is_none();
    if is_empty && !db.policy_state(tenant).await?.is_applied {
        db.use_namespace(tenant, namespace).await?;
        namespace::ensure(attempt, namespace, tenant).await?;
        return Ok(Vec::new());
    }

    let epoch = db.begin_policy(&policy, occasion == Occasion::Change).await?;
    namespace::ensure(attempt, namespace, tenant).await?;
    let mut remarks = Vec::new();
    if has_rules || occasion == Occasion::Change {
        remarks.extend(label_namespace(attempt, &policy).await?);
    }
    let plan = plan(attempt, &policy).await?;
    for object in &plan.wanted {
        put(attempt, namespace, object).await?;
    }
    for live in &plan.surplus {
        delete(attempt, namespace, live).await?;
    }
    if plan.wanted.iter().any(|object| object.api == ApiType::of::<ResourceQuota>()) {
        await_quota(attempt, &Scope { tenant, namespace, settings }).await?;
    }

    if is_empty {
        db.forget_policy(namespace).await?;
    } else {
        let pod_security = policy::pod_security(&policy, settings);
        let applied = AppliedPolicy { policy: Some(policy.clone()), pod_security, isolation: plan.isolation };
        db.finish_policy(namespace, epoch, &applied, !has_rules && policy.isolated.is_none()).await?;
    }
    remarks.extend(plan.remarks);
    Ok(remarks)
}

/// It writes nothing.
pub async fn plan(attempt: &Attempt<'_>, policy: &Policy) -> Result<Plan> {
    let settings = &attempt.context.settings;
    let scope = Scope { tenant: &policy.id, namespace: &policy.namespace, settings };
    // A service commits its release before it opens its ports.
    // So all that this list shows is in the SQL that is read next.
    let mut surplus = list(attempt, &scope).await?;
    let services = attempt.context.db.open_services(&policy.id).await?;

    let mut remarks = Vec::from_iter(remark_on_pods(attempt, policy, &services));
    let mut isolation = policy.isolation();
    if isolation == Some(Isolation::FromTenants)
        && let Some(theirs) = policy_of_someone_else(attempt, &scope).await?
    {
        remarks.push(format!("Towline leaves the tenant's isolation to NetworkPolicy {theirs}, which it would loosen"));
        isolation = None;
    }
    let trusts_nobody = settings.trusted_namespaces.is_empty() && settings.trusted_networks.is_empty();
    if isolation == Some(Isolation::Strict) && trusts_nobody {
        remarks.push("TOWLINE_TRUSTED_NAMESPACES is empty, so no ingress controller may reach the tenant".into());
    }

    let mut wanted = scope.quota(&policy.quota);
    if let Some(isolation) = isolation {
        let with_pods = services.iter().filter(|service| service.has_pods);
        wanted.extend(with_pods.filter_map(|it| scope.opening(isolation, &it.id, &it.network.rule_ports())));
        wanted.push(scope.isolation(isolation));
    }
    surplus.retain(|live| !wanted.iter().any(|it| it.api == live.api && it.name == live.name));
    Ok(Plan { wanted, surplus, isolation, remarks })
}

pub async fn policy_of_someone_else(attempt: &Attempt<'_>, scope: &Scope<'_>) -> Result<Option<String>> {
    let mut name = None;
    let note = |policy: Value| {
        if isolation::would_be_loosened(&policy, &scope.settings.pool) {
            name = policy["metadata"]["name"].as_str().map(str::to_owned);
        }
    };
    let query = Query::of(ApiType::of::<NetworkPolicy>(), Some(scope.namespace), String::new());
    let listed = attempt.context.cluster.list(&query, note).await;
    attempt.or_blame(listed, "list the network policies").await?;
    Ok(name)
}

/// Lets anyone reach just these ports of the task's service, in an isolated namespace.
pub async fn admit(attempt: &Attempt<'_>, namespace: &str, ports: &RulePorts) -> Result {
    let tenant = attempt.task.tenant_id.as_deref().unwrap_or_default();
    let service = attempt.task.service_id.as_deref().unwrap_or_default();
    let scope = Scope { tenant, namespace, settings: &attempt.context.settings };
    let isolation = attempt.context.db.policy_state(tenant).await?.isolation;
    if let Some(opening) = isolation.and_then(|isolation| scope.opening(isolation, service, ports)) {
        return put(attempt, namespace, &opening).await;
    }
    let api = ApiType::of::<NetworkPolicy>();
    let name = scope.opening_name(service);
    match own_uid(attempt, namespace, &api, &name).await? {
        Some(uid) => delete(attempt, namespace, &Live { api, name, uid }).await,
        None => Ok(()),
    }
}

/// A namespace that Towline didn't make stays, and must not keep a tenant's quota.
pub async fn remove(attempt: &Attempt<'_>) -> Result {
    let tenant = attempt.task.tenant_id.as_deref().unwrap_or_default();
    remove_from(attempt, attempt.context.db.policed_namespaces(tenant).await?).await
}

async fn remove_from(attempt: &Attempt<'_>, namespaces: Vec<String>) -> Result {
    let db = &attempt.context.db;
    let tenant = attempt.task.tenant_id.as_deref().unwrap_or_default();
    for namespace in namespaces {
        for live in list(attempt, &Scope { tenant, namespace: &namespace, settings: &attempt.context.settings }).await?
        {
            delete(attempt, &namespace, &live).await?;
        }
        db.forget_policy(&namespace).await?;
    }
    Ok(())
}

/// What the task's tenant has of a policy in that namespace, or for a service's task just its opening.
pub async fn objects_of_task(attempt: &Attempt<'_>, namespace: &str) -> Result<Vec<Live>> {
    let tenant = attempt.task.tenant_id.as_deref().unwrap_or_default();
    let scope = Scope { tenant, namespace, settings: &attempt.context.settings };
    let mut objects = list(attempt, &scope).await?;
    if let Some(service) = &attempt.task.service_id {
        objects.retain(|live| live.name == scope.opening_name(service));
    }
    Ok(objects)
}

pub struct Live {
    pub api: ApiType,
    pub name: String,
    uid: String,
}

/// The pool's objects in the namespace. The isolation comes before the openings, which it would close.
async fn list(attempt: &Attempt<'_>, scope: &Scope<'_>) -> Result<Vec<Live>> {
    let mut found = Vec::new();
    for api in policy::kinds() {
        let query = Query::of(api.clone(), Some(scope.namespace), labels::of_pool(&scope.settings.pool));
        let listed = read::names_and_uids(attempt, &query).await?;
        found.extend(listed.into_iter().map(|(name, uid)| Live { api: api.clone(), name, uid }));
    }
    found.sort_by_key(|live| live.name != scope.name());
    Ok(found)
}

/// Fails if an object of that name belongs to anyone else.
async fn own_uid(attempt: &Attempt<'_>, namespace: &str, api: &ApiType, name: &str) -> Result<Option<String>> {
    let answer = attempt.context.cluster.get::<Value>(&api.object_path(Some(namespace), name)).await;
    let Some(live) = attempt.or_blame(answer, format!("read {} {name}", api.kind)).await? else { return Ok(None) };
    if let Some(owner) = ownership::stranger(&live, &attempt.context.settings.pool, None) {
        let message = format!("{} {name} in namespace {namespace} {owner}, and Towline takes nothing over", api.kind);
        return Err(Outcome::failed(Code::NotOurs, message).into());
    }
    Ok(live["metadata"]["uid"].as_str().map(str::to_owned))
}

async fn put(attempt: &Attempt<'_>, namespace: &str, PolicyObject { api, name, json }: &PolicyObject) -> Result {
    let path = api.object_path(Some(namespace), name);
    for _ in 0..MAX_CONFLICTS {
        let guarded = match own_uid(attempt, namespace, api, name).await? {
            Some(uid) => merged(json.clone(), json!({"metadata": {"uid": uid}})),
            None => ownership::guarded(json.clone(), None),
        };
        match attempt.write(attempt.context.cluster.apply_at(&path, &guarded, false)).await? {
            Err(error) if error.is_conflict() => {}
            // The task's first object makes the namespace again, and with it the whole policy.
            Err(error) if error.is_not_found() => return Ok(()),
            result => return attempt.or_blame(result, format!("apply {} {name}", api.kind)).await.map(drop),
        }
    }
    Err(Halt::Retry(format!("could not apply {} {name}: it kept changing", api.kind)))
}

async fn delete(attempt: &Attempt<'_>, namespace: &str, Live { api, name, uid }: &Live) -> Result {
    let result =
        attempt.write(attempt.context.cluster.delete(&api.object_path(Some(namespace), name), uid, false)).await?;
    attempt.or_blame(result, format!("delete {} {name}", api.kind)).await
}

/// Returns a remark if the namespace is not Towline's to label.
async fn label_namespace(attempt: &Attempt<'_>, policy: &Policy) -> Result<Option<String>> {
    let context = attempt.context;
    let name = &*policy.namespace;
    let wanted = policy::namespace_labels(policy, &context.settings);
    let query = Query::of(ApiType::of::<Namespace>(), None, labels::of_tenant(&context.settings.pool, &policy.id));
    let created = read::names_and_uids(attempt, &query).await?;
    let Some((_, uid)) = created.iter().find(|(created, _)| created == name) else {
        let labels = text::list(wanted.iter().map(|(key, value)| format!("{key}={value}")));
        return Ok((!wanted.is_empty())
            .then(|| format!("Towline didn't make namespace {name}, and leaves these labels to its owner: {labels}")));
    };
    let namespace = render::namespace(name, &context.settings.pool, &policy.id);
    let namespace = merged(namespace, json!({"metadata": {"uid": uid, "labels": wanted}}));
    let path = query.api.object_path(None, name);
    let result = attempt.write(context.cluster.apply_at(&path, &namespace, false)).await?;
    attempt.or_blame(result, format!("label namespace {name}")).await.map(|_| None)
}

/// The API server enforces a quota only once its controller has copied it into the status.
async fn await_quota(attempt: &Attempt<'_>, scope: &Scope<'_>) -> Result {
    let path = ApiType::of::<ResourceQuota>().object_path(Some(scope.namespace), &scope.name());
    for _ in 0..QUOTA_LOOKS {
        let quota = attempt.or_blame(attempt.context.cluster.get::<Value>(&path).await, "read the quota").await?;
        if quota.is_some_and(|quota| quota["status"]["hard"] == quota["spec"]["hard"]) {
            return Ok(());
        }
        tokio::time::sleep(QUOTA_INTERVAL).await;
    }
    Err(Halt::Retry("the cluster's controller has not put the quota into force".into()))
}

fn remark_on_pods(attempt: &Attempt<'_>, policy: &Policy, services: &[OpenService]) -> Option<String> {
    let is_restricted = policy::pod_security(policy, &attempt.context.settings) == Some(PodSecurity::Restricted);
    let laggards =
        Vec::from_iter(services.iter().filter(|it| is_restricted && it.has_pods && !it.is_restricted).map(|it| &it.id));
    if laggards.is_empty() {
        return None;
    }
    Some(format!(
        "these keep their pods, but get no new one under `restricted` until they are upgraded: {}",
        text::list(laggards)
    ))
}
