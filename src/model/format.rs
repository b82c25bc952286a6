//! The versions of what is stored: definitions, releases and programs share one count.
//!
//! Each stored thing has the lowest format that holds all that it uses, so that an older worker goes
//! on serving whatever it fully understands, and nothing else.

/// Programs of steps, in place of the four decisions of format 1; sealed secrets; jobs; and every
/// field of a release that `release/formats.rs` lists.
pub const PROGRAMS: u16 = 2;

/// The newest format that this build knows. `towline.newest_format()` says the same of the schema.
pub const NEWEST: u16 = PROGRAMS;
