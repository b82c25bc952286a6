//! Tests of real `towline` processes against the local stack. Run them with `scripts/test`.
//!
//! Each test has its own pool, database and namespace, so they run side by side. Those under
//! `alone` disturb the stack itself, and run one at a time. Each has a process of its own, and
//! `.config/nextest.toml` schedules them.

#![allow(clippy::unwrap_used)]

mod alone;
mod apps;
mod bad_input;
mod bad_rows;
mod canaries;
mod candidates;
mod causes;
mod checks;
mod cleanup;
mod clusters;
mod command_line;
mod crashes;
mod dashboard;
mod definitions;
mod diagnosis;
mod drains;
mod drift;
mod dry_runs;
mod fairness;
mod gateway;
mod groups;
mod intake;
mod interruptions;
mod jobs;
mod ledger;
mod lifecycle;
mod locks;
mod log_streams;
mod losses;
mod masking;
mod meddling;
mod members;
mod mirror;
mod names;
mod neighbours;
mod on_call;
mod outages;
mod ownership;
mod placement;
mod platform;
mod pods;
mod pool;
mod pool_key;
mod port_moves;
mod publishers;
mod pulls;
mod recovery;
mod releases;
mod rights;
mod risks;
mod room;
mod routes;
mod schema;
mod sealing;
mod shipping;
mod siblings;
mod stalls;
mod support;
mod surroundings;
mod suspensions;
mod tenants;
mod third_party;
mod upgrading;
mod usage;
mod volumes;
mod walkthrough;
