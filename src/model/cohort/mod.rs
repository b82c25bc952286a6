//! A cohort: the members of one app in one group. They are checked, migrated and replaced as one, and all are kept or
//! all go back.
//!
//! Each member is an ordinary task. Between two of its programs it reports a [`Milestone`], or waits in its line for
//! those of others. [`turns`] says for which. The first [`Verdict`] holds for all.
//!
//! A member's outcome doesn't end its task. It goes into a carryover, and a bad one is also the verdict. The last good
//! one makes the verdict `kept`. For the group's order, a cohort comes after all that any of its members depends on.

pub mod turns;

use serde::{Deserialize, Serialize};

use super::{
    image::Digests,
    outcome::{Code, Outcome, State},
    quota::room::{self, Amounts},
    text,
};

#[derive(Clone, Debug, Deserialize)]
pub struct Cohort {
    pub tenant_id: String,
    pub app: String,
    /// Of the app's release, once all members are checked, and if there is anything to record.
    pub number: Option<i32>,
    pub verdict: Option<Verdict>,
    /// The app's last good one.
    pub good_release: Option<i32>,
    /// Each comes after all that it depends on.
    pub members: Vec<Member>,
    /// What registries have answered to any member.
    pub resolved: Digests,
    /// What the release commands have pulled, for tags that were not resolved.
    pub migrated_with: Digests,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Member {
    pub task_id: String,
    pub service_id: String,
    /// The members that it depends on, also through other services. Those of a cycle with it are left out.
    pub after: Vec<String>,
    pub reached: Milestone,
    pub plan: Plan,
}

/// A member passes over those that don't apply to it. `towline.milestone` has the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Milestone {
    #[default]
    Queued,
    /// It is at the head of its line, and has had its tags resolved.
    Arrived,
    Checked,
    Migrating,
    Migrated,
    /// From here on it may have changed its service.
    Replacing,
    /// Its canary has been through all steps.
    Tried,
    /// Its dependants may rely on its pods.
    Serving,
    /// Its own work has gone well.
    Released,
}

/// What a member's check has found. It is stored, so nothing here is ever renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// It has a new release.
    pub changes: bool,
    /// Its image and version, in words.
    pub build: Option<String>,
    pub command: Option<Command>,
    /// It has no pod that serves, or is a job that has yet to run.
    pub is_down: bool,
    pub has_canary_steps: bool,
    pub before: Before,
    /// How much more of a quota its pods will take. This alone is known from its arrival on.
    pub growth: Amounts,
    pub restores: Option<Restored>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// Equal for commands whose words, image, variables and files are.
    pub key: String,
    pub is_due: bool,
}

/// A service as its member has found it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Before {
    pub open: bool,
    pub latest: Option<i32>,
    /// The release to go back to.
    pub base: Option<i32>,
    pub is_good: bool,
    pub has_canary: bool,
}

/// The release of an app that a rollback brings back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restored {
    pub app: i32,
    /// The member's own release in that one, if it had any.
    pub own: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Kept,
    GivenUp(GivenUp),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct GivenUp {
    pub app: String,
    /// `Failed`, `Superseded` or `Cancelled`.
    pub state: State,
    /// The member that this has befallen, and the first line of its outcome.
    pub culprit: String,
    pub reason: String,
    /// That member holds back no dependant, and so none does.
    pub lets_dependants_go: bool,
}

/// What a member does about its cohort, in place of deciding.
#[derive(Debug)]
pub enum Move {
    Tell(News),
    Await(Awaited),
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    /// `phase` is for those who follow the group.
    Reached {
        milestone: Milestone,
        plan: Option<Box<Plan>>,
        phase: Option<String>,
    },
    GivesUp(Outcome),
}

/// Members that have yet to reach a milestone.
#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub services: Vec<String>,
    pub milestone: Milestone,
}

/// A cohort, as one of its members has it.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub cohort: &'a Cohort,
    pub own: &'a Member,
}

impl Cohort {
    pub fn seat_of(&self, task_id: &str) -> Option<Seat<'_>> {
        self.members.iter().find(|member| member.task_id == task_id).map(|own| Seat { cohort: self, own })
    }

    pub fn given_up(&self) -> Option<&GivenUp> {
        self.verdict.as_ref()?.given_up()
    }

    /// Whether there is nothing to go back to, so that pods which fail stay for inspection.
    pub fn is_first(&self) -> bool {
        self.good_release.is_none()
    }

    pub fn has_member(&self, service: &str) -> bool {
        self.members.iter().any(|member| member.service_id == service)
    }

    pub fn has_begun_replacing(&self) -> bool {
        self.members.iter().any(|member| member.reached >= Milestone::Replacing)
    }

    /// A wait for all members, whether or not it is over.
    pub fn all_at(&self, milestone: Milestone) -> Awaited {
        Awaited { services: self.members.iter().map(|member| member.service_id.clone()).collect(), milestone }
    }
}

impl Seat<'_> {
    pub fn growth_of_others(&self) -> Amounts {
        let mut sum = Amounts::new();
        for other in self.cohort.members.iter().filter(|member| member.task_id != self.own.task_id) {
            room::add(&mut sum, other.plan.growth.clone());
        }
        sum
    }

    pub fn has_reached(&self, milestone: Milestone) -> bool {
        self.own.reached >= milestone
    }
}

impl Verdict {
    pub fn given_up(&self) -> Option<&GivenUp> {
        match self {
            Self::Kept => None,
            Self::GivenUp(given_up) => Some(given_up),
        }
    }
}

impl GivenUp {
    /// Without the facts that an outcome adds.
    pub fn reason_in_brief(&self) -> &str {
        self.reason.split(';').next().unwrap_or_default()
    }

    /// The outcome of a member that has no trouble of its own.
    pub fn outcome(&self) -> Outcome {
        // A number here would be mistaken for one of the member's own.
        let (release, culprit) = (format!("the release of app {}", self.app), &self.culprit);
        let reason = self.reason_in_brief();
        match self.state {
            State::Cancelled => Outcome::cancelled(format!("{release} was cancelled")),
            State::Superseded => Outcome::superseded(format!("{release} was superseded: {culprit}: {reason}")),
            _ => Outcome::failed(Code::AppRolledBack, format!("{release} was given up, because {culprit} failed")),
        }
    }
}

impl News {
    pub fn reached(milestone: Milestone, phase: Option<String>) -> Self {
        Self::Reached { milestone, plan: None, phase }
    }

    /// For a member whose own work is over.
    pub fn of_outcome(outcome: &Outcome) -> Self {
        if outcome.state.is_good() { Self::reached(Milestone::Released, None) } else { Self::GivesUp(outcome.clone()) }
    }
}

impl Awaited {
    pub fn in_words(&self) -> String {
        let services = text::list(&self.services);
        match self.milestone {
            Milestone::Queued | Milestone::Arrived => format!("waiting for the turn of {services}"),
            Milestone::Checked => format!("waiting for the validation of {services}"),
            Milestone::Migrating | Milestone::Migrated => format!("waiting for the release command of {services}"),
            Milestone::Tried => format!("waiting for the canary steps of {services}"),
            Milestone::Replacing | Milestone::Serving | Milestone::Released => format!("waiting for {services}"),
        }
    }
}

#[cfg(test)]
impl Cohort {
    /// It has no members yet.
    pub fn example() -> Self {
        Self {
            tenant_id: "default".into(),
            app: "shop".into(),
            number: None,
            verdict: None,
            good_release: None,
            members: Vec::new(),
            resolved: Digests::new(),
            migrated_with: Digests::new(),
        }
    }
}
