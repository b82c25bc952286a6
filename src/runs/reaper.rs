//! The leader's loop over the Jobs that no task follows: scheduled ones, and those whose task has ended first.
//! It records each, and only then deletes it.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use tokio::sync::Notify;

use super::Reader;
use crate::{
    cluster::Cluster,
    db::{Db, runs::TaskEnd},
    health::{Health, Missing},
    model::{
        outcome::{Code, Outcome},
        run::Beginning,
    },
    rollout::{self, job_ending},
    store::{Object, Store, View, job::Job},
};

/// No watch shows that a task has ended, so SQL is asked this often while there is any Job.
const BUSY_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_INTERVAL: Duration = Duration::from_secs(30);
/// Lets a burst of changes come to one look.
const PAUSE: Duration = Duration::from_millis(200);
/// So that one node whose logs hang holds up no other tenant's runs.
const AT_ONCE: usize = 16;

pub struct Reaper<'a> {
    pub db: &'a Db,
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    pub health: &'a Health,
    pub outbox: &'a Notify,
}

/// The scheduled Jobs that SQL has been told of, by uid.
type Announced = RefCell<HashMap<String, Scheduled>>;

#[derive(Clone, Copy)]
struct Scheduled {
    /// It is in its service's namespace, and no copy.
    is_at_home: bool,
    trouble: Option<Trouble>,
}

/// What keeps a command from starting, and can't heal.
#[derive(Clone, Copy)]
struct Trouble {
    code: Code,
    since: Instant,
}

impl Reaper<'_> {
    pub async fn run(&self) {
        let mut changes = self.store.listen_to_jobs();
        let announced = Announced::default();
        loop {
            self.health.until(Missing::store_is_ready).await;
            changes.mark_unchanged();
            let jobs = self.store.jobs();
            let result = self.look(&jobs, &announced).await;
            if let Err(error) = &result
                && self.health.missing().database_is_up()
            {
                tracing::warn!("Jobs that no task follows are not recorded and removed yet: {error}");
            }
            let interval = if jobs.is_empty() && result.is_ok() { IDLE_INTERVAL } else { BUSY_INTERVAL };
            _ = tokio::time::timeout(interval, changes.changed()).await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn look(&self, jobs: &[Arc<Object>], announced: &Announced) -> anyhow::Result<()> {
        let present = HashSet::<&str>::from_iter(jobs.iter().map(|object| &*object.uid));
        announced.borrow_mut().retain(|uid, _| present.contains(&**uid));
        if self.db.close_runs(&Vec::from_iter(present)).await? {
            self.outbox.notify_one();
        }
        let jobs = Vec::from_iter(jobs.iter().filter_map(|object| Some((&**object, object.job()?))));
        let tasks = Vec::from_iter(jobs.iter().filter_map(|(_, job)| job.task.as_deref()));
        let task_ends = if tasks.is_empty() { HashMap::new() } else { self.db.task_ends(&tasks).await? };

        let attend = async |(object, job): (&Object, &Job)| {
            let result = match &job.task {
                None => self.attend_scheduled(object, job, announced).await,
                Some(task) => match task_ends.get(task) {
                    Some(&task_end) => self.attend_abandoned(object, job, task_end).await,
                    // Its task still follows it.
                    None => Ok(()),
                },
            };
            if let Err(error) = result {
                tracing::warn!(service = object.service, "{} is not recorded and removed yet: {error}", object.key);
            }
        };
        futures::stream::iter(jobs).for_each_concurrent(AT_ONCE, attend).await;
        Ok(())
    }

    async fn attend_scheduled(&self, object: &Object, job: &Job, announced: &Announced) -> anyhow::Result<()> {
        let known = announced.borrow().get(&object.uid).copied();
        let mut scheduled = match known {
            Some(scheduled) => scheduled,
            None => {
                Scheduled { is_at_home: self.db.begin_scheduled_run(&beginning(object, job)).await?, trouble: None }
            }
        };
        let view = self.view_of(object);
        if let Some(spent) = view.spent_pod_of_job(object).filter(|_| scheduled.is_at_home) {
            self.cluster.delete(&spent.key.path(), &spent.uid, false).await?;
        }
        // For a Job that has ended by itself, its own end outranks this cancellation.
        let cut = if view.end_of_job(object).is_some() || object.terminating {
            Some(Outcome::cancelled("the job was removed before it finished"))
        } else {
            self.failure_to_start(object, job, &mut scheduled.trouble)
        };
        announced.borrow_mut().insert(object.uid.clone(), scheduled);
        match cut {
            Some(cut) if scheduled.is_at_home => self.conclude(object, job, cut).await,
            _ => Ok(()),
        }
    }

    /// The reason to end a Job that can't start. Otherwise a missing image would hold back every later run until the
    /// deadline.
    fn failure_to_start(&self, object: &Object, job: &Job, trouble: &mut Option<Trouble>) -> Option<Outcome> {
        let earlier = trouble.take();
        let pending = rollout::obstacle_to_job(object, job, &self.store.view(&object.owner()?))?;
        let patience = pending.patience?;
        let since = match earlier {
            Some(earlier) if earlier.code == pending.code => earlier.since,
            _ => Instant::now(),
        };
        *trouble = Some(Trouble { code: pending.code, since });
        (since.elapsed() >= patience).then(|| Outcome::failed(pending.code, pending.message))
    }

    /// Neither a restore nor a task that has only run out of attempts is a reason to end a command midway.
    async fn attend_abandoned(&self, object: &Object, job: &Job, task_end: TaskEnd) -> anyhow::Result<()> {
        let view = self.view_of(object);
        let is_at_gate = view.pod_of_job(&object.uid).is_some_and(|(_, pod)| pod.is_gated);
        let goes_on = view.end_of_job(object).is_none()
            && view.spent_pod_of_job(object).is_none()
            && !job.is_held
            && !is_at_gate
            && match task_end {
                TaskEnd::Forgotten => true,
                TaskEnd::Failed => self.db.open_run(&object.uid).await?.is_some(),
                TaskEnd::Over => false,
            };
        if goes_on {
            return Ok(());
        }
        let service = object.service.as_deref().unwrap_or_default();
        let placements = self.db.placements(&[service]).await?;
        if placements.get(service) == Some(&object.key.namespace) {
            self.conclude(object, job, job_ending::interrupted(job.cause, &Outcome::cancelled(""))).await?;
        }
        Ok(())
    }

    fn view_of(&self, object: &Object) -> View {
        object.owner().map(|owner| self.store.view(&owner)).unwrap_or_default()
    }

    async fn conclude(&self, object: &Object, job: &Job, cut: Outcome) -> anyhow::Result<()> {
        if let Some(output) = self.db.open_run(&object.uid).await? {
            let mut reader = Reader::new(object.key.clone(), object.uid.clone(), serde_json::from_value(output)?);
            let (ending, _) = reader.conclude(self.cluster, job.cause, Some(cut)).await?;
            self.db.end_run(&object.uid, &ending).await?;
            self.outbox.notify_one();
        }
        if !object.terminating {
            self.cluster.delete(&object.key.path(), &object.uid, false).await?;
        }
        Ok(())
    }
}

fn beginning(object: &Object, job: &Job) -> Beginning {
    Beginning {
        id: object.uid.clone(),
        name: object.key.name.clone(),
        namespace: object.key.namespace.clone(),
        service_id: object.service.clone().unwrap_or_default(),
        started_at: job.created_at,
    }
}
