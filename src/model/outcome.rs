//! How a task ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::text;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    Succeeded,
    Skipped,
    Failed,
    TimedOut,
    Superseded,
    Cancelled,
    Rejected,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }
}

/// What a list of tasks can be narrowed to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StateFilter {
    Exactly(State),
    WentWrong,
}

impl StateFilter {
    const WENT_WRONG: &str = "went_wrong";

    pub fn names() -> impl Iterator<Item = &'static str> {
        [Self::WENT_WRONG].into_iter().chain(State::VARIANTS.iter().map(<&str>::from))
    }

    pub fn states(self) -> Vec<State> {
        match self {
            Self::Exactly(state) => vec![state],
            Self::WentWrong => vec![State::Failed, State::TimedOut, State::Rejected],
        }
    }
}

impl std::str::FromStr for StateFilter {
    type Err = strum::ParseError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name == Self::WENT_WRONG { Ok(Self::WentWrong) } else { name.parse().map(Self::Exactly) }
    }
}

/// Why a task did not succeed. Codes are added, and never renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    BadMessage,
    WrongTenant,
    ServiceNotFound,
    TenantNotFound,
    TenantSuspended,
    AppNotFound,
    CertificateNotFound,
    ReleaseNotFound,
    TaskNotFound,
    TaskLocked,
    VersionMismatch,
    SecretSealed,
    SecretKeyMissing,
    InvalidDefinition,
    InvalidCertificate,
    ImmutableChange,
    DomainTaken,
    NodePortTaken,
    GatewayUnavailable,
    RouteRefused,
    CanaryRefused,
    NotOurs,
    InUse,
    ClusterRefused,
    DnsUnavailable,
    ImageUnresolved,
    ImagePull,
    CrashLoop,
    OutOfMemory,
    MissingConfig,
    PodsForbidden,
    Unschedulable,
    VolumeUnavailable,
    ProbeFailing,
    NoHealthyEndpoint,
    NotReady,
    StillTerminating,
    ReleaseCommandFailed,
    JobFailed,
    CheckFailed,
    BadAnswers,
    DependencyNotReady,
    DependencyFailed,
    MembersFailed,
    AppRolledBack,
    AttemptsExhausted,
    Superseded,
    Cancelled,
    Internal,
}

impl Code {
    /// Whether its message may have a termination message, the output of a probe or hook, or a command with its
    /// variables. A pod that its node turned away gives `Unschedulable` to its successor's failing probe too.
    pub(crate) fn may_quote_a_pod(self) -> bool {
        matches!(self, Self::CrashLoop | Self::OutOfMemory | Self::ProbeFailing | Self::NotReady | Self::Unschedulable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: State,
    pub code: Option<Code>,
    pub message: String,
    pub release: Option<i32>,
    pub rolled_back_to: Option<i32>,
    /// Remarks that stand beside the message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Outcome {
    fn new(state: State, code: Option<Code>, message: impl Into<String>) -> Self {
        Self { state, code, message: message.into(), release: None, rolled_back_to: None, notes: Vec::new() }
    }

    pub fn succeeded(message: impl Into<String>) -> Self {
        Self::new(State::Succeeded, None, message)
    }

    pub fn skipped(message: impl Into<String>) -> Self {
        Self::new(State::Skipped, None, message)
    }

    pub fn failed(code: Code, message: impl Into<String>) -> Self {
        Self::new(State::Failed, Some(code), message)
    }

    pub fn timed_out(code: Code, message: impl Into<String>) -> Self {
        Self::new(State::TimedOut, Some(code), message)
    }

    pub fn rejected(code: Code, message: impl Into<String>) -> Self {
        Self::new(State::Rejected, Some(code), message)
    }

    pub fn superseded(message: impl Into<String>) -> Self {
        Self::new(State::Superseded, Some(Code::Superseded), message)
    }

    pub fn cancelled(message: impl Into<String>) -> Self {
        Self::new(State::Cancelled, Some(Code::Cancelled), message)
    }

    /// Adds more of what has happened to the message's first line, before any log that it quotes.
    pub fn and(mut self, facts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for fact in facts {
            self.extend_headline(&format!("; {}", fact.as_ref()));
        }
        self
    }

    /// Says which image and version the message is about.
    pub fn naming(mut self, build: Option<String>) -> Self {
        if let Some(build) = build {
            self.extend_headline(&format!(" ({build})"));
        }
        self
    }

    /// Ends the message with the last lines of a log.
    pub fn quoting(mut self, lines: &str) -> Self {
        self.message += &format!("{}\n{lines}", text::LOG_FOLLOWS);
        self
    }

    pub fn noting(mut self, remarks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for remark in remarks {
            if !self.notes.iter().any(|note| note == remark.as_ref()) {
                self.notes.push(remark.as_ref().to_owned());
            }
        }
        self
    }

    fn extend_headline(&mut self, more: &str) {
        let end_of_headline = super::text::headline(&self.message).len();
        self.message.insert_str(end_of_headline, more);
    }
}
