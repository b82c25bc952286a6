//! What one attempt knows of its Job.

use std::time::Duration;

use crate::model::outcome::Outcome;

/// Between two reads of the log. It grows by itself while the job is silent.
const OUTPUT_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SILENT_INTERVAL: Duration = Duration::from_secs(5);
/// After this many messages with output, the rest come at [`CHATTY_INTERVAL`].
const PROMPT_MESSAGES: u32 = 300;
const CHATTY_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub(super) struct JobRun {
    /// Why the Job is to be ended.
    pub cut: Option<Outcome>,
    pub read_output_at: Duration,
    silent_reads: u32,
    messages: u32,
}

impl JobRun {
    /// The Jobs of one service share one rate.
    pub fn note_output(&mut self, is_news: bool, now: Duration, jobs: u32) {
        self.messages += u32::from(is_news);
        self.silent_reads = if is_news { 0 } else { self.silent_reads + 1 };
        let interval = if self.messages < PROMPT_MESSAGES {
            (OUTPUT_INTERVAL * self.silent_reads.max(1)).min(LONGEST_SILENT_INTERVAL)
        } else {
            CHATTY_INTERVAL
        };
        self.read_output_at = now + interval * jobs;
    }
}
