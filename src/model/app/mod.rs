//! What people are told of an app.

pub mod builds;
pub mod report;
