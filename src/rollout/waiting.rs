//! The timing of one wait: when it is hopeless, overdue or stalled, and when to look closer.
//!
//! All times here are how long the task had waited by then, over all of its steps and attempts.

use std::time::Duration;

use super::{Pending, Read, Warning, diagnosis::PodHistory};
use crate::model::outcome::Code;

/// A wait that makes no progress for this long gives up its slot.
const STALL: Duration = Duration::from_secs(15);
/// How long something may be stuck for no visible reason before its events are read, and again.
const EVENTS_INTERVAL: Duration = Duration::from_secs(3);
/// Between live lists, for what the store doesn't watch.
const LIST_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Waiting {
    began: Duration,
    /// The least that was left to do, and since when.
    progress: Option<(usize, Duration)>,
    /// What is hopeless if it lasts, and since when.
    trouble: Option<(Code, Duration)>,
    read_at: Option<Duration>,
    last_read: Option<Read>,
    pub warning: Option<Warning>,
    pub pod_history: PodHistory,
}

#[derive(Debug, PartialEq)]
pub enum Judgement {
    Hopeless,
    Overdue,
    Read(Read),
    GoOn { look_again_in: Duration, is_stalled: bool },
}

impl Waiting {
    pub fn new(now: Duration) -> Self {
        Self { began: now, ..Self::default() }
    }

    pub fn began(&self) -> Duration {
        self.began
    }

    pub fn has_read(&self) -> bool {
        self.read_at.is_some()
    }

    pub fn has_read_since(&self, moment: Duration) -> bool {
        self.read_at >= Some(moment)
    }

    pub fn note_read(&mut self, now: Duration) {
        self.read_at = Some(now);
    }

    pub fn judge(&mut self, pending: &Pending, now: Duration, deadline: Duration) -> Judgement {
        let hopeless_at = self.hopeless_at(pending, now);
        if hopeless_at.is_some_and(|moment| now >= moment) {
            // The events have the last word: they may name another cause, or one that can heal.
            return match &pending.read {
                Some(read) if self.read_at < hopeless_at || self.is_news(read) => self.read(read),
                _ => Judgement::Hopeless,
            };
        }
        let progressed_at = self.progressed_at(pending, now);
        let read_at = pending.read.as_ref().and_then(|read| self.next_read(read, progressed_at, deadline));
        if let Some(read) = &pending.read
            && read_at.is_some_and(|moment| now >= moment)
        {
            return self.read(read);
        }
        if now >= deadline {
            return Judgement::Overdue;
        }

        let stalls_at = progressed_at + STALL;
        let moments = [hopeless_at, read_at, Some(stalls_at), pending.ends_at];
        let next = moments.into_iter().flatten().filter(|moment| *moment > now).fold(deadline, Duration::min);
        Judgement::GoOn { look_again_in: next - now, is_stalled: now >= stalls_at }
    }

    fn read(&mut self, read: &Read) -> Judgement {
        self.last_read = Some(read.clone());
        Judgement::Read(read.clone())
    }

    /// Whether it is about another object than the last read, or about one that has changed since.
    fn is_news(&self, read: &Read) -> bool {
        self.last_read.as_ref() != Some(read)
    }

    fn hopeless_at(&mut self, pending: &Pending, now: Duration) -> Option<Duration> {
        let Some(patience) = pending.patience else {
            self.trouble = None;
            return None;
        };
        let since = match self.trouble {
            Some((code, since)) if code == pending.code => since,
            _ => now,
        };
        self.trouble = Some((pending.code, since));
        Some(since + patience)
    }

    /// Only a new low counts, or a pod that is ready now and then would keep its slot for ever.
    fn progressed_at(&mut self, pending: &Pending, now: Duration) -> Duration {
        match self.progress {
            Some((least, since)) if least <= pending.left => since,
            _ => {
                self.progress = Some((pending.left, now));
                now
            }
        }
    }

    /// The last read is at the deadline, so that the outcome has the latest word.
    fn next_read(&self, read: &Read, progressed_at: Duration, deadline: Duration) -> Option<Duration> {
        if self.read_at.is_some_and(|moment| moment >= deadline) {
            return None;
        }
        let last = self.read_at.unwrap_or(self.began);
        let stalled_for = last.saturating_sub(progressed_at);
        let interval = match read {
            // The interval doubles, so that thousands of parked tasks cost the API server little.
            Read::Warning(_) if stalled_for >= STALL && !self.is_news(read) => stalled_for,
            Read::Warning(_) | Read::StartingDependencies { .. } => EVENTS_INTERVAL,
            _ => LIST_INTERVAL,
        };
        Some((last + interval).min(deadline))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{store::Object, testing::deployment};

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn is_stalled(waiting: &mut Waiting, left: usize, now: u64) -> bool {
        let pending = Pending { left, ..Pending::new(Code::NotReady, "") };
        matches!(waiting.judge(&pending, seconds(now), seconds(100)), Judgement::GoOn { is_stalled: true, .. })
    }

    #[test]
    fn a_wait_stalls_after_15_s_without_a_new_low() {
        let mut waiting = Waiting::default();
        let looks = [(3, 0), (3, 14), (2, 14), (3, 20), (2, 28), (2, 29), (1, 30)];
        let stalls = looks.map(|(left, now)| is_stalled(&mut waiting, left, now));
        assert_eq!(stalls, [false, false, false, false, false, true, false]);
    }

    #[test]
    fn trouble_is_hopeless_only_if_it_lasts() {
        let mut waiting = Waiting::default();
        let pull = Pending::new(Code::ImagePull, "").hopeless_after(5);
        let mut judge = |pending: &Pending, now| waiting.judge(pending, seconds(now), seconds(100));
        assert_eq!(judge(&pull, 0), Judgement::GoOn { look_again_in: seconds(5), is_stalled: false });
        assert_ne!(judge(&Pending::new(Code::NotReady, ""), 4), Judgement::Hopeless);
        assert_ne!(judge(&pull, 6), Judgement::Hopeless);
        assert_eq!(judge(&pull, 11), Judgement::Hopeless);
    }

    #[test]
    fn events_are_read_before_trouble_is_hopeless_and_soon_after_their_object_changes() {
        let reads = |waiting: &mut Waiting, pending: &Pending, now| {
            let is_read = matches!(waiting.judge(pending, seconds(now), seconds(200)), Judgement::Read(_));
            if is_read {
                waiting.note_read(seconds(now));
            }
            is_read
        };
        let stuck = Pending::new(Code::NotReady, "").inspecting(&deployment(1, 0));
        let changed = stuck.clone().inspecting(&Object { version: 2, ..deployment(1, 0) });
        let hopeless = changed.clone().hopeless_after(2);
        let mut waiting = Waiting::default();
        let looks = [(&stuck, 0), (&stuck, 60), (&stuck, 70), (&changed, 70), (&hopeless, 71), (&hopeless, 73)];
        let were_read = looks.map(|(pending, now)| reads(&mut waiting, pending, now));
        assert_eq!(were_read, [false, true, false, true, false, true]);
        assert_eq!(waiting.judge(&hopeless, seconds(73), seconds(200)), Judgement::Hopeless);
    }

    #[test]
    fn events_are_read_ever_more_rarely_and_once_at_the_deadline() {
        let pending = Pending::new(Code::NotReady, "").inspecting(&deployment(1, 0));
        let mut waiting = Waiting::default();
        let mut now = Duration::ZERO;
        let mut reads = Vec::new();
        loop {
            match waiting.judge(&pending, now, seconds(200)) {
                Judgement::GoOn { look_again_in, .. } => now += look_again_in,
                Judgement::Read(_) => {
                    waiting.note_read(now);
                    reads.push(now.as_secs());
                }
                Judgement::Hopeless | Judgement::Overdue => break,
            }
        }
        assert_eq!(reads, [3, 6, 9, 12, 15, 30, 60, 120, 200]);
    }
}
