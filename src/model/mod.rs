//! Tasks, definitions, releases and outcomes: types and rules, with no I/O.

pub mod address;
pub mod configs;
pub mod definition;
pub mod digest;
pub mod event;
pub mod file;
pub mod format;
pub mod json;
pub mod kind;
pub mod labels;
pub mod message;
pub mod name;
pub mod order;
pub mod outcome;
pub mod plugin_config;
pub mod ports;
pub mod quantity;
pub mod recovery;
pub mod release;
pub mod report;
pub mod secret;
pub mod task;
pub mod text;
pub mod writers;
