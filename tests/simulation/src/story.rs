//! What a seed makes: a cluster, some stormy minutes, and a calm in which all must come right.
//!
//! Each story draws its own mix of faults, since one that is always on hides the others.

use std::{
    num::NonZeroU32,
    panic::{AssertUnwindSafe, catch_unwind},
};

use jiff::SignedDuration;
use muster_planner::{Council, Service, Settings};

use crate::{
    Odds, Simulation, Trouble, Violation, Weather,
    dice::Dice,
    mins, secs,
    world::{EndedBy, GroupSpec, HookRun, Instance, JobKind, JobSpec, Nature, Owner, Removers, World, trace},
};

/// Beyond the longest drain: late events, a launch's timeouts, two stop graces, an instance that EC2 has forgotten, and
/// those that leave one after another.
const TIME_TO_SETTLE: SignedDuration = mins(45);

/// How a story ended.
pub struct Outcome {
    /// The first promise that was broken.
    pub violation: Option<Violation>,
    /// All that happened, if it was asked for.
    pub trace: String,
    /// How many hooks Muster answered.
    pub answers: usize,
}

/// Plays the story of a seed.
pub fn play(seed: u64, traced: bool) -> Outcome {
    let simulation = Simulation::new(seed, traced);
    let violation = catch_unwind(AssertUnwindSafe(|| tell(&simulation).err()))
        .unwrap_or_else(|_| Some(Violation { promise: 6, what: "the function panicked".into() }));
    let is_answered = |hook: &&HookRun| matches!(hook.end, Some((_, EndedBy::Muster(_))));
    let answers = simulation.world().instances.iter().flat_map(|instance| &instance.hooks).filter(is_answered).count();
    Outcome { violation, trace: simulation.trace(), answers }
}

fn tell(simulation: &Simulation) -> Result<(), Violation> {
    let storm = simulation.world().dice.secs(60..=360);
    build(&mut simulation.world());
    forecast(&mut simulation.world(), storm);
    if simulation.world().dice.chance(0.25) {
        simulation.use_queue();
    }
    let happenings = simulation.world().dice.count(2..=7);
    for _ in 0..happenings {
        let delay = simulation.world().dice.secs(1..=storm.as_secs());
        simulation.later(delay, happen);
    }
    simulation.run_until(storm + secs(1), |_| false)?;

    let longest_drain = {
        let world = &mut *simulation.world();
        trace!(world, "the faults stop");
        world.weather.odds = Odds::default();
        world.groups.iter().map(|group| group.drain_deadline).max().unwrap_or_default()
    };
    let is_done = |world: &World| {
        simulation.is_calm(world) && (simulation.is_idle() || world.any_held()) && world.unfinished().is_none()
    };
    // A failed launch is drained for its launch hook, and again for its terminate hook.
    let settle = || simulation.run_until(longest_drain * 2 + TIME_TO_SETTLE, is_done);
    // What has finished must also stay finished.
    if settle()? && !simulation.run_until(mins(3), |_| false)? && settle()? {
        return Ok(());
    }
    Err(simulation.world().unfinished().unwrap_or(Violation { promise: 6, what: "the function never rests".into() }))
}

fn build(world: &mut World) {
    world.settings =
        Settings { join_timeout: mins(3), stop_grace: mins(1), rebalance_hold: mins(4), ..Settings::default() };
    world.has_consul = world.dice.chance(0.8);
    for index in 0..world.dice.count(1..=3) {
        let group = group(&mut world.dice, index, world.has_consul);
        let group = world.create_group(group);
        for _ in 0..world.dice.count(1..=3) {
            let nature = nature(&mut world.dice, 0.1);
            world.add_veteran(group, nature);
        }
    }
    world.detach_takes = secs(world.dice.one_of([0, 0, 15]));
    if world.dice.chance(0.3) {
        add_servers(world);
    }
    for _ in 0..world.dice.count(1..=3) {
        let dice = &mut world.dice;
        let copies = dice.count(1..=3);
        let kind =
            dice.one_of([JobKind::Service(copies), JobKind::Service(2), JobKind::Batch(copies), JobKind::System]);
        let spec = JobSpec { kind, stops_in: secs(dice.one_of([0, 1, 5, 10, 40, 9000])), hidden: dice.chance(0.4) };
        world.run_job(spec);
    }
}

fn add_servers(world: &mut World) {
    use Council::{Orchestrator, Registry};
    let dice = &mut world.dice;
    let councils =
        dice.one_of([&[Orchestrator][..], &[Registry], &[Orchestrator, Registry], &[Orchestrator, Registry]]);
    let councils = if world.has_consul { councils } else { &[Orchestrator] };
    let size = dice.one_of([3, 3, 3, 5]);
    let group = GroupSpec { name: "servers".into(), retains: dice.chance(0.5), ..group(dice, 0, false) };
    let pool = group.pool.clone().map(|pool| muster_planner::Pool { name: "servers".into(), ..pool });
    world.removers = dice.one_of([Removers::Autopilot, Removers::Muster, Removers::Both]);
    let group = world.create_group(GroupSpec { pool, ..group.of_servers(councils, size) });
    (0..size).for_each(|_| _ = world.add_veteran(group, Nature::SOUND));
}

fn group(dice: &mut Dice, index: usize, has_consul: bool) -> GroupSpec {
    let name = format!("group-{index}");
    let owner = if index == 0 { Owner::Muster } else { dice.one_of([Owner::Muster, Owner::Observed, Owner::Stranger]) };
    let mut group =
        if owner == Owner::Muster && dice.chance(0.5) { GroupSpec::pool(&name) } else { GroupSpec::adopted(&name) };
    // Only the shortest heartbeat timeout has a global timeout that a story can reach.
    let (heartbeat, deadline) = match dice.chance(0.01) {
        true => (30, 3600),
        false => (dice.one_of([180, 300]), dice.one_of([0, 30, 30, 90, 90, 240])),
    };
    group = group.with_hooks("muster", secs(heartbeat));
    if owner == Owner::Observed {
        group.hooks.clear();
    }
    if let Some(pool) = &mut group.pool {
        (pool.signals, pool.live_batch) = (dice.chance(0.5), NonZeroU32::new(dice.one_of([0, 1, 2])));
    }
    if dice.chance(0.25) {
        group = group.with_hooks("backup", mins(60));
    }
    GroupSpec {
        owner,
        drain_deadline: secs(deadline),
        balancer_delay: secs(dice.one_of([0, 0, 0, 20, 120])),
        anonymous: dice.chance(0.25),
        takes_work: !has_consul || dice.chance(0.9),
        stops_warm: dice.chance(0.5),
        has_services: dice.chance(0.3),
        max_drains: dice.one_of([None, None, None, Some(1)]),
        on_rebalance: dice.one_of(["ignore", "cordon", "cordon", "replace"]),
        ..group
    }
}

fn nature(dice: &mut Dice, odds_of_flaw: f64) -> Nature {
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

fn forecast(world: &mut World, storm: SignedDuration) {
    use Service::{AutoScaling, Consul, Ec2, Nomad, Ssm, Table};
    let dice = &mut world.dice;
    let odds = Odds {
        event_lost: dice.one_of([0.0, 0.0, 0.3, 1.0]),
        event_repeated: dice.one_of([0.0, 0.3]),
        event_late: dice.one_of([0.0, 0.3]),
        call_fails: dice.one_of([0.0, 0.01, 0.1]),
        crash: dice.one_of([0.0, 0.0, 0.005, 0.05]),
        freeze: dice.one_of([0.0, 0.0, 0.005, 0.05]),
    };
    let spell = |dice: &mut Dice| {
        let any = dice.one_of([AutoScaling, Ec2, Ssm, Table, Table, Nomad, Nomad, Consul]);
        let (stale, filtered) = (dice.one_of([AutoScaling, Ec2, Ssm, Consul]), dice.one_of([Nomad, Nomad, Consul]));
        let (down, throttled) = (Trouble::Down(any), Trouble::Throttled(any));
        let trouble = match dice.chance(0.05) {
            true => Trouble::NoSchedule,
            false => dice.one_of([down, down, throttled, Trouble::Stale(stale), Trouble::Filtered(filtered)]),
        };
        let start = world.now + dice.secs(0..=storm.as_secs());
        (trouble, start..start + dice.secs(10..=360))
    };
    let spells = (0..dice.count(0..=3)).map(|_| spell(dice)).collect();
    world.weather = Weather { spells, odds, skew: secs(dice.one_of([0, 0, 2, 15])) };
    trace!(world, "for {storm:#}: {:?}", world.weather);
}

fn happen(world: &mut World) {
    let pick = |world: &mut World, fits: fn(&Instance) -> bool| {
        world.dice.pick((0..world.instances.len()).filter(|&place| fits(&world.instances[place])))
    };
    let rest = if world.dice.chance(0.25) { Nature::NEVER } else { world.dice.secs(30..=300) };
    let serves = |one: &Instance| one.is_staying() && one.is_in_service();
    let client = pick(world, serves).filter(|&place| world.group_of(place).councils.is_empty());
    match world.dice.count(0..=21) {
        0..=2 => {
            let (group, odds_of_flaw) =
                (world.dice.count(0..=world.groups.len() - 1), world.dice.one_of([0.0, 0.2, 0.9]));
            for _ in 0..world.dice.count(1..=3) {
                let nature = nature(&mut world.dice, odds_of_flaw);
                world.launch(group, nature);
            }
        }
        3..=6 => {
            for _ in 0..world.dice.count(1..=3) {
                pick(world, Instance::is_staying).into_iter().for_each(|place| world.terminate(place));
            }
        }
        7 => {
            // Its address goes straight to another, of any group.
            let Some(place) = pick(world, Instance::is_alive) else { return };
            let (hook, group) = (world.dice.chance(0.5), world.dice.count(0..=world.groups.len() - 1));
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
            let (group, nature) = (world.dice.count(0..=world.groups.len() - 1), nature(&mut world.dice, 0.2));
            if world.groups[group].councils.is_empty() {
                world.launch_warm(group, nature, rest);
            }
        }
        12 => client.into_iter().for_each(|place| world.park(place, rest)),
        13 => client.into_iter().for_each(|place| world.stand_by(place, rest)),
        14 => pick(world, serves).into_iter().for_each(|place| world.replace_root(place)),
        15 => pick(world, Instance::is_parked).into_iter().for_each(|place| world.terminate(place)),
        16 => (0..2).for_each(|_| pick(world, serves).into_iter().for_each(|place| world.recommend_rebalance(place))),
        17 => pick(world, serves).into_iter().for_each(|place| world.schedule_retirement(place)),
        18 => client.into_iter().for_each(|place| refresh(world, place)),
        19 => client.into_iter().for_each(|place| meddle(world, place)),
        20 => {
            let Some(group) = world.groups.iter().position(|group| !group.councils.is_empty()) else { return };
            if world.dice.chance(0.1) {
                (world.groups[group].least, world.capacities[group].owed) = (0, Vec::new());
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
