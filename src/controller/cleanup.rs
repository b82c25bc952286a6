//! Removes everything of a service or a tenant, data too. Objects are found by label, so no row
//! of a definition is needed, but they are removed only from the tenant's own namespaces.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Attempt, Decision, Halt, Step,
    removal::{DEFAULT_DEADLINE, Selection},
};
use crate::{
    cluster::Query,
    model::{
        kind::{ApiType, Kind},
        labels,
        name::{self, Id},
        outcome::Outcome,
        release::Release,
        text,
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CleanUp {
    /// `None` for the task's service.
    tenant: Option<Id>,
    deadline: Duration,
    /// False in a decision of schema 7, which forgot the namespace before it removed anything.
    #[serde(default)]
    kept_namespace: bool,
}

/// A namespace in which objects with certain labels were seen, and the tenant that they name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    pub namespace: String,
    pub tenant: String,
}

impl Attempt<'_> {
    pub async fn clean_up(&mut self, tenant: Option<Id>) -> Step<Outcome> {
        let deadline =
            self.service.state().release().map_or(DEFAULT_DEADLINE, Release::removal_deadline).max(DEFAULT_DEADLINE);
        let clean_up = CleanUp { tenant, deadline, kept_namespace: true };
        self.lease.fence().await?;
        if !self.context.db.forget(&self.task.hold, &Decision::CleanUp(clean_up.clone())).await? {
            return Err(Halt::LeaseLost);
        }
        self.finish_cleaning(clean_up).await
    }

    pub(super) async fn finish_cleaning(&mut self, clean_up: CleanUp) -> Step<Outcome> {
        self.learned.writes = Some(Vec::new());
        let selector = match &clean_up.tenant {
            Some(tenant) => labels::of_tenant(&self.context.style.pool, tenant),
            None => self.service_selector(),
        };
        let sightings = self.sightings(&selector).await?;
        let mut labelled: BTreeSet<String> = sightings.iter().map(|sighting| sighting.namespace.clone()).collect();

        // Only a namespace that Towline created has its labels, or else a copy of one.
        let query = Query { api: ApiType::of::<Namespace>(), namespace: None, selector: selector.clone() };
        let created = if clean_up.tenant.is_some() { self.list_whole(&query).await? } else { Vec::new() };
        labelled.extend(created.iter().map(|namespace| name_of(namespace).to_owned()));

        // The task had committed to these objects, and one namespace leaves no doubt which they are.
        let own = if labelled.len() == 1 && self.has_lost_namespace(&clean_up).await? {
            labelled.clone()
        } else {
            self.own_namespaces(clean_up.tenant.as_ref(), &sightings).await?
        };
        for namespace in &own {
            self.remove_all(&Selection::everything(selector.clone(), namespace), clean_up.deadline).await?;
        }
        let mut notes = Vec::new();
        for namespace in created.iter().filter(|namespace| own.contains(name_of(namespace))) {
            notes.push(self.delete_namespace(&query, namespace, clean_up.deadline).await?);
        }
        if !labelled.is_subset(&own) {
            let others = text::list(labelled.difference(&own));
            notes.push(format!("what has its labels in {others} stays, because that is not its namespace"));
        }
        let subject = if clean_up.tenant.is_some() { "tenant" } else { "service" };
        Ok(Outcome::succeeded(format!("removed every object of the {subject}")).noting(notes))
    }

    /// Looks for objects in all namespaces.
    pub async fn sightings(&self, selector: &str) -> Step<BTreeSet<Sighting>> {
        let list = async |kind: Kind| {
            let mut sightings = BTreeSet::new();
            let note = |object: Value| {
                let metadata = &object["metadata"];
                sightings.insert(Sighting {
                    namespace: metadata["namespace"].as_str().unwrap_or_default().to_owned(),
                    tenant: metadata["labels"][labels::TENANT].as_str().unwrap_or_default().to_owned(),
                });
            };
            self.context.cluster.list(&Query::new(kind, None, selector), note).await.map(|_| sightings)
        };
        let lists = futures::future::try_join_all(Kind::ALL.iter().copied().map(list)).await;
        Ok(self.or_blame(lists, "list objects").await?.into_iter().flatten().collect())
    }

    /// Whether an older Towline began this task, and left no row that names the namespace.
    async fn has_lost_namespace(&self, clean_up: &CleanUp) -> Step<bool> {
        if clean_up.kept_namespace || self.service.namespace.is_some() {
            return Ok(false);
        }
        let Some(tenant) = clean_up.tenant.as_ref().or(self.service.state().tenant_id.as_ref()) else {
            return Ok(false);
        };
        Ok(!self.context.db.has_namespace_on_record(tenant).await?)
    }

    async fn own_namespaces(&self, tenant: Option<&Id>, sightings: &BTreeSet<Sighting>) -> Step<BTreeSet<String>> {
        let db = &self.context.db;
        if let Some(tenant) = tenant {
            return Ok(db.namespaces_of(tenant).await?.into_iter().collect());
        }
        if let Some(namespace) = &self.service.namespace {
            return Ok(BTreeSet::from([namespace.clone()]));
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

    async fn delete_namespace(&self, query: &Query, namespace: &Value, deadline: Duration) -> Step<String> {
        let [name, uid] = ["name", "uid"].map(|field| namespace["metadata"][field].as_str().unwrap_or_default());
        if name == "default" || name.parse::<name::Namespace>().is_err() {
            return Ok(format!("namespace {name} stays, because it is a system namespace"));
        }
        let anyones = Selection::everything(format!("{}={}", labels::MANAGED_BY, labels::MANAGER), name);
        if !self.list(&anyones).await?.is_empty() {
            return Ok(format!("namespace {name} stays, because another pool or tenant has objects in it"));
        }
        self.delete(format!("namespace {name}"), &format!("{}/{name}", query.api.path(None)), uid, false).await?;
        while self.list_whole(query).await?.iter().any(|namespace| namespace["metadata"]["uid"] == uid) {
            self.pause(deadline, format!("waiting for namespace {name} to go")).await?;
        }
        Ok(format!("deleted namespace {name}"))
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
