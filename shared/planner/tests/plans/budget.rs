//! The one budget and the one window of all that Muster removes by choice. The examples are planned on a Friday.

use jiff::SignedDuration;
use muster_planner::*;

use crate::{
    example::{NOW, ahead, id, seen},
    fleet::{Fleet, ON, Tags},
};

const CLOSED: (&str, &str) = (DISRUPTION_WINDOW_TAG, "Mon-Fri 02:00-05:00 Europe/Berlin");

/// In a group of five, instance 1 is to be replaced on request, 2 is down, 3 is unneeded, and 4 is outdated.
fn with_one_of_each(limits: Tags<'_>) -> Fleet {
    let mut fleet = Fleet::new(5, &[limits, &[ON, (REPAIR_AFTER_TAG, "5m"), (DRIFT_TAG, "replace")]].concat());
    fleet.cluster.announce(1, DisruptionReason::Operator);
    fleet.down(2, 600);
    fleet.unneeded(&[3]);
    std::sync::Arc::make_mut(&mut fleet.serve("api", 4000, &[1, 4, 5]).requirements).unmodelled = Some("NUMA");
    fleet.cluster.group.templates.insert(id(4), "lt:0".into());
    let images = Images { current: [("lt:1".into(), [].into())].into(), ..Images::default() };
    fleet.cluster.observed.images.insert("web".into(), seen(images));
    fleet
}

fn maintenance_in(hours: i64) -> DisruptionReason {
    DisruptionReason::Scheduled { due: ahead(hours * 3600), event: None }
}

#[test]
fn requests_repairs_scale_ins_and_rolls_share_one_budget_in_that_order() {
    let all = ["replace i-1", "replace i-2", "cordon node node-3", "replace i-4"];
    for budget in 0..=all.len() {
        let mut fleet = with_one_of_each(&[(DISRUPTION_BUDGET_TAG, &budget.to_string())]);
        assert_eq!(fleet.calls(), all[..budget].join(", "));
    }
}

#[test]
fn a_share_is_rounded_up() {
    for (size, budget, at_once) in [(10, "10%", 1), (11, "10%", 2), (3, "50%", 2), (3, "100%", 3), (3, "0%", 0)] {
        let mut fleet = Fleet::new(size, &[ON, (DISRUPTION_BUDGET_TAG, budget), (SCALE_IN_AFTER_TAG, "0s")]);
        assert_eq!(fleet.calls().matches("cordon").count(), at_once, "{budget} of {size}");
    }
}

#[test]
fn a_removal_keeps_its_share_until_its_instance_is_released() {
    let mut fleet = Fleet::new(3, &[ON]);
    fleet.unneeded(&[2, 3]);
    fleet.scaling_in(1, RemovalStage::Accepted);
    fleet.cluster.group.desired = Some(2);
    fleet.cluster.leaving(1, Phase::Cordoned);
    assert!(!fleet.calls().contains("cordon"));
    assert_eq!(fleet.record().scale_in_waits, Some(Wait::Deferred));
    fleet.cluster.terminated(1);
    assert_eq!(fleet.calls().matches("cordon").count(), 1);
}

#[test]
fn a_node_that_lingers_takes_no_share() {
    let mut fleet = Fleet::new(3, &[ON]);
    fleet.run("old", workload::JobKind::Batch, 1000, &[1, 2]);
    fleet.scaling_in(1, RemovalStage::Lingering);
    fleet.unneeded(&[3]);
    assert_eq!(fleet.calls(), "cordon node node-3");
}

#[test]
fn nothing_begins_outside_the_window() {
    let mut fleet = with_one_of_each(&[CLOSED, (DISRUPTION_BUDGET_TAG, "4")]);
    assert_eq!(fleet.calls(), "");
    let record = fleet.record().clone();
    let waits = [fleet.reason(1), fleet.reason(2), record.scale_in_waits, record.roll.and_then(|roll| roll.waits)];
    assert_eq!(waits, [(); 4].map(|()| Some(Wait::OutsideWindow(CLOSED.1.into()))));
}

#[test]
fn a_window_follows_its_zone_and_runs_over_midnight() {
    for (window, is_open) in [
        ("Fri 12:00-12:01", true),
        ("Fri 11:00-12:00", false),
        ("Fri 13:00-14:00 Europe/Berlin", true),
        ("Fri 12:00-13:00 Europe/Berlin", false),
        // It is summer in Auckland, and 01:00 on Saturday.
        ("Fri 22:00-01:30 Pacific/Auckland", true),
        ("Fri 22:00-01:00 Pacific/Auckland", false),
        ("Sat 22:00-01:30 Pacific/Auckland", false),
        ("17:30-17:45 Asia/Kolkata", true),
        ("Sat,Sun", false),
        ("at night", false),
    ] {
        let calls = with_one_of_each(&[(DISRUPTION_WINDOW_TAG, window)]).calls();
        assert_eq!(calls, if is_open { "replace i-1" } else { "" }, "{window}");
    }
}

#[test]
fn what_has_begun_goes_on_outside_the_window() {
    let mut fleet = Fleet::new(1, &[ON, CLOSED]);
    fleet.scaling_in(1, RemovalStage::Emptying);
    assert_eq!(fleet.calls(), "remove i-1");
}

#[test]
fn neither_limit_holds_a_raise() {
    let mut fleet = Fleet::full(1, &[ON, CLOSED, (DISRUPTION_BUDGET_TAG, "0")]);
    fleet.queue("new", 1000, 1);
    assert_eq!(fleet.calls(), "raise web to 2");
}

#[test]
fn spot_and_imminent_maintenance_skip_both_limits() {
    let limited = || Fleet::new(3, &[CLOSED, (DISRUPTION_BUDGET_TAG, "0")]);
    for (hours, calls) in [(24, "replace i-1"), (25, "")] {
        let mut fleet = limited();
        fleet.cluster.announce(1, maintenance_in(hours));
        assert_eq!(fleet.calls(), calls);
    }
    let mut fleet = limited();
    fleet.cluster.notices.push(Notice::Interrupted { instance: id(1), at: NOW, hibernates: false });
    assert!(fleet.calls().contains("node-1"));
}

#[test]
fn do_not_disrupt_holds_what_muster_chooses_and_nothing_else() {
    for (reason, calls) in [
        (DisruptionReason::Rebalance, ""),
        (maintenance_in(48), ""),
        (maintenance_in(2), "replace i-1"),
        (DisruptionReason::Operator, "replace i-1"),
    ] {
        let mut fleet = Fleet::new(3, &[(REBALANCE_TAG, "replace")]);
        fleet.serve("db", 1000, &[1]).do_not_disrupt = Some(SignedDuration::MAX);
        fleet.cluster.announce(1, reason);
        assert_eq!(fleet.calls(), calls, "{reason:?}");
    }
}

#[test]
fn a_group_whose_record_cannot_be_read_is_left_alone() {
    let mut fleet = with_one_of_each(&[(DISRUPTION_BUDGET_TAG, "4")]);
    fleet.queue("new", 4000, 3);
    fleet.cluster.records.groups.clear();
    fleet.cluster.records.unreadable_groups.insert("web".into(), "damaged".into());
    assert_eq!(fleet.calls(), "");
    assert!(fleet.cluster.records.groups.is_empty());
}
