//! What a task does, as data, and what comes next. No I/O.
//!
//! A [`Program`] lists [`Step`]s towards a [`Goal`]. [`advance`] looks at the step under the cursor
//! and at what can be seen, and names the next [`Effect`]. The executor brings that about, and
//! calls it again with a [`Report`].

mod advance;
mod canary;
mod crashes;
mod diagnosis;
mod effect;
mod goal;
mod job;
mod leaving;
pub mod losses;
mod members;
pub mod plan;
mod pods;
mod program;
pub mod reclaim;
mod removal;
mod routes;
mod run;
mod settling;
pub mod verdict;
pub mod volumes;
mod waiting;

pub use self::{
    advance::{Seen, advance, has_work},
    canary::is_up as canary_is_up,
    diagnosis::{Event, Inquiry, frees_room},
    effect::{Action, Effect, JobEffect, Read, Report, Setback, Wait},
    goal::Goal,
    job::{earlier_jobs, has_unrecorded_runs, obstacle_to_job},
    program::{
        CleanUp, Course, CredentialChange, CredentialEdit, JobPlan, Program, Reach, Recovery, Sequel, StartedJob, Step,
        Tier,
    },
    removal::{Selection, Survey},
    run::{Findings, Run},
};
