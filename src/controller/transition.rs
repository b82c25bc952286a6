//! What the lists of steps are made from.

use crate::{model::release::Release, rollout::Step, store::View};

/// The way from one release to another.
pub(super) struct Transition<'a> {
    /// `None` if the service is closed, or if it is not known what ran before.
    pub from: Option<&'a Release>,
    /// A third release that may still have pods and routes, after a task that was cut short.
    pub leftover: Option<&'a Release>,
    pub to: &'a Release,
    pub view: &'a View,
    pub starts: bool,
    pub await_ready: bool,
    /// The new pods replace good ones, or have never been good, and so must prove that they stay up.
    pub settles: bool,
    /// Running plugins must be made to notice their new config.
    pub wakes_plugins: bool,
}

impl Transition<'_> {
    /// For a change that leaves a canary standing, and may have changed its count or made it anew.
    pub fn await_canary(&self) -> Vec<Step> {
        if self.to.canary.is_some() && self.await_ready {
            vec![Step::AwaitCanary, Step::AwaitCanaryGone]
        } else {
            Vec::new()
        }
    }
}
