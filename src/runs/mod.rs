//! Follows Jobs, and reads what they print. A task follows its own Job, and the leader all others.

mod output;
mod reader;
pub mod reaper;
pub mod secrets;

pub use self::{
    output::{Output, dated_line},
    reader::Reader,
};
