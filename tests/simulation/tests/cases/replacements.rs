//! Replacing healthy instances ahead of scheduled maintenance.

use std::{cell::Cell, rc::Rc};

use jiff::SignedDuration;
use muster_planner::{Service, Wait};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, GroupSpec, World},
};

use crate::common::{Result, cluster, is_cordoned, is_released, record, start_outage};

fn chosen_to_leave(world: &World) -> usize {
    world.instances[..3].iter().filter(|instance| instance.chosen.is_some()).count()
}

/// Three instances in a pool whose launches all fail.
fn with_broken_image() -> Result<Simulation> {
    let image = BootProfile { script_fails: true, ..BootProfile::HEALTHY };
    let simulation = cluster(GroupSpec { image, replaces_losses: true, ..GroupSpec::pool("web") }, 3)?;
    simulation.world().settings.join_timeout = mins(2);
    Ok(simulation)
}

#[test]
fn with_a_broken_image_only_one_instance_is_replaced() -> Result {
    let simulation = with_broken_image()?;
    (0..3).for_each(|index| simulation.world().schedule_retirement(index));
    assert!(!simulation.run_until(mins(30), |world| chosen_to_leave(world) > 1)?);
    let world = simulation.world();
    assert_eq!(chosen_to_leave(&world), 1);
    assert_eq!((0..3).filter(|&index| record(&world, index).reason == Some(Wait::LaunchesFailing)).count(), 2);
    Ok(())
}

#[test]
fn a_group_that_is_short_gives_up_none_unless_the_date_is_within_a_day() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    simulation.world().launch(0, BootProfile { joins_after: mins(5), ..BootProfile::HEALTHY });
    simulation.run_until(secs(20), |_| false)?;
    simulation.world().schedule_retirement(0);
    simulation.world().schedule_retirement_in(1, mins(23 * 60));
    assert!(!simulation.run_until(mins(4), |world| world.instances[0].chosen.is_some())?);
    assert_eq!(record(&simulation.world(), 0).reason, Some(Wait::GroupShort));
    assert!(simulation.world().instances[1].chosen.is_some());
    assert!(simulation.run_until(mins(10), |world| world.instances[0].chosen.is_some())?);
    Ok(())
}

#[test]
fn maintenance_that_is_moved_and_cancelled_before_its_turn_costs_no_instance() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    simulation.world().schedule_retirement(0);
    assert!(simulation.run_until(secs(20), |world| chosen_to_leave(world) == 1)?);
    (1..3).for_each(|index| simulation.world().schedule_retirement(index));
    simulation.run_until(secs(5), |_| false)?;
    // The cancellation names another date than the first announcement.
    simulation.world().schedule_retirement_in(1, mins(20 * 24 * 60));
    simulation.run_until(secs(5), |_| false)?;
    simulation.world().cancel_retirement(1);
    assert!(!simulation.run_until(mins(15), |world| world.instances[1].chosen.is_some())?);
    let world = simulation.world();
    assert_eq!((chosen_to_leave(&world), record(&world, 1).advice), (2, None));
    Ok(())
}

/// Instances 0 and 1 are both to be replaced, in a group that cannot launch. Instance 0 has been terminated. The first
/// call for instance 1 will get no answer, and arrive after the given time.
fn with_unanswered_termination(arrives_after: SignedDuration) -> Result<Simulation> {
    let simulation = with_broken_image()?;
    simulation.world().schedule_retirement_in(0, mins(23 * 60));
    assert!(simulation.run_until(secs(20), |world| chosen_to_leave(world) == 1)?);
    simulation.world().weather.late_call = Some(("replace i-00000001", arrives_after));
    simulation.world().schedule_retirement_in(1, mins(23 * 60));
    Ok(simulation)
}

/// Makes a change between the unanswered call and its retry, which are under a second apart.
fn before_the_retry(simulation: &Simulation, change: fn(&mut World)) {
    let once = Rc::new(Cell::new(Some(change)));
    for millis in (0..20_000).step_by(50) {
        let once = once.clone();
        simulation.later(SignedDuration::from_millis(millis), move |world| {
            if world.weather.late_call.is_none() {
                once.take().inspect(|change| change(world));
            }
        });
    }
}

#[test]
fn a_termination_is_not_tried_again_once_the_breaker_is_open() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    simulation.world().weather.late_call = Some(("replace", mins(60)));
    simulation.world().schedule_retirement(0);
    before_the_retry(&simulation, |world| {
        world.weather.spells.push((Outage::Down(Service::AutoScaling), world.now..world.now + mins(2)));
        world.set_breaker_damaged(0, true);
    });
    assert!(!simulation.run_until(mins(10), |world| chosen_to_leave(world) > 0)?);
    assert_eq!(record(&simulation.world(), 0).reason, Some(Wait::LaunchesFailing));

    simulation.world().set_breaker_damaged(0, false);
    assert!(simulation.run_until(mins(2), |world| chosen_to_leave(world) == 1)?);
    Ok(())
}

#[test]
fn an_instance_that_a_scale_in_takes_first_does_not_wait_for_the_replacement_of_another() -> Result {
    let simulation = with_unanswered_termination(secs(15))?;
    before_the_retry(&simulation, |world| world.terminate(1));
    assert!(simulation.run_until(mins(4), |world| is_released(world, 1))?);
    let world = simulation.world();
    assert!(record(&world, 1).advice.is_some_and(|request| request.has_begun()));
    assert_eq!(record(&world, 0).reason, Some(Wait::Replacement));
    Ok(())
}

#[test]
fn an_instance_waits_for_its_replacement_although_the_answer_to_its_termination_was_lost() -> Result {
    let simulation = with_unanswered_termination(secs(0))?;
    assert!(!simulation.run_until(mins(30), |world| is_released(world, 0) || is_released(world, 1))?);
    assert_eq!(record(&simulation.world(), 1).reason, Some(Wait::Replacement));
    Ok(())
}

#[test]
fn an_instance_that_a_scale_in_takes_first_does_not_wait_for_one_that_gets_a_new_root_volume() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    simulation.world().replace_root(2);
    simulation.world().weather.late_call = Some(("replace i-00000001", secs(15)));
    simulation.world().schedule_retirement_in(1, mins(23 * 60));
    before_the_retry(&simulation, |world| world.terminate(1));
    assert!(!simulation.run_until(mins(3), |world| record(world, 1).reason == Some(Wait::Replacement))?);
    let world = simulation.world();
    assert!(is_released(&world, 1) && record(&world, 1).advice.is_some_and(|request| request.has_begun()));
    Ok(())
}

#[test]
fn a_rebalance_that_lapses_as_its_instance_is_terminated_keeps_its_turn() -> Result {
    let group = GroupSpec { on_rebalance: "replace", balancer_delay: mins(2), ..GroupSpec::adopted("web") };
    let simulation = cluster(group, 3)?;
    simulation.world().settings.rebalance_hold = secs(4);
    start_outage(&simulation, Outage::Stale(Service::AutoScaling), 2);
    simulation.world().recommend_rebalance(0);
    assert!(simulation.run_until(secs(4), |world| chosen_to_leave(world) == 1)?);
    // The next event triggers a plan, whose listing may not show the termination yet.
    simulation.later(secs(2), |world| world.schedule_retirement(1));
    assert!(!simulation.run_until(secs(30), |world| chosen_to_leave(world) > 1 || record(world, 0).advice.is_none())?);
    Ok(())
}

#[test]
fn a_rebalance_cordon_stays_on_an_instance_that_has_died() -> Result {
    let simulation = cluster(GroupSpec { on_rebalance: "cordon", ..GroupSpec::adopted("web") }, 3)?;
    simulation.world().settings.rebalance_hold = mins(2);
    simulation.world().recommend_rebalance(0);
    assert!(simulation.run_until(secs(30), |world| is_cordoned(world, 0))?);
    start_outage(&simulation, Outage::Down(Service::Ec2), 5);
    simulation.world().kill(0, false);
    assert!(!simulation.run_until(mins(4), |world| !is_cordoned(world, 0))?);
    Ok(())
}
