//! What a task takes from the end of one program to its next decision.
//!
//! It is stored in the program's place, in the transaction that commits the program's findings. So a worker that dies
//! between two programs loses nothing: the next attempt finds this, and asks the handler. As with a program, nothing
//! here is ever renamed.

use serde::{Deserialize, Serialize};

use super::{Course, Findings, Program, Sequel, Stragglers, WayBack, program::unfinished_way_back};
use crate::model::outcome::Outcome;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carryover {
    pub next: Next,
    /// The remarks and the facts of the programs so far.
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
    #[serde(default, skip_serializing_if = "Stragglers::is_empty")]
    pub stragglers: Stragglers,
}

/// What the handler is to decide on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Sequel(Sequel),
    WayBack(Box<Failure>),
    /// A program whose cursor is at a check. The task runs that, and then goes on with the program.
    Check(Box<Program>),
    Conclusion(Box<Conclusion>),
}

/// The own work of a cohort's member is over, and what becomes of it depends on the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    pub outcome: Outcome,
    /// As in a [`Failure`].
    pub withheld: Findings,
}

/// A change that has failed, with all that the way back must know of its program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub outcome: Outcome,
    pub setback: Setback,
    pub way_back: WayBack,
    /// It may have tied the Services to one revision.
    pub pins_services: bool,
    /// It may have opened ports in an isolated namespace.
    pub opens_ports: bool,
    /// The findings that hold only if the change stays. A domain that it has dropped must not go to another tenant
    /// while the way back may still need it.
    pub withheld: Findings,
}

/// How a change went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// The cluster didn't take all of the objects.
    Refused,
    /// It took them, and the service didn't come up.
    Unhealthy,
}

impl Carryover {
    /// `None` if the task has changed nothing so far, and so decides as it did at first.
    pub(super) fn after_success(program: &Program, stragglers: Stragglers) -> Option<Self> {
        let sequel = program.sequel.clone()?;
        let mut facts = program.facts.clone();
        match (&program.course, &sequel) {
            // A weight that has served its time is not worth a mention.
            (Course::Forward { .. }, Sequel::CanarySteps(_)) => {}
            (Course::Forward { success, .. }, _) => facts.push(success.message.clone()),
            // The run's record has them, and the handler quotes that.
            (Course::Job(plan), _) if plan.outcome.is_some() => facts.clear(),
            _ => {}
        }
        Some(Self { next: Next::Sequel(sequel), notes: program.notes.clone(), facts, stragglers })
    }

    /// For a member of a cohort, with the findings that hold whatever the verdict is.
    pub fn of_own_work(outcome: Outcome, mut findings: Findings) -> (Findings, Self) {
        let withheld = Findings { domains: findings.domains.take(), ..Findings::default() };
        let next = Next::Conclusion(Box::new(Conclusion { outcome, withheld }));
        (findings, Self { next, notes: Vec::new(), facts: Vec::new(), stragglers: Stragglers::default() })
    }

    /// Words from the cluster, which are to be masked before this is stored.
    pub fn quotation_mut(&mut self) -> Option<&mut String> {
        match &mut self.next {
            Next::Sequel(_) | Next::Conclusion(_) => None,
            Next::WayBack(failure) => Some(&mut failure.outcome.message),
            Next::Check(program) => Some(&mut program.verdict_mut()?.as_mut()?.message),
        }
    }

    /// How the task ends if it stops here, for that reason.
    pub fn cut_short(self, reason: Outcome) -> (Outcome, Findings) {
        let (outcome, findings) = match self.next {
            Next::Sequel(_) | Next::Check(_) => (reason, Findings::default()),
            Next::WayBack(failure) => (unfinished_way_back(&failure.outcome, &reason), failure.withheld),
            Next::Conclusion(own) if own.outcome.state.is_good() => (reason.and([own.outcome.message]), own.withheld),
            Next::Conclusion(own) => (unfinished_way_back(&own.outcome, &reason), own.withheld),
        };
        (outcome.and(self.facts).noting(self.notes), findings)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_stored_carryover_keeps_its_form() {
        let stored: Value = serde_json::from_str(include_str!("golden/carryovers.json")).unwrap();
        assert_eq!(json!(Vec::<Carryover>::deserialize(&stored).unwrap()), stored);
    }
}
