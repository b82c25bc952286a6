//! The step at which a release's check runs.
//!
//! A check is a Job, and so a program of its own. The program that needs it is set aside meanwhile: first in a
//! carryover, then in the Job's plan, and then in a carryover again, with the verdict in its step.

use super::{Carryover, Course, Effect, Goal, Next, Program, Run, Seen, Step, step::StepResult};
use crate::model::outcome::{Outcome, State};

const PASSED: &str = "its check has passed";

impl Program {
    /// The place for the verdict, if the cursor is at a check.
    pub fn verdict_mut(&mut self) -> Option<&mut Option<Outcome>> {
        match self.steps.get_mut(self.cursor) {
            Some(Step::Check { verdict }) => Some(verdict),
            _ => None,
        }
    }

    pub fn awaits_verdict(&self) -> bool {
        self.steps.get(self.cursor) == Some(&Step::Check { verdict: None })
    }

    pub fn with_verdict(mut self, mut verdict: Outcome) -> Self {
        // What a check that has passed has printed is in the record of its run.
        if verdict.state.is_good() {
            verdict = Outcome::succeeded(PASSED);
            self.facts.push(PASSED.into());
        }
        if let Some(place) = self.verdict_mut() {
            *place = Some(verdict);
        }
        self
    }
}

/// For a check that has no verdict yet. The other findings are worked out again when the program goes on.
pub(super) fn set_aside(program: &Program, run: &Run, seen: &Seen) -> StepResult {
    let mut rest = program.clone();
    rest.move_cursor(run.cursor, seen.waited, &run.stragglers);
    if let Course::Forward { success, .. } = &mut rest.course {
        *success = success.clone().and(&run.remarks);
    }
    let (notes, facts) = (std::mem::take(&mut rest.notes), std::mem::take(&mut rest.facts));
    let carryover = Carryover { next: Next::Check(Box::new(rest)), notes, facts, stragglers: run.stragglers.clone() };
    let (writes, _) = run.findings.clone().split();
    StepResult::Do(Effect::DecideAgain(writes, Some(carryover)))
}

/// A canary's check says nothing of the stable pods, and pods that must settle have yet to.
pub(super) fn pass(program: &Program, goal: &Goal, run: &mut Run) -> StepResult {
    let has_awaited_pods = program.steps.iter().any(Step::awaits_stable_side);
    if has_awaited_pods && !program.steps.contains(&Step::Settle) {
        run.findings.ready_release = Some(goal.number);
    }
    StepResult::Next
}

/// What follows the program of a check's Job. `None` for any other program.
pub(super) fn after_job(program: &Program, verdict: Option<Outcome>, run: &Run) -> Option<Effect> {
    let checked = *program.job()?.checked.clone()?;
    let Program { notes, facts, .. } = program.clone();
    let rest = match verdict {
        Some(cut) if matches!(cut.state, State::Cancelled | State::Superseded) => {
            return Some(Effect::End(cut.and(facts).noting(notes)));
        }
        Some(verdict) => checked.with_verdict(verdict),
        None => checked,
    };
    let carryover = Carryover { next: Next::Check(Box::new(rest)), notes, facts, stragglers: run.stragglers.clone() };
    Some(Effect::DecideAgain(run.findings.clone(), Some(carryover)))
}
