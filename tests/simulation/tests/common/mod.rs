//! What the tests of the simulation share.

use muster_planner::{HookKind, Verdict};
use muster_simulation::{
    Simulation, Violation, mins, secs,
    world::{EndedBy, GroupSpec, JobKind, JobSpec, Nature, World},
};

pub type Result<T = ()> = std::result::Result<T, Violation>;

pub const CONTINUED: Option<EndedBy> = Some(EndedBy::Muster(Verdict::Continue));

/// A group of so many instances, on record, with a copy of a service on each.
pub fn cluster(group: GroupSpec, size: usize) -> Result<Simulation> {
    let simulation = Simulation::new(0, false);
    let group = simulation.world().create_group(group);
    (0..size).for_each(|_| _ = simulation.world().add_veteran(group, Nature::SOUND));
    simulation.run_until(secs(10), |_| false)?;
    simulation.world().run_job(JobSpec { kind: JobKind::Service(size), stops_in: secs(40), hidden: false });
    simulation.run_until(mins(2), |_| false)?;
    Ok(simulation)
}

pub fn ending(world: &World, place: usize, kind: HookKind) -> Option<EndedBy> {
    world.instances[place].hook(kind)?.end.map(|(_, by)| by)
}
