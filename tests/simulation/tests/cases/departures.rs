//! Ways of leaving.

use muster_planner::{Phase, Wait};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, GroupSpec, JobKind, JobSpec, World},
};

use crate::common::{Result, cluster, is_cordoned, is_released, populate, record, start_outage};

fn placements(world: &World) -> usize {
    (0..world.instances.len()).filter_map(|index| world.node_of(index)).map(|node| node.allocations.len()).sum()
}

/// Launches a new instance, and then has an old one leave.
fn roll(simulation: &Simulation, old: usize) -> Result {
    let new = simulation.world().launch(0, BootProfile::HEALTHY);
    assert!(simulation.run_until(mins(2), |world| world.instances[new].is_in_service())?);
    simulation.world().terminate(old);
    assert!(simulation.run_until(mins(3), |world| is_released(world, old))?);
    Ok(())
}

fn refreshing(size: usize) -> Result<Simulation> {
    let simulation = cluster(GroupSpec::adopted("web"), size)?;
    let now = simulation.world().now;
    simulation.world().groups[0].refresh = Some(now..now + mins(600));
    Ok(simulation)
}

#[test]
fn a_full_refresh_moves_each_copy_once() -> Result {
    let simulation = refreshing(6)?;
    // An idle old node is where the scheduler would most like to put a copy.
    simulation.world().run_job(JobSpec { kind: JobKind::Service(1), stops_in: secs(1), hidden: false });
    (0..6).try_for_each(|old| roll(&simulation, old))?;
    assert_eq!(placements(&simulation.world()), 2 * 7);
    Ok(())
}

#[test]
fn old_nodes_are_uncordoned_when_the_new_ones_have_no_room() -> Result {
    let simulation = refreshing(3)?;
    simulation.world().node_capacity = 2;
    simulation.world().run_job(JobSpec { kind: JobKind::Service(1), stops_in: mins(10), hidden: false });
    let new = simulation.world().launch(0, BootProfile::HEALTHY);
    assert!(simulation.run_until(mins(2), |world| world.instances[new].is_in_service())?);
    simulation.world().run_job(JobSpec { kind: JobKind::Batch(4), stops_in: secs(1), hidden: false });
    simulation.world().terminate(0);

    assert!(simulation.run_until(secs(20), |world| is_cordoned(world, 1) && is_cordoned(world, 2))?);
    assert!(simulation.run_until(secs(20), |world| !is_cordoned(world, 1) && !is_cordoned(world, 2))?);
    assert!(!simulation.run_until(mins(5), |world| is_cordoned(world, 1) || is_released(world, 0))?);
    Ok(())
}

#[test]
fn rebalance_cordons_cover_a_tenth_of_the_group_and_end() -> Result {
    let simulation = cluster(GroupSpec { on_rebalance: "cordon", ..GroupSpec::adopted("web") }, 25)?;
    (0..25).for_each(|index| simulation.world().recommend_rebalance(index));
    let cordoned = |world: &World| (0..25).filter(|&index| is_cordoned(world, index)).count();
    assert!(simulation.run_until(secs(10), |world| cordoned(world) == 2)?);
    assert!(!simulation.run_until(mins(29), |world| cordoned(world) != 2)?);
    assert!(simulation.run_until(mins(3), |world| cordoned(world) == 0)?);
    Ok(())
}

#[test]
fn an_instance_that_outlives_its_spot_warning_is_not_left_drained_in_service() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().interrupt(0);
    simulation.world().instances[0].reclaim = Some(jiff::Timestamp::MAX);
    assert!(!simulation.run_until(mins(11), |world| !world.instances[0].is_in_service())?);
    assert!(simulation.run_until(mins(4), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn a_volume_is_detached_before_system_tasks_stop_and_the_instance_goes() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 2)?;
    simulation.world().detach_takes = mins(5);
    simulation.world().run_job(JobSpec { kind: JobKind::System, stops_in: secs(1), hidden: false });
    simulation.run_until(secs(5), |_| false)?;
    simulation.world().terminate(0);
    assert!(!simulation.run_until(mins(5), |world| world.running_on(0).count() < 2)?);
    assert!(simulation.run_until(mins(2), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn a_queue_too_long_for_the_hooks_is_drained_in_time() -> Result {
    let group = GroupSpec { max_drains: Some(1), ..GroupSpec::adopted("web").with_hooks("muster", secs(30)) };
    let simulation = cluster(group, 4)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Service(4), stops_in: mins(20), hidden: false });
    for index in 0..3 {
        simulation.world().terminate(index);
        simulation.run_until(secs(10), |_| false)?;
    }
    simulation.run_until(secs(570), |_| false)?;
    let reasons =
        |world: &World| Vec::from_iter(world.table.records.members.values().map(|member| member.reason.clone()));
    assert_eq!(reasons(&simulation.world())[1..3], [Some(Wait::Queued(1)), Some(Wait::Queued(1))]);
    assert!(simulation.run_until(mins(39), |world| (0..3).all(|index| is_released(world, index)))?);
    assert!((0..3).all(|index| simulation.world().running_on(index).count() == 0));
    Ok(())
}

#[test]
fn a_node_that_cannot_be_cordoned_does_not_use_up_the_others_time() -> Result {
    let simulation = cluster(GroupSpec::adopted("web"), 3)?;
    simulation.world().instances[0].refuses_cordon = true;
    (0..2).for_each(|index| simulation.world().terminate(index));
    assert!(simulation.run_until(mins(4), |world| is_released(world, 1))?);
    assert_eq!(simulation.world().running_on(1).count(), 0);
    assert!(!is_released(&simulation.world(), 0));
    Ok(())
}

#[test]
fn a_spot_warning_drains_an_instance_that_has_no_record_yet() -> Result {
    let simulation = Simulation::new(0, false);
    start_outage(&simulation, Outage::NoSchedule, 60);
    populate(&simulation, GroupSpec::adopted("web"), 2)?;
    assert!(simulation.world().table.records.members.is_empty());
    simulation.world().interrupt(0);
    assert!(simulation.run_until(secs(5), |world| world.running_on(0).all(|task| task.ordered.is_some()))?);
    assert!(simulation.run_until(secs(110), |world| world.instances[0].deregistered)?);
    Ok(())
}

#[test]
fn an_agent_with_a_name_of_its_own_that_joins_as_its_instance_leaves_is_known_as_its_own() -> Result {
    let simulation = cluster(GroupSpec { anonymous: true, ..GroupSpec::adopted("web") }, 0)?;
    simulation.world().run_job(JobSpec { kind: JobKind::System, stops_in: secs(40), hidden: false });
    simulation.world().launch(0, BootProfile { joins_after: secs(90), ..BootProfile::HEALTHY });
    simulation.run_until(secs(80), |_| false)?;
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(5), |world| is_released(world, 0))?);
    assert_eq!(record(&simulation.world(), 0).agents.len(), 1);
    Ok(())
}

#[test]
fn a_node_that_registers_after_its_launch_was_abandoned_is_cordoned_whatever_its_tags_say() -> Result {
    let simulation =
        cluster(GroupSpec { has_wrong_role: true, balancer_delay: mins(5), ..GroupSpec::adopted("web") }, 0)?;
    simulation.world().settings.join_timeout = mins(1);
    simulation.world().launch(0, BootProfile { joins_after: mins(2), ..BootProfile::HEALTHY });
    assert!(simulation.run_until(mins(3), |world| world.node_of(0).is_some())?);
    assert_eq!(record(&simulation.world(), 0).phase, Phase::Released);
    assert!(simulation.run_until(secs(70), |world| is_cordoned(world, 0))?);
    Ok(())
}
