//! Waits for a verdict over the store. Watch events wake it; the clock only serves deadlines.

use std::time::{Duration, Instant};

use k8s_openapi::{List, api::core::v1::Event};

use super::{Attempt, Step};
use crate::{
    health::Need,
    model::{
        outcome::{Code, Outcome},
        release::Release,
        secret, text,
    },
    store::{Object, Owner, View},
};

/// How often deadlines are looked at, and progress is reported at most.
const TICK: Duration = Duration::from_millis(250);
/// How long something may be stuck for no visible reason before its events are read, and again.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    Pending(Pending),
}

impl Verdict {
    pub fn unless(pending: bool, reason: impl FnOnce() -> Pending) -> Self {
        if pending { Self::Pending(reason()) } else { Self::Done }
    }
}

/// Why the wait goes on. It is the progress text, and the outcome if the wait ends badly.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub code: Code,
    pub message: String,
    /// How long this may last before it is hopeless. `None` for what may heal at any time.
    pub patience: Option<Duration>,
    /// The namespace and uid of an object whose events may say more.
    pub inspect: Option<(String, String)>,
    /// The API path of a crashed container's log, which a bad end quotes.
    pub log: Option<String>,
    /// Every change passes through this, so it is reported only if it lasts.
    pub routine: bool,
}

impl Pending {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), patience: None, inspect: None, log: None, routine: false }
    }

    pub fn hopeless_after(self, seconds: u64) -> Self {
        Self { patience: Some(Duration::from_secs(seconds)), ..self }
    }

    pub fn inspecting(self, object: &Object) -> Self {
        Self { inspect: Some((object.key.namespace.clone(), object.uid.clone())), ..self }
    }
}

/// The latest warning event about an object.
#[derive(Clone, Debug)]
pub struct Warning {
    pub uid: String,
    pub reason: String,
    pub message: String,
}

impl Attempt<'_> {
    pub(super) async fn wait(&self, deadline: Duration, judge: impl Fn(&View, Option<&Warning>) -> Verdict) -> Step {
        self.wait_on(&self.owner(), deadline, judge).await
    }

    /// Only time with a ready store counts towards the deadline, and only a ready store is believed.
    pub(super) async fn wait_on(
        &self,
        owner: &Owner,
        deadline: Duration,
        judge: impl Fn(&View, Option<&Warning>) -> Verdict,
    ) -> Step {
        let (store, health) = (&self.context.store, &self.context.health);
        let (mut changes, mut standing) = (store.listen(owner), self.lease.subscribe());
        let mut clock = Instant::now();
        let (mut reported, mut inspected) = ((String::new(), clock), clock);
        let mut hopeless: Option<(Code, Duration)> = None;
        let mut warning = None;
        let mut has_orders = false;
        loop {
            self.lease.standing().check()?;
            let elapsed = std::mem::replace(&mut clock, Instant::now()).elapsed();
            if health.missing().store_is_ready() {
                // A longer gap means that the process was frozen, and the store with it.
                self.lease.add_waited(elapsed.min(4 * TICK));
                let Verdict::Pending(pending) = judge(&store.view(owner), warning.as_ref()) else { return Ok(()) };
                let (message, waited) = (self.presentable(&pending.message), self.lease.waited());
                hopeless = pending
                    .patience
                    .map(|_| hopeless.filter(|(code, _)| *code == pending.code).unwrap_or((pending.code, waited)));
                if pending.patience.zip(hopeless).is_some_and(|(patience, (_, since))| waited - since >= patience) {
                    return Err(Outcome::failed(pending.code, message + &self.last_lines(pending.log).await).into());
                }
                let due = inspected.elapsed() >= if waited >= deadline { 2 * TICK } else { INSPECTION_INTERVAL };
                if let Some((namespace, uid)) = pending.inspect.filter(|_| due) {
                    warning = self.last_warning(&namespace, uid).await;
                    inspected = Instant::now();
                    if waited >= deadline {
                        continue;
                    }
                }
                if waited >= deadline {
                    let message = format!("gave up after {} s: {message}", deadline.as_secs());
                    return Err(Outcome::timed_out(pending.code, message + &self.last_lines(pending.log).await).into());
                }
                let quiet = if pending.routine { INSPECTION_INTERVAL } else { TICK };
                if message != reported.0 && reported.1.elapsed() >= quiet {
                    self.report(&message).await;
                    reported = (message, Instant::now());
                }
            }
            if std::mem::take(&mut has_orders) {
                self.obey(self.lease.standing().orders).await?;
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = standing.changed() => has_orders = true,
                () = tokio::time::sleep(TICK) => {}
            }
        }
    }

    /// Progress is a courtesy: a task goes on without it.
    pub(super) async fn report(&self, message: &str) {
        tracing::info!("{message}");
        tokio::select! {
            biased;
            () = self.context.health.until(|missing| missing.has(&Need::Database)) => {}
            _ = self.context.db.report_progress(&self.task.hold, message) => self.context.outbox.notify_one(),
        }
    }

    /// Text from the cluster, without the service's secrets and fit to store.
    pub fn presentable(&self, message: &str) -> String {
        let releases = self.intent.iter().chain(self.service.state().release());
        text::clip(&text::inert(&secret::scrub(message, releases.flat_map(Release::secrets))), 4000)
    }

    /// The pod's status could carry these lines too, but then the mirror would copy any secret in them.
    async fn last_lines(&self, log: Option<String>) -> String {
        let Some(path) = log else { return String::new() };
        let lines = self.context.cluster.log_tail(&path).await.unwrap_or_default();
        let lines = Vec::from_iter(lines.iter().map(|line| text::clip(&self.presentable(line), 300)));
        if lines.is_empty() { String::new() } else { format!("{}\n{}", text::LOG_FOLLOWS, lines.join("\n")) }
    }

    async fn last_warning(&self, namespace: &str, uid: String) -> Option<Warning> {
        let path =
            format!("/api/v1/namespaces/{namespace}/events?fieldSelector=type%3DWarning,involvedObject.uid%3D{uid}");
        let events: List<Event> = self.context.cluster.get(&path).await.ok()??;
        // Every pod names the tenant's pull secret, whether or not there is one.
        let telling =
            events.items.into_iter().filter(|event| event.reason.as_deref() != Some("FailedToRetrieveImagePullSecret"));
        let last = telling.max_by_key(|event| event.last_timestamp.clone())?;
        Some(Warning { uid, reason: last.reason?, message: last.message?.trim().to_owned() })
    }
}
