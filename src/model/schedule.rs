//! When a job runs by itself.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz};

use super::{
    name::{require, validated},
    text,
};

const NICKNAMES: [&str; 6] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@hourly"];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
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
    parse(schedule).ok()?.find_next_occurrence(&start, false).ok().map(|next| next.timestamp())
}

fn parse(schedule: &str) -> Result<Cron, String> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    parser.parse(schedule).map_err(|error| error.to_string())
}

fn check(schedule: &str) -> Result<(), String> {
    if NICKNAMES.contains(&schedule) {
        return Ok(());
    }
    if schedule.contains("TZ=") {
        return Err("give the zone as `time_zone`".into());
    }
    let fields = Vec::from_iter(schedule.split(' '));
    if fields.len() != 5 || schedule.len() > MAX_SCHEDULE_BYTES {
        return Err(format!("write minute, hour, day, month and weekday, or one of {}", text::list(NICKNAMES)));
    }
    let names: [&[&str]; 5] = [&[], &[], &[], &MONTHS, &WEEKDAYS];
    for (field, names) in fields.iter().zip(names) {
        field.split(',').try_for_each(|item| check_dialect(item, names))?;
    }
    parse(schedule)?;
    match next_run(schedule, "UTC", Timestamp::UNIX_EPOCH) {
        Some(_) => Ok(()),
        None => Err("it names a day that never comes".into()),
    }
}

/// The library reads more than Kubernetes does: `L`, `W`, `#`, 7 for Sunday, and ranges that wrap around.
fn check_dialect(item: &str, names: &[&str]) -> Result<(), String> {
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let number = |word: &str| word.parse::<u8>().ok().filter(|_| !word.starts_with('+')).map(usize::from);
    let first_number = if names == MONTHS { 1 } else { 0 };
    let value = |word: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(word));
        named.map(|at| at + first_number).or(number(word))
    };
    let bounds = if matches!(range, "*" | "?") {
        Some((0, 0))
    } else {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        value(first).zip(value(last))
    };
    match (bounds, number(step)) {
        (Some((_, 7)), _) if names == WEEKDAYS => Err("write 0 or sun for Sunday".into()),
        (Some((first, last)), Some(1..)) if first <= last => Ok(()),
        _ => Err(format!("{:?} is no number, name, rising range or step", text::clip(item, 20))),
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
            ("60 * * * *", "is not a schedule"),
            ("0 0 30 2 *", "never comes"),
        ];
        for (schedule, expected) in bad {
            let reason = schedule.parse::<Schedule>().unwrap_err();
            assert!(reason.contains(expected), "{reason}");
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
