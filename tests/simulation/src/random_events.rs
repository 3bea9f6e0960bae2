//! The random events that hit a cluster during a scenario's fault period.

use std::rc::Rc;

use jiff::SignedDuration;

use crate::{
    Simulation,
    rng::Rng,
    secs,
    time::START,
    world::{BootProfile, Flaw, HookRun, Instance, World},
};

/// Turns something on or off.
type Switch = Rc<dyn Fn(&mut World, bool)>;

/// Draws one event, and schedules it to begin after `delay`.
pub fn schedule(simulation: &Simulation, delay: SignedDuration) {
    let (kind, lasts) = {
        let rng = &mut simulation.world().rng;
        (rng.count(0..=46), rng.secs(10..=240))
    };
    let any_group = || simulation.world().any_group();
    let for_a_while = |set: Switch| {
        let end = set.clone();
        simulation.later(delay, move |world| set(world, true));
        simulation.later(delay + lasts, move |world| end(world, false));
    };
    match kind {
        0 => for_a_while(Rc::new(World::set_paused)),
        1 => {
            let group = any_group();
            match simulation.world().rng.chance(0.5) {
                true => for_a_while(Rc::new(move |world, is_bad| world.set_bad_role(group, is_bad))),
                false => for_a_while(Rc::new(move |world, is_bad| world.set_breaker_damaged(group, is_bad))),
            }
        }
        2 => {
            let Some(last) = simulation.world().instances.len().checked_sub(1) else { return };
            let index = simulation.world().rng.count(0..=last);
            for_a_while(Rc::new(move |world, is_bad| world.set_record_damaged(index, is_bad)));
        }
        3 | 4 => {
            // A node is cut off for long enough to be collected, and may leave meanwhile.
            let (collected, nodes_too) = (delay + secs(25) + lasts / 4, kind == 4);
            simulation.later(delay, move |world| disconnect_and_terminate(world, lasts + secs(30)));
            simulation.later(collected, move |world| world.collect_garbage(nodes_too));
        }
        5 => {
            simulation.later(delay, retire_many);
            simulation.later(delay + lasts / 4, |world| {
                let cancelled: Vec<_> = (0..world.instances.len()).filter(|_| world.rng.chance(0.5)).collect();
                cancelled.into_iter().for_each(|index| world.cancel_retirement(index));
            });
        }
        6 => simulation.later(delay, |world| {
            let group = world.any_group();
            // How soon EC2 forgets an instance does not depend on its image.
            let forgotten_after = BootProfile::HEALTHY.forgotten_after;
            world.groups[group].image = BootProfile { forgotten_after, ..random_profile(&mut world.rng, 1.0) };
            retire_many(world);
        }),
        7 => simulation.later(delay, |world| {
            let by = world.rng.secs(30..=300);
            let leaves = |one: &Instance| one.is_alive() && one.chosen.is_some();
            pick(world, leaves).into_iter().for_each(|index| world.extend(index, by));
        }),
        8 => simulation.later(delay, |world| {
            pick(world, is_staying_in_service).into_iter().for_each(|one| world.ask_to_replace(one))
        }),
        9 => simulation.later(delay, |world| (0..world.instances.len()).for_each(|index| world.fail_batch_work(index))),
        10..=12 => {
            let flaw = simulation.world().rng.one_of([Flaw::Hang, Flaw::Crash]);
            let jobs = 0..simulation.world().nomad.jobs.len();
            for_a_while(Rc::new(move |world, is_bad| {
                jobs.clone().for_each(|job| world.set_flaw(job, is_bad.then_some(flaw)))
            }));
            simulation.later(delay, terminate_any);
        }
        13..=16 => {
            // A job's owner changes it while a node of its leaves.
            simulation.later(delay, terminate_any);
            simulation.later(delay + lasts / 10, change_services);
        }
        _ => simulation.later(delay, random_event),
    }
}

pub fn pick(world: &mut World, fits: fn(&Instance) -> bool) -> Option<usize> {
    world.rng.pick((0..world.instances.len()).filter(|&index| fits(&world.instances[index])))
}

fn is_staying_in_service(instance: &Instance) -> bool {
    instance.is_staying() && instance.is_in_service()
}

fn terminate_any(world: &mut World) {
    pick(world, is_staying_in_service).into_iter().for_each(|index| world.terminate(index));
}

fn change_services(world: &mut World) {
    for job in 0..world.nomad.jobs.len() {
        let (scales, count, preserves_count) = (world.rng.chance(0.5), world.rng.count(1..=3), world.rng.chance(0.5));
        match world.nomad.jobs[job].is_service() {
            true if scales => world.scale_job(job, count),
            true => world.deploy_job(job, preserves_count),
            false => {}
        }
    }
}

fn disconnect_and_terminate(world: &mut World, duration: SignedDuration) {
    let Some(index) = pick(world, is_staying_in_service) else { return };
    world.cut_off(index, duration);
    world.instances[index].doomed = Some(world.now + world.rng.secs(0..=duration.as_secs() + 30));
}

/// Schedules maintenance for about half of the instances, or six of many.
fn retire_many(world: &mut World) {
    for index in 0..world.instances.len() {
        if is_staying_in_service(&world.instances[index])
            && world.rng.chance(0.5f64.min(6.0 / world.instances.len() as f64))
        {
            world.schedule_retirement(index);
        }
    }
}

/// Draws a boot profile, which has a flaw with the given probability.
pub fn random_profile(rng: &mut Rng, odds_of_flaw: f64) -> BootProfile {
    let mut profile = BootProfile {
        shown_after: secs(rng.one_of([0, 0, 5, 60])),
        forgotten_after: secs(if rng.chance(0.05) { 0 } else { 3600 }),
        ssm_after: rng.secs(0..=40),
        script_takes: rng.secs(1..=30),
        script_fails: false,
        joins_after: rng.secs(1..=40),
    };
    if rng.chance(odds_of_flaw) {
        // About as long as a timeout, so that the step succeeds just as Muster gives up on it.
        let too_long = if rng.chance(0.5) { BootProfile::NEVER } else { rng.secs(100..=220) };
        match rng.count(0..=4) {
            0 => profile.ssm_after = too_long,
            1 => profile.script_takes = too_long,
            2 => profile.script_fails = true,
            _ => profile.joins_after = too_long,
        }
    }
    profile
}

fn random_event(world: &mut World) {
    let parked_for = if world.rng.chance(0.25) { BootProfile::NEVER } else { world.rng.secs(30..=300) };
    let client = pick(world, is_staying_in_service).filter(|&index| world.group_of(index).councils.is_empty());
    match world.rng.count(0..=21) {
        0..=2 => {
            let (group, odds_of_flaw) = (world.any_group(), world.rng.one_of([0.0, 0.2, 0.9]));
            for _ in 0..world.rng.count(1..=3) {
                let profile = random_profile(&mut world.rng, odds_of_flaw);
                world.launch(group, profile);
            }
        }
        3..=6 => {
            for _ in 0..world.rng.count(1..=3.max(world.instances.len() / 4)) {
                pick(world, Instance::is_staying).into_iter().for_each(|index| world.terminate(index));
            }
        }
        7 => {
            // An instance dies, and its address is at once reused by a new instance of any group.
            let Some(index) = pick(world, Instance::is_alive) else { return };
            let (hook, group) = (world.rng.chance(0.5), world.any_group());
            world.kill(index, hook);
            let profile = random_profile(&mut world.rng, 0.2);
            world.launch(group, profile);
        }
        8 => {
            let duration = world.rng.secs(10..=240);
            pick(world, Instance::is_alive).into_iter().for_each(|index| world.cut_off(index, duration));
        }
        9 => pick(world, |one| one.is_alive() && one.reclaim.is_none())
            .into_iter()
            .for_each(|index| world.interrupt(index)),
        10 => (0..world.groups.len()).for_each(|group| world.change_recipe(group)),
        11 => {
            let (group, profile) = (world.any_group(), random_profile(&mut world.rng, 0.2));
            if world.groups[group].councils.is_empty() {
                world.launch_warm(group, profile, parked_for);
            }
        }
        12 => client.into_iter().for_each(|index| world.park(index, parked_for)),
        13 => client.into_iter().for_each(|index| world.stand_by(index, parked_for)),
        14 => pick(world, is_staying_in_service).into_iter().for_each(|index| world.replace_root(index)),
        15 => pick(world, Instance::is_parked).into_iter().for_each(|index| world.terminate(index)),
        16 => (0..2.max(world.instances.len() / 5)).for_each(|_| {
            pick(world, is_staying_in_service).into_iter().for_each(|index| world.recommend_rebalance(index))
        }),
        17 => pick(world, is_staying_in_service).into_iter().for_each(|index| world.schedule_retirement(index)),
        18 => client.into_iter().for_each(|index| refresh(world, index)),
        19 => client.into_iter().for_each(|index| operator_cordon(world, index)),
        20 => {
            let Some(group) = world.groups.iter().position(|group| !group.councils.is_empty()) else { return };
            if world.rng.chance(0.1) {
                world.scale_to_zero(group);
            }
            for index in 0..world.instances.len() {
                if world.instances[index].group == group && world.instances[index].is_staying() {
                    world.terminate(index);
                }
            }
        }
        _ => {
            let Some(index) = pick(world, |instance| instance.hooks.iter().any(HookRun::is_pending)) else { return };
            let at = world.now + world.rng.secs(0..=240);
            world.instances[index].hooks.iter_mut().for_each(|hook| hook.others_answer = Some(at));
        }
    }
}

/// Begins an instance refresh that launches before it terminates, and is cancelled after replacing this one instance.
fn refresh(world: &mut World, index: usize) {
    let (now, group) = (world.now, world.instances[index].group);
    if world.groups[group].refresh.is_none() {
        world.groups[group].refresh = Some(now..now + world.rng.secs(60..=300));
        world.launch(group, BootProfile::HEALTHY);
        world.instances[index].doomed = Some(now + world.rng.secs(30..=120));
    }
}

/// An operator cordons a node, or an autoscaler drains one and then scales in. Nomad does not record who made a cordon,
/// so this avoids any node that Muster has, or has just had, its own reason to cordon.
fn operator_cordon(world: &mut World, index: usize) {
    let instance = &world.instances[index];
    let spec = world.group_of(index);
    let may_scale_in = spec.capacity.scale_in_after.is_some_and(|after| world.now + secs(30) > START + after);
    let is_contested = spec.refresh.is_some()
        || may_scale_in
        || world.may_roll(instance.group)
        || instance.rebalanced.or(instance.returned).is_some()
        || !instance.is_healthy();
    if is_contested || world.node_of(index).is_none_or(|node| node.listed.cordoned) {
        return;
    }
    let within = world.rng.one_of([None, Some(0), Some(60), Some(400)]).map(secs);
    world.take_over_node(index, within);
    if within.is_some() {
        world.instances[index].doomed = Some(world.now + world.rng.secs(0..=60));
    }
}
