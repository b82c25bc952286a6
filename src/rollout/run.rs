//! What one attempt knows as it goes through a program. All of it can be lost, and found out again.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Findings, Program, Seen, Step, Stragglers, comparison::Comparison, crashes::Crashes, evictions::Evictions,
    job_run::JobRun, plan, removal::Removal, settling::Settling, waiting::Waiting,
};
use crate::model::{kind::Key, release::Write};

#[derive(Debug, Default)]
pub struct Run {
    pub cursor: usize,
    pub findings: Findings,
    pub stragglers: Stragglers,
    /// The writes on record when the attempt began.
    earlier_writes: Vec<Write>,
    /// The uids of what it has deleted, which the store may still show.
    pub(super) deleted: BTreeSet<String>,
    /// The uids of the workloads for whose collection it has stopped waiting.
    pub(super) abandoned: BTreeSet<String>,
    /// What a success should mention.
    pub(super) remarks: Vec<String>,
    /// The names of the broken members that it has deleted.
    pub(super) replaced: BTreeSet<String>,
    /// The count that it has last set, on the way down to the release's.
    pub(super) lowered_to: Option<u32>,
    /// Since when a new pod has lacked room, as a time that the task had waited.
    pub(super) short_of_room_since: Option<Duration>,
    /// A neighbour has been about to free some since then.
    pub(super) room_was_coming: bool,
    pub(super) retries: super::room::Retries,
    /// `None` until a pod crashes.
    pub(super) crashes: Option<Crashes>,
    /// It has waited in vain for a word on its routes, and need not do so again.
    pub(super) has_met_silence: bool,
    /// How much of its waiting was for a proxy to follow its routes.
    pub(super) waited_for_proxy: Duration,
    pub(super) evictions: Evictions,
    pub(super) job: JobRun,
    pub(super) settling: Settling,
    pub(super) comparison: Comparison,
    pub(super) waiting: Waiting,
    pub(super) removal: Removal,
}

impl Run {
    /// `waited` is how much of the deadline earlier attempts have used.
    pub fn new(program: &Program, earlier_writes: Vec<Write>, waited: Duration) -> Self {
        Self {
            cursor: program.cursor,
            stragglers: program.stragglers.clone(),
            earlier_writes,
            waiting: Waiting::new(waited),
            ..Self::default()
        }
    }

    /// Of the findings, a checkpoint stores only the writes. So an attempt that begins after one works the others out
    /// from the steps that were passed.
    pub(super) fn recall(&mut self, program: &Program, seen: &Seen) {
        let passed = program.steps.get(..program.cursor).unwrap_or_default();
        if passed.contains(&Step::MarkStable) {
            self.findings.is_stable = true;
            let ready = seen.goal.filter(|_| passed.contains(&Step::AwaitReady));
            self.findings.ready_release = ready.map(|goal| goal.number);
        }
        if passed.contains(&Step::ReleaseDomains) {
            self.findings.domains = Some(plan::served_domains(seen.goal, seen.view));
        }
    }

    pub fn writes(&self) -> &[Write] {
        self.findings.writes.as_deref().unwrap_or(&self.earlier_writes)
    }

    pub fn record_write(&mut self, write: Write) {
        self.writes_without(&write.key).push(write);
    }

    pub fn record_deletion(&mut self, key: &Key, uid: &str) {
        self.writes_without(key);
        self.deleted.insert(uid.to_owned());
    }

    /// For an object that is in no release. The record of writes stays untouched, because a `run` is not in line.
    pub fn note_gone(&mut self, uid: &str) {
        self.deleted.insert(uid.to_owned());
    }

    /// A success will mention this.
    pub fn remark(&mut self, remark: impl Into<String>) {
        let remark = remark.into();
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    fn writes_without(&mut self, key: &Key) -> &mut Vec<Write> {
        let writes = self.findings.writes.get_or_insert_with(|| std::mem::take(&mut self.earlier_writes));
        writes.retain(|write| write.key != *key);
        writes
    }

    pub(super) fn go_to(&mut self, cursor: usize, waited: Duration) {
        self.cursor = cursor;
        self.waiting = Waiting::new(waited);
    }
}
