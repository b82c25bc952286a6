//! The steps that wait for a release's pods.

use std::time::Duration;

use super::{
    Action, Effect, Goal, Program, Read, Run, Seen, Step,
    advance::Transition,
    diagnosis,
    members::{self, Shrinking},
    plan, settling,
    verdict::{self, Pending},
};
use crate::model::{
    outcome::{Code, Outcome},
    release::Release,
    text,
};

/// One look at the pods, on behalf of one step.
pub struct Look<'a> {
    pub program: &'a Program,
    pub goal: &'a Goal,
    pub run: &'a mut Run,
    pub seen: &'a Seen<'a>,
}

impl<'a> Look<'a> {
    pub fn shrink(self) -> Transition {
        let view = self.seen.view;
        match (members::shrink(plan::count(self.release(), view), self.run.lowered_to, view), view.workload()) {
            (Shrinking::Await(pending), _) => self.wait(pending, Duration::ZERO),
            (Shrinking::LowerTo(to), Some((workload, _))) => {
                self.run.lowered_to = Some(to);
                Transition::Do(Effect::Write(vec![Action::LowerCount { workload: workload.key.clone(), to }]))
            }
            _ => Transition::Next,
        }
    }

    pub fn await_surge(mut self) -> Transition {
        let relapse = self.relapse();
        let warning = self.run.waiting.warning.as_ref();
        match relapse.or_else(|| verdict::surge(self.release(), self.seen.view, self.run.writes(), warning)) {
            Some(pending) => self.wait(pending, Duration::ZERO),
            None => Transition::Next,
        }
    }

    pub fn await_ready(mut self) -> Transition {
        let view = self.seen.view;
        let broken = members::broken(self.release(), view, &self.run.replaced);
        if !broken.is_empty() {
            self.run.replaced.extend(broken.iter().map(|member| member.key.name.clone()));
            return Transition::Do(Effect::Write(broken.into_iter().map(Action::Delete).collect()));
        }
        let relapse = self.relapse();
        let warning = self.run.waiting.warning.as_ref();
        let pending = relapse.or_else(|| verdict::readiness(self.release(), view, self.run.writes(), warning));
        let proves_the_release = !self.settles();
        self.await_pods(pending, proves_the_release)
    }

    pub fn await_count(self) -> Transition {
        let pending = verdict::count(self.release(), self.seen.view, self.run.waiting.warning.as_ref());
        let proves_the_release = plan::has_own_template(self.release(), self.seen.view, self.run.writes());
        self.await_pods(pending, proves_the_release)
    }

    pub fn settle(mut self) -> Transition {
        let release = self.release();
        let view = self.seen.view;
        if let Some(relapse) = self.relapse() {
            return self.wait(relapse, release.settling_time());
        }
        match self.run.settling.ends_at(release, view) {
            Some(ends_at) if self.seen.waited >= ends_at => {
                self.mark_good();
                Transition::Next
            }
            Some(ends_at) => Transition::Idle { pending: settling::timer(release, ends_at), until: ends_at },
            None => {
                let cause = verdict::readiness(release, view, self.run.writes(), self.run.waiting.warning.as_ref());
                let cause = cause.unwrap_or_else(|| Pending::new(Code::NotReady, "a new pod is not ready any more"));
                self.wait(cause, release.settling_time())
            }
        }
    }

    fn release(&self) -> &'a Release {
        &self.goal.release
    }

    fn settles(&self) -> bool {
        self.program.steps.contains(&Step::Settle)
    }

    /// The verdict on a new pod that was up and has crashed, in a program whose pods must settle.
    fn relapse(&mut self) -> Option<Pending> {
        if !self.settles() {
            return None;
        }
        let release = self.release();
        let Seen { view, waited, .. } = *self.seen;
        let relapsed = self.run.settling.relapsed(release, view);
        // Until the dependencies have been read, a crash must stay news.
        if relapsed.is_none() || self.run.crashes.is_some() || !release.fails_fast() {
            self.run.settling.observe(release, view, waited);
        }
        let (object, pod) = relapsed?;
        let relapse = settling::relapse(release, object, diagnosis::diagnose(release, view, None));
        // If the crash doesn't count, no event may come to say that the pod is up again.
        Some(Pending { ends_at: pod.ready.then_some(waited + Duration::from_secs(1)), ..relapse })
    }

    fn await_pods(mut self, pending: Option<Pending>, proves_the_release: bool) -> Transition {
        let deadline = self.deadline();
        match pending {
            None if self.release().is_third_party() => {}
            None => {
                let ready = self.seen.view.pods().filter(|(_, pod)| pod.ready).count();
                self.run.remark(format!("{} ready", text::count(ready, "pod")));
            }
            // A pod on a dead node can linger for hours, and says nothing against the release.
            Some(pending) if pending.code == Code::StillTerminating && self.seen.waited >= deadline => {
                let message = format!("gave up after {} s: {}", deadline.as_secs(), pending.message);
                self.run.shortcoming = Some(Outcome::timed_out(pending.code, message));
            }
            Some(pending) => return self.wait(pending, Duration::ZERO),
        }
        if proves_the_release {
            self.mark_good();
        }
        Transition::Next
    }

    fn mark_good(&mut self) {
        if plan::ready_pods(self.release(), self.seen.view) > 0 {
            self.run.findings.ready_release = Some(self.goal.number);
        }
    }

    /// Waits until the deadline and that much longer. A crash is weighed first.
    fn wait(self, mut pending: Pending, overtime: Duration) -> Transition {
        let release = self.release();
        let deadline = self.deadline() + overtime;
        if pending.is_crash() {
            pending = match &mut self.run.crashes {
                _ if !release.fails_fast() => Pending { patience: None, ..pending },
                Some(crashes) => crashes.weigh(pending, release, self.seen.view, self.seen.view_of),
                None => return Transition::Do(Effect::Read(Read::Dependencies)),
            };
        }
        Transition::Await { pending, on: self.seen.owner.cloned(), deadline }
    }

    /// Members that leave one at a time each add their grace period.
    fn deadline(&self) -> Duration {
        let release = self.release();
        let count = plan::count(release, self.seen.view);
        let leavers = self.program.steps.iter().find_map(|step| match step {
            Step::Shrink { from } => Some(from.saturating_sub(count)),
            _ => None,
        });
        let grace = Duration::from_secs(release.pod_spec().map_or(0, |spec| spec.termination_seconds()).into());
        release.deadline(count) + grace * leavers.unwrap_or(0)
    }
}
