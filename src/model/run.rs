//! One run of a job: why there is one, and how it has ended.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    image::Digests,
    outcome::{Code, Outcome, State},
    text,
};

/// The first line of a progress message that carries a job's output.
pub const OUTPUT_FOLLOWS: &str = "the job prints:";
/// The line that stands for those which are not passed on.
pub const GAP: &str = "[some output is left out here]";
/// Of a `run`, and of a service of the kind `job`.
pub const DEFAULT_TIMEOUT_SECONDS: u32 = 3600;
pub const DEFAULT_RELEASE_TIMEOUT_SECONDS: u32 = 600;
/// How much of its output an outcome quotes.
const QUOTED_LINES: usize = 10;
const QUOTED_CHARACTERS: usize = 300;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    ReleaseCommand,
    /// The `check_command`.
    Check,
    /// The task `run`.
    Run,
    /// The start or upgrade of a job that has no schedule.
    Start,
    Schedule,
}

impl Cause {
    pub fn subject(self) -> &'static str {
        match self {
            Self::ReleaseCommand => "the release command",
            Self::Check => "the check",
            Self::Run => "the command",
            Self::Start | Self::Schedule => "the job",
        }
    }

    /// Whether a later task can end such a run.
    pub fn yields(self) -> bool {
        matches!(self, Self::Start | Self::Check)
    }

    pub fn code(self) -> Code {
        match self {
            Self::ReleaseCommand => Code::ReleaseCommandFailed,
            Self::Check => Code::CheckFailed,
            Self::Run | Self::Start | Self::Schedule => Code::JobFailed,
        }
    }
}

/// What the row of a scheduled run begins with.
#[derive(Clone, Debug, Serialize)]
pub struct Beginning {
    /// The uid of its Job.
    pub id: String,
    pub name: String,
    pub namespace: String,
    pub service_id: String,
    /// `None` for now.
    pub started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ending {
    pub state: State,
    pub code: Option<Code>,
    pub message: String,
    pub exit_code: Option<i32>,
    /// Its last lines.
    pub output: String,
    pub digests: Digests,
    /// `None` for now.
    pub finished_at: Option<Timestamp>,
}

impl Ending {
    pub fn outcome(&self) -> Outcome {
        let message = with_last_lines(&self.message, &self.output);
        Outcome { state: self.state, code: self.code, ..Outcome::succeeded(message) }
    }
}

pub fn with_last_lines(message: &str, output: &str) -> String {
    let mut last = Vec::from_iter(output.lines().rev().take(QUOTED_LINES));
    last.reverse();
    // A container that kept the job from starting has its own log quoted already.
    if last.is_empty() || message.contains('\n') {
        return message.to_owned();
    }
    let lines = Vec::from_iter(last.into_iter().map(|line| text::clip(line, QUOTED_CHARACTERS)));
    format!("{message}{}\n{}", text::LOG_FOLLOWS, lines.join("\n"))
}
