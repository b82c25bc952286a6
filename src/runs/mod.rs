//! What a Job prints, and how it has ended. A task follows its own Job, and the leader all others.

pub mod ending;
mod output;
mod reader;
pub mod secrets;

pub use self::{
    output::{Output, dated_line},
    reader::Reader,
};
