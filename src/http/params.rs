//! The query parameters and failures that the API and the dashboard share.

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::db::{
    self,
    reports::{ServiceFilter, TaskFilter},
};

pub const PAGE: u32 = 50;
pub const LARGEST_PAGE: u32 = 1000;

pub struct Failure(pub StatusCode, pub String);

impl Failure {
    pub fn not_found(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }
}

impl From<db::Error> for Failure {
    fn from(error: db::Error) -> Self {
        Self(
            if error.is_outage() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR },
            error.to_string(),
        )
    }
}

/// Text as PostgreSQL can take it. A form sends an empty value for a field that is left alone.
pub fn given(text: &Option<String>) -> Option<String> {
    text.as_deref().map(|text| storable(text.trim())).filter(|text| !text.is_empty())
}

pub fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn parsed<T: std::str::FromStr>(name: &str, text: &Option<String>) -> Result<Option<T>, Failure> {
    given(text)
        .map(|text| text.parse().map_err(|_| Failure(StatusCode::BAD_REQUEST, format!("{text:?} is no valid {name}"))))
        .transpose()
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct TaskParams {
    pub service: Option<String>,
    pub state: Option<String>,
    /// Only tasks received since then, in RFC 3339.
    pub since: Option<String>,
    pub until: Option<String>,
    /// The id of the last task on the page before.
    pub after: Option<String>,
    /// 50 by default, and at most 1000.
    pub limit: Option<u32>,
}

impl TaskParams {
    pub fn filter(&self) -> Result<TaskFilter, Failure> {
        Ok(TaskFilter {
            service: given(&self.service),
            state: parsed("state", &self.state)?,
            since: parsed("time", &self.since)?,
            until: parsed("time", &self.until)?,
            after: given(&self.after),
            limit: self.limit.unwrap_or(PAGE).min(LARGEST_PAGE),
        })
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct ServiceParams {
    /// Part of a service's or its tenant's id.
    pub search: Option<String>,
    pub status: Option<String>,
    /// Only those that show drift.
    pub drifted: Option<bool>,
    /// The id of the last service on the page before.
    pub after: Option<String>,
    /// 50 by default, and at most 1000.
    pub limit: Option<u32>,
}

impl ServiceParams {
    pub fn filter(&self) -> ServiceFilter {
        let limit = self.limit.unwrap_or(PAGE).min(LARGEST_PAGE);
        ServiceFilter {
            id: None,
            search: given(&self.search),
            status: given(&self.status),
            only_drifted: self.drifted == Some(true),
            after: given(&self.after),
            limit,
        }
    }
}
