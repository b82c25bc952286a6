//! When a job runs by itself.

mod times;

use jiff::{SignedDuration, Timestamp, tz};

use self::times::Times;
use super::{
    name::{require, validated},
    text,
};

/// A run that can't begin within this long after its time is left out.
pub const LATEST_START: SignedDuration = SignedDuration::from_mins(5);
/// Kubernetes gives up on a schedule in the sixth year.
const FURTHEST_AHEAD: SignedDuration = SignedDuration::from_hours(6 * 365 * 24);
const MAX_SCHEDULE_BYTES: usize = 500;

validated!(
    /// Five cron fields, such as `30 2 * * mon-fri`, or a nickname such as `@daily`.
    Schedule,
    |written| {
        let schedule = Vec::from_iter(written.split_whitespace()).join(" ");
        match check(&schedule) {
            Ok(()) => Ok(schedule),
            Err(reason) => Err(format!("{:?} is not a schedule: {reason}", text::clip(&written, 80))),
        }
    }
);

validated!(
    /// A name from the tz database, such as `Europe/Berlin`.
    TimeZone,
    |name| {
        // Kubernetes minds the case, and jiff doesn't.
        let is_known = tz::TimeZone::get(&name).is_ok_and(|zone| zone.iana_name() == Some(&name));
        require(is_known, name, "a time zone: use a name such as Europe/Berlin or UTC, in its own case")
    }
);

/// `None` if either isn't valid.
pub fn next_run(schedule: &str, time_zone: &str, after: Timestamp) -> Option<Timestamp> {
    let start = after.in_tz(time_zone).ok()?;
    let until = after.checked_add(FURTHEST_AHEAD).ok()?;
    Times::parse(schedule).ok()?.first_after(&start, until).map(|next| next.timestamp())
}

/// The last time that is later than `after`, and no later than `until`.
pub fn last_run(schedule: &str, time_zone: &str, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
    let times = Times::parse(schedule).ok()?;
    let first = times.first_after(&after.in_tz(time_zone).ok()?, until);
    std::iter::successors(first, |time| times.first_after(time, until)).last().map(|time| time.timestamp())
}

fn check(schedule: &str) -> Result<(), String> {
    if schedule.contains("TZ=") {
        return Err("give the zone as `time_zone`".into());
    }
    if schedule.len() > MAX_SCHEDULE_BYTES {
        return Err(format!("it is longer than {MAX_SCHEDULE_BYTES} bytes"));
    }
    Times::parse(schedule)?;
    match next_run(schedule, "UTC", Timestamp::UNIX_EPOCH) {
        Some(_) => Ok(()),
        None => Err("it names a day that never comes".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_kubernetes_reads_is_a_schedule() {
        for good in ["* * * * *", " 30  2 * * Mon-FRI\n", "5/15 0-6/2 1,15 jan ?", "0 0 29 2 *", "@daily"] {
            assert!(good.parse::<Schedule>().is_ok(), "{good}");
        }
        let bad = [
            ("* * * *", "write minute, hour"),
            ("0 * * * * *", "write minute, hour"),
            ("@reboot", "write minute, hour"),
            ("CRON_TZ=UTC 0 0 * * *", "`time_zone`"),
            ("0 0 L * *", "\"L\" is no number"),
            ("0 0 * * 1#2", "\"1#2\" is no number"),
            ("0 0 * * sat-sun", "rising range"),
            ("*/0 * * * *", "or step"),
            ("0 0 * * 1-7", "0 or sun"),
            ("60 * * * *", "not within 0 to 59"),
            ("0 0 30 2 *", "never comes"),
        ];
        for (schedule, expected) in bad {
            let reason = schedule.parse::<Schedule>().unwrap_err();
            assert!(reason.contains(expected), "{reason}");
        }
    }

    /// Each answer is that of robfig/cron 3.0.1.
    #[test]
    fn the_next_run_is_the_one_that_kubernetes_makes() {
        const WEDNESDAY: &str = "2026-01-07T12:00:30Z";
        let cases = [
            ("* * */1 * mon", "UTC", WEDNESDAY, "2026-01-12T00:00:00Z"),
            ("0 0 5,* * mon", "UTC", WEDNESDAY, "2026-01-12T00:00:00Z"),
            ("0 0 20 * ?/1", "UTC", WEDNESDAY, "2026-01-20T00:00:00Z"),
            ("0 0 */2 * mon", "UTC", WEDNESDAY, "2026-01-09T00:00:00Z"),
            ("0 0 1-31 * mon", "UTC", WEDNESDAY, "2026-01-08T00:00:00Z"),
            ("0 0 * * mon/2", "UTC", "2026-01-09T01:00:00Z", "2026-01-12T00:00:00Z"),
            ("@weekly", "Asia/Kathmandu", WEDNESDAY, "2026-01-10T18:15:00Z"),
            // The clocks skip these times.
            ("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "2026-03-30T00:30:00Z"),
            ("@daily", "America/Santiago", "2026-09-05T12:00:00Z", "2026-09-07T03:00:00Z"),
            // They repeat this one.
            ("30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z", "2026-10-25T00:30:00Z"),
            ("30 2 * * *", "Europe/Berlin", "2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"),
        ];
        for (schedule, zone, after, expected) in cases {
            let next = next_run(schedule, zone, after.parse().unwrap()).unwrap();
            assert_eq!(next.to_string(), expected, "{schedule} in {zone}");
        }
    }

    #[test]
    fn the_next_run_is_in_its_zones_time() {
        let next = |zone, after: &str| next_run("30 2 * * *", zone, after.parse().unwrap()).unwrap().to_string();
        assert_eq!(next("UTC", "2026-01-01T02:30:00Z"), "2026-01-02T02:30:00Z");
        assert_eq!(next("Europe/Berlin", "2026-07-01T00:00:00Z"), "2026-07-01T00:30:00Z");
        let known = ["Europe/Berlin", "UTC", "europe/berlin", "Local", "+02:00"];
        assert_eq!(known.map(|zone| zone.parse::<TimeZone>().is_ok()), [true, true, false, false, false]);
    }
}
