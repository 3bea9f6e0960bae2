//! What a scenario has in addition if Muster sizes, repairs or rolls its groups: the tags, and the events that call
//! for those.

use jiff::SignedDuration;

use crate::{
    Simulation, mins,
    random_events::{pick, random_profile},
    rng::Rng,
    scenario::random_job,
    secs,
    time::START,
    world::{Amount, BootProfile, CapacitySpec, GroupSpec, JobKind, JobOptions, MachineType, World},
};

const CLASSES: [&str; 3] = ["general", "general", "special"];

/// Gives a group of Nomad clients random capacity tags, zones and types.
pub fn tag(rng: &mut Rng, group: GroupSpec) -> GroupSpec {
    use Amount::{Nodes, Percent};
    if !group.says_it_takes_work() {
        return group;
    }
    let (double, weighted) = (MachineType { size: 2, weight: 1 }, MachineType { size: 2, weight: 2 });
    let usual = MachineType::USUAL;
    let opens = START + mins(rng.one_of([0, 3, 8]));
    let capacity = CapacitySpec {
        scaling: rng.one_of([Some("on"), Some("on"), Some("on"), Some("on"), Some("observe"), None]),
        spare: rng.one_of([None, None, None, None, Some(Nodes(1)), Some(Percent(20))]),
        scale_in_after: Some(secs(rng.one_of([0, 60, 180]))),
        repair_after: rng.one_of([None, Some(30), Some(120)]).map(secs),
        replaces_drift: rng.chance(0.5),
        budget: rng.one_of([None, None, None, Some(Nodes(2)), Some(Percent(50)), Some(Nodes(0))]),
        window: rng.chance(0.15).then(|| opens..opens + mins(rng.one_of([4, 30]))),
        max: rng.one_of([4, 8, 12]),
        zones: rng.one_of([1, 1, 2, 3]),
        types: rng.one_of([&[usual][..], &[usual], &[usual], &[double], &[usual, double], &[usual, weighted]]).to_vec(),
        class: rng.one_of(CLASSES),
        is_sold_out: false,
    };
    GroupSpec { capacity, least: rng.one_of([0, 0, 0, 1]), ..group }
}

/// Draws one event, and schedules it to begin after `delay`.
pub fn schedule(simulation: &Simulation, delay: SignedDuration) {
    let (kind, lasts, group) = {
        let world = &mut *simulation.world();
        (world.rng.count(0..=13), world.rng.secs(10..=400), world.any_group())
    };
    match kind {
        0..=4 => simulation.later(delay, submit_job),
        5..=7 => simulation.later(delay, |world| {
            let services = (0..world.nomad.jobs.len()).filter(|job| world.nomad.jobs[*job].is_service());
            let (job, count) = (world.rng.pick(services), world.rng.one_of([0, 1, 2, 2, 6]));
            job.into_iter().for_each(|job| world.scale_job(job, count));
        }),
        8 | 9 => {
            simulation.later(delay, move |world| {
                let forgotten_after = BootProfile::HEALTHY.forgotten_after;
                let profile = BootProfile { forgotten_after, ..random_profile(&mut world.rng, 0.3) };
                world.publish_image(group, profile);
            });
            if kind == 9 {
                simulation.later(delay + secs(1), move |world| world.order_roll(group, false));
            }
        }
        10 => simulation.later(delay, move |world| {
            let cancels = world.rng.chance(0.5);
            world.order_roll(group, cancels);
        }),
        11 => simulation.later(delay, move |world| {
            for _ in 0..world.rng.one_of([1, 1, 3]) {
                pick(world, |one| one.is_in_service()).into_iter().for_each(|index| world.cut_off(index, lasts * 2));
            }
        }),
        12 => {
            simulation.later(delay, move |world| world.groups[group].capacity.is_sold_out = true);
            simulation.later(delay + lasts, move |world| world.groups[group].capacity.is_sold_out = false);
        }
        _ => simulation.later(delay, move |world| {
            world.groups[group].capacity.scaling.iter_mut().for_each(|mode| *mode = "off");
        }),
    }
}

fn submit_job(world: &mut World) {
    let (spec, options) = random_job(world);
    let rng = &mut world.rng;
    let is_batch = matches!(spec.kind, JobKind::Batch(_));
    let options = JobOptions {
        size: if rng.chance(0.05) { 100 } else { options.size },
        runs_for: (is_batch && rng.chance(0.8)).then(|| rng.secs(20..=400)),
        do_not_disrupt: rng.one_of([None, None, None, None, Some(mins(5)), Some(SignedDuration::MAX)]),
        // Nomad's own drain does not say where a copy goes, so it may use up the only node that suits another.
        class: (world.may_stop_allocations && rng.chance(0.25)).then(|| rng.one_of(CLASSES)),
        ..options
    };
    if spec.kind != JobKind::System {
        world.run_job_with(spec, options);
    }
}
