//! Why a request has no answer. The API shows that as JSON, and the dashboard as a page.

use axum::http::StatusCode;

use crate::db;

pub struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub fn not_found(what: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, reason: format!("there is no such {what}") }
    }
}

impl From<db::Error> for Failure {
    fn from(error: db::Error) -> Self {
        let status =
            if error.is_outage() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
        Self { status, reason: error.to_string() }
    }
}
