//! Writes one object. Every write carries a precondition, because a forced apply would otherwise
//! overwrite a stranger's object, or a newer task's.

use serde_json::{Value, json};

use super::{
    Attempt, Halt, Result, namespace,
    ownership::{guarded, stranger},
    policy, schedule,
};
use crate::{
    model::{
        kind::Key,
        labels::{self, Part},
        outcome::{Code, Outcome},
        release::{Release, Write},
    },
    render::Manifest,
    rollout::{plan, reclaim},
    store::Object,
};

/// Controllers update a workload's status in bursts, and each update spoils a precondition.
const MAX_CONFLICTS: usize = 12;

/// Which count a workload is written with.
#[derive(Clone, Copy)]
pub enum Count {
    /// The release's, or its autoscaler's.
    Planned,
    AsGiven,
}

/// Returns the object as it is afterwards, or `None` for a claim that was there already.
pub async fn apply(
    attempt: &Attempt<'_>,
    release: &Release,
    manifest: &Manifest,
    count: Count,
    mut live: Option<Object>,
    last_write: Option<&Write>,
) -> Result<Option<Object>> {
    let key = &manifest.key;
    let was_edited = |live: &Object| last_write.is_none_or(|write| write.fingerprint != live.fingerprint);
    if manifest.part != Part::Volume && live.as_ref().is_some_and(was_edited) {
        live = reclaim(attempt, key, release).await?;
    }
    for _ in 0..MAX_CONFLICTS {
        match &live {
            // The next attempt waits for it to go.
            Some(live) if live.terminating => return Err(Halt::Retry(format!("{key} is being deleted"))),
            Some(_) if manifest.part == Part::Volume => return Ok(None),
            _ => {}
        }
        if let Some(cron_job) = live.as_ref().filter(|live| live.cron_job().is_some()) {
            match schedule::skip_past_time(attempt, cron_job, manifest).await? {
                Ok(patched) => live = patched.or(live),
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    live = read_live(attempt, key).await?;
                    continue;
                }
                Err(error) => return Err(attempt.blame(error, format!("set the last time of {key}")).await),
            }
        }
        let json = match count {
            Count::Planned => plan::respecting(manifest, release, live.as_ref()),
            Count::AsGiven => manifest.json.clone(),
        };
        match attempt.write(attempt.context.cluster.apply(key, &guarded(json, live.as_ref()), false)).await? {
            Ok(answer) => return Ok(Some(Object::project(key.kind, &answer))),
            Err(error) if error.is_conflict() => live = read_live(attempt, key).await?,
            Err(error) if error.is_not_found() => {
                live = None;
                create_namespace(attempt, &key.namespace, &release.identity.tenant_id).await?;
            }
            Err(error) => return Err(attempt.blame(error, format!("apply {key}")).await),
        }
    }
    Err(Halt::Retry(format!("could not apply {key}: it kept changing")))
}

/// Makes an object that is never changed, or adopts the one that an earlier attempt has made.
pub async fn create(attempt: &Attempt<'_>, key: &Key, json: Value) -> Result<Object> {
    let json = guarded(json, None);
    for _ in 0..MAX_CONFLICTS {
        match attempt.write(attempt.context.cluster.apply(key, &json, false)).await? {
            Ok(answer) => return Ok(Object::project(key.kind, &answer)),
            Err(error) if error.is_conflict() => match read_live(attempt, key).await? {
                Some(live) if live.terminating => return Err(Halt::Retry(format!("{key} is being deleted"))),
                Some(live) => return Ok(live),
                None => {}
            },
            Err(error) if error.is_not_found() => {
                let tenant = json["metadata"]["labels"][labels::TENANT].as_str().unwrap_or_default();
                create_namespace(attempt, &key.namespace, tenant).await?;
            }
            Err(error) => return Err(attempt.blame(error, format!("create {key}")).await),
        }
    }
    Err(Halt::Retry(format!("could not create {key}: it kept changing")))
}

/// Patches a workload's count to what `wanted` makes of it, and returns the workload as it is afterwards.
pub async fn set_count(
    attempt: &Attempt<'_>,
    key: &Key,
    mut live: Option<Object>,
    wanted: impl Fn(&Object) -> u32,
) -> Result<Object> {
    for _ in 0..MAX_CONFLICTS {
        // The next attempt makes it again.
        let Some(workload) = live.filter(|live| !live.terminating) else {
            return Err(Halt::Retry(format!("{key} was deleted meanwhile")));
        };
        let count = wanted(&workload);
        if workload.replicas() == Some(count) {
            return Ok(workload);
        }
        let patch = guarded(json!({"spec": {"replicas": count}}), Some(&workload));
        match attempt.write(attempt.context.cluster.patch(key, &patch)).await? {
            Ok(answer) => return Ok(Object::project(key.kind, &answer)),
            Err(error) if error.is_conflict() || error.is_not_found() => live = read_live(attempt, key).await?,
            Err(error) => return Err(attempt.blame(error, format!("scale {key}")).await),
        }
    }
    Err(Halt::Retry(format!("could not scale {key}: it kept changing")))
}

/// Makes the fields that someone added by hand ours, so that the next apply removes them.
async fn reclaim(attempt: &Attempt<'_>, key: &Key, release: &Release) -> Result<Option<Object>> {
    for _ in 0..MAX_CONFLICTS {
        let Some(live) = read_own(attempt, key).await? else { return Ok(None) };
        let Some(patch) = reclaim::patch(&live, release) else { return Ok(Some(Object::project(key.kind, &live))) };
        match attempt.write(attempt.context.cluster.patch(key, &patch)).await? {
            Ok(answer) => return Ok(Some(Object::project(key.kind, &answer))),
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => return Err(attempt.blame(error, format!("restore {key}")).await),
        }
    }
    Err(Halt::Retry(format!("could not restore {key}: it kept changing")))
}

async fn read_live(attempt: &Attempt<'_>, key: &Key) -> Result<Option<Object>> {
    Ok(read_own(attempt, key).await?.map(|json| Object::project(key.kind, &json)))
}

/// Reads an object from the cluster, and fails if it belongs to anyone else.
pub async fn read_own(attempt: &Attempt<'_>, key: &Key) -> Result<Option<Value>> {
    let answer = attempt.context.cluster.get(&key.path()).await;
    let Some(live) = attempt.or_blame(answer, format!("read {key}")).await? else { return Ok(None) };
    let Some(owner) = stranger(&live, &attempt.context.settings.pool, attempt.task.service_id.as_deref()) else {
        return Ok(Some(live));
    };
    let remedy = "remove it, or give the service another name";
    let message = format!("{key} in namespace {} {owner}, and Towline takes nothing over: {remedy}", key.namespace);
    Err(Outcome::failed(Code::NotOurs, message).into())
}

/// For a namespace that a write has found missing. If it had a policy, someone has deleted it, and
/// it must not come back without.
pub async fn create_namespace(attempt: &Attempt<'_>, name: &str, tenant: &str) -> Result {
    namespace::ensure(attempt, name, tenant).await?;
    if attempt.context.db.policy_state(tenant).await?.is_applied {
        Box::pin(policy::apply(attempt, policy::Occasion::Change)).await?;
    }
    Ok(())
}
