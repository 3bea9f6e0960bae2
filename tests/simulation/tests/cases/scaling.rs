//! Sizing a group to its work.

use muster_planner::{Outlook, Service};
use muster_simulation::{
    Outage, Simulation, mins, secs,
    world::{Amount, BootProfile, CapacitySpec, GroupSpec, JobKind, JobOptions, JobSpec, MachineType, World},
};

use crate::common::{Result, is_cordoned, start_outage};

fn sized() -> CapacitySpec {
    CapacitySpec { scaling: Some("on"), scale_in_after: Some(mins(5)), max: 10, ..CapacitySpec::default() }
}

/// Groups of so many instances each, whose nodes have room for four copies.
fn cluster(groups: Vec<(CapacitySpec, usize)>) -> Simulation {
    let simulation = Simulation::new(0, false);
    simulation.world().node_capacity = 4;
    for (index, (capacity, size)) in groups.into_iter().enumerate() {
        let spec = GroupSpec { capacity, replaces_losses: true, ..GroupSpec::adopted(&format!("group-{index}")) };
        let group = simulation.world().create_group(spec);
        (0..size).for_each(|_| _ = simulation.world().add_existing_instance(group, BootProfile::HEALTHY));
    }
    simulation
}

fn run(simulation: &Simulation, kind: JobKind, options: JobOptions) -> usize {
    simulation.world().run_job_with(JobSpec { kind, stops_in: secs(5), hidden: false }, options)
}

/// Has each node take one copy, before any new node can come.
fn run_one_on_each(simulation: &Simulation, kind: JobKind, options: JobOptions) -> Result<usize> {
    simulation.run_until(secs(12), |_| false)?;
    simulation.world().node_capacity = 1;
    let job = run(simulation, kind, options);
    simulation.run_until(secs(1), |_| false)?;
    simulation.world().node_capacity = 4;
    Ok(job)
}

fn alive(world: &World) -> usize {
    world.instances.iter().filter(|one| one.is_alive()).count()
}

#[test]
fn a_group_goes_from_zero_to_what_its_work_needs_and_back() -> Result {
    let simulation = cluster(vec![(sized(), 0)]);
    let job = run(&simulation, JobKind::Service(14), JobOptions::default());
    assert!(simulation.run_until(mins(8), |world| world.healthy_copies(job) == 14)?);
    simulation.run_until(mins(30), |_| false)?;
    assert_eq!(simulation.world().desired(0), 4);
    assert_eq!(simulation.world().instances.len(), 4);

    simulation.world().scale_job(job, 0);
    assert!(simulation.run_until(mins(20), |world| alive(world) == 0)?);

    // The shape is remembered, so no node is launched alone to learn it.
    simulation.world().scale_job(job, 9);
    assert!(simulation.run_until(secs(75), |world| world.desired(0) > 0)?);
    assert_eq!(simulation.world().desired(0), 3);
    Ok(())
}

#[test]
fn with_the_watch_a_group_is_raised_without_waiting_for_the_schedule() -> Result {
    let simulation = cluster(vec![(sized(), 1)]);
    simulation.world().settings.watches_demand = true;
    simulation.run_until(secs(75), |_| false)?;
    start_outage(&simulation, Outage::NoSchedule, 10);
    run(&simulation, JobKind::Service(5), JobOptions::default());
    assert!(simulation.run_until(secs(3), |world| world.desired(0) == 2)?);
    Ok(())
}

#[test]
fn work_that_no_node_could_run_launches_one_node_at_most_and_is_reported() -> Result {
    let simulation = cluster(vec![(sized(), 0)]);
    run(&simulation, JobKind::Service(3), JobOptions { size: 5, ..JobOptions::default() });
    simulation.run_until(mins(60), |_| false)?;
    let world = simulation.world();
    assert_eq!((world.instances.len(), alive(&world)), (1, 0));
    assert!(matches!(&world.table.records.backlog.work[..], [one] if matches!(one.outlook, Outlook::Unsuited(_))));
    Ok(())
}

#[test]
fn when_the_best_group_cannot_launch_another_is_tried() -> Result {
    let large = CapacitySpec { types: vec![MachineType { size: 2, weight: 1 }], ..sized() };
    let simulation = cluster(vec![(CapacitySpec { is_sold_out: true, ..sized() }, 1), (large, 1)]);
    let job = run(&simulation, JobKind::Service(16), JobOptions::default());
    assert!(simulation.run_until(secs(75), |world| world.desired(0) == 2)?);
    assert_eq!(simulation.world().desired(1), 1);
    assert!(simulation.run_until(mins(6), |world| world.healthy_copies(job) == 16)?);
    Ok(())
}

#[test]
fn a_node_with_batch_work_is_cordoned_and_goes_when_that_has_ended() -> Result {
    let simulation = cluster(vec![(sized(), 2)]);
    let options = JobOptions { runs_for: Some(mins(40)), ..JobOptions::default() };
    let job = run_one_on_each(&simulation, JobKind::Batch(2), options)?;
    assert!(simulation.run_until(mins(15), |world| is_cordoned(world, 0) || is_cordoned(world, 1))?);
    assert!(simulation.run_until(mins(40), |world| world.desired(0) < 2)?);
    assert_eq!(simulation.world().count_of(job), 0);
    Ok(())
}

#[test]
fn a_removal_that_seems_to_fail_and_lands_late_lowers_the_group_once() -> Result {
    let simulation = cluster(vec![(sized(), 2)]);
    run(&simulation, JobKind::Service(1), JobOptions::default());
    simulation.world().weather.late_call = Some(("remove i-", secs(15)));
    assert!(simulation.run_until(mins(10), |world| world.desired(0) == 1)?);
    assert!(simulation.world().weather.late_call.is_none());
    start_outage(&simulation, Outage::Stale(Service::AutoScaling), 5);
    assert!(!simulation.run_until(mins(30), |world| world.desired(0) != 1)?);
    Ok(())
}

#[test]
fn a_surge_whose_replacement_has_no_room_launches_no_node() -> Result {
    let simulation = cluster(vec![(sized(), 2)]);
    simulation.run_until(secs(10), |_| false)?;
    let options = JobOptions { size: 2, surge: true, ..JobOptions::default() };
    simulation.world().node_capacity = 2;
    let jobs = [0, 1].map(|_| run(&simulation, JobKind::Service(1), options));
    simulation.run_until(secs(20), |_| false)?;
    simulation.world().node_capacity = 4;
    let is_wrong = |world: &World| world.desired(0) > 2 || jobs.iter().any(|job| world.healthy_copies(*job) == 0);
    assert!(!simulation.run_until(mins(30), is_wrong)?);
    let world = simulation.world();
    assert_eq!((world.desired(0), world.instances.len()), (1, 2));
    Ok(())
}

#[test]
fn no_work_is_moved_that_might_use_up_another_groups_spare_room() -> Result {
    let spare = CapacitySpec { spare: Some(Amount::Nodes(1)), ..sized() };
    let simulation = cluster(vec![(sized(), 2), (spare, 0)]);
    run_one_on_each(&simulation, JobKind::Service(2), JobOptions::default())?;
    simulation.run_until(mins(60), |_| false)?;
    let world = simulation.world();
    assert_eq!((world.desired(0), world.desired(1), world.instances.len()), (2, 1, 3));
    Ok(())
}
