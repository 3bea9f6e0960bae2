//! Repairing the nodes that are down, and rolling outdated instances.

use muster_planner::{RollStatus, RollStop};
use muster_simulation::{
    Simulation, mins,
    world::{Amount, BootProfile, CapacitySpec, GroupSpec, World},
};

use crate::common::{Result, cluster};

fn five(capacity: CapacitySpec) -> Result<Simulation> {
    cluster(GroupSpec { capacity, replaces_losses: true, ..GroupSpec::pool("web") }, 5)
}

fn chosen(world: &World) -> usize {
    world.instances[..5].iter().filter(|one| one.chosen.is_some()).count()
}

fn roll_status(world: &World) -> Option<RollStatus> {
    Some(world.table.records.groups.values().next()?.roll.as_ref()?.status.clone())
}

#[test]
fn a_node_that_stays_down_is_replaced_unless_more_than_a_fifth_are() -> Result {
    let simulation = five(CapacitySpec { repair_after: Some(mins(10)), ..CapacitySpec::default() })?;
    simulation.world().cut_off(0, mins(600));
    simulation.world().cut_off(1, mins(30));
    assert!(!simulation.run_until(mins(29), |world| chosen(world) > 0)?);
    assert!(simulation.run_until(mins(5), |world| world.instances[0].chosen.is_some())?);
    simulation.run_until(mins(10), |_| false)?;
    let world = simulation.world();
    assert_eq!((chosen(&world), world.desired(0)), (1, 5));
    Ok(())
}

#[test]
fn a_new_image_is_rolled_through_the_group_with_the_service_up() -> Result {
    let simulation =
        five(CapacitySpec { replaces_drift: true, budget: Some(Amount::Nodes(2)), ..CapacitySpec::default() })?;
    simulation.world().publish_image(0, BootProfile::HEALTHY);
    assert!(
        simulation
            .run_until(mins(60), |world| world.healthy_copies(0) < 4 || roll_status(world) == Some(RollStatus::Done))?
    );
    let world = simulation.world();
    assert_eq!((roll_status(&world), chosen(&world), world.instances.len()), (Some(RollStatus::Done), 5, 10));
    Ok(())
}

#[test]
fn a_bad_image_costs_one_instance_and_a_good_one_then_starts_the_roll_again() -> Result {
    let simulation =
        five(CapacitySpec { replaces_drift: true, budget: Some(Amount::Nodes(3)), ..CapacitySpec::default() })?;
    simulation.world().publish_image(0, BootProfile { script_fails: true, ..BootProfile::HEALTHY });
    let has_stopped =
        |world: &World| matches!(roll_status(world), Some(RollStatus::Stopped(RollStop::LaunchFailed(_))));
    assert!(simulation.run_until(mins(10), has_stopped)?);
    assert_eq!(chosen(&simulation.world()), 1);

    simulation.world().publish_image(0, BootProfile::HEALTHY);
    assert!(simulation.run_until(mins(90), |world| roll_status(world) == Some(RollStatus::Done))?);
    assert_eq!(chosen(&simulation.world()), 5);
    Ok(())
}

#[test]
fn a_cancelled_roll_replaces_no_further_instance() -> Result {
    let simulation = five(CapacitySpec::default())?;
    simulation.world().publish_image(0, BootProfile::HEALTHY);
    assert!(!simulation.run_until(mins(10), |world| chosen(world) > 0)?);
    simulation.world().order_roll(0, false);
    assert!(simulation.run_until(mins(20), |world| chosen(world) == 2)?);
    simulation.world().order_roll(0, true);
    assert!(!simulation.run_until(mins(30), |world| chosen(world) > 2)?);
    assert_eq!(roll_status(&simulation.world()), Some(RollStatus::Cancelled));
    Ok(())
}
