//! One file for each kind of change: the steps that it takes. No I/O.
//!
//! A change is undone by the same list of steps, with the two releases the other way round.

pub mod canary;
pub mod change;
pub mod clean_up;
mod config;
pub mod format_1;
pub mod job;
pub mod policy;
mod port_move;
mod routes;
mod scale;
mod start;
pub mod stop;
pub mod undo;
mod upgrade;

use jiff::Timestamp;

use crate::{
    model::{
        kind::{Key, Kind},
        outcome::{Outcome, State},
        release::{Numbered, Release, ServiceState},
    },
    render::RenderSettings,
    rollout::{Course, Findings, Goal, Program, Reach, Sequel, Step, plan, verdict},
    store::View,
};

/// What a task is going to do.
#[derive(Debug)]
pub enum Decision {
    Run(Box<Program>, Commit),
    /// It has nothing to write.
    End(Outcome, Findings),
}

/// What is recorded together with a program, before its first write.
#[derive(Debug)]
pub enum Commit {
    /// Nothing, not even the program: a later attempt decides anew.
    Nothing,
    /// Nothing yet. This is what the task would release now.
    Postponed(Box<Release>),
    /// Only where the service's objects are, because a Job is to be made there, of this release.
    Home(Box<Release>),
    /// The service's new state. Without a goal it has no release.
    State(Option<Box<Goal>>, Record),
    /// The releases of the service, or of the tenant's services, are forgotten.
    Forget,
}

/// How a goal enters its service's history.
#[derive(Debug, Default)]
pub struct Record {
    /// It differs from the latest release.
    pub is_new: bool,
    /// The release whose pod it brings back.
    pub restores: Option<i32>,
    /// The release that stays stable until the goal is seen up.
    pub stable: Option<i32>,
    /// The release that is being left has its pods ready.
    pub latest_is_ready: bool,
}

impl Decision {
    pub fn run(program: Program, commit: Commit) -> Self {
        Self::Run(Box::new(program), commit)
    }

    /// Makes this only a part of the task's work.
    pub fn followed_by(self, sequel: Sequel) -> Self {
        match self {
            Self::Run(program, commit) => Self::run(program.followed_by(sequel), commit),
            end => end,
        }
    }

    /// Has the outcome tell of the task's program before this one too.
    pub fn after(self, earlier: &Program) -> Self {
        let mut notes = earlier.notes.clone();
        if let (Some(Sequel::OwnChange | Sequel::RestOfUpgrade), Course::Forward { success, .. }) =
            (&earlier.sequel, &earlier.course)
        {
            notes.push(success.message.clone());
        }
        match self {
            Self::Run(mut program, commit) => {
                program.notes.retain(|note| !notes.contains(note));
                program.notes.splice(0..0, notes);
                Self::Run(program, commit)
            }
            Self::End(mut outcome, mut findings) => {
                if outcome.state == State::Skipped {
                    outcome.state = State::Succeeded;
                }
                findings.is_stable |= earlier.steps.contains(&Step::MarkStable);
                notes.retain(|note| !outcome.message.contains(note));
                Self::End(outcome.noting(notes), findings)
            }
        }
    }

    /// What the task would release.
    pub fn release(&self) -> Option<&Release> {
        match self {
            Self::Run(_, Commit::Postponed(release) | Commit::Home(release)) => Some(release),
            Self::Run(_, Commit::State(Some(goal), _)) => Some(&goal.release),
            _ => None,
        }
    }
}

impl From<Outcome> for Decision {
    fn from(outcome: Outcome) -> Self {
        Self::End(outcome, Findings::default())
    }
}

/// A service as a task finds it.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub state: &'a ServiceState,
    /// If the latest release is a candidate, the one that it was to replace.
    pub stable: Option<&'a Numbered>,
    pub view: &'a View,
    pub settings: &'a RenderSettings,
    pub now: Timestamp,
}

/// What has become of a candidate that an earlier task left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidate {
    None,
    /// Its pods have taken over since, and stayed up.
    Finished,
    /// Its pods have taken over, and it is too soon to tell whether they stay up.
    Settling,
    Unfinished,
}

impl Candidate {
    pub fn is_unproven(self) -> bool {
        matches!(self, Self::Settling | Self::Unfinished)
    }
}

impl<'a> Situation<'a> {
    pub fn latest_is_ready(&self) -> bool {
        let is_ready = |latest| verdict::is_ready(latest, self.view, &self.state.writes);
        self.state.open && self.state.release().is_some_and(is_ready)
    }

    /// Whether the latest release only brings a canary or another weight, and no task has seen that through.
    pub fn has_unfinished_canary(&self) -> bool {
        let (Some(stable), Some(latest)) = (self.stable, self.state.release()) else { return false };
        latest.canary.is_some()
            && latest.canary != stable.release.canary
            && latest.revision() == stable.release.revision()
    }

    /// Whether the cluster has a canary's pods, or its Service, which is the last of it to go.
    pub fn shows_canary(&self) -> bool {
        let name = self.state.release().map(|latest| latest.identity.canary_name());
        let is_its_service = |key: &Key| key.kind == Kind::Service && Some(&key.name) == name.as_ref();
        self.view.has_canary() || self.view.iter().any(|object| is_its_service(&object.key) && !object.terminating)
    }

    /// Whether the latest release was to make a canary's pod the stable one, and that canary has not gone.
    pub fn has_unfinished_promotion(&self) -> bool {
        let (Some(stable), Some(latest)) = (self.stable, self.state.release()) else { return false };
        stable.release.canary.is_some() && latest.revision() != stable.release.revision() && self.shows_canary()
    }

    /// It is about the stable side alone.
    pub fn candidate(&self) -> Candidate {
        let (Some(stable), Some(latest)) = (self.stable, self.state.release()) else { return Candidate::None };
        if self.has_unfinished_canary() {
            return Candidate::None;
        }
        if !verdict::has_taken_over(latest, self.view, &self.state.writes) {
            return Candidate::Unfinished;
        }
        if latest.revision() == stable.release.revision() || verdict::has_settled(latest, self.view, self.now) {
            return Candidate::Finished;
        }
        let has_crashed = plan::live_pods(latest, self.view).any(|(_, pod)| pod.life.restarts > 0);
        if has_crashed { Candidate::Unfinished } else { Candidate::Settling }
    }

    /// The release that a task builds on if it takes only a part of the definition.
    pub fn base(&self) -> Option<&'a Numbered> {
        match self.candidate() {
            Candidate::Unfinished => self.stable,
            Candidate::None | Candidate::Finished | Candidate::Settling => self.state.current.as_ref(),
        }
    }
}

/// The way from one release to another.
struct Transition<'a> {
    /// `None` if the service is closed, or if it is not known what ran before.
    from: Option<&'a Release>,
    /// A third release that may still have pods and routes, after a task that was cut short.
    bystander: Option<&'a Release>,
    to: &'a Release,
    view: &'a View,
    starts: bool,
    await_ready: bool,
    /// The new pods replace good ones, and so must prove that they stay up.
    settles: bool,
    /// Running plugins must be made to notice their new config.
    wakes_plugins: bool,
}

fn steps(reach: Reach, transition: &Transition) -> Vec<Step> {
    let after_shrinking = |steps| [scale::shrink(transition), steps].concat();
    match reach {
        Reach::Everything if transition.starts => start::steps(transition),
        Reach::Everything => after_shrinking(upgrade::everything(transition)),
        Reach::Pods => after_shrinking(upgrade::pods(transition)),
        Reach::Count => after_shrinking(scale::count(transition)),
        Reach::Autoscaling => after_shrinking(scale::autoscaling(transition)),
        Reach::Routes => routes::steps(transition),
        Reach::PluginConfigs => config::steps(transition),
        Reach::Nothing => Vec::new(),
        // The way there is not made of a transition, so this is only ever the way back.
        Reach::Canary => canary::removal(transition.to),
        Reach::Promotion => canary::promotion(transition),
    }
}
