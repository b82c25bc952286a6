//! One file for each kind of change: the steps that it takes. No I/O.
//!
//! A change is undone by the same list of steps, with the two releases the other way round.

pub mod builds;
pub mod canary;
pub mod change;
mod check;
pub mod clean_up;
mod config;
mod decision;
pub mod demand;
mod format_1;
pub mod job;
mod making_do;
mod pods;
pub mod policy;
mod port_move;
mod ports;
mod reach;
mod routes;
mod scale;
mod settling;
mod situation;
mod start;
pub mod stop;
mod stored;
mod transition;
pub mod undo;
mod upgrade;

use self::transition::Transition;
pub use self::{
    decision::{Commit, Decision, Record},
    situation::{Situation, Takeover},
    stored::Stored,
};
