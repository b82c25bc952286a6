//! Asks the API server what the store can't tell.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;

use super::{Attempt, Context, Result, inspect::inspect, occupants};
use crate::{
    cluster::Query,
    db::apps::CohortEnd,
    db::snapshot::Reading,
    model::{
        answers::{Answer, Question},
        app::builds::MemberBuilds,
        kind::{ApiType, Key, Kind},
        labels,
        name::Id,
    },
    rollout::{CleanUp, Read, Report, Selection, Survey, verdict},
    store::{Detail, Object, Owner, status::status},
};

/// A namespace in which objects with certain labels were seen, and the tenant that they name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    pub namespace: String,
    pub tenant: String,
}

pub async fn perform(attempt: &Attempt<'_>, read: Read) -> Result<Report> {
    Ok(match read {
        Read::Warning(inquiry) => Report::Warning(Some(inspect(attempt, inquiry).await)),
        Read::Dependencies => {
            let service = attempt.task.service_id.as_deref().unwrap_or_default();
            Report::Dependencies(attempt.context.db.dependencies(service).await?)
        }
        Read::StartingDependencies { namespace } => {
            Report::Dependencies(starting_dependencies(attempt, &namespace).await?)
        }
        Read::Answers(questions) => Report::Answers(answers(attempt, questions).await),
        Read::Survey(clean_up) => Report::Survey(survey(attempt, &clean_up).await?),
        Read::Objects(selection) => Report::Objects(objects(attempt, &selection).await?),
        Read::Occupied(namespaces) => Report::Occupied(occupants::find(attempt, namespaces).await?),
        Read::Namespaces(selection) => {
            let created = created_namespaces(attempt, selection.tenant.as_ref()).await?;
            Report::Namespaces(created.into_iter().map(|(_, uid)| uid).collect())
        }
    })
}

/// The dependencies of the task's service that are not up, and that a task or Kubernetes is bringing up.
pub async fn starting_dependencies(attempt: &Attempt<'_>, namespace: &str) -> Result<Vec<String>> {
    let Context { db, store, .. } = attempt.context;
    let service = attempt.task.service_id.as_deref().unwrap_or_default();
    let view_of = |id: &str| store.view(&Owner::new(namespace, id));
    let all = db.dependencies(service).await?;
    let down = Vec::from_iter(all.iter().map(String::as_str).filter(|id| !verdict::is_up(&view_of(id))));
    if down.is_empty() {
        return Ok(Vec::new());
    }
    let being_opened = db.being_opened(&down, &attempt.task.lease_id.id).await?;
    let mut starting = db.awaitable(service, &down).await?;
    starting.retain(|id| being_opened.contains(id) || status(&view_of(id), true).status.is_on_its_way_up());
    Ok(starting)
}

/// The cohorts of a group, with the pods that their apps have now.
pub async fn cohort_ends(attempt: &Attempt<'_>, group: &str) -> Result<Vec<CohortEnd>> {
    let db = &attempt.context.db;
    let mut ends = db.cohorts_of(group).await?;
    for end in &mut ends {
        // A group may span clusters, and only the mirror shows the pods of another.
        if end.cluster_id.as_deref() != db.cluster() {
            if let Some(mirrored) = db.app_state(&end.cohort.tenant_id, &end.cohort.app).await? {
                end.members = mirrored.members;
            }
            continue;
        }
        let namespaces = BTreeSet::from_iter(end.members.iter().filter_map(|member| member.namespace.clone()));
        for namespace in namespaces {
            note_pods(attempt, &namespace, &mut end.members).await?;
        }
    }
    Ok(ends)
}

/// The members may have ended on other workers, which had seen more than this one's store shows yet.
async fn note_pods(attempt: &Attempt<'_>, namespace: &str, members: &mut [MemberBuilds]) -> Result<()> {
    let services = Vec::from_iter(members.iter().map(|member| member.service_id.as_str()));
    let query = Query::new(Kind::Pod, Some(namespace), &labels::of_services(&attempt.context.settings.pool, &services));
    let note = |json: Value| {
        let object = Object::project(Kind::Pod, &json);
        let member = members.iter_mut().find(|member| Some(&member.service_id) == object.service.as_ref());
        if let (Some(member), Detail::Pod(pod)) = (member, &object.detail)
            && !object.terminating
            && !pod.ended
        {
            member.pods.insert((pod.revision.clone(), pod.ready));
        }
    };
    attempt.or_blame(attempt.context.cluster.list(&query, note).await, "list the app's pods").await?;
    Ok(())
}

pub async fn answers(attempt: &Attempt<'_>, questions: Vec<(Key, Question)>) -> Vec<Answer> {
    let ask = async |(pod, question)| {
        let status = attempt.context.cluster.ask(&pod, &question).await;
        Answer { pod, question, status }
    };
    futures::future::join_all(questions.into_iter().map(ask)).await
}

pub async fn objects(attempt: &Attempt<'_>, selection: &Selection) -> Result<Vec<Arc<Object>>> {
    let selector = attempt.selector(selection.tenant.as_ref());
    let project = |kind, json: &Value| Arc::new(Object::project(kind, json));
    let mut objects = Vec::new();
    for namespace in &selection.namespaces {
        objects.extend(list_all_kinds(attempt, Some(namespace), &selector, project).await?);
    }
    objects.retain(|object| selection.includes(object));
    Ok(objects)
}

/// Looks for objects in all namespaces.
pub async fn sightings(attempt: &Attempt<'_>, selector: &str) -> Result<BTreeSet<Sighting>> {
    let sighting = |_, json: &Value| Sighting {
        namespace: json["metadata"]["namespace"].as_str().unwrap_or_default().to_owned(),
        tenant: json["metadata"]["labels"][labels::TENANT].as_str().unwrap_or_default().to_owned(),
    };
    Ok(list_all_kinds(attempt, None, selector, sighting).await?.into_iter().collect())
}

/// Keeps only what `keep` makes of each object.
pub(super) async fn list_all_kinds<T>(
    attempt: &Attempt<'_>,
    namespace: Option<&str>,
    selector: &str,
    keep: impl Fn(Kind, &Value) -> T,
) -> Result<Vec<T>> {
    let list = async |kind: Kind| {
        let mut kept = Vec::new();
        let query = Query::new(kind, namespace, selector);
        match attempt.context.cluster.list(&query, |json| kept.push(keep(kind, &json))).await {
            // Its definition has just been removed from the cluster.
            Err(error) if error.is_not_found() && kind.is_of_gateway_api() => Ok(kept),
            result => result.map(|_| kept),
        }
    };
    let kinds = Kind::ALL.iter().copied().filter(|&kind| !attempt.context.store.is_unused(kind));
    let lists = futures::future::try_join_all(kinds.map(list)).await;
    Ok(attempt.or_blame(lists, "list objects").await?.into_iter().flatten().collect())
}

/// For kinds that the store doesn't watch.
pub async fn names_and_uids(attempt: &Attempt<'_>, query: &Query) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    let note = |object: Value| {
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default().to_owned();
        found.push((field("name"), field("uid")));
    };
    let listed = attempt.context.cluster.list(query, note).await;
    attempt.or_blame(listed, format!("list {}", query.api.plural)).await?;
    Ok(found)
}

/// Only a namespace that Towline created has its tenant's labels, or else a copy of one.
async fn created_namespaces(attempt: &Attempt<'_>, tenant: Option<&Id>) -> Result<Vec<(String, String)>> {
    if tenant.is_none() {
        return Ok(Vec::new());
    }
    let query = Query::of(ApiType::of::<Namespace>(), None, attempt.selector(tenant));
    names_and_uids(attempt, &query).await
}

pub(super) async fn survey(attempt: &Attempt<'_>, clean_up: &CleanUp) -> Result<Survey> {
    let tenant = clean_up.tenant.as_ref();
    let sightings = sightings(attempt, &attempt.selector(tenant)).await?;
    let mut created = created_namespaces(attempt, tenant).await?;
    let mut labelled = BTreeSet::from_iter(sightings.iter().map(|sighting| sighting.namespace.clone()));
    labelled.extend(created.iter().map(|(name, _)| name.clone()));

    let own = own_namespaces(attempt, clean_up, &sightings, &labelled).await?;
    created.retain(|(name, _)| own.contains(name));
    Ok(Survey { foreign: labelled.difference(&own).cloned().collect(), own, created })
}

async fn own_namespaces(
    attempt: &Attempt<'_>,
    clean_up: &CleanUp,
    sightings: &BTreeSet<Sighting>,
    labelled: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let db = &attempt.context.db;
    let service = attempt.snapshot(Reading::Outline).await?;
    if let Some(namespace) = &service.namespace {
        return Ok(BTreeSet::from([namespace.clone()]));
    }
    // An older Towline committed to these objects and left no row, but one namespace leaves no doubt.
    if let Some(tenant) = clean_up.tenant.as_ref().or(service.state().tenant_id.as_ref())
        && !clean_up.kept_namespace
        && labelled.len() == 1
        && !db.has_namespace_on_record(tenant).await?
    {
        return Ok(labelled.clone());
    }
    if let Some(tenant) = &clean_up.tenant {
        return Ok(db.namespaces_of(tenant).await?.into_iter().collect());
    }
    // No row says whose the service is, so each object's label does.
    let mut own = BTreeSet::new();
    for Sighting { namespace, tenant } in sightings {
        if db.namespaces_of(tenant).await?.contains(namespace) {
            own.insert(namespace.clone());
        }
    }
    Ok(own)
}
