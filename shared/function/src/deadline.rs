//! When an invocation ends.

use jiff::{SignedDuration, Timestamp};

/// No real deadline lies this close to 1970, and no invocation lasts this long.
const A_DAY_IN_MILLIS: i64 = 24 * 60 * 60 * 1000;

/// When an invocation ends. Lambda sends milliseconds since 1970, but `cargo lambda watch` sends those that are left.
pub fn deadline(millis: u64, now: Timestamp) -> Timestamp {
    let millis = i64::try_from(millis).unwrap_or(i64::MAX);
    let left = if millis <= A_DAY_IN_MILLIS { millis } else { millis - now.as_millisecond() };
    now.checked_add(SignedDuration::from_millis(left.min(A_DAY_IN_MILLIS))).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_is_a_time_or_else_the_time_left() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let seconds_left = |millis| deadline(millis, now).duration_since(now).as_secs();
        assert_eq!(seconds_left(1_800_000_300_000), 300);
        assert_eq!(seconds_left(1_799_999_999_000), -1);
        assert_eq!(seconds_left(600_000), 600);
        assert_eq!(seconds_left(u64::MAX), 86_400);
    }
}
