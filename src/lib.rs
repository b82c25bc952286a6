//! Towline carries out a platform's service tasks on Kubernetes, and reports their true outcome.
//!
//! Its interfaces are the `towline` command, its queues and its tables. This library exists to
//! build that command, and offers only [`main`].

// Each group of modules uses only itself and those below it, and `testing::layout` tests that.
mod cli;

mod http;

mod consumer;
mod leader;

mod executor;

mod logs;
mod prober;
mod recovery;
mod reports;
mod runs;

mod mirror;

mod usage;

mod handlers;

mod controller;

mod rollout;

mod compose;
mod store;

mod leases;
mod render;

mod broker;
mod cluster;
mod db;
mod registry;

mod health;
mod net;
mod telemetry;

mod model;

#[cfg(test)]
mod testing;

pub use cli::main;
