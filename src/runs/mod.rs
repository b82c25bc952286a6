//! Follows Jobs, and reads what they print. A task follows its own Job, and the leader all others.

pub mod events;
mod interruption;
mod output;
mod reader;
pub mod reaper;
pub mod schedules;
pub mod secrets;
mod start_watch;

pub use self::{
    output::{Output, dated_line},
    reader::Reader,
};
