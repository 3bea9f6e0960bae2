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
    /// `None` is UTC.
    zone: Option<TimeZone>,
}

impl Window {
    /// Reads periods of the form `[DAYS] [HH:MM-HH:MM] [ZONE]`, joined with `;`. A zone that is named once holds for all
    /// of them. `always` is no window at all.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        if text.eq_ignore_ascii_case("always") {
            return Ok(None);
        }
        let periods = text.split(';').filter(|part| !part.trim().is_empty()).map(Period::parse);
        let mut periods = periods.collect::<Result<Vec<_>, _>>().map_err(|why| format!("{why}; {EXAMPLE}"))?;
        if periods.is_empty() {
            return Err(format!("{text:?} has neither days nor hours; {EXAMPLE}"));
        }
        let zones = Vec::from_iter(periods.iter().filter_map(|period| period.zone.clone()));
        for period in periods.iter_mut().filter(|period| period.zone.is_none()) {
            if zones.iter().any(|zone| *zone != zones[0]) {
                return Err(format!("{text:?} names several time zones; give each of its periods one"));
            }
            period.zone = zones.first().cloned();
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
        let text = Vec::from_iter(text.split(['-', '‑', '–', '—', '−']).map(str::trim)).join("-");
        let mut words = text.split(',').flat_map(str::split_whitespace).peekable();
        let mut days = None;
        while let Some((first, last)) = words.peek().and_then(|word| range_of_days(word)) {
            // A range may run on into the next week.
            let days = days.get_or_insert([false; 7]);
            (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
            words.next();
        }
        let hours = words.next_if(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        if days.is_none() && hours.is_none() {
            return Err(format!("{text:?} begins with neither days nor hours"));
        }
        let minutes = hours.map_or(Ok((0, MINUTES_A_DAY)), span)?;
        let zone = |name| TimeZone::get(name).map_err(|_| format!("{name:?} is not the name of a time zone"));
        let zone = words.next().map(zone).transpose()?;
        match words.next() {
            Some(word) => Err(format!("{word:?} follows the time zone")),
            None => Ok(Self { days: days.unwrap_or([true; 7]), minutes, zone }),
        }
    }

    fn contains(&self, time: Timestamp) -> bool {
        let local = time.to_zoned(self.zone.clone().unwrap_or(TimeZone::UTC));
        let minute = u16::from(local.hour().unsigned_abs()) * 60 + u16::from(local.minute().unsigned_abs());
        let today = usize::from(local.weekday().to_monday_zero_offset().unsigned_abs());
        match self.minutes {
            (start, end) if start < end => self.days[today] && (start..end).contains(&minute),
            (start, end) => (self.days[today] && minute >= start) || (self.days[(today + 6) % 7] && minute < end),
        }
    }
}

/// Reads `Mon-Fri` or `Sat` as its first day and its last.
fn range_of_days(text: &str) -> Option<(usize, usize)> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name.to_ascii_lowercase()));
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    day(first).zip(day(last))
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
            // The clocks go back at 03:00, so this hour comes twice.
            ("Sun 02:00-03:00 Europe/Berlin", "2027-10-31T00:30Z", true),
            ("Sun 02:00-03:00 Europe/Berlin", "2027-10-31T01:30Z", true),
            ("Sun 02:00-03:00 Europe/Berlin", "2027-10-31T02:00Z", false),
            ("Mon 02:00-03:00; Sat Europe/Berlin", "2027-01-04T01:30Z", true),
            ("Mon 02:00-03:00; Sat Europe/Berlin", "2027-01-04T02:30Z", false),
            ("Mon 02:00-03:00 UTC; Sat Europe/Berlin", "2027-01-04T02:30Z", true),
            ("Sun 20:00-21:00 America/Port-au-Prince", "2027-01-04T01:00Z", true),
        ] {
            assert_eq!(contains(window, time), expected, "{window} at {time}");
        }
    }

    #[test]
    fn it_is_read_as_people_type_it() {
        let periods = |text| Window::parse(text).unwrap().unwrap().periods;
        for typed in [
            "monday – FRI\u{a0}2:00 - 05:00  europe/berlin;",
            "Mon, Tues-Thurs, Fri 02:00—05:00 Europe/Berlin",
            "Mon‑Fri, 02:00−05:00, Europe/Berlin",
            "Mon Tue Wed Thu Fri\t02:00-05:00 Europe/Berlin\r\n",
        ] {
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
            ("Mon 10:00pm-02:00am", "24-hour clock"),
            ("Mon 02:00-05:00 UTC+2", "not the name of a time zone"),
            ("Mon UTC; Tue Asia/Tokyo; Wed", "several time zones"),
            (";", "neither days nor hours"),
        ] {
            assert!(Window::parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
