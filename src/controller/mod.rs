//! One file for each kind of change: the steps that it takes. No I/O.
//!
//! A change is undone by the same list of steps, with the two releases the other way round.

pub mod canary;
pub mod change;
pub mod clean_up;
mod config;
mod decision;
pub mod format_1;
pub mod job;
pub mod policy;
mod port_move;
mod routes;
mod scale;
mod situation;
mod start;
pub mod stop;
pub mod undo;
mod upgrade;

pub use self::{
    decision::{Commit, Decision, Record},
    situation::{Candidate, Situation},
};
use crate::{
    model::release::Release,
    rollout::{Reach, Step},
    store::View,
};

/// The way from one release to another.
struct Transition<'a> {
    /// `None` if the service is closed, or if it is not known what ran before.
    from: Option<&'a Release>,
    /// A third release that may still have pods and routes, after a task that was cut short.
    leftover: Option<&'a Release>,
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
        // `canary::decide` lists the steps towards a canary itself, so this is only ever the way back.
        Reach::Canary => canary::removal(transition.to),
        Reach::Promotion => canary::promotion(transition),
    }
}
