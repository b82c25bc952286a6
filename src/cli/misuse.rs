//! The error of a command that was called wrongly.

/// A setting is missing or can't be used. The command exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);
