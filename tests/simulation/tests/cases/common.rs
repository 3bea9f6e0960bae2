//! What the cases share.

use muster_planner::{HookKind, Member, Verdict};
use muster_simulation::{
    Outage, Simulation, Violation, mins, secs,
    world::{BootProfile, EndedBy, GroupSpec, JobKind, JobSpec, World},
};

pub type Result<T = ()> = std::result::Result<T, Violation>;

pub const CONTINUED: Option<EndedBy> = Some(EndedBy::Muster(Verdict::Continue));

/// A group of `size` instances that Muster has on record, with a copy of a service on each.
pub fn cluster(group: GroupSpec, size: usize) -> Result<Simulation> {
    let simulation = Simulation::new(0, false);
    populate(&simulation, group, size)?;
    Ok(simulation)
}

/// Adds such a group to a simulation.
pub fn populate(simulation: &Simulation, group: GroupSpec, size: usize) -> Result {
    let group = simulation.world().create_group(group);
    (0..size).for_each(|_| _ = simulation.world().add_existing_instance(group, BootProfile::HEALTHY));
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Service(size), stops_in: secs(40), hidden: false });
    simulation.run_until(mins(3), |_| false).map(drop)
}

pub fn start_outage(simulation: &Simulation, outage: Outage, minutes: i64) {
    let mut world = simulation.world();
    let now = world.now;
    world.weather.spells.push((outage, now..now + mins(minutes)));
}

pub fn ending(world: &World, index: usize, kind: HookKind) -> Option<EndedBy> {
    world.instances[index].hook(kind)?.end.map(|(_, by)| by)
}

pub fn is_released(world: &World, index: usize) -> bool {
    ending(world, index, HookKind::Terminate) == CONTINUED
}

pub fn is_cordoned(world: &World, index: usize) -> bool {
    world.node_of(index).is_some_and(|node| node.listed.cordoned)
}

pub fn record(world: &World, index: usize) -> &Member {
    &world.table.records.members[&world.instances[index].id]
}
