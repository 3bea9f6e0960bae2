//! Hundreds of open hooks in an account whose Auto Scaling calls are limited. Most need an optimised build.

use jiff::SignedDuration;
use muster_planner::{HookKind, Service};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, EndedBy, GroupSpec, JobKind, JobSpec, RateLimit, Tally, World},
};

use crate::common::{CONTINUED, Result, cluster, ending, start_outage};

/// The rest of the account makes a tenth of the calls that the limit allows.
fn limit(simulation: &Simulation, rate: f64) {
    simulation.world().latency = Some(SignedDuration::from_millis(50));
    simulation.world().limit_rate(Service::AutoScaling, RateLimit { rate, burst: 10.0, others: rate / 10.0 });
}

/// `size` instances begin to leave at once, each with batch work that outlasts the test.
fn leaving(size: usize, rate: f64) -> Result<Simulation> {
    let simulation = cluster(GroupSpec::adopted("web"), 0)?;
    (0..size).for_each(|_| _ = simulation.world().add_existing_instance(0, BootProfile::HEALTHY));
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(size), stops_in: secs(5), hidden: false });
    simulation.run_until(secs(80), |_| false)?;
    limit(&simulation, rate);
    (0..size).for_each(|index| simulation.world().terminate(index));
    Ok(simulation)
}

/// Runs for a time in which every instance's hook stays open. The checker would excuse some lapses, and this does not.
fn keep_open(simulation: &Simulation, time: SignedDuration) -> Result {
    let ends = |world: &World| -> Vec<EndedBy> {
        world.instances.iter().flat_map(|instance| &instance.hooks).filter_map(|hook| Some(hook.end?.1)).collect()
    };
    simulation.run_until(time, |world| !ends(world).is_empty())?;
    let world = simulation.world();
    assert_eq!(ends(&world), []);
    assert!(world.instances.iter().all(|instance| !instance.hooks.is_empty()));
    Ok(())
}

fn assert_few_throttled(simulation: &Simulation) {
    let world = simulation.world();
    let bucket = &world.rate_limits[&Service::AutoScaling];
    assert_few_of("Muster's", bucket.muster);
    assert_few_of("others'", bucket.others);
}

fn assert_few_of(whose: &str, Tally { accepted, throttled }: Tally) {
    println!("Of {whose} calls, {accepted} were accepted and {throttled} throttled.");
    assert!(throttled * 10 < accepted);
}

#[test]
#[ignore = "needs `make test-rate-limits`"]
fn three_hundred_hooks_stay_open_at_two_calls_a_second() -> Result {
    let simulation = leaving(300, 2.0)?;
    keep_open(&simulation, mins(20))?;
    assert_few_throttled(&simulation);
    Ok(())
}

#[test]
#[ignore = "needs `make test-rate-limits`"]
fn a_thousand_hooks_stay_open_at_six_calls_a_second() -> Result {
    let simulation = leaving(1000, 6.0)?;
    keep_open(&simulation, mins(20))?;
    assert_few_throttled(&simulation);
    Ok(())
}

/// The crashes come at different times of the schedule's minute.
#[test]
#[ignore = "needs `make test-rate-limits`"]
fn hooks_stay_open_while_a_holder_crashes_every_five_minutes() -> Result {
    let simulation = leaving(300, 2.0)?;
    for _ in 0..4 {
        keep_open(&simulation, secs(313))?;
        simulation.world().weather.odds.crash = 1.0;
        keep_open(&simulation, secs(2))?;
        simulation.world().weather.odds.crash = 0.0;
    }
    keep_open(&simulation, mins(5))
}

/// Each outage fails a commit or a renewal, or a new holder's read of the log.
#[test]
#[ignore = "needs `make test-rate-limits`"]
fn hooks_stay_open_through_brief_outages_of_the_table() -> Result {
    let simulation = leaving(300, 2.0)?;
    keep_open(&simulation, mins(6))?;
    for _ in 0..12 {
        let now = simulation.world().now;
        simulation.world().weather.spells.push((Outage::Down(Service::Table), now..now + secs(12)));
        keep_open(&simulation, secs(65))?;
    }
    assert_few_throttled(&simulation);
    Ok(())
}

/// Without the table, the invocations cannot share what they have sent, so they need more calls.
#[test]
#[ignore = "needs `make test-rate-limits`"]
fn hooks_stay_open_while_the_table_is_down() -> Result {
    for begins in [150, 180, 203, 227, 251, 290] {
        let simulation = leaving(300, 6.0)?;
        keep_open(&simulation, secs(begins))?;
        start_outage(&simulation, Outage::Down(Service::Table), 12);
        keep_open(&simulation, mins(17))?;
        assert_few_throttled(&simulation);
    }
    Ok(())
}

#[test]
#[ignore = "needs `make test-rate-limits`"]
fn hooks_stay_open_when_their_events_are_lost() -> Result {
    let simulation = leaving(300, 2.0)?;
    simulation.world().weather.odds.event_lost = 1.0;
    keep_open(&simulation, mins(10))?;
    assert_few_throttled(&simulation);
    Ok(())
}

#[test]
#[ignore = "needs `make test-rate-limits`"]
fn a_few_short_hooks_do_not_crowd_out_many_long_ones() -> Result {
    let simulation = leaving(300, 3.0)?;
    let hasty = simulation.world().create_group(GroupSpec::adopted("hasty").with_hooks("muster", secs(60)));
    keep_open(&simulation, secs(20))?;
    let late = BootProfile { joins_after: mins(9), ..BootProfile::HEALTHY };
    (0..10).for_each(|_| _ = simulation.world().launch(hasty, late));
    simulation.run_until(secs(10), |_| false)?;
    keep_open(&simulation, mins(8))?;
    assert_few_throttled(&simulation);
    Ok(())
}

#[test]
#[ignore = "needs `make test-rate-limits`"]
fn three_hundred_launches_are_let_in_at_two_calls_a_second() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 0)?;
    limit(&simulation, 2.0);
    for _ in 0..30 {
        (0..10).for_each(|_| _ = simulation.world().launch(0, BootProfile::HEALTHY));
        simulation.run_until(secs(1), |_| false)?;
    }
    let all_ended = |world: &World| (0..300).all(|index| ending(world, index, HookKind::Launch).is_some());
    assert!(simulation.run_until(mins(8), all_ended)?);
    assert!((0..300).all(|index| ending(&simulation.world(), index, HookKind::Launch) == CONTINUED));
    assert_few_of("Muster's", simulation.world().rate_limits[&Service::AutoScaling].muster);
    Ok(())
}

#[test]
fn an_invocation_from_the_queue_leaves_no_hook_to_time_out_before_the_next() -> Result {
    let simulation = cluster(GroupSpec::adopted("web").with_hooks("muster", secs(90)), 30)?;
    simulation.use_queue();
    start_outage(&simulation, Outage::NoSchedule, 5);
    simulation.run_until(secs(15), |_| false)?;
    (0..30).for_each(|index| simulation.world().terminate(index));
    assert!(simulation.run_until(secs(10), |_| !simulation.is_idle())?);
    assert!(simulation.run_until(secs(25), |_| simulation.is_idle())?);
    let world = simulation.world();
    let hooks = Vec::from_iter(world.instances.iter().flat_map(|instance| &instance.hooks));
    assert_eq!(hooks.iter().filter(|hook| hook.is_pending() && hook.refreshed > hook.began).count(), 30);
    Ok(())
}
