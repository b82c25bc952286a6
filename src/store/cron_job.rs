//! What the store keeps of a CronJob, and which of its times Kubernetes takes for due.
//!
//! Kubernetes doesn't know since when a schedule has been in force. It starts a run for any time that the schedule
//! names after that of the last run, unless that time is more than [`LATEST_START`] ago.

use jiff::Timestamp;
use k8s_openapi::{api::batch::v1 as batch, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::Value;

use super::{life::timestamp, object::parts};
use crate::model::{
    labels,
    schedule::{self, LATEST_START},
};

#[derive(Clone, Debug)]
pub struct CronJob {
    schedule: String,
    time_zone: String,
    pub is_suspended: bool,
    /// Of the pods that it makes from now on.
    pub revision: String,
    /// The time of its last run, or else of its making.
    last_time: Option<Timestamp>,
}

impl CronJob {
    pub(super) fn project(metadata: &ObjectMeta, json: &Value) -> Self {
        let spec = &json["spec"];
        let status: batch::CronJobStatus = parts::status(json);
        let revision = &spec["jobTemplate"]["spec"]["template"]["metadata"]["labels"][labels::REVISION];
        Self {
            schedule: spec["schedule"].as_str().unwrap_or_default().to_owned(),
            time_zone: spec["timeZone"].as_str().unwrap_or("UTC").to_owned(),
            is_suspended: spec["suspend"] == true,
            revision: revision.as_str().unwrap_or_default().to_owned(),
            last_time: status.last_schedule_time.as_ref().or(metadata.creation_timestamp.as_ref()).and_then(timestamp),
        }
    }

    /// The latest time up to `now` for which it has yet to start a run.
    pub fn due(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_suspended {
            return None;
        }
        let earliest = now.checked_sub(LATEST_START).ok()?.max(self.last_time?);
        schedule::last_run(&self.schedule, &self.time_zone, earliest, now)
    }

    /// The past time that would fall due only because this CronJob is changed into that one.
    pub fn made_due_by(&self, changed: &Self, now: Timestamp) -> Option<Timestamp> {
        let due = Self { last_time: self.last_time, ..changed.clone() }.due(now);
        due.filter(|_| due != self.due(now))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cron_job(schedule: &str, time_zone: &str, is_suspended: bool, last_time: &str) -> CronJob {
        let spec = json!({"schedule": schedule, "timeZone": time_zone, "suspend": is_suspended});
        let status = json!({"lastScheduleTime": format!("2026-01-01T{last_time}:00Z")});
        CronJob::project(&ObjectMeta::default(), &json!({"spec": spec, "status": status}))
    }

    #[test]
    fn only_a_time_that_was_not_due_before_is_made_due() {
        let cases = [
            (("0 3 * * *", "UTC", false, "03:00"), "0 12 * * *", Some("12:00")),
            (("0 3 * * *", "UTC", false, "03:00"), "* * * * *", Some("12:02")),
            (("0 12 * * *", "Asia/Tokyo", false, "03:00"), "0 12 * * *", Some("12:00")),
            (("0 12 * * *", "UTC", true, "03:00"), "0 12 * * *", Some("12:00")),
            (("0 12 * * *", "UTC", false, "12:00"), "1 12 * * *", Some("12:01")),
            // It is too long ago, yet to come, or before the last run.
            (("0 3 * * *", "UTC", false, "03:00"), "57 11 * * *", None),
            (("0 3 * * *", "UTC", false, "03:00"), "3 12 * * *", None),
            (("1 12 * * *", "UTC", false, "12:01"), "0 12 * * *", None),
            // A run that an earlier one holds back stays due.
            (("0 * * * *", "UTC", false, "11:00"), "0 * * * *", None),
            (("0 * * * *", "UTC", false, "11:00"), "0,30 * * * *", None),
        ];
        for ((schedule, zone, is_suspended, last_time), new_schedule, expected) in cases {
            let before = cron_job(schedule, zone, is_suspended, last_time);
            let after = cron_job(new_schedule, "UTC", false, "00:00");
            let due = before.made_due_by(&after, "2026-01-01T12:02:30Z".parse().unwrap());
            assert_eq!(due.map(|time| time.strftime("%H:%M").to_string()).as_deref(), expected, "{before:?}");
        }
    }
}
