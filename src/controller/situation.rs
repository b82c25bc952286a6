//! A service as a task finds it, with whatever an earlier task has left unfinished.

use jiff::Timestamp;

use crate::{
    model::{
        kind::{Key, Kind},
        release::{Numbered, Release, ServiceState},
    },
    render::RenderSettings,
    rollout::{plan, verdict},
    store::View,
};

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
    /// The latest release, unless the service is closed.
    pub fn open_release(&self) -> Option<&'a Release> {
        if self.state.open { self.state.release() } else { None }
    }

    pub fn latest_is_ready(&self) -> bool {
        let is_ready = |latest| verdict::is_ready(latest, self.view, &self.state.writes);
        self.open_release().is_some_and(is_ready)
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

    /// What has become of the latest release, if that is a candidate. A canary's pods have no part in this.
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
