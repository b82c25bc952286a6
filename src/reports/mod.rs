//! Reports for people that take more than a query.

pub mod advice;
pub mod certificates;
pub mod policy;
pub mod service;
