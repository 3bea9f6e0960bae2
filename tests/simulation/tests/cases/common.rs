//! What the cases share.

use muster_planner::{HookKind, Member, Verdict};
use muster_simulation::{
    Simulation, Trouble, Violation, mins, secs,
    world::{EndedBy, GroupSpec, JobKind, JobSpec, Nature, World},
};

pub type Result<T = ()> = std::result::Result<T, Violation>;

pub const CONTINUED: Option<EndedBy> = Some(EndedBy::Muster(Verdict::Continue));

/// A group of so many instances, on record, with a copy of a service on each.
pub fn cluster(group: GroupSpec, size: usize) -> Result<Simulation> {
    let simulation = Simulation::new(0, false);
    populate(&simulation, group, size)?;
    Ok(simulation)
}

/// Adds such a group to a simulation.
pub fn populate(simulation: &Simulation, group: GroupSpec, size: usize) -> Result {
    let group = simulation.world().create_group(group);
    (0..size).for_each(|_| _ = simulation.world().add_veteran(group, Nature::SOUND));
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Service(size), stops_in: secs(40), hidden: false });
    simulation.run_until(mins(3), |_| false).map(drop)
}

pub fn bring(simulation: &Simulation, trouble: Trouble, minutes: i64) {
    let mut world = simulation.world();
    let now = world.now;
    world.weather.spells.push((trouble, now..now + mins(minutes)));
}

pub fn ending(world: &World, place: usize, kind: HookKind) -> Option<EndedBy> {
    world.instances[place].hook(kind)?.end.map(|(_, by)| by)
}

pub fn is_released(world: &World, place: usize) -> bool {
    ending(world, place, HookKind::Terminate) == CONTINUED
}

pub fn is_cordoned(world: &World, place: usize) -> bool {
    world.node_of(place).is_some_and(|node| node.listed.cordoned)
}

pub fn record(world: &World, place: usize) -> &Member {
    &world.table.records.members[&world.instances[place].id]
}
