//! What the command line, the API and the dashboard show. No secret has a place here.

mod pool;
mod services;
mod tasks;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{pool::*, services::*, tasks::*};

/// RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] pub Timestamp);

impl Time {
    pub fn seconds_until(self, later: Time) -> f64 {
        later.0.duration_since(self.0).as_secs_f64().max(0.0)
    }

    pub fn now() -> Self {
        Self(Timestamp::now())
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.strftime("%Y-%m-%d %H:%M:%SZ").fmt(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantSummary {
    pub id: String,
    pub cluster_id: Option<String>,
    pub namespace: String,
    pub services: i64,
    /// Those that are `abnormal` or `some_abnormal`.
    pub abnormal_services: i64,
    /// Those too, and any with drift or an abnormal canary.
    pub unwell_services: i64,
    pub is_suspended: bool,
    pub unfinished_tasks: i64,
    pub max_tasks: Option<i32>,
}

/// A row of `towline.usage()`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub tenant_id: String,
    pub service_id: String,
    pub cluster_id: Option<String>,
    pub pod_seconds: f64,
    pub cpu_seconds: f64,
    pub memory_gib_seconds: f64,
    pub storage_gib_seconds: f64,
}

/// A part of a list.
#[derive(Clone, Debug, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub total: u32,
    /// The list goes on past `total`, where the counting stopped.
    #[serde(default)]
    pub is_longer: bool,
}
