//! Which steps a change of each reach takes.

use super::{Transition, canary, config, routes, scale, start, upgrade};
use crate::rollout::{Reach, Step};

pub(super) fn steps(reach: Reach, transition: &Transition) -> Vec<Step> {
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
