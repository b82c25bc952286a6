//! The leader's loop over the Jobs that no task follows: scheduled ones, and those whose task has ended first.
//! It records each, and only then deletes it.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use tokio::sync::Notify;

use super::{Reader, schedules::Schedules};
use crate::{
    cluster::Cluster,
    db::{Db, runs::TaskEnd},
    health::{Health, Missing},
    model::{outcome::Outcome, run::Beginning},
    rollout::job_ending,
    store::{Object, Store, View, job::Job},
};

/// No watch shows that a task has ended or a run is late, so it looks this often while there is any Job or CronJob.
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
    pub schedules: Schedules<'a>,
}

/// The scheduled Jobs that SQL has been told of, by uid, and whether each is in its service's namespace and no copy.
type Announced = RefCell<HashMap<String, bool>>;

impl Reaper<'_> {
    pub async fn run(&self) {
        let mut changes = self.store.listen_to_jobs();
        let announced = Announced::default();
        loop {
            self.health.until(Missing::store_is_ready).await;
            changes.mark_unchanged();
            let (jobs, cron_jobs) = (self.store.jobs(), self.store.cron_jobs());
            let result = self.look(&jobs, &cron_jobs, &announced).await;
            if let Err(error) = &result
                && self.health.missing().database_is_up()
            {
                tracing::warn!("Jobs that no task follows are not recorded and removed yet: {error}");
            }
            let is_idle = jobs.is_empty() && cron_jobs.is_empty() && result.is_ok();
            let interval = if is_idle { IDLE_INTERVAL } else { BUSY_INTERVAL };
            _ = tokio::time::timeout(interval, changes.changed()).await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn look(&self, jobs: &[Arc<Object>], cron_jobs: &[Arc<Object>], announced: &Announced) -> anyhow::Result<()> {
        self.schedules.begin_look(jobs).await?;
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
        self.schedules.end_look(cron_jobs).await
    }

    async fn attend_scheduled(&self, object: &Object, job: &Job, announced: &Announced) -> anyhow::Result<()> {
        let known = announced.borrow().get(&object.uid).copied();
        let is_at_home = match known {
            Some(is_at_home) => is_at_home,
            None => self.db.begin_scheduled_run(&beginning(object, job)).await?,
        };
        announced.borrow_mut().insert(object.uid.clone(), is_at_home);
        if !is_at_home {
            return Ok(());
        }
        let view = self.view_of(object);
        if let Some(spent) = view.spent_pod_of_job(object) {
            self.cluster.delete(&spent.key.path(), &spent.uid, false).await?;
        }
        // For a Job that has ended by itself, its own end outranks this cancellation.
        let cut = if view.end_of_job(object).is_some() || object.terminating {
            Some(Outcome::cancelled("the job was removed before it finished"))
        } else {
            self.schedules.attend(object, job).await?
        };
        match cut {
            Some(cut) => self.conclude(object, job, cut).await,
            None => Ok(()),
        }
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
        if self.db.placement(service).await?.as_ref() == Some(&object.key.namespace) {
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
