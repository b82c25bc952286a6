//! Towline carries out a platform's service tasks on Kubernetes, and reports their true outcome.
//!
//! Its interfaces are the `towline` command, its queues and its tables. This library exists to
//! build that command, and offers only [`main`].

// Each group of modules uses only itself and those below it, and `layout` tests that.
mod cli;
mod http;

mod consumer;
mod expiry;
mod keeper;
mod pending;

mod executor;

mod handlers;

mod controller;

mod rollout;

mod continuity;
mod prober;
mod runs;
mod sync;

mod leader;
mod render;
mod store;

mod broker;
mod cluster;
mod db;

mod backoff;
mod health;
mod hosts;
mod stalls;
mod telemetry;

mod model;

#[cfg(test)]
mod layout;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;

pub use cli::main;
