//! What entitles a worker to act: a task's lease and slot, and a leader's term.

pub mod clock;
pub mod lease;
pub mod slots;
pub mod term;
