//! What the handlers of several task types share.

pub mod facts;
mod guards;
pub mod input;
mod new_pods;
mod preceding_job;
mod risks;
pub mod whole_definition;
