//! A task's program, in the form in which it is stored.
//!
//! A worker may read a program that an earlier version wrote, so nothing here is ever renamed, and a new field has a
//! default.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::Stragglers;
use crate::{
    model::{
        answers::Question,
        definition::CanaryStep,
        kind::Key,
        labels::Part,
        name::Id,
        outcome::{Code, Outcome},
        phase::Phase,
        release::RulePorts,
        run::Cause,
        text,
    },
    render::{bridge::Bridge, job::JobObjects, pull_secret::Credential},
    store::Owner,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub steps: Vec<Step>,
    /// Where an attempt begins. Only a [`Step::Checkpoint`] moves it: any other step can tell from
    /// the cluster that it has been done.
    pub cursor: usize,
    pub course: Course,
    /// Remarks for any outcome.
    pub notes: Vec<String>,
    /// What has happened already, and so goes into any outcome's message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
    /// What the task goes on with when these steps have succeeded. A Job or a wait passes on the one that it got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequel: Option<Sequel>,
    /// How long the task had waited at the last checkpoint, if a [`Step::Hold`] counts from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_since: Option<Duration>,
    /// As of the last checkpoint.
    #[serde(default, skip_serializing_if = "Stragglers::is_empty")]
    pub stragglers: Stragglers,
    /// The image and version of the pods that it brings in, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ships: Option<String>,
    /// What the new pods are asked, because the old ones gave no 5xx to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
}

/// What a task goes on with, after a program that is only a part of its work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sequel {
    /// Its own change, for which this program has made way.
    OwnChange,
    /// The canary's further steps, and then its promotion.
    CanarySteps(Vec<CanaryStep>),
    /// All of the definition but its pod, which has been promoted.
    RestOfUpgrade,
    /// The rules that siblings have served until the task's pods had proven themselves.
    RulesOfSiblings,
}

/// Where a program leads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Course {
    /// To the task's own change. Without a `way_back`, a failure ends the task at once.
    Forward {
        success: Outcome,
        #[serde(rename = "recovery")]
        way_back: Option<WayBack>,
    },
    /// Back from a change that failed: to the release `to`, or without one to a closed service.
    Back { failure: Outcome, to: Option<i32> },
    /// To the end of one Job. A `run` ends with it, and so does a task whose Job fails before its release. Otherwise
    /// the task then decides anew. Such a program is first stored by [`Step::RecordStart`].
    Job(Box<JobPlan>),
    /// To the moment at which the task can decide. Such a program is never stored.
    #[serde(skip)]
    Preparing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobPlan {
    pub key: Key,
    pub cause: Cause,
    /// The release that a `run` takes.
    pub release: Option<i32>,
    /// The digest of the pod that it comes before, or is.
    pub template: Option<String>,
    /// It runs the command of a service of the kind `job`, and so decides that service's status.
    pub is_jobs_own: bool,
    /// It is a `run` that mounts a persistent volume, and so keeps its place in line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_volume: bool,
    pub timeout: Duration,
    pub removal_deadline: Duration,
    /// The only Job that this program ever lets go.
    pub started: Option<StartedJob>,
    pub outcome: Option<Outcome>,
    /// For a check, the program that waits for its verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked: Option<Box<Program>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartedJob {
    pub uid: String,
    pub version: u64,
    /// The uid of the only pod that may pass its gate, once that is chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

impl JobPlan {
    pub fn choose_pod(&mut self, uid: String) {
        if let Some(started) = &mut self.started {
            started.pod = Some(uid);
        }
    }
}

/// What it takes to compose the way back from a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WayBack {
    pub was_open: bool,
    /// The stable release when the change began.
    pub previous: Option<i32>,
    pub reach: Reach,
    pub await_ready: bool,
    /// The way back also removes the canary that the release before had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aborts_canary: bool,
}

/// How much of a service a change touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Everything,
    /// The pod template, and the config and volumes that it stands on.
    Pods,
    Count,
    /// The autoscaler, and the count as far as its bounds move that.
    Autoscaling,
    Routes,
    PluginConfigs,
    /// The release is only recorded.
    Nothing,
    /// The canary and its weight.
    Canary,
    /// The stable pods, and the canary whose pod they get.
    Promotion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Waits for other services to be up.
    #[serde(skip)]
    AwaitDependencies {
        services: Vec<Owner>,
        deadline: Duration,
    },
    /// The same, but only for as long as any of them is on its way up.
    #[serde(skip)]
    AwaitStarts {
        services: Vec<Owner>,
        deadline: Duration,
    },
    /// Waits until no deleted object still has a name that these parts need.
    AwaitVacancy(Vec<Part>),
    /// Writes the objects of these parts that differ.
    Apply(Vec<Part>),
    /// Sets the workload's count and nothing else. `from` is the count of the release before.
    Scale {
        from: u32,
    },
    /// Lowers a StatefulSet's count from `from` to the release's, one member at a time.
    Shrink {
        from: u32,
    },
    /// Scales the workload to nothing while it has pods of another release.
    Empty,
    AwaitEmpty,
    /// Writes Services that serve the ports of two releases.
    Bridge(Bridge),
    /// Waits until the Services that the routes are to lead to have their endpoints.
    AwaitEndpoints,
    /// Starts the new pods, and holds on to the old ones.
    Surge,
    AwaitSurge,
    /// Waits like [`Step::AwaitReady`], and then skips the next `remedy` steps. If the new pods lack room, it goes on
    /// to those, which make some.
    AwaitRoom {
        remedy: usize,
    },
    /// Lets a Deployment remove each old pod before its successor is there.
    ReplaceInPlace,
    /// Gives the claims time to grow, and says what they have.
    AwaitCapacity,
    /// Makes the kubelet refresh the pods' mounted config.
    NudgePods {
        round: u8,
    },
    /// Gives others time to follow the last write. Only a pause of more than a few seconds can be interrupted.
    Pause {
        seconds: u64,
    },
    /// Stores the cursor, because repeating the steps before it would undo those after it.
    Checkpoint,
    /// Waits until the release's pods are up, and all others are gone.
    AwaitReady,
    /// Waits until the workload has as many pods up as it asks for, of whatever template it has.
    AwaitCount,
    /// Lets the members of a group that come after this task go ahead.
    LetDependantsGo,
    /// Waits until the release's pods have been up for its settling time, with no restart.
    Settle,
    /// Sets the program aside while the release's check runs. It is taken up again here, with the verdict.
    Check {
        verdict: Option<Outcome>,
    },
    /// Waits until the Gateway's controller has accepted the routes as they are now.
    AwaitRoutes,
    /// Waits until the objects that hold the service's own listeners are `Programmed`.
    AwaitListeners,
    /// Waits until cert-manager has taken up the listeners that lack their certificates.
    AwaitIssuer,
    /// Has the tenant's other services follow this one, and deletes their routes for the rules that it has now.
    TakeFromSiblings(Takings),
    /// Ends the release's time as a candidate. No later failure goes back.
    MarkStable,
    /// Deletes the objects of these parts that the release no longer has.
    Prune(Vec<Part>),
    /// Frees the domains that the service no longer serves.
    ReleaseDomains,

    /// Writes the Services and routes for a canary of that weight, which is no higher than the one in force.
    Shift {
        weight: u32,
    },
    /// Like [`Step::AwaitRoutes`], but a route that is refused carries no traffic either.
    AwaitShift,
    AwaitCanary,
    /// Gives the canary its settling time to answer each of the program's questions without a 5xx.
    AwaitAnswers,
    /// Lets the canary serve for this long after the last checkpoint, and fails if the canary does.
    Hold {
        seconds: u64,
    },
    /// Waits until nothing is left of a canary but what the goal wants.
    AwaitCanaryGone,
    DeleteCanaryService,

    /// Waits until no earlier task's release command or job is at work.
    AwaitEarlierJobs,
    /// Makes the Job, suspended, and then its config. The objects are not stored, because they hold secrets, and the
    /// cursor of a stored program is always past this step.
    CreateJob {
        #[serde(skip)]
        objects: Option<Box<JobObjects>>,
    },
    /// Waits until these Services, by which a check reaches the new pods, have their endpoints.
    AwaitTarget(Vec<Key>),
    /// Stores the program with the Job's uid. From here on, a Job that is missing is never made again.
    RecordStart,
    /// Lets the Job go, and passes on its output until it ends.
    AwaitJob,
    /// Stores the program with the Job's outcome.
    RecordEnd,
    DeleteJob,
    AwaitJobGone,
    /// Gives the leader time to record the scheduled runs that have ended, before they can be removed.
    AwaitRecords,
    /// Gives the runs that a suspension has interrupted time to record their end, before their Jobs are removed.
    AwaitRunsEnded,

    /// Writes the tenant's policy, as SQL has it at that moment.
    ApplyPolicy,
    /// In an isolated namespace, opens the ports of the goal's rules and these, and closes all others.
    Admit(RulePorts),
    /// Deletes the objects of the tenant's policy.
    RemovePolicy,

    /// Begins a removal of all but what a closed service keeps.
    SelectUnwanted,
    /// The same, with the Jobs of tasks.
    SelectAllThatRuns,
    /// Begins a removal of everything, in the namespaces that turn out to be the tenant's.
    Survey(CleanUp),
    Remove(Tier),
    /// Gives Kubernetes' garbage collector time to remove the pods of deleted workloads.
    AwaitCollector,
    /// Does what the collector has not.
    Sweep,
    AwaitGone(Tier),
    /// Lists the cluster, and goes back to the first [`Step::Remove`] if anything is left.
    ConfirmRemoval,
    DeleteNamespaces,
    AwaitNamespaces,
    /// Frees the namespace, the domains and the ids of what was removed.
    ReleaseNames,

    /// It holds a password, and so is never stored.
    #[serde(skip)]
    EditCredentials(CredentialEdit),
}

/// What a change means for the tenant's other services on the same domains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Takings {
    /// Each gets a task that brings its own release up to date.
    pub followers: BTreeSet<Id>,
    /// Routes of theirs. A wait for those tasks to delete them could deadlock with a group's order.
    pub routes: Vec<Key>,
}

/// What is removed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// Routes, workloads and pods.
    Serving,
    /// Config and data, which pods need for as long as their grace period lasts.
    Contents,
}

/// It has the same form in format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CleanUp {
    /// `None` for the task's service.
    pub tenant: Option<Id>,
    pub deadline: Duration,
    /// False in a decision of schema 7, which forgot the namespace before it removed anything.
    #[serde(default)]
    pub kept_namespace: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spares_claims: bool,
}

/// A change to a tenant's pull secret.
#[derive(Clone, Debug, PartialEq)]
pub struct CredentialEdit {
    pub tenant: Id,
    pub namespace: String,
    pub change: CredentialChange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CredentialChange {
    Put { id: String, credential: Credential },
    RemoveById(String),
    RemoveByDomain(String),
    RemoveAll,
}

impl Program {
    pub fn new(steps: Vec<Step>, course: Course, notes: Vec<String>) -> Self {
        Self {
            steps,
            cursor: 0,
            course,
            notes,
            facts: Vec::new(),
            sequel: None,
            held_since: None,
            stragglers: Stragglers::default(),
            ships: None,
            questions: Vec::new(),
        }
    }

    /// A program that has no way back.
    pub fn one_way(steps: Vec<Step>, success: Outcome, notes: Vec<String>) -> Self {
        Self::new(steps, Course::Forward { success, way_back: None }, notes)
    }

    pub fn has_check(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Check { .. }))
    }

    /// The parts whose objects it may write or delete.
    pub fn touched_parts(&self) -> Vec<Part> {
        Part::ALL.iter().copied().filter(|&part| self.steps.iter().any(|step| step.touches(part))).collect()
    }

    /// For [`Effect::Checkpoint`](super::Effect::Checkpoint).
    pub fn move_cursor(&mut self, cursor: usize, waited: Duration, stragglers: &Stragglers) {
        self.cursor = cursor;
        self.stragglers.clone_from(stragglers);
        self.held_since = matches!(self.steps.get(cursor), Some(Step::Hold { .. })).then_some(waited);
    }

    /// Whether any of its steps ties the Services to one revision.
    pub fn pins_services(&self) -> bool {
        self.steps.iter().any(Step::is_pinned)
    }

    /// Whether it only waits for other services or for a Job. It gives up its slot to do so.
    pub fn waits_for_others(&self) -> bool {
        matches!(self.course, Course::Preparing | Course::Job(_))
    }

    /// Whether it writes or runs something, and its success doesn't end its task.
    pub fn leads_on_after_a_change(&self) -> bool {
        match self.course {
            Course::Forward { .. } => self.sequel.is_some(),
            Course::Job(_) => self.steps.contains(&Step::RecordStart),
            Course::Back { .. } | Course::Preparing => false,
        }
    }

    pub fn phase_at(&self, cursor: usize) -> Phase {
        match (&self.course, self.steps.get(cursor)) {
            (Course::Preparing, _) => Phase::Waiting,
            (Course::Back { .. }, _) => Phase::Reverting,
            (Course::Job(plan), _) if plan.cause == Cause::ReleaseCommand => Phase::Migrating,
            (Course::Job(plan), _) if plan.cause == Cause::Check => Phase::Checking,
            (Course::Job(_), _) => Phase::Running,
            (Course::Forward { way_back: Some(WayBack { reach: Reach::Canary, .. }), .. }, _) => Phase::Canary,
            (Course::Forward { .. }, Some(Step::Settle)) => Phase::Settling,
            (Course::Forward { .. }, _) if self.steps.contains(&Step::ConfirmRemoval) => Phase::Removing,
            (Course::Forward { .. }, _) => Phase::Applying,
        }
    }

    pub fn job(&self) -> Option<&JobPlan> {
        match &self.course {
            Course::Job(plan) => Some(plan),
            _ => None,
        }
    }

    /// Takes note of what a step has learned of the Job. An attempt then begins at `cursor`.
    pub fn record_job(&mut self, cursor: usize, learn: impl FnOnce(&mut JobPlan)) {
        if let Course::Job(plan) = &mut self.course {
            learn(plan);
        }
        self.cursor = cursor;
        for step in &mut self.steps {
            if let Step::CreateJob { objects } = step {
                *objects = None;
            }
        }
    }

    /// The way back, if a failure of the step at `cursor` takes it.
    pub fn way_back_at(&self, cursor: usize) -> Option<&WayBack> {
        let Course::Forward { way_back, .. } = &self.course else { return None };
        let is_stable = self.steps.iter().take(cursor).any(|step| *step == Step::MarkStable);
        // Going back would need the very write that was refused.
        let is_nudge = matches!(self.steps.get(cursor), Some(Step::NudgePods { .. }));
        if is_stable || is_nudge { None } else { way_back.as_ref() }
    }

    /// The task's outcome when the program stops short, for that reason.
    pub fn cut_short(&self, reason: Outcome) -> Outcome {
        let outcome = match &self.course {
            Course::Forward { .. } | Course::Preparing => reason,
            Course::Job(plan) => reason.and(plan.outcome.as_ref().map(|outcome| text::headline(&outcome.message))),
            Course::Back { failure, .. } => unfinished_way_back(failure, &reason),
        };
        outcome.and(&self.facts).noting(&self.notes)
    }
}

impl Step {
    pub fn awaits_stable_side(&self) -> bool {
        matches!(self, Self::AwaitReady | Self::AwaitCount)
    }

    fn touches(&self, part: Part) -> bool {
        match self {
            Self::Apply(parts) | Self::Prune(parts) => parts.contains(&part),
            Self::Scale { .. } | Self::Shrink { .. } => part == Part::Workload,
            Self::Bridge(_) | Self::Shift { .. } | Self::DeleteCanaryService => part == Part::Network,
            // A closed service keeps its claims, and none is made for it.
            Self::SelectUnwanted | Self::SelectAllThatRuns => part != Part::Volume,
            _ => false,
        }
    }

    /// Whether it ties the Services to one revision. Only a task that applies everything undoes that.
    pub fn is_pinned(&self) -> bool {
        matches!(self, Self::Bridge(Bridge { revision: Some(_), .. }))
    }
}

pub(super) fn unfinished_way_back(failure: &Outcome, reason: &Outcome) -> Outcome {
    let outcome = failure.clone().and([format!("going back did not finish: {}", text::headline(&reason.message))]);
    // The log that the failure itself quotes matters more.
    match reason.message.split_once('\n') {
        Some((_, lines)) if !failure.message.contains('\n') => outcome.quoting(lines),
        _ => outcome,
    }
}

pub fn no_release() -> Outcome {
    Outcome::failed(Code::Internal, "the release that this task made is gone from the database")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use strum::{VariantArray, VariantNames};

    use super::*;

    /// Programs as released versions stored them. These files never change.
    const GOLDEN: [&str; 9] = [
        include_str!("golden/format-2.json"),
        include_str!("golden/format-2-canaries.json"),
        include_str!("golden/format-2-jobs.json"),
        include_str!("golden/schema-52.json"),
        include_str!("golden/schema-54.json"),
        include_str!("golden/checks.json"),
        include_str!("golden/schema-55-room.json"),
        include_str!("golden/schema-55-routes.json"),
        include_str!("golden/schema-57.json"),
    ];

    #[test]
    fn every_stored_step_keeps_its_form() {
        let mut covered = BTreeSet::from(["AwaitDependencies", "AwaitStarts", "EditCredentials"]);
        for file in GOLDEN {
            let mut stored: Vec<serde_json::Map<String, Value>> = serde_json::from_str(file).unwrap();
            let programs: Vec<Program> = serde_json::from_str(file).unwrap();
            for program in &mut stored {
                program.remove("format");
            }
            assert_eq!(json!(programs), json!(stored));
            covered.extend(programs.iter().flat_map(|program| &program.steps).map(<&str>::from));
        }
        assert_eq!(covered, Step::VARIANTS.iter().copied().collect());
        let reaches = [
            "everything",
            "pods",
            "count",
            "autoscaling",
            "routes",
            "plugin_configs",
            "nothing",
            "canary",
            "promotion",
        ];
        assert_eq!(json!(Reach::VARIANTS), json!(reaches));
    }

    #[test]
    fn a_password_cannot_be_stored() {
        let credential = Credential { domain: "a".into(), username: "u".into(), password: "p".into() };
        let change = CredentialChange::Put { id: "a".into(), credential };
        let edit = CredentialEdit { tenant: Id::default_tenant(), namespace: "a".into(), change };
        assert!(serde_json::to_value(Step::EditCredentials(edit)).is_err());
    }
}
