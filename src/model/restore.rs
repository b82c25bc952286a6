//! Judges whether the database has gone back in time, from the count that the workers raise every few seconds.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

/// A failover drops no more than this, and takes no longer.
const QUICK_FAILOVER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Beat {
    pub count: i64,
    pub at: Timestamp,
}

/// What the database shows of itself.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Signs {
    /// Its tables are copies of those that a worker has served, or someone has declared a restore.
    pub is_copy: bool,
    /// A point-in-time recovery begins one, and so does a failover.
    pub is_on_new_timeline: bool,
    pub last_beat: Beat,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Nothing,
    /// SQL may be behind the cluster, but its unfinished tasks are still to be done.
    LastCommits,
    /// Its unfinished tasks may have run since.
    History,
}

impl Signs {
    /// `own` is the last beat that this worker has made.
    pub fn loss(&self, own: Option<Beat>) -> Loss {
        if self.is_copy {
            return Loss::History;
        }
        let last = self.last_beat;
        match own {
            // A worker that has run all along knows whether anything was lost.
            Some(own) if own.count <= last.count => Loss::Nothing,
            Some(own) if own.at.duration_since(last.at) > QUICK_FAILOVER => Loss::History,
            Some(_) => Loss::LastCommits,
            // To a new one, a long failover looks the same as a point-in-time recovery.
            None if self.is_on_new_timeline && self.now.duration_since(last.at) > QUICK_FAILOVER => Loss::LastCommits,
            None => Loss::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beat(count: i64, second: i64) -> Beat {
        Beat { count, at: Timestamp::from_second(second).unwrap() }
    }

    #[test]
    fn only_a_copy_or_a_long_way_back_costs_the_unfinished_tasks() {
        let calm = Signs { is_copy: false, is_on_new_timeline: false, last_beat: beat(10, 0), now: beat(0, 3600).at };
        let failed_over = Signs { is_on_new_timeline: true, ..calm };
        let cases = [
            (calm, None, Loss::Nothing),
            (calm, Some(beat(9, -3)), Loss::Nothing),
            (failed_over, Some(beat(10, 0)), Loss::Nothing),
            (Signs { now: beat(0, 60).at, ..failed_over }, None, Loss::Nothing),
            (failed_over, None, Loss::LastCommits),
            (calm, Some(beat(30, 60)), Loss::LastCommits),
            (calm, Some(beat(31, 63)), Loss::History),
            (Signs { is_copy: true, ..calm }, Some(beat(10, 0)), Loss::History),
        ];
        for (signs, own, loss) in cases {
            assert_eq!(signs.loss(own), loss, "{signs:?} after {own:?}");
        }
    }
}
