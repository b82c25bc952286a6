//! Fetches from the cluster and SQL what a handler asks for.

mod admission;
pub mod borrowed;
pub mod budgets;
pub mod dns;
pub mod endpoints;
pub mod entrance;
pub mod imports;
pub mod refusal;
pub mod room;
pub mod tags;
