//! Room, health, reruns and surges.

use muster_planner::{Fate, Service, Wait};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{BootProfile, Flaw, GroupSpec, JobKind, JobOptions, JobSpec, World},
};

use crate::common::{Result, is_released, record, start_outage};

const JOB: usize = 0;

/// `size` nodes with room for one copy each, and a job that fills all of them. A drain may take 20 minutes.
fn full_cluster(size: usize, kind: fn(usize) -> JobKind, options: JobOptions) -> Result<Simulation> {
    let simulation = Simulation::new(0, false);
    simulation.world().node_capacity = 1;
    simulation.world().create_group(GroupSpec { drain_deadline: mins(20), ..GroupSpec::adopted("web") });
    (0..size).for_each(|_| _ = simulation.world().add_existing_instance(0, BootProfile::HEALTHY));
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().run_job_with(JobSpec { kind: kind(size), stops_in: secs(5), hidden: false }, options);
    simulation.run_until(mins(3), |_| false)?;
    Ok(simulation)
}

fn add_node(simulation: &Simulation) -> Result {
    let new = simulation.world().launch(0, BootProfile::HEALTHY);
    assert!(simulation.run_until(mins(2), |world| world.instances[new].is_in_service())?);
    Ok(())
}

/// A single copy that asks for a surge, on a node that has begun to leave. Its count has just been raised.
fn surging() -> Result<Simulation> {
    let simulation = full_cluster(1, JobKind::Service, JobOptions { surge: true, ..JobOptions::default() })?;
    (0..2).try_for_each(|_| add_node(&simulation))?;
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(1), |world| world.count_of(JOB) == 2)?);
    Ok(simulation)
}

/// Runs until `done`, and fails if the job is ever without a healthy copy.
fn serves_until(simulation: &Simulation, done: impl Fn(&World) -> bool) -> Result {
    assert!(simulation.run_until(mins(10), |world| done(world) || world.healthy_copies(JOB) == 0)?);
    assert_ne!(simulation.world().healthy_copies(JOB), 0);
    Ok(())
}

fn fates(world: &World, index: usize) -> Vec<Fate> {
    record(world, index).outcome.iter().flat_map(|outcome| &outcome.work).map(|one| one.fate.clone()).collect()
}

#[test]
fn nodes_that_leave_together_do_not_count_on_the_same_room() -> Result {
    let simulation = full_cluster(2, JobKind::Service, JobOptions { max_parallel: 2, ..JobOptions::default() })?;
    add_node(&simulation)?;
    (0..2).for_each(|index| simulation.world().terminate(index));
    let released = |world: &World| (0..2).filter(|&index| is_released(world, index)).count();
    assert!(!simulation.run_until(mins(10), |world| released(world) == 2)?);
    assert_eq!(released(&simulation.world()), 1);
    assert_eq!(simulation.world().healthy_copies(JOB), 2);

    add_node(&simulation)?;
    serves_until(&simulation, |world| released(world) == 2)
}

#[test]
fn waiting_for_room_uses_up_the_deadline() -> Result {
    let simulation = full_cluster(2, JobKind::Service, JobOptions::default())?;
    simulation.world().terminate(0);
    assert!(!simulation.run_until(mins(19), |world| world.healthy_copies(JOB) < 2)?);
    assert!(matches!(record(&simulation.world(), 0).reason, Some(Wait::NoRoom(_))));
    assert!(simulation.run_until(mins(2), |world| is_released(world, 0) && fates(world, 0) == [Fate::Unplaced])?);
    Ok(())
}

#[test]
fn a_pause_does_not_use_up_the_deadline() -> Result {
    let simulation = full_cluster(2, JobKind::Service, JobOptions::default())?;
    simulation.world().terminate(0);
    simulation.run_until(mins(1), |_| false)?;
    simulation.world().set_paused(true);
    simulation.run_until(mins(30), |_| false)?;
    simulation.world().set_paused(false);
    assert!(!simulation.run_until(mins(17), |world| world.healthy_copies(JOB) < 2)?);
    assert!(simulation.run_until(mins(5), |world| is_released(world, 0))?);
    Ok(())
}

#[test]
fn a_cluster_that_is_scaled_to_zero_waits_for_no_room() -> Result {
    let simulation = full_cluster(3, JobKind::Service, JobOptions::default())?;
    simulation.world().scale_to_zero(0);
    (0..3).for_each(|index| simulation.world().terminate(index));
    assert!(simulation.run_until(mins(2), |world| (0..3).all(|index| is_released(world, index)))?);
    Ok(())
}

#[test]
fn a_failing_replacement_holds_the_next_copy() -> Result {
    for flaw in [Flaw::Hang, Flaw::Crash] {
        let simulation = full_cluster(2, JobKind::Service, JobOptions::default())?;
        (0..2).try_for_each(|_| add_node(&simulation))?;
        simulation.world().set_flaw(JOB, Some(flaw));
        (0..2).for_each(|index| simulation.world().terminate(index));
        assert!(!simulation.run_until(mins(19), |world| world.healthy_copies(JOB) == 0)?);
        assert!((0..2).any(|index| matches!(record(&simulation.world(), index).reason, Some(Wait::CopyFailing(_)))));
    }
    Ok(())
}

#[test]
fn batch_work_is_run_again_also_if_muster_was_away_at_the_deadline() -> Result {
    let simulation = full_cluster(1, JobKind::Batch, JobOptions::default())?;
    add_node(&simulation)?;
    simulation.world().terminate(0);
    simulation.run_until(mins(18), |_| false)?;
    start_outage(&simulation, Outage::Down(Service::Table), 4);
    assert!(!simulation.run_until(mins(3), |world| world.running_on(1).count() > 0)?);
    assert_eq!(simulation.world().running_on(0).count(), 0);
    assert!(simulation.run_until(mins(4), |world| fates(world, 0) == [Fate::Rerun])?);
    assert_eq!(simulation.world().running_on(1).count(), 1);
    Ok(())
}

#[test]
fn a_surge_leaves_no_gap_and_restores_the_count() -> Result {
    let simulation = surging()?;
    serves_until(&simulation, |world| is_released(world, 0) && world.table.records.surges.is_empty())?;
    assert_eq!(simulation.world().count_of(JOB), 1);
    assert_eq!(fates(&simulation.world(), 0), [Fate::Moved]);
    Ok(())
}

#[test]
fn a_pause_restores_the_count() -> Result {
    let simulation = surging()?;
    simulation.world().set_paused(true);
    serves_until(&simulation, |world| world.count_of(JOB) == 1)?;
    assert!(!is_released(&simulation.world(), 0));
    Ok(())
}

#[test]
fn the_count_is_restored_after_a_spot_warning() -> Result {
    let simulation = surging()?;
    simulation.world().interrupt(0);
    assert!(simulation.run_until(mins(5), |world| world.count_of(JOB) == 1 && world.healthy_copies(JOB) == 1)?);
    Ok(())
}

#[test]
fn a_deployment_that_preserves_the_raised_count_does_not_keep_it() -> Result {
    let simulation = surging()?;
    simulation.world().deploy_job(JOB, true);
    serves_until(&simulation, |world| is_released(world, 0) && world.count_of(JOB) == 1)
}

#[test]
fn a_single_copy_whose_replacement_fails_is_not_recorded_as_moved() -> Result {
    let simulation = full_cluster(1, JobKind::Service, JobOptions::default())?;
    add_node(&simulation)?;
    simulation.world().set_flaw(JOB, Some(Flaw::Hang));
    simulation.world().terminate(0);
    assert!(simulation.run_until(mins(4), |world| fates(world, 0) == [Fate::StayedDown])?);
    Ok(())
}

#[test]
fn more_batch_work_than_a_record_can_name_is_all_run_again() -> Result {
    let simulation = full_cluster(1, |_| JobKind::Batch(500), JobOptions { size: 0, ..JobOptions::default() })?;
    add_node(&simulation)?;
    simulation.world().terminate(0);
    simulation.run_until(mins(18), |_| false)?;
    start_outage(&simulation, Outage::Down(Service::Table), 4);
    assert!(simulation.run_until(mins(15), |world| world.running_on(1).count() == 500)?);
    Ok(())
}
