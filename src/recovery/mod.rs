//! Notices that the database was restored or the cluster replaced, and finds out what is in doubt since.
//!
//! Every worker runs [`Continuity`]. The leader runs the [`Audit`], for which tasks wait after a restore.

mod audit;
mod continuity;

pub use self::{audit::Audit, continuity::Continuity};
