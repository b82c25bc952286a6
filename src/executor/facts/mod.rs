//! Fetches from the cluster and SQL what a handler asks for.

pub mod borrowed;
pub mod budgets;
pub mod dns;
pub mod entrance;
pub mod imports;
