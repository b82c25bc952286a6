//! Reads the decisions that workers of format 1 stored in place of a program.

use serde::Deserialize;

use super::{Situation, Transition, clean_up, reach, stop};
use crate::{
    model::{labels::Part, outcome::Outcome},
    rollout::{CleanUp, Course, Program, Reach, Step, WayBack},
};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Apply the service's latest release.
    Change(Change),
    /// The change failed, and the latest release is the way back.
    Undo {
        change: Change,
        failure: Outcome,
        to: Option<i32>,
    },
    Close(Outcome),
    CleanUp(CleanUp),
}

#[derive(Deserialize)]
pub struct Change {
    open: bool,
    was_open: bool,
    previous: Option<i32>,
    parts: Vec<Part>,
    await_ready: bool,
    wake_plugins: bool,
    success: Outcome,
    notes: Vec<String>,
}

impl Decision {
    pub fn into_program(self, situation: &Situation) -> Program {
        match self {
            Self::Change(change) => {
                let steps = change.steps(situation);
                let Change { was_open, previous, await_ready, .. } = change;
                let way_back = WayBack { was_open, previous, reach: change.reach(), await_ready, aborts_canary: false };
                Program::new(steps, Course::Forward { success: change.success, way_back: Some(way_back) }, change.notes)
            }
            Self::Undo { change, failure, to } if change.open => {
                Program::new(change.steps(situation), Course::Back { failure, to }, change.notes)
            }
            Self::Undo { change, failure, .. } => {
                let steps = stop::back_to_closed(situation.state.current.is_some());
                Program::new(steps, Course::Back { failure, to: None }, change.notes)
            }
            Self::Close(success) => Program::one_way(stop::steps(), success, Vec::new()),
            Self::CleanUp(clean_up) => clean_up::program(clean_up),
        }
    }
}

impl Change {
    fn reach(&self) -> Reach {
        match &self.parts[..] {
            [] => Reach::Nothing,
            [Part::Workload] => Reach::Count,
            [Part::Autoscaler, Part::Workload] => Reach::Autoscaling,
            [Part::Network] => Reach::Routes,
            [Part::Plugins] => Reach::PluginConfigs,
            parts if parts.contains(&Part::Network) => Reach::Everything,
            _ => Reach::Pods,
        }
    }

    fn steps(&self, situation: &Situation) -> Vec<Step> {
        // Without a release, this step ends the task and says why.
        let Some(to) = situation.state.release() else { return vec![Step::Apply(self.parts.clone())] };
        let transition = Transition {
            from: None,
            leftover: None,
            to,
            view: situation.view,
            starts: !self.was_open,
            await_ready: self.await_ready,
            settles: false,
            wakes_plugins: self.wake_plugins,
        };
        reach::steps(self.reach(), &transition)
    }
}
