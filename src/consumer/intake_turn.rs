//! Which workers take tasks in.
//!
//! No task of any cluster can end while a batch is being recorded, and that takes several round trips. So a worker that
//! is far from the servers, or unready, leaves intake to a better one for as long as there is one.

use tokio::sync::watch;

use crate::db::workers::Fitness;

/// Within twice the least round trip and this much more, workers count as equally near.
const TOLERANCE_MS: i32 = 20;

#[derive(Default)]
pub(super) struct IntakeTurn {
    gives_way: watch::Sender<bool>,
}

impl IntakeTurn {
    /// `own` must be what the others were told, so that all come to the same ranking.
    pub fn compare(&self, own: Option<Fitness>, others: &[Fitness]) {
        let gives_way = own.map_or(!others.is_empty(), |own| !is_among_the_best(own, others));
        if !self.gives_way.send_if_modified(|current| std::mem::replace(current, gives_way) != gives_way) {
            return;
        }
        if gives_way {
            tracing::info!("this worker leaves intake to a better placed one");
        } else {
            tracing::info!("this worker stands for intake again");
        }
    }

    pub fn is_ours(&self) -> bool {
        !*self.gives_way.borrow()
    }

    pub async fn until_ours(&self) {
        _ = self.gives_way.subscribe().wait_for(|gives_way| !gives_way).await;
    }

    pub async fn until_anothers(&self) {
        _ = self.gives_way.subscribe().wait_for(|gives_way| *gives_way).await;
    }
}

/// The broker counts most, then the distance, and then readiness. No step leaves nobody.
fn is_among_the_best(own: Fitness, others: &[Fitness]) -> bool {
    let mut best = Vec::from_iter(others.iter().copied().chain([own]));
    if best.iter().any(|worker| worker.has_broker) {
        best.retain(|worker| worker.has_broker);
    }
    let nearest = best.iter().map(|worker| worker.round_trip_ms).min().unwrap_or_default();
    best.retain(|worker| worker.round_trip_ms <= nearest.saturating_mul(2).saturating_add(TOLERANCE_MS));
    if best.iter().any(|worker| worker.can_work) {
        best.retain(|worker| worker.can_work);
    }
    best.contains(&own)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NEAR: Fitness = Fitness { has_broker: true, can_work: true, round_trip_ms: 1 };
    const FAR: Fitness = Fitness { round_trip_ms: 75, ..NEAR };
    const UNREADY: Fitness = Fitness { can_work: false, ..NEAR };

    #[test]
    fn a_distant_or_unready_worker_gives_way_only_to_a_better_one() {
        assert!(!is_among_the_best(FAR, &[NEAR]) && !is_among_the_best(UNREADY, &[NEAR]));
        assert!(is_among_the_best(FAR, &[]) && is_among_the_best(UNREADY, &[]));
        assert!(is_among_the_best(FAR, &[Fitness { round_trip_ms: 60, ..NEAR }]));
        assert!(is_among_the_best(Fitness { round_trip_ms: 15, ..NEAR }, &[NEAR]));
        assert!(is_among_the_best(FAR, &[Fitness { has_broker: false, ..NEAR }]));
        // Recording needs no cluster, so an unready worker nearby does it better than a ready one far away.
        assert!(is_among_the_best(UNREADY, &[FAR]) && !is_among_the_best(FAR, &[UNREADY]));
    }

    proptest! {
        #[test]
        fn someone_always_takes_tasks_in(pool in prop::collection::vec((any::<bool>(), any::<bool>(), 0..300), 1..6)) {
            let fitness = |&(has_broker, can_work, round_trip_ms)| Fitness { has_broker, can_work, round_trip_ms };
            let pool = Vec::from_iter(pool.iter().map(fitness));
            let takers = Vec::from_iter(pool.iter().filter(|&&worker| is_among_the_best(worker, &pool)));
            prop_assert!(!takers.is_empty());
            prop_assert!(takers.iter().all(|it| it.has_broker) || pool.iter().all(|it| !it.has_broker));
        }
    }
}
