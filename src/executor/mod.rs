//! Runs a task: has its handler decide, commits the program, and brings about each effect that
//! [`advance`](crate::rollout::advance) names. All of a task's writes to the cluster are made here,
//! under its lease.
//!
//! A resumed task takes the same way. It only finds its program stored, and so runs no guard again.

mod apply;
mod attempt;
mod begin;
mod cohort;
mod commit;
mod context;
mod course;
mod decide;
mod dry_run;
mod endpoints;
pub mod facts;
mod halt;
mod inspect;
pub mod interrupts;
mod issuance;
mod job;
mod kept;
mod memory;
mod namespace;
mod occupants;
pub mod ownership;
mod policy;
pub mod preview;
mod quoting;
mod read;
mod registry;
mod runner;
mod schedule;
mod shared_runs;
mod view;
mod wait;
mod write;

pub use self::{
    attempt::Attempt,
    context::Context,
    course::run,
    halt::{Halt, Result, exhausted},
};
