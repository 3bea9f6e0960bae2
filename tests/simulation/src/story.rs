//! What a seed makes: a cluster, some stormy minutes, and a calm in which all must come right.
//!
//! Each story draws its own mix of faults, since one that is always on hides the others.

use std::{
    num::NonZeroU32,
    panic::{AssertUnwindSafe, catch_unwind},
};

use jiff::SignedDuration;
use muster_planner::{RaftGroup, Service, Settings};

use crate::{
    Coverage, Odds, Simulation, Trouble, Violation, Weather,
    dice::Dice,
    happenings::{self, nature},
    mins, secs,
    world::{EndedBy, GroupSpec, HookRun, JobKind, JobSpec, Nature, Owner, Removers, World, trace},
};

/// Beyond the longest drain: late events, a launch's timeouts, two stop graces, an instance that EC2 has forgotten, and
/// those that leave, or fail to launch, one after another.
const TIME_TO_SETTLE: SignedDuration = mins(75);

/// How a story ended.
pub struct Outcome {
    /// The first promise that was broken.
    pub violation: Option<Violation>,
    /// All that happened, if it was asked for.
    pub trace: String,
    /// How many hooks Muster answered.
    pub answers: usize,
    /// How much was checked.
    pub coverage: Coverage,
}

/// Plays the story of a seed.
pub fn play(seed: u64, traced: bool) -> Outcome {
    let simulation = Simulation::new(seed, traced);
    let violation = catch_unwind(AssertUnwindSafe(|| tell(&simulation).err()))
        .unwrap_or_else(|_| Some(Violation { promise: 6, what: "the function panicked".into() }));
    let is_answered = |hook: &&HookRun| matches!(hook.end, Some((_, EndedBy::Muster(_))));
    let answers = simulation.world().instances.iter().flat_map(|instance| &instance.hooks).filter(is_answered).count();
    let coverage = std::mem::take(&mut simulation.world().judge.coverage);
    Outcome { violation, trace: simulation.trace(), answers, coverage }
}

fn tell(simulation: &Simulation) -> Result<(), Violation> {
    let storm = simulation.world().dice.secs(60..=360);
    build(&mut simulation.world());
    forecast(&mut simulation.world(), storm);
    if simulation.world().dice.chance(0.25) {
        simulation.use_queue();
    }
    let happenings = simulation.world().dice.count(2..=8);
    for _ in 0..happenings {
        let delay = simulation.world().dice.secs(1..=storm.as_secs());
        happenings::schedule(simulation, delay);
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
        simulation.world().count_finished();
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
        // Only in a large group is a tenth more than one.
        let size = if index == 0 && world.dice.chance(0.04) { 20..=30 } else { 1..=3 };
        for _ in 0..world.dice.count(size) {
            let nature = nature(&mut world.dice, 0.1);
            world.add_veteran(group, nature);
        }
    }
    world.detach_takes = secs(world.dice.one_of([0, 0, 15]));
    world.poststop_takes = secs(world.dice.one_of([0, 8, 45]));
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
    require_system_job(world);
}

/// Has some pools hold their launches until a system job runs on the node.
fn require_system_job(world: &mut World) {
    let Some(job) = world.nomad.jobs.iter().position(|job| job.spec.kind == JobKind::System) else { return };
    for pool in world.groups.iter_mut().filter_map(|group| group.pool.as_mut()).filter(|_| world.dice.chance(0.5)) {
        pool.gate.system_jobs.insert(format!("job-{job}"));
        world.table.pools.insert(pool.name.clone(), Ok(pool.clone()));
    }
}

fn add_servers(world: &mut World) {
    use RaftGroup::{Orchestrator, Registry};
    let dice = &mut world.dice;
    let councils =
        dice.one_of([&[Orchestrator][..], &[Registry], &[Orchestrator, Registry], &[Orchestrator, Registry]]);
    let councils = if world.has_consul { councils } else { &[Orchestrator] };
    let size = dice.one_of([3, 3, 3, 5]);
    let group = GroupSpec {
        name: "servers".into(),
        retains: dice.chance(0.5),
        has_mistyped_role_key: dice.chance(0.2),
        ..group(dice, 0, false)
    };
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
        has_custom_names: dice.chance(0.5),
        takes_work: index == 0 || !has_consul || dice.chance(0.8),
        has_wrong_role: index > 0 && has_consul && dice.chance(0.1),
        replaces_losses: dice.chance(0.7),
        drains_on_shutdown: dice.chance(0.3),
        max_drains_percent: dice.one_of([None, None, None, Some(10)]),
        stops_warm: dice.chance(0.5),
        has_services: dice.chance(0.3),
        max_drains: dice.one_of([None, None, None, Some(1)]),
        on_rebalance: dice.one_of(["ignore", "cordon", "cordon", "replace"]),
        ..group
    }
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
    world.weather = Weather { spells, odds, skew: secs(dice.one_of([0, 0, 2, 15])), late_call: None };
    trace!(world, "for {storm:#}: {:?}", world.weather);
}
