//! Makes the writes that a step asks for, and keeps the record of them.

use std::fmt::Display;

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Namespace};
use serde_json::json;

use super::{
    Attempt, Result, apply,
    facts::entrance,
    job,
    policy::{self, Occasion},
    read, registry,
    view::Overlay,
};
use crate::{
    cluster::Query,
    db::inbox::Sender,
    model::{
        kind::{ApiType, Key},
        labels,
        outcome::{Code, Outcome},
        siblings,
        task::{ApplyRule, Task},
    },
    render::{Manifest, job::JobObjects},
    rollout::{Action, Goal, Run, Selection, census, plan},
    store::{Object, View},
};

pub struct Writer<'a> {
    pub attempt: &'a Attempt<'a>,
    pub goal: Option<&'a Goal>,
    /// As it was before the first of these writes.
    pub view: &'a View,
    pub overlay: &'a mut Overlay,
    pub run: &'a mut Run,
}

impl<'a> Writer<'a> {
    pub async fn perform(&mut self, action: Action) -> Result {
        let attempt = self.attempt;
        match action {
            Action::Apply(manifest) => self.apply(&manifest, apply::Count::Planned).await,
            Action::Empty(manifest) => self.apply(&manifest, apply::Count::AsGiven).await,
            Action::SetCount { manifest, from } => {
                let release = &self.goal()?.release;
                let wanted = |live: &Object| census::replicas(release, Some(live));
                let live = apply::set_count(attempt, &manifest.key, self.live(&manifest.key), wanted).await?;
                self.run.record_write(plan::write_of_count(&live, &manifest, from, self.run.writes()));
                self.overlay.add(live);
                Ok(())
            }
            Action::LowerCount { workload, to } => {
                self.overlay.add(apply::set_count(attempt, &workload, self.live(&workload), |_| to).await?);
                Ok(())
            }
            Action::Grow { claim, size } => {
                let patch =
                    json!({"metadata": {"uid": claim.uid}, "spec": {"resources": {"requests": {"storage": size}}}});
                let result = attempt.write(attempt.context.cluster.patch(&claim.key, &patch)).await?;
                let answer = attempt.or_blame(result, format!("grow {} to {size}", claim.key)).await?;
                self.overlay.add(Object::project(claim.key.kind, &answer));
                Ok(())
            }
            Action::Nudge { object, round } => self.nudge(&object, round).await,
            Action::Delete(object) => self.delete_object(&object, object.key.kind.owns_pods()).await,
            Action::Abandon(object) => self.delete_object(&object, false).await,
            Action::DeleteReplicaSets(selection) => self.delete_replica_sets(&selection).await,
            Action::DeleteNamespace { name, uid } => {
                let path = ApiType::of::<Namespace>().object_path(None, &name);
                self.delete(format!("namespace {name}"), &path, &uid, false).await
            }
            Action::CreateJob(objects) => Box::pin(self.create_job(*objects)).await,
            Action::ResumeJob(object) => {
                match job::resume(attempt, &object).await? {
                    Some(resumed) => self.overlay.add(resumed),
                    None => self.run.note_gone(&object.uid),
                }
                Ok(())
            }
            Action::LetThrough { pod, uid } => {
                match job::let_through(attempt, &pod, &uid).await? {
                    Some(let_through) => self.overlay.add(let_through),
                    None => self.run.note_gone(&uid),
                }
                Ok(())
            }
            Action::DeleteJob(object) => {
                self.delete(&object.key, &object.key.path(), &object.uid, false).await?;
                self.run.note_gone(&object.uid);
                Ok(())
            }
            Action::HaveFollow(service) => {
                let action = Some(siblings::FOLLOW.into());
                let follow = Task::ApplyRule(ApplyRule { service_id: Some(service), action, ..ApplyRule::default() });
                Box::pin(attempt.context.db.enqueue(&follow, Sender::default())).await?;
                Ok(())
            }
            Action::EditCredentials(edit) => registry::edit(attempt, edit).await,
            // These are rare, and without a box their state would be a part of every task's.
            Action::ApplyPolicy => {
                let occasion = if attempt.task.service_id.is_some() { Occasion::FirstUse } else { Occasion::Change };
                Box::pin(policy::apply(attempt, occasion))
                    .await?
                    .into_iter()
                    .for_each(|remark| self.run.remark(remark));
                Ok(())
            }
            Action::Admit { namespace, ports } => Box::pin(policy::admit(attempt, &namespace, &ports)).await,
            Action::RemovePolicy => Box::pin(policy::remove(attempt)).await,
        }
    }

    fn goal(&self) -> Result<&'a Goal> {
        let goal = self.goal.ok_or_else(|| Outcome::failed(Code::Internal, "a step wrote without a release"))?;
        // A worker that lacks a key may have taken the task over.
        if goal.open {
            goal.release.require_open(self.attempt.context.db.keys())?;
        }
        Ok(goal)
    }

    fn live(&self, key: &Key) -> Option<Object> {
        self.view.get(key).map(|live| Object::clone(live))
    }

    async fn apply(&mut self, manifest: &Manifest, count: apply::Count) -> Result {
        Box::pin(entrance::require_kind(self.attempt, manifest.key.kind)).await?;
        let live = self.live(&manifest.key);
        let last_write = plan::last_write(self.run.writes(), &manifest.key);
        let answer = apply::apply(self.attempt, &self.goal()?.release, manifest, count, live, last_write).await?;
        if let Some(answer) = answer {
            self.run.record_write(plan::write_of_apply(&answer, manifest));
            self.overlay.add(answer);
        }
        Ok(())
    }

    async fn create_job(&mut self, JobObjects { claims, job, config }: JobObjects) -> Result {
        for claim in claims.iter().filter(|claim| self.view.get(&claim.key).is_none()) {
            let answer = apply::create(self.attempt, &claim.key, claim.json.clone()).await?;
            self.run.record_write(plan::write_of_apply(&answer, claim));
        }
        let job = apply::create(self.attempt, &job.key, job.json).await?;
        for manifest in config {
            apply::create(self.attempt, &manifest.key, job::owned_by(&job, manifest.json)).await?;
        }
        self.overlay.add(job);
        Ok(())
    }

    async fn nudge(&self, object: &Object, round: u8) -> Result {
        let attempt = self.attempt;
        let value = format!("{}.{}.{round}", self.goal()?.number, attempt.task.lease_id.lease);
        let name = if object.key.kind.is_workload() { labels::RETRY } else { labels::PLUGIN_CONFIG };
        let patch = json!({"metadata": {"uid": object.uid, "annotations": {name: value}}});
        match attempt.write(attempt.context.cluster.patch(&object.key, &patch)).await? {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            result => attempt.or_blame(result, format!("annotate {}", object.key)).await.map(drop),
        }
    }

    async fn delete_object(&mut self, object: &Object, foreground: bool) -> Result {
        self.delete(&object.key, &object.key.path(), &object.uid, foreground).await?;
        self.run.record_deletion(&object.key, &object.uid);
        self.overlay.remove(&object.uid);
        Ok(())
    }

    async fn delete_replica_sets(&self, selection: &Selection) -> Result {
        let api = ApiType::of::<ReplicaSet>();
        let mut selector = self.attempt.selector(selection.tenant.as_ref());
        if let Some(part) = selection.part {
            selector = format!("{selector},{}={}", labels::PART, <&str>::from(part));
        }
        for namespace in &selection.namespaces {
            let query = Query { spares_others: true, ..Query::of(api.clone(), Some(namespace), selector.clone()) };
            for (name, uid) in read::names_and_uids(self.attempt, &query).await? {
                let path = api.object_path(Some(namespace), &name);
                self.delete(format!("ReplicaSet {name}"), &path, &uid, false).await?;
            }
        }
        Ok(())
    }

    /// With `foreground`, the object stays until all that it owns is gone.
    async fn delete(&self, what: impl Display, path: &str, uid: &str, foreground: bool) -> Result {
        let result = self.attempt.write(self.attempt.context.cluster.delete(path, uid, foreground)).await?;
        self.attempt.or_blame(result, format!("delete {what}")).await
    }
}
