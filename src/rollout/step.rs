//! What a step is given, and what it answers.

use std::time::Duration;

use super::{Effect, Goal, Pending};
use crate::{
    model::outcome::Outcome,
    render::RenderSettings,
    store::{Owner, View},
};

/// All that [`advance`](super::advance) may know of the world.
pub struct Seen<'a> {
    /// `None` for a task without a service, or a service without a release.
    pub goal: Option<&'a Goal>,
    /// `None` if the task has no service, or the service no namespace.
    pub owner: Option<&'a Owner>,
    /// The owner's objects, with all that this attempt has written.
    pub view: &'a View,
    /// The store's copy of any service's objects.
    pub view_of: &'a dyn Fn(&Owner) -> View,
    pub settings: &'a RenderSettings,
    /// How much of its deadline the task has used.
    pub waited: Duration,
    /// The outcome of a cancellation, or of making way for a later task. It ends only a wait.
    pub interruption: Option<&'a Outcome>,
}

pub(super) enum StepResult {
    Next,
    /// The step goes on, with what was just reported.
    Stay,
    /// Back to the start of the removal.
    Repeat,
    /// The rest of the program has lost its point.
    Leave,
    Do(Effect),
    Await {
        pending: Pending,
        on: Option<Owner>,
        deadline: Duration,
    },
    /// Only time has to pass, and it counts against no deadline.
    Idle {
        pending: Pending,
        until: Duration,
    },
}
