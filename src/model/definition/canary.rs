//! The steps of an upgrade by canary, and which services can have one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Service, ServiceKind, Strategy,
    check::{Checked, ensure},
};
use crate::model::quantity::{Seconds, Weight};

const MAX_STEPS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CanaryStep {
    /// The canary's share of the traffic, in percent.
    pub weight: Weight,
    /// How long it must serve that share.
    pub seconds: Seconds,
}

impl Service {
    pub(super) fn check_canary_steps(&self) -> Checked {
        ensure(self.canary.len() <= MAX_STEPS, "canary", format_args!("the limit is {MAX_STEPS} steps"))?;
        if self.canary.is_empty() { Ok(()) } else { self.check_fit_for_canary() }
    }

    pub fn check_fit_for_canary(&self) -> Checked {
        let reason = match self.kind {
            ServiceKind::Stateless if self.strategy.is_none() => {
                "its persistent volume would have two writers; `strategy: rolling` allows that"
            }
            ServiceKind::Stateless => "with `strategy: recreate`, two versions may never run side by side",
            ServiceKind::Stateful => "a stateful service has none, because each member has its own name and data",
            ServiceKind::ThirdParty => "a third-party service has none, because it has no pods",
            ServiceKind::Job => "a job has none, because it gets no traffic",
        };
        ensure(self.kind == ServiceKind::Stateless && self.strategy() == Strategy::Rolling, "canary", reason)
    }
}
