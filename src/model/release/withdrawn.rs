//! The pods that were rolled back, which only an upgrade or a canary ships again.

use serde::{Deserialize, Serialize};

use super::{Numbered, Release};
use crate::model::{mark::Mark, name::Image};

const MOST_KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withdrawn {
    /// `None` if it was never released, because its app went back before this service's turn.
    pub release: Option<i32>,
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
            let (image, version) = (image.clone(), side.version.clone());
            all = Self { release: Some(left.number), is_canary, image, version }.added_to(&all);
        }
        all
    }

    /// The entry for a release that is not made after all. `None` if `kept` has the same image and version.
    pub fn unreleased(dropped: &Mark, kept: &Release) -> Option<Self> {
        let (image, version) = (dropped.image.as_ref()?.parse().ok()?, dropped.version.clone());
        Some(Self { release: None, is_canary: false, image, version })
            .filter(|it| !it.names(kept.image(), kept.version.as_deref()))
    }

    pub fn added_to(&self, earlier: &[Self]) -> Vec<Self> {
        let others = earlier.iter().filter(|it| !it.names(Some(&self.image), self.version.as_deref()));
        let mut all = Vec::from_iter(others.chain([self]).cloned());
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
