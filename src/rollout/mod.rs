//! What a task does, as data, and what comes next. No I/O.
//!
//! A [`Program`] lists [`Step`]s towards a [`Goal`]. [`advance`] looks at the step under the cursor
//! and at what can be seen, and names the next [`Effect`]. The executor brings that about, and
//! calls it again with a [`Report`]. A program that doesn't end its task leaves [`Findings`] and a
//! [`Carryover`], with which the handler is asked again.

mod action;
mod advance;
mod canary;
mod carryover;
pub mod census;
mod check;
mod collector;
mod comparison;
mod crashes;
mod diagnosis;
mod effect;
mod events;
mod evictions;
mod findings;
mod goal;
pub mod growth;
mod job;
pub mod job_ending;
mod job_gate;
mod job_run;
mod leaving;
mod members;
pub mod missing_objects;
mod pending;
pub mod plan;
mod pods;
mod program;
mod read;
pub mod reclaim;
mod removal;
mod room;
mod routes;
mod run;
mod selection;
mod settling;
mod step;
mod stragglers;
pub mod verdict;
pub mod volumes;
mod waiting;

pub use self::{
    action::Action,
    advance::{advance, has_work},
    canary::is_up as canary_is_up,
    carryover::{Carryover, Conclusion, Failure, Next, Setback},
    diagnosis::frees_room,
    effect::{Effect, JobEffect, Polled, Report, Wait},
    events::{Event, Inquiry, Warning},
    findings::Findings,
    goal::Goal,
    job::{earlier_jobs, has_unrecorded_runs, obstacle_to_job},
    pending::Pending,
    program::{
        CleanUp, Course, CredentialChange, CredentialEdit, JobPlan, Program, Reach, Sequel, StartedJob, Step, Takings,
        Tier, WayBack, no_release,
    },
    read::{Read, Survey},
    run::Run,
    selection::Selection,
    step::Seen,
    stragglers::Stragglers,
};
