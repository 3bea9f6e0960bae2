//! The times of the week at which Muster may begin to remove a node by choice.

use std::fmt;

use jiff::{Timestamp, tz::TimeZone};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_A_DAY: u16 = 24 * 60;
const EXAMPLE: &str = "write it like Mon-Fri 02:00-05:00 Europe/Berlin";

/// A `muster:disruption-window`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    text: String,
    periods: Vec<Period>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Period {
    /// The days on which it begins, from Monday.
    days: [bool; 7],
    /// Minutes since midnight, by the clock on the wall. An end that is not after the start is on the next day.
    minutes: (u16, u16),
    zone: TimeZone,
}

impl Window {
    /// Reads periods of the form `[DAYS] [HH:MM-HH:MM] [ZONE]`, joined with `;`. `always` is no window at all.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        if text.eq_ignore_ascii_case("always") {
            return Ok(None);
        }
        let periods = text.split(';').filter(|part| !part.trim().is_empty()).map(Period::parse);
        let periods = periods.collect::<Result<Vec<_>, _>>().map_err(|why| format!("{why}; {EXAMPLE}"))?;
        if periods.is_empty() {
            return Err(format!("{text:?} has neither days nor hours; {EXAMPLE}"));
        }
        Ok(Some(Self { text: text.to_owned(), periods }))
    }

    /// Stands in for a window that cannot be read.
    pub(super) fn never() -> Self {
        Self { text: "never, until its tag is mended".into(), periods: Vec::new() }
    }

    /// Whether the time is within it.
    pub fn contains(&self, time: Timestamp) -> bool {
        self.periods.iter().any(|period| period.contains(time))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.text.escape_debug())
    }
}

impl Period {
    fn parse(text: &str) -> Result<Self, String> {
        // Editors turn hyphens into dashes, and people put spaces around them.
        let tight = |text: &str, mark: &str| Vec::from_iter(text.split(mark).map(str::trim)).join(mark);
        let text = tight(&tight(&text.replace(['–', '—'], "-"), "-"), ",");
        let mut words = text.split_whitespace().peekable();
        let days = words.peek().and_then(|word| days(word)).inspect(|_| _ = words.next());
        let hours = words.next_if(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        if days.is_none() && hours.is_none() {
            return Err(format!("{text:?} begins with neither days nor hours"));
        }
        let minutes = hours.map_or(Ok((0, MINUTES_A_DAY)), span)?;
        let zone = words.next().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name).map_err(|_| format!("{name:?} is not the name of a time zone"))
        })?;
        match words.next() {
            Some(word) => Err(format!("{word:?} follows the time zone")),
            None => Ok(Self { days: days.unwrap_or([true; 7]), minutes, zone }),
        }
    }

    fn contains(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let minute = u16::from(local.hour().unsigned_abs()) * 60 + u16::from(local.minute().unsigned_abs());
        let today = usize::from(local.weekday().to_monday_zero_offset().unsigned_abs());
        match self.minutes {
            (start, end) if start < end => self.days[today] && (start..end).contains(&minute),
            (start, end) => (self.days[today] && minute >= start) || (self.days[(today + 6) % 7] && minute < end),
        }
    }
}

/// Reads `Mon-Fri` or `Sat,Sun`. A range may run on into the next week.
fn days(text: &str) -> Option<[bool; 7]> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name.to_ascii_lowercase()));
    let mut days = [false; 7];
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
    }
    days.contains(&true).then_some(days)
}

fn span(text: &str) -> Result<(u16, u16), String> {
    let minute = |time: &str| {
        let (hour, minute) = time.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
        Some(u16::from(hour) * 60 + u16::from(minute)).filter(|all| minute < 60 && *all <= MINUTES_A_DAY)
    };
    match text.split_once('-').and_then(|(start, end)| minute(start).zip(minute(end))) {
        Some((start, end)) if start == end => Err(format!("{text:?} could mean no time or the whole day")),
        Some((start, end)) if start < MINUTES_A_DAY => Ok((start, end)),
        _ => Err(format!("{text:?} is not a span of hours on the 24-hour clock")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains(window: &str, time: &str) -> bool {
        Window::parse(window).unwrap().unwrap().contains(time.parse().unwrap())
    }

    #[test]
    fn a_window_follows_the_clock_of_its_zone() {
        // 2027-01-04 and 2027-07-05 are Mondays.
        for (window, time, expected) in [
            ("Mon-Fri 02:00-05:00 Europe/Berlin", "2027-01-04T01:00Z", true),
            ("Mon-Fri 02:00-05:00 Europe/Berlin", "2027-01-04T00:59Z", false),
            ("Mon-Fri 02:00-05:00 Europe/Berlin", "2027-01-04T04:00Z", false),
            ("Mon-Fri 02:00-05:00 Europe/Berlin", "2027-07-05T00:00Z", true),
            ("Mon-Fri 02:00-05:00 Europe/Berlin", "2027-01-03T01:00Z", false),
            ("Sun 02:00-03:00 Europe/Berlin", "2027-03-28T01:00Z", false),
            ("Sun 22:00-02:00", "2027-01-04T01:59Z", true),
            ("Mon 22:00-02:00", "2027-01-04T01:59Z", false),
            ("Sat-Mon Pacific/Auckland", "2027-01-04T10:59Z", true),
            ("Sat-Mon Pacific/Auckland", "2027-01-04T11:00Z", false),
            ("Tue; 23:00-24:00", "2027-01-04T23:59Z", true),
        ] {
            assert_eq!(contains(window, time), expected, "{window} at {time}");
        }
    }

    #[test]
    fn it_is_read_as_people_type_it() {
        let periods = |text| Window::parse(text).unwrap().unwrap().periods;
        for typed in
            ["monday – FRI\u{a0}2:00 - 05:00  europe/berlin;", "Mon, Tues-Thurs, Fri 02:00—05:00 Europe/Berlin"]
        {
            assert_eq!(periods(typed), periods("Mon-Fri 02:00-05:00 Europe/Berlin"), "{typed}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("Mon-Fry 02:00-05:00", "neither days nor hours"),
            ("Mon 2-5", "24-hour clock"),
            ("02:00-25:00", "24-hour clock"),
            ("02:00-02:00", "whole day"),
            ("02:00-05:00 Berlin", "\"Berlin\" is not the name of a time zone"),
            ("02:00-05:00 UTC Mon", "\"Mon\" follows"),
            (";", "neither days nor hours"),
        ] {
            assert!(Window::parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
