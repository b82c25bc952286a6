//! Spans and moments, as people write them in flags, settings and URLs.

use std::time::Duration;

use jiff::Timestamp;

/// A hundred years.
const LONGEST_SECONDS: u64 = 100 * 365 * 86400;

/// Seconds, or a span such as `90s`, `2h` or `7d`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => with_unit(text),
    };
    duration.filter(|it| it.as_secs() <= LONGEST_SECONDS).ok_or("write seconds, or a span such as 90s, 2h or 7d")
}

/// `None` also for a negative span.
fn with_unit(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.parse().ok()?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    signed.try_into().ok()
}

/// An age such as `30m`, a date or time in UTC, or RFC 3339.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    // PostgreSQL has no year 0, and nothing was recorded before 1970.
    let moment = text.parse().ok().or_else(in_utc).or_else(ago).map(|it: Timestamp| it.max(Timestamp::UNIX_EPOCH));
    moment.ok_or("write an age such as 30m or 2d, a date, or an RFC 3339 time")
}

/// The same for the end of a period, where a date stands for the end of its day.
pub fn end(text: &str) -> Result<Timestamp, &'static str> {
    let moment = moment(text)?;
    let is_a_date = jiff::civil::Date::strptime("%F", text).is_ok();
    Ok(if is_a_date { moment.checked_add(Duration::from_secs(86400)).unwrap_or(Timestamp::MAX) } else { moment })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_ends_after_its_last_day_and_at_its_last_time() {
        assert_eq!(end("2026-12-30"), moment("2026-12-31T00:00:00Z"));
        assert_eq!(end("2026-12-30 00:00"), moment("2026-12-30"));
    }
}
