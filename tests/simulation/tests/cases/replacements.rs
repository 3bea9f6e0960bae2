//! Giving up healthy instances ahead of scheduled maintenance.

use muster_planner::Wait;
use muster_simulation::{
    Simulation, mins, secs,
    world::{GroupSpec, Nature, World},
};

use crate::common::{Result, cluster, record};

fn given_up(world: &World) -> usize {
    world.instances[..3].iter().filter(|instance| instance.chosen.is_some()).count()
}

/// Three instances in a pool whose launches all fail.
fn with_broken_image() -> Result<Simulation> {
    let image = Nature { script_fails: true, ..Nature::SOUND };
    let simulation = cluster(GroupSpec { image, replaces_losses: true, ..GroupSpec::pool("web") }, 3)?;
    simulation.world().settings.join_timeout = mins(2);
    Ok(simulation)
}

#[test]
fn with_a_broken_image_only_one_instance_is_given_up() -> Result {
    let simulation = with_broken_image()?;
    (0..3).for_each(|place| simulation.world().schedule_retirement(place));
    assert!(!simulation.run_until(mins(30), |world| given_up(world) > 1)?);
    let world = simulation.world();
    assert_eq!(given_up(&world), 1);
    assert_eq!((0..3).filter(|&place| record(&world, place).reason == Some(Wait::LaunchesFailing)).count(), 2);
    Ok(())
}

#[test]
fn a_group_that_is_short_gives_up_none_unless_the_date_is_within_a_day() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    simulation.world().launch(0, Nature { joins_after: mins(5), ..Nature::SOUND });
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
    assert!(simulation.run_until(secs(20), |world| given_up(world) == 1)?);
    (1..3).for_each(|place| simulation.world().schedule_retirement(place));
    simulation.run_until(secs(5), |_| false)?;
    // The cancellation names another date than the first announcement.
    simulation.world().schedule_retirement_in(1, mins(20 * 24 * 60));
    simulation.run_until(secs(5), |_| false)?;
    simulation.world().cancel_retirement(1);
    assert!(!simulation.run_until(mins(15), |world| world.instances[1].chosen.is_some())?);
    let world = simulation.world();
    assert_eq!((given_up(&world), record(&world, 1).advice), (2, None));
    Ok(())
}
