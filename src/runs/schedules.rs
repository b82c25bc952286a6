//! Finds the schedules that start no runs, and has that shown in their status, the doctor, the log and a metric.
//!
//! An obstacle outlasts the run that met it, since the next will meet it too. It is forgotten when a run of the
//! service begins, or the job gets another pod.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

use super::{
    Output, Reader, events,
    start_watch::{Standing, StartWatch},
};
use crate::{
    cluster::Cluster,
    db::{Db, schedules::HaltedSchedule},
    health::stalls::{Stall, Stalls},
    mirror::kubernetes::Feed,
    model::{masking, outcome::Outcome, text},
    rollout::Warning,
    store::{
        Object, Owner, Store, View,
        job::{Job, Main},
    },
};

/// Kubernetes makes a run's Job well within this long after its time.
const PUNCTUALITY: SignedDuration = SignedDuration::from_secs(4);
/// Between two reads of the events of a CronJob that is late.
const READ_INTERVAL: Duration = Duration::from_secs(5);
/// When Kubernetes falls behind, many are late at once, and their reads must not hold up the record of runs.
const READS_PER_LOOK: usize = 20;

pub struct Schedules<'a> {
    db: &'a Db,
    cluster: &'a Cluster,
    store: &'a Store,
    stalls: &'a Stalls,
    feed: &'a Feed,
    memory: RefCell<Memory>,
}

#[derive(Default)]
struct Memory {
    /// By the uid of their Jobs.
    runs: HashMap<String, WatchedRun>,
    /// The uids of the Jobs whose command is known to have begun.
    begun: HashSet<String>,
    obstacles: BTreeMap<Owner, Obstacle>,
    /// By uid, when the events of each CronJob that is late were last read.
    reads: HashMap<String, Instant>,
    /// What SQL was last given. `None` until it has been read.
    given: Option<Vec<HaltedSchedule>>,
    /// What it has kept of that.
    stored: Vec<HaltedSchedule>,
}

#[derive(Clone)]
struct WatchedRun {
    first_seen: Instant,
    watch: StartWatch,
    /// Its last obstacle, as it was found and as it may be shown.
    masked: Option<(String, String)>,
}

struct Obstacle {
    revision: String,
    words: String,
}

impl<'a> Schedules<'a> {
    pub fn new(db: &'a Db, cluster: &'a Cluster, store: &'a Store, stalls: &'a Stalls, feed: &'a Feed) -> Self {
        Self { db, cluster, store, stalls, feed, memory: RefCell::default() }
    }

    /// Forgets the obstacles that these Jobs disprove. It must come before they are attended to.
    pub async fn begin_look(&self, jobs: &[Arc<Object>]) -> anyhow::Result<()> {
        if self.memory.borrow().given.is_none() {
            let stored = self.db.halted_schedules(None).await?;
            let mut memory = self.memory.borrow_mut();
            for HaltedSchedule { service_id, namespace, revision, obstacle, .. } in stored.clone() {
                let owner = Owner::new(&namespace, &service_id);
                memory.obstacles.extend(obstacle.map(|words| (owner, Obstacle { revision, words })));
            }
            (memory.given, memory.stored) = (Some(stored.clone()), stored);
        }
        let mut memory = self.memory.borrow_mut();
        let present = HashSet::<&String>::from_iter(jobs.iter().map(|object| &object.uid));
        memory.runs.retain(|uid, _| present.contains(uid));
        memory.begun.retain(|uid| present.contains(uid));
        for (owner, object) in jobs.iter().filter_map(|object| Some((object.owner()?, object))) {
            if has_begun(object, &self.store.view(&owner)) && memory.begun.insert(object.uid.clone()) {
                memory.obstacles.remove(&owner);
            }
        }
        Ok(())
    }

    /// Notes what keeps a scheduled run from beginning, and returns the reason to end it, if there is one.
    pub async fn attend(&self, object: &Object, job: &Job) -> anyhow::Result<Option<Outcome>> {
        let Some(owner) = object.owner() else { return Ok(None) };
        let view = self.store.view(&owner);
        let known = self.memory.borrow().runs.get(&object.uid).cloned();
        let mut run =
            known.unwrap_or_else(|| WatchedRun { first_seen: Instant::now(), watch: Default::default(), masked: None });
        let now = run.first_seen.elapsed();
        if let Some(inquiry) = run.watch.inquiry(object, job, &view, now) {
            let events = events::of_object(self.cluster, &inquiry.namespace, &inquiry.uid).await?;
            run.watch.take_answer(Warning { uid: inquiry.uid, events, room_is_coming: false }, now);
        }
        let judgement = run.watch.judge(object, job, &view, standing(job, &view), now);
        if let Some(found) = judgement.obstacle {
            let words = match run.masked.take() {
                Some((earlier, words)) if earlier == found => words,
                _ => self.masked(object, &found).await?,
            };
            run.masked = Some((found, words.clone()));
            self.memory.borrow_mut().obstacles.insert(owner, Obstacle { revision: job.revision.clone(), words });
        }
        self.memory.borrow_mut().runs.insert(object.uid.clone(), run);
        Ok(judgement.end)
    }

    /// Looks at the CronJobs themselves, and makes known all that was found.
    pub async fn end_look(&self, cron_jobs: &[Arc<Object>]) -> anyhow::Result<()> {
        for object in self.to_be_read(cron_jobs) {
            self.look_for_refusal(object).await?;
        }

        let halted = self.take_stock(cron_jobs);
        if self.memory.borrow().given.as_ref() != Some(&halted) {
            let stored = self.db.store_halted_schedules(&halted).await?;
            let mut memory = self.memory.borrow_mut();
            self.feed.look_again_at(memory.stored.iter().chain(&stored).map(|row| row.service_id.clone()));
            (memory.given, memory.stored) = (Some(halted), stored);
        }
        for HaltedSchedule { service_id, obstacle, .. } in &self.memory.borrow().stored {
            if let Some(obstacle) = obstacle {
                self.stalls.note(Stall::Schedule, format_args!("{service_id}:"), obstacle);
            }
        }
        Ok(())
    }

    async fn masked(&self, job: &Object, words: &str) -> anyhow::Result<String> {
        let mut reader = Reader::new(job.key.clone(), job.uid.clone(), Output::default());
        Ok(printable(&masking::mask(words, reader.secrets(self.cluster).await?.unwrap_or_default())))
    }

    /// Of those that are late, the ones whose events have gone unread for longest.
    fn to_be_read<'b>(&self, cron_jobs: &'b [Arc<Object>]) -> Vec<&'b Arc<Object>> {
        let mut late = Vec::from_iter(cron_jobs.iter().filter(|object| self.is_late(object)));
        let uids = HashSet::<&String>::from_iter(late.iter().map(|object| &object.uid));
        let reads = &mut self.memory.borrow_mut().reads;
        reads.retain(|uid, _| uids.contains(uid));
        late.retain(|object| reads.get(&object.uid).is_none_or(|at| at.elapsed() >= READ_INTERVAL));
        late.sort_by_key(|object| reads.get(&object.uid).copied());
        late.truncate(READS_PER_LOOK);
        late
    }

    /// Whether a run is due, and has no Job though no other holds it back.
    fn is_late(&self, object: &Object) -> bool {
        let is_due = object.cron_job().is_some_and(|cron_job| cron_job.due(Timestamp::now() - PUNCTUALITY).is_some());
        let has_run = |owner: Owner| self.store.view(&owner).jobs().any(|(_, job)| job.task.is_none());
        is_due && !object.owner().is_some_and(has_run)
    }

    /// A quota or a policy can refuse the Job itself, and then only the CronJob's events tell of that run.
    async fn look_for_refusal(&self, object: &Object) -> anyhow::Result<()> {
        let (Some(owner), Some(cron_job)) = (object.owner(), object.cron_job()) else { return Ok(()) };
        let events = events::of_object(self.cluster, &object.key.namespace, &object.uid).await?;
        let mut memory = self.memory.borrow_mut();
        memory.reads.insert(object.uid.clone(), Instant::now());
        if let Some(refusal) = events.first().filter(|event| event.reason == "FailedCreate") {
            let words = printable(&format!("the cluster won't create its Job: {}", refusal.message));
            memory.obstacles.insert(owner, Obstacle { revision: cron_job.revision.clone(), words });
        }
        Ok(())
    }

    /// Drops the obstacles of pods that no CronJob makes any more.
    fn take_stock(&self, cron_jobs: &[Arc<Object>]) -> Vec<HaltedSchedule> {
        let obstacles = &mut self.memory.borrow_mut().obstacles;
        let mut earlier = std::mem::take(obstacles);
        let mut halted = BTreeMap::new();
        for (owner, cron_job) in cron_jobs.iter().filter_map(|object| object.owner().zip(object.cron_job())) {
            let obstacle = earlier.remove(&owner).filter(|obstacle| obstacle.revision == cron_job.revision);
            if cron_job.is_suspended || obstacle.is_some() {
                let row = HaltedSchedule {
                    service_id: owner.service.clone(),
                    namespace: owner.namespace.clone(),
                    revision: cron_job.revision.clone(),
                    is_suspended: cron_job.is_suspended,
                    obstacle: obstacle.as_ref().map(|obstacle| obstacle.words.clone()),
                };
                halted.insert(owner.clone(), row);
            }
            obstacles.extend(obstacle.map(|obstacle| (owner, obstacle)));
        }
        halted.into_values().collect()
    }
}

fn has_begun(job: &Object, view: &View) -> bool {
    view.pod_of_job(&job.uid).is_some_and(|(_, pod)| pod.main != Main::Waiting)
}

fn standing(job: &Job, view: &View) -> Standing {
    match view.job_anchor().and_then(|anchor| anchor.cron_job()) {
        Some(cron_job) if cron_job.revision == job.revision => Standing::Current,
        // Under `overlap: allow`, a time is due for a moment without being held back.
        Some(cron_job) if cron_job.due(Timestamp::now() - PUNCTUALITY).is_some() => Standing::InTheWay,
        Some(_) => Standing::Outdated,
        None => Standing::Current,
    }
}

fn printable(words: &str) -> String {
    text::clip(&text::inert(words), 1000)
}
