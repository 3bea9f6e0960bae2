//! The capacity tags, with their values as people type and paste them.

use muster_planner::*;

use crate::fleet::group;

#[test]
fn case_spaces_and_spelling_do_not_matter() {
    for (key, plain, typed) in [
        (SCALING_TAG, "on", &["On", "ON", " on ", "on\r\n", "\u{a0}on"][..]),
        (SCALING_TAG, "observe", &["Observe"]),
        (SPARE_TAG, "15%", &["15 %", "15\u{a0}%", "15\u{202f}%", "015%"]),
        (SPARE_TAG, "2", &["02", "2\t", "+2"]),
        (SCALE_IN_AFTER_TAG, "90m", &["1h30m", "1h 30m", "90 min", "90 Minutes", "1.5h", "1,5h", "PT90M", "01:30:00"]),
        (REPAIR_AFTER_TAG, "24h", &["1d", "1 day"]),
        (REPAIR_AFTER_TAG, "off", &["Off", "OFF"]),
        (DRIFT_TAG, "replace", &["Replace"]),
        (DISRUPTION_BUDGET_TAG, "25%", &["25 %", " 25%\n"]),
        (DISRUPTION_WINDOW_TAG, "always", &["Always"]),
    ] {
        for value in typed {
            let (typed, plain) = (group("web", &[(key, value)]), group("web", &[(key, plain)]));
            assert_eq!((typed.capacity, typed.problems), (plain.capacity, Vec::new()), "{key}={value:?}");
        }
    }
}

#[test]
fn an_empty_value_is_no_tag() {
    let keys = [SCALING_TAG, SPARE_TAG, REPAIR_AFTER_TAG, DISRUPTION_BUDGET_TAG, DISRUPTION_WINDOW_TAG];
    assert_eq!(group("web", &keys.map(|key| (key, " "))), group("web", &[]));
}

#[test]
fn a_value_that_is_unclear_is_named_with_what_to_write() {
    for (key, fix, values) in [
        // YAML turns an unquoted `on` into `true`.
        (SCALING_TAG, "use off or observe or on", &["true", "enabled", "\"on\""][..]),
        (SPARE_TAG, "a number of nodes up to 1000", &["0.15", "1,5", "12.5%", "-1", "2 nodes", "%15", "91%"]),
        (SCALE_IN_AFTER_TAG, "a number with its unit", &["600", "10:00", "1 month", "-5m", "never"]),
        (REPAIR_AFTER_TAG, "a number with its unit", &["30", "true"]),
        (DRIFT_TAG, "use ignore or replace", &["on"]),
        (DISRUPTION_BUDGET_TAG, "a share such as 10%", &["0.1", "101%", "none", "99999999999999999999999"]),
        (DISRUPTION_WINDOW_TAG, "write it like", &["weekends", "2am-5am", "0 2 * * 1-5", "Mon 02.00-05.00", "Mo-Fr"]),
    ] {
        for value in values {
            let problems = group("web", &[(key, value)]).problems;
            assert!(
                matches!(&problems[..], [one] if one.starts_with(key) && one.contains(fix)),
                "{value}: {problems:?}"
            );
        }
    }
}

#[test]
fn a_mistyped_key_is_named_with_the_one_that_was_meant() {
    for (typed, meant) in [
        ("Muster:Scaling", SCALING_TAG),
        ("muster:scale_in_after", SCALE_IN_AFTER_TAG),
        ("muster:disruption-windows", DISRUPTION_WINDOW_TAG),
    ] {
        let mut group = group("web", &[]);
        group.check_tag_keys(&[(typed, "on")].into());
        assert!(matches!(&group.problems[..], [one] if one.ends_with(meant)), "{:?}", group.problems);
    }
}
