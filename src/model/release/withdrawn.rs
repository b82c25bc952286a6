//! The pods that were rolled back, which only an upgrade or a canary ships again.

use serde::{Deserialize, Serialize};

use super::{Numbered, Release};
use crate::model::name::Image;

const MOST_KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withdrawn {
    pub release: i32,
    /// The pod was that release's canary.
    pub is_canary: bool,
    pub image: Image,
    pub version: Option<String>,
}

impl Withdrawn {
    /// The list once the service has gone back from `left` to `kept`. It has one entry for each image and version.
    pub fn after_going_back(earlier: &[Self], left: &Numbered, kept: &Release) -> Vec<Self> {
        let (left_canary, kept_canary) = (left.release.promoted(), kept.promoted());
        let sides = [(&left.release, false)].into_iter().chain(left_canary.iter().map(|side| (side, true)));
        let mut all = earlier.to_vec();
        for (side, is_canary) in sides {
            let stays = [kept].into_iter().chain(&kept_canary).any(|it| it.runs_the_same_as(side));
            let Some(image) = side.image().filter(|_| !stays) else { continue };
            all.retain(|it| !it.names(Some(image), side.version.as_deref()));
            all.push(Self { release: left.number, is_canary, image: image.clone(), version: side.version.clone() });
        }
        all.split_off(all.len().saturating_sub(MOST_KEPT))
    }

    /// The list once the definition's pod is shipped.
    pub fn after_shipping(earlier: &[Self], shipped: &Release) -> Vec<Self> {
        earlier.iter().filter(|it| !it.names(shipped.image(), shipped.version.as_deref())).cloned().collect()
    }

    pub fn names(&self, image: Option<&Image>, version: Option<&str>) -> bool {
        Some(&self.image) == image && self.version.as_deref() == version
    }
}
