//! Why a request has no answer. The API shows that as JSON, and the dashboard as a page.

use axum::{
    body::to_bytes,
    http::{HeaderMap, StatusCode, header},
    response::Response,
};

use crate::db;

/// The most that is read of the plain text of an error that axum has made.
const MAX_REASON_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Failure {
    pub status: StatusCode,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    /// For an error that has yet to get the shape of that content type, as one that the router or an extractor has
    /// made. It comes with the headers that still hold.
    pub async fn unshaped(response: Response, shape: &str) -> Result<(HeaderMap, Self), Response> {
        let content_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if response.status().is_success() || content_type.is_some_and(|it| it.starts_with(shape)) {
            return Err(response);
        }
        let is_plain = content_type.is_some_and(|it| it.starts_with("text/plain"));
        let (mut head, body) = response.into_parts();
        let reason = match to_bytes(body, MAX_REASON_BYTES).await {
            Ok(text) if is_plain => {
                String::from_utf8_lossy(&text).trim_end().replace("Failed to deserialize query string: ", "")
            }
            _ => head.status.canonical_reason().unwrap_or_default().to_lowercase(),
        };
        head.headers.remove(header::CONTENT_TYPE);
        head.headers.remove(header::CONTENT_LENGTH);
        Ok((head.headers, Self { status: head.status, reason }))
    }

    pub fn not_found(what: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, reason: format!("there is no such {what}") }
    }
}

impl From<db::Error> for Failure {
    fn from(error: db::Error) -> Self {
        match error {
            db::Error::Locked(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the worker is {error}; {}", db::REMEDY_FOR_A_LOCK))
            }
            _ if error.is_outage() => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}
