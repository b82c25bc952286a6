//! Decides what is shown of a service's drift, and when it is repaired. No I/O.
//!
//! Repairs are counted for each subject. Something new is repaired at once, while one that keeps coming back waits 5,
//! 15 and 45 s, and then for a person.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::{
    db::drift::{DriftRecord, Repairing},
    model::definition::DriftPolicy,
    store::drift::Drift,
};

const MOST_REPAIRS: u32 = 4;
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
/// Repairs are forgotten once the last is this old, and nothing differs.
const MEMORY: SignedDuration = SignedDuration::from_hours(24);
/// A repair that the ledger lacks after this long is no longer in the inbox: it has expired, or was lost.
const LONGEST_IN_INBOX: SignedDuration = SignedDuration::from_hours(1);

/// What one look shows of a service's drift.
pub enum DriftCheck {
    /// It has a task, the store lags behind its writes, or its release can't be read.
    Unknown,
    NoDrift,
    Differs(Drift),
}

#[derive(Debug)]
pub struct Judgement {
    /// `None` if nothing is left to remember.
    pub record: Option<DriftRecord>,
    pub repairs_now: bool,
}

pub fn judge(earlier: Option<&DriftRecord>, finding: &DriftCheck, repairing: Repairing) -> Judgement {
    let mut record = carried_over(earlier, repairing);
    let mut repairs_now = false;
    match finding {
        DriftCheck::Unknown => {}
        DriftCheck::NoDrift => set_differences(&mut record, None),
        DriftCheck::Differs(drift) => {
            set_differences(&mut record, Some(drift.words.clone()));
            repairs_now = record.policy == DriftPolicy::Repair && plan_repair(&mut record, drift, repairing);
        }
    }
    if record.differences.is_none() {
        record.look_at = record.repaired_at.map(|last| last + MEMORY);
    }
    let is_worth_keeping = record.differences.is_some() || !record.repairs.is_empty();
    Judgement { record: is_worth_keeping.then_some(record), repairs_now }
}

/// What still holds of the earlier record. A change of policy starts the count anew.
fn carried_over(earlier: Option<&DriftRecord>, Repairing { now, policy, .. }: Repairing) -> DriftRecord {
    let Some(earlier) = earlier else {
        return DriftRecord {
            policy,
            differences: None,
            drift: None,
            repairs: BTreeMap::new(),
            repair_task: None,
            repaired_at: None,
            look_at: None,
        };
    };
    let mut record = DriftRecord { policy, look_at: None, ..earlier.clone() };
    let has_stayed_mended = earlier.differences.is_none() && earlier.repaired_at.is_some_and(|at| at + MEMORY <= now);
    if has_stayed_mended || policy != earlier.policy {
        record.repairs.clear();
        set_differences(&mut record, earlier.differences.clone());
    }
    record
}

fn set_differences(record: &mut DriftRecord, differences: Option<String>) {
    record.drift = differences.clone().filter(|_| record.policy != DriftPolicy::Off);
    record.differences = differences;
}

/// Whether a repair is due. If not, the record says why there is none, or when to look again.
fn plan_repair(record: &mut DriftRecord, drift: &Drift, repairing: Repairing) -> bool {
    let Repairing { now, is_allowed, is_last_in_ledger, .. } = repairing;
    let words = &drift.words;
    if let Some(obstacle) = drift.obstacle {
        record.drift = Some(format!("{words}; not repaired, because {obstacle}"));
        return false;
    }
    let is_in_inbox = !is_last_in_ledger && record.repaired_at.is_some_and(|last| last + LONGEST_IN_INBOX > now);
    if is_in_inbox || !is_allowed {
        record.look_at = Some(now + FIRST_PAUSE);
        return false;
    }

    let counts = drift.subjects.iter().map(|subject| record.repairs.get(subject).copied().unwrap_or(0));
    let done = counts.min().unwrap_or(0);
    if done >= MOST_REPAIRS {
        record.drift = Some(format!("{words}; no longer repaired, because {MOST_REPAIRS} repairs did not last"));
        return false;
    }
    if let Some(last) = record.repaired_at.filter(|_| done > 0) {
        let due_at = last + FIRST_PAUSE * 3_i32.pow(done - 1);
        if due_at > now {
            record.look_at = Some(due_at);
            return false;
        }
    }

    record.repaired_at = Some(now);
    let raised = |subject: &String| (subject.clone(), record.repairs.get(subject).map_or(1, |count| count + 1));
    let counts = Vec::from_iter(drift.subjects.iter().map(raised));
    record.repairs.extend(counts);
    true
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn at(second: i64) -> Repairing {
        let now = Timestamp::from_second(second).unwrap();
        Repairing { now, policy: DriftPolicy::Repair, is_allowed: true, is_last_in_ledger: true }
    }

    fn differs(subject: &str) -> DriftCheck {
        DriftCheck::Differs(Drift {
            words: format!("{subject} was edited"),
            subjects: vec![subject.into()],
            obstacle: None,
        })
    }

    /// The seconds at which an edit that always comes back is repaired, and the record afterwards.
    fn fight() -> (Vec<i64>, DriftRecord) {
        let (mut record, mut repairs) = (None, Vec::new());
        for second in 0..300 {
            let judgement = judge(record.as_ref(), &differs("a"), at(second));
            repairs.extend(judgement.repairs_now.then_some(second));
            record = judgement.record;
        }
        (repairs, record.unwrap())
    }

    #[test]
    fn what_keeps_coming_back_waits_longer_and_then_for_a_person() {
        let (repairs, record) = fight();
        assert_eq!(repairs, [0, 5, 20, 65]);
        assert_eq!(record.drift.as_deref(), Some("a was edited; no longer repaired, because 4 repairs did not last"));
        assert!(judge(Some(&record), &differs("b"), at(300)).repairs_now);
        assert_eq!(judge(Some(&record), &DriftCheck::Unknown, at(300)).record.as_ref(), Some(&record));
    }

    #[test]
    fn the_count_starts_anew_after_a_quiet_day_or_a_change_of_policy() {
        let record = fight().1;
        let mended = judge(Some(&record), &DriftCheck::NoDrift, at(300)).record.unwrap();
        assert_eq!(mended.look_at, Some(at(65 + 86_400).now));
        assert!(!judge(Some(&mended), &differs("a"), at(86_400)).repairs_now);
        assert!(judge(Some(&mended), &differs("a"), at(65 + 86_400)).repairs_now);
        assert_eq!(judge(Some(&mended), &DriftCheck::NoDrift, at(65 + 86_400)).record, None);

        let off = judge(Some(&record), &DriftCheck::Unknown, Repairing { policy: DriftPolicy::Off, ..at(300) });
        assert_eq!(off.record.as_ref().unwrap().drift, None);
        assert!(judge(off.record.as_ref(), &differs("a"), at(301)).repairs_now);
    }

    #[test]
    fn a_repair_waits_for_the_last_one_and_for_doubts_to_end() {
        let repaired = judge(None, &differs("a"), at(0)).record;
        for held in [Repairing { is_last_in_ledger: false, ..at(10) }, Repairing { is_allowed: false, ..at(10) }] {
            let judgement = judge(repaired.as_ref(), &differs("b"), held);
            assert!(!judgement.repairs_now);
            assert_eq!(judgement.record.unwrap().look_at, Some(at(15).now));
        }
        let lost = Repairing { is_last_in_ledger: false, ..at(3600) };
        assert!(judge(repaired.as_ref(), &differs("b"), lost).repairs_now);
    }
}
