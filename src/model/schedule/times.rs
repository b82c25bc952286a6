//! The times that a schedule names, as Kubernetes' parser, robfig/cron v3, reads it.
//!
//! The crates for cron read the two day fields in other ways, and make up for a time that a change of the clocks skips.

use std::{collections::BTreeSet, ops::RangeInclusive};

use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::model::text;

const NICKNAMES: [(&str, &str); 6] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

pub(super) struct Times {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
}

#[derive(Default)]
struct Field {
    values: BTreeSet<i8>,
    /// Some item of its list is `*` or `?`, with no step above 1.
    has_star: bool,
}

impl Times {
    /// The fields must be one space apart.
    pub fn parse(schedule: &str) -> Result<Self, String> {
        let spelled_out = NICKNAMES.iter().find(|(name, _)| *name == schedule).map_or(schedule, |(_, fields)| fields);
        let [minutes, hours, days, months, weekdays] = Vec::from_iter(spelled_out.split(' '))[..] else {
            let nicknames = text::list(NICKNAMES.map(|(name, _)| name));
            return Err(format!("write minute, hour, day, month and weekday, or one of {nicknames}"));
        };
        Ok(Self {
            minutes: Field::parse(minutes, 0..=59, &[])?,
            hours: Field::parse(hours, 0..=23, &[])?,
            days: Field::parse(days, 1..=31, &[])?,
            months: Field::parse(months, 1..=12, &MONTHS)?,
            weekdays: Field::parse(weekdays, 0..=6, &WEEKDAYS)?,
        })
    }

    /// It steps through real time and reads the zone's clock. So a time that the clocks skip never comes, and one that
    /// they repeat comes twice.
    pub fn first_after(&self, start: &ZonedDateTime, until: Timestamp) -> Option<ZonedDateTime> {
        let later =
            |time: &ZonedDateTime, minutes: i8| time.checked_add(SignedDuration::from_mins(minutes.into())).ok();
        let into_minute = SignedDuration::new(start.second().into(), start.subsec_nanosecond());
        let first = later(&start.checked_sub(into_minute).ok()?, 1)?;
        let mut time = first.clone();
        while time.timestamp() <= until {
            time = if !self.has_day_of(&time) {
                time.date().tomorrow().ok()?.to_zoned_datetime(time.time_zone().clone()).ok()?
            } else if !self.hours.has(time.hour()) {
                // Kubernetes goes on by whole hours, also where the clocks change by half of one.
                later(&time, if time == first { 60 - time.minute() } else { 60 })?
            } else if !self.minutes.has(time.minute()) {
                later(&time, 1)?
            } else {
                return Some(time);
            };
        }
        None
    }

    /// Either of the two day fields is enough, unless one of them has a star.
    fn has_day_of(&self, time: &ZonedDateTime) -> bool {
        let by_number = self.days.has(time.day());
        let by_weekday = self.weekdays.has(time.weekday().to_sunday_zero_offset());
        let needs_both = self.days.has_star || self.weekdays.has_star;
        self.months.has(time.month()) && if needs_both { by_number && by_weekday } else { by_number || by_weekday }
    }
}

impl Field {
    /// `names` stand for the values, from the lowest on.
    fn parse(list: &str, bounds: RangeInclusive<i8>, names: &[&str]) -> Result<Self, String> {
        let mut field = Self::default();
        for item in list.split(',') {
            field.add(item, &bounds, names)?;
        }
        Ok(field)
    }

    fn add(&mut self, item: &str, bounds: &RangeInclusive<i8>, names: &[&str]) -> Result<(), String> {
        let (lowest, highest) = (*bounds.start(), *bounds.end());
        let quoted = format!("{:?}", text::clip(item, 20));
        let malformed = || format!("{quoted} is no number, name, rising range or step");
        let number = |word: &str| word.parse::<u8>().ok().filter(|_| !word.starts_with('+'));
        let value = |word: &str| {
            let named = bounds.clone().zip(names).find(|(_, name)| name.eq_ignore_ascii_case(word));
            named.map(|(value, _)| value).or_else(|| number(word)?.try_into().ok()).ok_or_else(malformed)
        };

        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(number(step).filter(|step| *step > 0).ok_or_else(malformed)?)),
            None => (item, None),
        };
        let is_star = matches!(range, "*" | "?");
        let (first, last) = match range.split_once('-') {
            _ if is_star => (lowest, highest),
            Some((first, last)) => (value(first)?, value(last)?),
            None if step.is_some() => (value(range)?, highest),
            None => (value(range)?, value(range)?),
        };
        if names == WEEKDAYS && first.max(last) == 7 {
            return Err("write 0 or sun for Sunday".into());
        }
        if !bounds.contains(&first) || !bounds.contains(&last) {
            return Err(format!("{quoted} is not within {lowest} to {highest}"));
        }
        if first > last {
            return Err(malformed());
        }
        let step = step.unwrap_or(1);
        self.values.extend((first..=last).step_by(step.into()));
        self.has_star |= is_star && step == 1;
        Ok(())
    }

    fn has(&self, value: i8) -> bool {
        self.values.contains(&value)
    }
}
