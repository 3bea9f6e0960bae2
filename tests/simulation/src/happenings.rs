//! What happens to a cluster during a story's stormy minutes.

use std::rc::Rc;

use jiff::SignedDuration;

use crate::{
    Simulation,
    dice::Dice,
    secs,
    world::{HookRun, Instance, Nature, World},
};

/// Turns something on or off.
type Switch = Rc<dyn Fn(&mut World, bool)>;

/// Draws one happening, and has it begin after `delay`.
pub fn schedule(simulation: &Simulation, delay: SignedDuration) {
    let (kind, lasts) = {
        let dice = &mut simulation.world().dice;
        (dice.count(0..=39), dice.secs(10..=240))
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
            match simulation.world().dice.chance(0.5) {
                true => for_a_while(Rc::new(move |world, is_bad| world.set_bad_role(group, is_bad))),
                false => for_a_while(Rc::new(move |world, is_bad| world.set_breaker_damaged(group, is_bad))),
            }
        }
        2 => {
            let last = simulation.world().instances.len() - 1;
            let place = simulation.world().dice.count(0..=last);
            for_a_while(Rc::new(move |world, is_bad| world.set_record_damaged(place, is_bad)));
        }
        3 | 4 => {
            // A node is cut off for long enough to be collected, and may leave meanwhile.
            let (collected, nodes_too) = (delay + secs(25) + lasts / 4, kind == 4);
            simulation.later(delay, move |world| go_silent(world, lasts + secs(30)));
            simulation.later(collected, move |world| world.collect_garbage(nodes_too));
        }
        5 => {
            simulation.later(delay, retire_many);
            simulation.later(delay + lasts / 4, |world| {
                let cancelled: Vec<_> = (0..world.instances.len()).filter(|_| world.dice.chance(0.5)).collect();
                cancelled.into_iter().for_each(|place| world.cancel_retirement(place));
            });
        }
        6 => simulation.later(delay, |world| {
            let group = world.any_group();
            // How soon EC2 forgets an instance does not depend on its image.
            let forgotten_after = Nature::SOUND.forgotten_after;
            world.groups[group].image = Nature { forgotten_after, ..nature(&mut world.dice, 1.0) };
            retire_many(world);
        }),
        7 => simulation.later(delay, |world| {
            let by = world.dice.secs(30..=300);
            let leaves = |one: &Instance| one.is_alive() && one.chosen.is_some();
            pick(world, leaves).into_iter().for_each(|place| world.extend(place, by));
        }),
        8 => simulation.later(delay, |world| pick(world, serves).into_iter().for_each(|one| world.ask_to_replace(one))),
        9 => simulation.later(delay, |world| (0..world.instances.len()).for_each(|place| world.fail_batch_work(place))),
        _ => simulation.later(delay, happen),
    }
}

fn pick(world: &mut World, fits: fn(&Instance) -> bool) -> Option<usize> {
    world.dice.pick((0..world.instances.len()).filter(|&place| fits(&world.instances[place])))
}

fn serves(instance: &Instance) -> bool {
    instance.is_staying() && instance.is_in_service()
}

fn go_silent(world: &mut World, duration: SignedDuration) {
    let Some(place) = pick(world, serves) else { return };
    world.cut_off(place, duration);
    world.instances[place].doomed = Some(world.now + world.dice.secs(0..=duration.as_secs() + 30));
}

/// Schedules maintenance for about half of the instances, or six of many.
fn retire_many(world: &mut World) {
    for place in 0..world.instances.len() {
        if serves(&world.instances[place]) && world.dice.chance(0.5f64.min(6.0 / world.instances.len() as f64)) {
            world.schedule_retirement(place);
        }
    }
}

/// Draws how an instance comes up.
pub fn nature(dice: &mut Dice, odds_of_flaw: f64) -> Nature {
    let mut nature = Nature {
        shown_after: secs(dice.one_of([0, 0, 5, 60])),
        forgotten_after: secs(if dice.chance(0.05) { 0 } else { 3600 }),
        ssm_after: dice.secs(0..=40),
        script_takes: dice.secs(1..=30),
        script_fails: false,
        joins_after: dice.secs(1..=40),
    };
    if dice.chance(odds_of_flaw) {
        // About as long as a timeout, so that it comes good just as it is given up.
        let too_long = if dice.chance(0.5) { Nature::NEVER } else { dice.secs(100..=220) };
        match dice.count(0..=4) {
            0 => nature.ssm_after = too_long,
            1 => nature.script_takes = too_long,
            2 => nature.script_fails = true,
            _ => nature.joins_after = too_long,
        }
    }
    nature
}

fn happen(world: &mut World) {
    let rest = if world.dice.chance(0.25) { Nature::NEVER } else { world.dice.secs(30..=300) };
    let client = pick(world, serves).filter(|&place| world.group_of(place).councils.is_empty());
    match world.dice.count(0..=21) {
        0..=2 => {
            let (group, odds_of_flaw) = (world.any_group(), world.dice.one_of([0.0, 0.2, 0.9]));
            for _ in 0..world.dice.count(1..=3) {
                let nature = nature(&mut world.dice, odds_of_flaw);
                world.launch(group, nature);
            }
        }
        3..=6 => {
            for _ in 0..world.dice.count(1..=3.max(world.instances.len() / 4)) {
                pick(world, Instance::is_staying).into_iter().for_each(|place| world.terminate(place));
            }
        }
        7 => {
            // Its address goes straight to another, of any group.
            let Some(place) = pick(world, Instance::is_alive) else { return };
            let (hook, group) = (world.dice.chance(0.5), world.any_group());
            world.kill(place, hook);
            let nature = nature(&mut world.dice, 0.2);
            world.launch(group, nature);
        }
        8 => {
            let duration = world.dice.secs(10..=240);
            pick(world, Instance::is_alive).into_iter().for_each(|place| world.cut_off(place, duration));
        }
        9 => pick(world, |one| one.is_alive() && one.reclaim.is_none())
            .into_iter()
            .for_each(|place| world.interrupt(place)),
        10 => (0..world.groups.len()).for_each(|group| world.change_recipe(group)),
        11 => {
            let (group, nature) = (world.any_group(), nature(&mut world.dice, 0.2));
            if world.groups[group].councils.is_empty() {
                world.launch_warm(group, nature, rest);
            }
        }
        12 => client.into_iter().for_each(|place| world.park(place, rest)),
        13 => client.into_iter().for_each(|place| world.stand_by(place, rest)),
        14 => pick(world, serves).into_iter().for_each(|place| world.replace_root(place)),
        15 => pick(world, Instance::is_parked).into_iter().for_each(|place| world.terminate(place)),
        16 => (0..2.max(world.instances.len() / 5))
            .for_each(|_| pick(world, serves).into_iter().for_each(|place| world.recommend_rebalance(place))),
        17 => pick(world, serves).into_iter().for_each(|place| world.schedule_retirement(place)),
        18 => client.into_iter().for_each(|place| refresh(world, place)),
        19 => client.into_iter().for_each(|place| meddle(world, place)),
        20 => {
            let Some(group) = world.groups.iter().position(|group| !group.councils.is_empty()) else { return };
            if world.dice.chance(0.1) {
                world.wind_up(group);
            }
            for place in 0..world.instances.len() {
                if world.instances[place].group == group && world.instances[place].is_staying() {
                    world.terminate(place);
                }
            }
        }
        _ => {
            let Some(place) = pick(world, |instance| instance.hooks.iter().any(HookRun::is_pending)) else { return };
            let at = world.now + world.dice.secs(0..=240);
            world.instances[place].hooks.iter_mut().for_each(|hook| hook.others_answer = Some(at));
        }
    }
}

/// Begins a refresh that launches first, and is cancelled after this instance.
fn refresh(world: &mut World, place: usize) {
    let (now, group) = (world.now, world.instances[place].group);
    if world.groups[group].refresh.is_none() {
        world.groups[group].refresh = Some(now..now + world.dice.secs(60..=300));
        world.launch(group, Nature::SOUND);
        world.instances[place].doomed = Some(now + world.dice.secs(30..=120));
    }
}

/// An operator closes a node, or an autoscaler drains one and then scales in. Nomad does not say who made a cordon, so
/// they keep off a node that Muster has, or has just had, its own reason to close.
fn meddle(world: &mut World, place: usize) {
    let instance = &world.instances[place];
    let is_contested = world.group_of(place).refresh.is_some()
        || instance.rebalanced.or(instance.returned).is_some()
        || !instance.is_sound();
    if is_contested || world.node_of(place).is_none_or(|node| node.listed.cordoned) {
        return;
    }
    let within = world.dice.one_of([None, Some(0), Some(60), Some(400)]).map(secs);
    world.take_over_node(place, within);
    if within.is_some() {
        world.instances[place].doomed = Some(world.now + world.dice.secs(0..=60));
    }
}
