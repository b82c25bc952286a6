//! Removes objects, and waits until a live list shows that they are gone.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::apps::v1::ReplicaSet;
use serde_json::Value;

use super::{
    Attempt, Decision, Step,
    wait::{Pending, Verdict},
};
use crate::{
    cluster::Query,
    db::services::StateChange,
    model::{
        kind::{ApiType, Key, Kind},
        labels::{self, Part},
        outcome::{Code, Outcome},
        release::Release,
        text,
    },
    render,
    store::{Object, View},
};

/// For objects whose release is not known.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);
/// How long a workload gets to take its ReplicaSets and pods with it.
const COLLECTOR_PATIENCE: Duration = Duration::from_secs(8);
/// Between live lists, when the store has nothing to say.
const LIST_INTERVAL: Duration = Duration::from_millis(500);

/// Some of the objects of one namespace, by label.
pub struct Selection {
    selector: String,
    namespace: String,
    spared: Vec<Key>,
    spare_claims: bool,
}

impl Selection {
    pub fn everything(selector: String, namespace: &str) -> Self {
        Self { selector, namespace: namespace.to_owned(), spared: Vec::new(), spare_claims: false }
    }

    fn includes(&self, object: &Object) -> bool {
        let is_spared =
            self.spared.contains(&object.key) || self.spare_claims && object.key.kind == Kind::PersistentVolumeClaim;
        object.key.namespace == self.namespace && !is_spared
    }
}

impl Attempt<'_> {
    pub fn service_selector(&self) -> String {
        labels::of_service(&self.context.style.pool, &self.service.id)
    }

    /// Closes the service. Its volumes and cluster IPs stay.
    pub async fn close(&mut self, success: Outcome, notes: Vec<String>) -> Step<Outcome> {
        let release = self.service.state().release().cloned();
        if !self.service.state().open && !self.has_unwanted(release.as_ref()).await? {
            return Ok(Outcome::skipped("the service is already closed").noting(notes));
        }
        let success = success.noting(notes);
        self.decide(&Decision::Close(success.clone()), StateChange::default()).await?;
        self.finish_closing(success).await
    }

    pub(super) async fn finish_closing(&mut self, success: Outcome) -> Step<Outcome> {
        let release = self.service.state().release().cloned();
        self.remove_unwanted(release.as_ref()).await?;
        Ok(success)
    }

    /// Leaves exactly what a closed service of that release has.
    pub(super) async fn converge_closed(&mut self, release: Option<&Release>) -> Step {
        self.remove_unwanted(release).await?;
        if let Some(release) = release {
            let plan = self.plan(release, false, &[Part::Network]).await?;
            self.execute(plan, release).await?;
        }
        Ok(())
    }

    async fn remove_unwanted(&mut self, release: Option<&Release>) -> Step {
        let deadline = release.map_or(DEFAULT_DEADLINE, Release::removal_deadline);
        if let Some(unwanted) = self.unwanted(release) {
            self.remove_all(&unwanted, deadline).await?;
        }
        self.learned.domains = Some(Vec::new());
        Ok(())
    }

    async fn has_unwanted(&self, release: Option<&Release>) -> Step<bool> {
        let Some(unwanted) = self.unwanted(release) else { return Ok(false) };
        Ok(!self.list(&unwanted).await?.is_empty())
    }

    /// All but what a closed service keeps. `None` for a service that has no namespace.
    fn unwanted(&self, release: Option<&Release>) -> Option<Selection> {
        let kept = release.iter().flat_map(|release| render::objects(release, false, &self.context.style));
        Some(Selection {
            selector: self.service_selector(),
            namespace: self.service.namespace.clone()?,
            spared: kept.map(|object| object.key).collect(),
            spare_claims: true,
        })
    }

    /// Routes and workloads go first. Config and data go once the pods have had their grace period.
    pub(super) async fn remove_all(&mut self, selection: &Selection, deadline: Duration) -> Step {
        // The store is a good first guess, and the lists catch what it hasn't seen.
        let mut objects: Vec<_> =
            self.current_view().await?.0.into_iter().filter(|it| selection.includes(it)).collect();
        loop {
            objects.sort_by_key(|object| object.key.kind);
            let (first, last): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object.key.kind <= Kind::Pod);
            self.remove(&those(&first, |it| !it.terminating && it.key.kind != Kind::Pod)).await?;
            self.see_out(
                &those(&first, |it| it.key.kind.is_workload() || it.key.kind == Kind::Pod),
                selection,
                deadline,
            )
            .await?;
            self.await_gone(&first, deadline, None).await?;
            self.remove(&those(&last, |it| !it.terminating)).await?;
            self.await_gone(&last, deadline, None).await?;
            objects = self.list(selection).await?;
            if objects.is_empty() {
                return Ok(());
            }
            if objects.iter().all(|object| object.terminating) || self.lease.waited() >= deadline {
                self.pause(deadline, leaving(&objects)).await?;
            }
        }
    }

    /// Gives deleted workloads time to take their pods along, and then does what Kubernetes' garbage
    /// collector has not. After a restart of the API server it can overlook an object for good.
    async fn see_out(&mut self, running: &[Arc<Object>], selection: &Selection, deadline: Duration) -> Step {
        let (pods, workloads): (Vec<_>, Vec<_>) = running.iter().cloned().partition(|it| it.key.kind == Kind::Pod);
        let patience_ends =
            self.lease.waited() + if workloads.is_empty() { Duration::ZERO } else { COLLECTOR_PATIENCE };
        self.await_gone(running, deadline, Some(patience_ends)).await?;
        let is_late = self.lease.waited() >= patience_ends;
        for workload in workloads.iter().filter(|_| is_late) {
            self.delete(&workload.key, &workload.key.path(), &workload.uid, false).await?;
        }
        if !running.is_empty() {
            self.remove_replica_sets(selection).await?;
        }
        self.remove(&those(&pods, |pod| is_late && !pod.terminating)).await
    }

    async fn remove_replica_sets(&self, selection: &Selection) -> Step {
        let namespace = &*selection.namespace;
        let query = Query {
            api: ApiType::of::<ReplicaSet>(),
            namespace: Some(namespace.into()),
            selector: selection.selector.clone(),
        };
        for set in self.list_whole(&query).await? {
            let [name, uid] = ["name", "uid"].map(|field| set["metadata"][field].as_str().unwrap_or_default());
            let path = format!("{}/{name}", query.api.path(Some(namespace)));
            self.delete(format!("ReplicaSet {name}"), &path, uid, false).await?;
        }
        Ok(())
    }

    /// For kinds that the store doesn't watch.
    pub(super) async fn list_whole(&self, query: &Query) -> Step<Vec<Value>> {
        let mut objects = Vec::new();
        let listed = self.context.cluster.list(query, |object| objects.push(object)).await;
        self.or_blame(listed, format!("list {}", query.api.plural)).await.map(|_| objects)
    }

    /// It returns in any case once the task has waited as long as `until`.
    async fn await_gone(&self, objects: &[Arc<Object>], deadline: Duration, until: Option<Duration>) -> Step {
        let uids: BTreeSet<_> = objects.iter().map(|object| &object.uid).collect();
        for owner in objects.iter().filter_map(|object| object.owner()).collect::<BTreeSet<_>>() {
            let judge = |view: &View, _: Option<&_>| {
                let left: Vec<_> = view.iter().filter(|object| uids.contains(&object.uid)).cloned().collect();
                Verdict::unless(!left.is_empty() && until.is_none_or(|until| self.lease.waited() < until), || {
                    Pending::new(Code::StillTerminating, leaving(&left))
                })
            };
            self.wait_on(&owner, deadline, judge).await?;
        }
        Ok(())
    }

    /// A short wait that counts towards the deadline, for what the store doesn't watch.
    pub(super) async fn pause(&self, deadline: Duration, reason: String) -> Step {
        let until = (self.lease.waited() + LIST_INTERVAL).min(deadline + Duration::from_secs(2));
        let over = || self.lease.waited() >= until && until < deadline;
        self.wait(deadline, |_, _| Verdict::unless(!over(), || Pending::new(Code::StillTerminating, &reason))).await?;
        self.obey(self.lease.standing().orders).await
    }

    pub async fn list(&self, selection: &Selection) -> Step<Vec<Arc<Object>>> {
        let list = |kind: Kind| async move {
            let mut objects = Vec::new();
            let query = Query::new(kind, Some(&selection.namespace), &selection.selector);
            self.context
                .cluster
                .list(&query, |json| objects.push(Arc::new(Object::project(kind, &json))))
                .await
                .map(|_| objects)
        };
        let lists = futures::future::try_join_all(Kind::ALL.iter().copied().map(list)).await;
        Ok(self
            .or_blame(lists, "list objects")
            .await?
            .into_iter()
            .flatten()
            .filter(|object| selection.includes(object))
            .collect())
    }
}

fn those(objects: &[Arc<Object>], test: impl Fn(&Object) -> bool) -> Vec<Arc<Object>> {
    objects.iter().filter(|object| test(object)).cloned().collect()
}

fn leaving(objects: &[Arc<Object>]) -> String {
    match objects.iter().filter(|object| object.key.kind == Kind::Pod).count() {
        0 => format!("waiting for these to go: {}", text::list(objects.iter().map(|object| &object.key))),
        pods => format!("waiting for {} to go", text::count(pods, "pod")),
    }
}
