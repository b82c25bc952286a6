//! Writes to the cluster. Every write carries a precondition, because a forced apply would
//! otherwise overwrite a stranger's object, or a newer task's.

use std::{fmt::Display, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use super::{
    Attempt, Halt, Step, drift,
    plan::{self, Plan},
    removal::Selection,
    wait::{Pending, Verdict},
};
use crate::{
    model::{
        definition::Strategy,
        json::merged,
        kind::{ApiType, Key, Kind},
        labels::{self, Part},
        outcome::{Code, Outcome},
        release::{Release, Write},
    },
    render::{self, Manifest},
    store::{Object, View},
};

/// Controllers update a workload's status in bursts, and each update spoils a precondition.
const MAX_CONFLICTS: usize = 12;
const CATCH_UP: Duration = Duration::from_secs(2);

impl Attempt<'_> {
    pub(super) fn writes(&self) -> &[Write] {
        self.learned.writes.as_deref().unwrap_or(&self.service.state().writes)
    }

    pub(super) fn writes_mut(&mut self) -> &mut Vec<Write> {
        self.learned.writes.get_or_insert_with(|| self.service.state().writes.clone())
    }

    /// The service's objects, with all that was last written, perhaps by another worker. If the
    /// store is slow to show that, they are listed live.
    pub async fn current_view(&self) -> Step<View> {
        let store = &self.context.store;
        let mut progress = store.listen_to_all();
        let caught_up =
            progress.wait_for(|()| self.writes().iter().all(|write| store.reached(write.key.kind) >= write.version));
        if tokio::time::timeout(CATCH_UP, caught_up).await.is_ok() {
            return Ok(self.view());
        }
        match &self.service.namespace {
            Some(namespace) => self.list(&Selection::everything(self.service_selector(), namespace)).await.map(View),
            None => Ok(View::default()),
        }
    }

    pub(super) async fn plan(&self, release: &Release, open: bool, parts: &[Part]) -> Step<Plan> {
        let view = self.current_view().await?;
        Ok(Plan::new(release, open, parts, &self.context.style, &view, self.writes()))
    }

    /// Carries out a plan, but for the removal of config that old pods still read, which it returns.
    pub(super) async fn execute(&mut self, plan: Plan, release: &Release) -> Step<Vec<Arc<Object>>> {
        let (config, others): (Vec<_>, Vec<_>) =
            plan.remove.into_iter().partition(|it| matches!(it.part, Some(Part::Config | Part::Plugins)));
        let (in_the_way, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|it| plan::is_in_the_way(it, &plan.apply));
        for (claim, size) in &plan.grow {
            let patch = json!({"metadata": {"uid": claim.uid}, "spec": {"resources": {"requests": {"storage": size}}}});
            let result = self.write(self.context.cluster.patch(&claim.key, &patch)).await?;
            self.or_blame(result, format!("grow {} to {size}", claim.key)).await?;
        }
        self.remove(&in_the_way).await?;
        for manifest in &plan.apply {
            let count = self.empty_if_recreating(manifest, release).await?;
            self.apply(manifest, release, count).await?;
        }
        self.remove(&others).await?;
        Ok(config)
    }

    pub(super) async fn remove(&mut self, objects: &[Arc<Object>]) -> Step {
        for object in objects {
            self.delete(&object.key, &object.key.path(), &object.uid, object.key.kind.is_workload()).await?;
            self.writes_mut().retain(|write| write.key != object.key);
        }
        Ok(())
    }

    /// With `foreground`, the object stays until all that it owns is gone.
    pub(super) async fn delete(&self, what: impl Display, path: &str, uid: &str, foreground: bool) -> Step {
        let result = self.write(self.context.cluster.delete(path, uid, foreground)).await?;
        self.or_blame(result, format!("delete {what}")).await
    }

    /// A StatefulSet has no Recreate strategy, so it is scaled to nothing first. Returns the count
    /// to go back to.
    async fn empty_if_recreating(&mut self, manifest: &Manifest, release: &Release) -> Step<Option<u32>> {
        let has_old_pods = |view: &View| view.pods().any(|(_, pod)| Some(&*pod.revision) != release.revision());
        let view = self.view();
        let recreates = manifest.key.kind == Kind::StatefulSet
            && release.pod_spec().is_some_and(|spec| spec.strategy == Strategy::Recreate);
        if !recreates || !has_old_pods(&view) {
            return Ok(None);
        }
        let count = plan::replicas(release, view.get(&manifest.key).map(|live| &**live));
        self.apply(manifest, release, Some(0)).await?;
        let gone = |view: &View, _: Option<&_>| {
            Verdict::unless(has_old_pods(view), || {
                Pending::new(Code::StillTerminating, "waiting for the old pods to go")
            })
        };
        self.wait(release.removal_deadline(), gone).await?;
        Ok(Some(count))
    }

    async fn apply(&mut self, manifest: &Manifest, release: &Release, count: Option<u32>) -> Step {
        let (key, cluster) = (&manifest.key, &self.context.cluster);
        let mut live = self.view().get(key).map(|live| (**live).clone());
        let edited = |live: &Object| {
            plan::last_write(self.writes(), key).is_none_or(|write| write.fingerprint != live.fingerprint)
        };
        let mut must_reclaim = live.as_ref().is_some_and(edited);

        for _ in 0..MAX_CONFLICTS {
            if let Some(leaving) = live.take_if(|live| live.terminating) {
                let message = format!("waiting for the old {key} to go");
                let there = |view: &View| view.iter().any(|object| object.uid == leaving.uid);
                self.wait(release.removal_deadline(), |view, _| {
                    Verdict::unless(there(view), || Pending::new(Code::StillTerminating, &message))
                })
                .await?;
            }
            if live.is_some() && manifest.part == Part::Volume {
                return Ok(());
            }
            if std::mem::take(&mut must_reclaim) {
                live = self.reclaim(key).await?;
                continue;
            }
            let mut json = plan::respecting(manifest, release, live.as_ref());
            count.inspect(|&count| json["spec"]["replicas"] = count.into());
            match self.write(cluster.apply(key, &guarded(json, live.as_ref()), false)).await? {
                Ok(answer) => {
                    let Object { key, uid, version, fingerprint, .. } = Object::project(key.kind, &answer);
                    self.writes_mut().retain(|write| write.key != key);
                    self.writes_mut().push(Write { key, uid, version, fingerprint, sent: plan::sent(manifest) });
                    return Ok(());
                }
                Err(error) if error.is_conflict() => {
                    live = self.read_own(key).await?.map(|json| Object::project(key.kind, &json))
                }
                Err(error) if error.is_not_found() => {
                    live = None;
                    self.create_namespace(&key.namespace, &release.identity.tenant_id).await?;
                }
                Err(error) => return Err(self.blame(error, format!("apply {key}")).await),
            }
        }
        Err(Halt::Retry(format!("could not apply {key}: it kept changing")))
    }

    /// Makes the fields that someone added by hand ours, so that the next apply removes them.
    async fn reclaim(&self, key: &Key) -> Step<Option<Object>> {
        for _ in 0..MAX_CONFLICTS {
            let Some(live) = self.read_own(key).await? else { return Ok(None) };
            let Some(patch) = drift::reclaiming_patch(&live) else { return Ok(Some(Object::project(key.kind, &live))) };
            match self.write(self.context.cluster.patch(key, &patch)).await? {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                result => {
                    return Ok(Some(Object::project(
                        key.kind,
                        &self.or_blame(result, format!("restore {key}")).await?,
                    )));
                }
            }
        }
        Err(Halt::Retry(format!("could not restore {key}: it kept changing")))
    }

    /// Reads an object from the cluster, and fails if it belongs to anyone else.
    pub(super) async fn read_own(&self, key: &Key) -> Step<Option<Value>> {
        let live: Option<Value> =
            self.or_blame(self.context.cluster.get(&key.path()).await, format!("read {key}")).await?;
        match live.as_ref().and_then(|live| stranger(live, &self.context.style.pool, self.task.service_id.as_deref())) {
            Some(owner) => {
                let message = format!(
                    "{key} in namespace {} {owner}, and Towline takes nothing over: remove it, or give the service another name",
                    key.namespace
                );
                Err(Outcome::failed(Code::NotOurs, message).into())
            }
            None => Ok(live),
        }
    }

    /// A create, not an apply, so that a namespace which exists never gets our labels.
    pub(super) async fn create_namespace(&self, name: &str, tenant: &str) -> Step {
        let namespace = render::namespace(name, &self.context.style.pool, tenant);
        match self.write(self.context.cluster.create(&ApiType::of::<Namespace>().path(None), &namespace)).await? {
            Err(error) if error.is_conflict() => Ok(()),
            result => self.or_blame(result, format!("create namespace {name}")).await.map(drop),
        }
    }
}

/// Who has an object, if it isn't this pool's and service's.
pub fn stranger(object: &Value, pool: &str, service: Option<&str>) -> Option<&'static str> {
    let labels = &object["metadata"]["labels"];
    if labels[labels::MANAGED_BY] != labels::MANAGER {
        Some("was not made by Towline")
    } else if labels[labels::POOL] != pool {
        Some("belongs to another pool")
    } else {
        (labels[labels::SERVICE].as_str() != service).then_some("belongs to another service")
    }
}

/// With the uid, a deleted object isn't made again. With version 1, an apply can only create.
pub(super) fn guarded(json: Value, live: Option<&Object>) -> Value {
    let preconditions = match live {
        Some(live) => json!({"uid": live.uid, "resourceVersion": live.version.to_string()}),
        None => json!({"resourceVersion": "1"}),
    };
    merged(json, json!({"metadata": preconditions}))
}
