//! The scenario that a seed generates: a cluster, some minutes of faults and random events, and then a fault-free
//! period in which Muster must finish all its work.
//!
//! Each scenario draws its own mix of faults, since a fault that is always on hides the others.

use std::{
    num::NonZeroU32,
    panic::{AssertUnwindSafe, catch_unwind},
};

use jiff::SignedDuration;
use muster_planner::{RaftGroup, Service, Settings};

use crate::{
    Coverage, FaultPlan, Odds, Outage, Simulation, Violation, capacity_scenario, mins,
    random_events::{self, random_profile},
    rng::Rng,
    secs,
    world::{
        BootProfile, EndedBy, GroupSpec, HookRun, JobKind, JobOptions, JobSpec, Owner, RateLimit, Removers, World,
        trace,
    },
};

/// The time to finish in, on top of the drain deadlines. It covers late events, a launch's timeouts, two stop graces,
/// an instance that EC2 has forgotten, and instances that leave or fail to launch one after another.
const TIME_TO_SETTLE: SignedDuration = mins(75);

/// A budget of one lets a roll or a scale-in take a group's instances one after another, each for about this long.
const TIME_TO_REMOVE: SignedDuration = mins(12);

/// The result of one seed.
pub struct Outcome {
    /// The first promise that was broken.
    pub violation: Option<Violation>,
    /// The trace, which is empty unless one was asked for.
    pub trace: String,
    /// How many hooks Muster answered.
    pub answers: usize,
    /// How often each promise was checked, and how often excused.
    pub coverage: Coverage,
}

/// Generates and runs the scenario of a seed.
pub fn play(seed: u64, traced: bool) -> Outcome {
    let simulation = Simulation::new(seed, traced);
    let violation = catch_unwind(AssertUnwindSafe(|| run(&simulation).err()))
        .unwrap_or_else(|_| Some(Violation { promise: 6, what: "the function panicked".into() }));
    let is_answered = |hook: &&HookRun| matches!(hook.end, Some((_, EndedBy::Muster(_))));
    let answers = simulation.world().instances.iter().flat_map(|instance| &instance.hooks).filter(is_answered).count();
    let coverage = std::mem::take(&mut simulation.world().checker.coverage);
    Outcome { violation, trace: simulation.trace(), answers, coverage }
}

fn run(simulation: &Simulation) -> Result<(), Violation> {
    let fault_period = simulation.world().rng.secs(60..=360);
    let has_capacity_tags = simulation.world().rng.chance(0.35);
    build(&mut simulation.world(), has_capacity_tags);
    plan_faults(&mut simulation.world(), fault_period);
    if simulation.world().rng.chance(0.25) {
        simulation.use_queue();
    }
    let events = simulation.world().rng.count(if has_capacity_tags { 0..=5 } else { 2..=8 });
    for _ in 0..events {
        let delay = simulation.world().rng.secs(1..=fault_period.as_secs());
        random_events::schedule(simulation, delay);
    }
    let events = if has_capacity_tags { simulation.world().rng.count(1..=6) } else { 0 };
    for _ in 0..events {
        let delay = simulation.world().rng.secs(1..=fault_period.as_secs());
        capacity_scenario::schedule(simulation, delay);
    }
    simulation.run_until(fault_period + secs(1), |_| false)?;

    let longest_drain = {
        let world = &mut *simulation.world();
        trace!(world, "the faults stop");
        world.weather.odds = Odds::default();
        world.groups.iter().map(|group| group.drain_deadline).max().unwrap_or_default()
    };
    let is_done = |world: &World| {
        let may_be_busy = || world.settings.watches_demand || world.any_held();
        simulation.faults_are_over(world) && (simulation.is_idle() || may_be_busy()) && world.unfinished().is_none()
    };
    // A failed launch is drained for its launch hook, and again for its terminate hook.
    let longest = longest_drain * 2 + TIME_TO_SETTLE;
    let removals = if has_capacity_tags { simulation.world().instances.len() as i32 } else { 0 };
    let settle = || simulation.run_until(longest + TIME_TO_REMOVE * removals, is_done);
    // What has finished must also stay finished.
    let rest = || {
        let now = simulation.world().now;
        simulation.world().checker.steady_since = Some(now);
        simulation.run_until(mins(if has_capacity_tags { 7 } else { 3 }), |_| false)
    };
    if settle()? && !rest()? && settle()? {
        simulation.world().count_finished();
        return Ok(());
    }
    Err(simulation.world().unfinished().unwrap_or(Violation { promise: 6, what: "the function never rests".into() }))
}

fn build(world: &mut World, has_capacity_tags: bool) {
    world.settings =
        Settings { join_timeout: mins(3), stop_grace: mins(1), rebalance_hold: mins(4), ..Settings::default() };
    world.has_consul = world.rng.chance(0.8);
    for group_index in 0..world.rng.count(1..=3) {
        let group = group(&mut world.rng, group_index, world.has_consul);
        let group = if has_capacity_tags { capacity_scenario::tag(&mut world.rng, group) } else { group };
        let group = world.create_group(group);
        // Percentage limits allow more than one instance only in a large group.
        let size = if group_index == 0 && world.rng.chance(0.04) {
            20..=30
        } else if has_capacity_tags {
            0..=4
        } else {
            1..=3
        };
        for _ in 0..world.rng.count(size) {
            let profile = random_profile(&mut world.rng, 0.1);
            world.add_existing_instance(group, profile);
        }
        world.widen_limits(group);
    }
    world.detach_takes = secs(world.rng.one_of([0, 0, 15]));
    world.poststop_takes = secs(world.rng.one_of([0, 8, 45]));
    if world.rng.chance(0.3) {
        add_servers(world);
    }
    world.node_capacity = world.rng.one_of([usize::MAX, usize::MAX, 2, 3, 5]);
    if has_capacity_tags {
        world.node_capacity = world.node_capacity.min(4);
        (world.may_resize, world.settings.watches_demand) = (world.rng.chance(0.95), world.rng.chance(0.08));
    }
    world.may_stop_allocations = world.rng.chance(0.8);
    for _ in 0..world.rng.count(1..=4) {
        let (spec, options) = random_job(world);
        world.run_job_with(spec, options);
    }
    require_system_job(world);
}

pub(crate) fn random_job(world: &mut World) -> (JobSpec, JobOptions) {
    let rng = &mut world.rng;
    let copies = rng.count(1..=4);
    let kinds =
        [JobKind::Service(copies), JobKind::Service(1), JobKind::Service(2), JobKind::Batch(copies), JobKind::System];
    let spec = JobSpec {
        kind: rng.one_of(kinds),
        stops_in: secs(rng.one_of([0, 1, 5, 10, 40, 9000])),
        hidden: rng.chance(0.4),
    };
    let options = JobOptions {
        // Nomad's own drain may pack copies of several sizes worse than Muster has reckoned, which is a stated limit.
        size: if world.may_stop_allocations { rng.one_of([1, 1, 2]) } else { 1 },
        healthy_after: secs(rng.one_of([1, 5, 10])),
        max_parallel: rng.one_of([1, 1, 3]),
        distinct_hosts: rng.chance(0.2),
        surge: rng.chance(0.35),
        deploys: rng.chance(0.7),
        may_rerun: rng.chance(0.8),
        ..JobOptions::default()
    };
    (spec, options)
}

/// Has some pools hold their launches until a system job runs on the node.
fn require_system_job(world: &mut World) {
    let Some(job) = world.nomad.jobs.iter().position(|job| job.spec.kind == JobKind::System) else { return };
    for pool in world.groups.iter_mut().filter_map(|group| group.pool.as_mut()).filter(|_| world.rng.chance(0.5)) {
        pool.gate.system_jobs.insert(format!("job-{job}"));
        world.table.pools.insert(pool.name.clone(), Ok(pool.clone()));
    }
}

fn add_servers(world: &mut World) {
    use RaftGroup::{Orchestrator, Registry};
    let rng = &mut world.rng;
    let raft_groups =
        rng.one_of([&[Orchestrator][..], &[Registry], &[Orchestrator, Registry], &[Orchestrator, Registry]]);
    let raft_groups = if world.has_consul { raft_groups } else { &[Orchestrator] };
    let size = rng.one_of([3, 3, 3, 5]);
    let group = GroupSpec {
        name: "servers".into(),
        retains: rng.chance(0.5),
        has_mistyped_role_key: rng.chance(0.2),
        ..group(rng, 0, false)
    };
    let pool = group.pool.clone().map(|pool| muster_planner::Pool { name: "servers".into(), ..pool });
    world.removers = rng.one_of([Removers::Autopilot, Removers::Muster, Removers::Both]);
    let group = world.create_group(GroupSpec { pool, ..group.of_servers(raft_groups, size) });
    (0..size).for_each(|_| _ = world.add_existing_instance(group, BootProfile::HEALTHY));
}

fn group(rng: &mut Rng, group_index: usize, has_consul: bool) -> GroupSpec {
    let name = format!("group-{group_index}");
    let owner =
        if group_index == 0 { Owner::Muster } else { rng.one_of([Owner::Muster, Owner::Observed, Owner::Stranger]) };
    let mut group =
        if owner == Owner::Muster && rng.chance(0.5) { GroupSpec::pool(&name) } else { GroupSpec::adopted(&name) };
    // The global timeout is 100 heartbeat timeouts, so a scenario can reach it only with the shortest one.
    let (heartbeat, deadline) = match rng.chance(0.01) {
        true => (30, 3600),
        false => (rng.one_of([180, 300]), rng.one_of([0, 30, 90, 90, 240])),
    };
    group = group.with_hooks("muster", secs(heartbeat));
    if owner == Owner::Observed {
        group.hooks.clear();
    }
    if let Some(pool) = &mut group.pool {
        (pool.signals, pool.live_batch) = (rng.chance(0.5), NonZeroU32::new(rng.one_of([0, 1, 2])));
    }
    if rng.chance(0.25) {
        group = group.with_hooks("backup", mins(60));
    }
    GroupSpec {
        owner,
        drain_deadline: secs(deadline),
        balancer_delay: secs(rng.one_of([0, 0, 0, 20, 120])),
        anonymous: rng.chance(0.25),
        has_custom_names: rng.chance(0.5),
        takes_work: group_index == 0 || !has_consul || rng.chance(0.8),
        has_wrong_role: group_index > 0 && has_consul && rng.chance(0.1),
        replaces_losses: rng.chance(0.7),
        drains_on_shutdown: rng.chance(0.3),
        max_drains_percent: rng.one_of([None, None, None, Some(10)]),
        stops_warm: rng.chance(0.5),
        has_services: rng.chance(0.3),
        max_drains: rng.one_of([None, None, None, Some(1)]),
        on_rebalance: rng.one_of(["ignore", "cordon", "cordon", "replace"]),
        waits_for_room: rng.chance(0.85),
        ..group
    }
}

fn plan_faults(world: &mut World, fault_period: SignedDuration) {
    use Service::{AutoScaling, Consul, Ec2, Nomad, Ssm, Table};
    let rng = &mut world.rng;
    let odds = Odds {
        event_lost: rng.one_of([0.0, 0.0, 0.3, 1.0]),
        event_repeated: rng.one_of([0.0, 0.3]),
        event_late: rng.one_of([0.0, 0.3]),
        call_fails: rng.one_of([0.0, 0.01, 0.1]),
        crash: rng.one_of([0.0, 0.0, 0.005, 0.05]),
        freeze: rng.one_of([0.0, 0.0, 0.005, 0.05]),
    };
    let window = |rng: &mut Rng| {
        let any = rng.one_of([AutoScaling, Ec2, Ssm, Table, Table, Nomad, Nomad, Consul]);
        let (stale, filtered) = (rng.one_of([AutoScaling, Ec2, Ssm, Consul]), rng.one_of([Nomad, Nomad, Consul]));
        let (down, throttled) = (Outage::Down(any), Outage::Throttled(any));
        let outage = match rng.chance(0.05) {
            true => Outage::NoSchedule,
            false => rng.one_of([down, down, throttled, Outage::Stale(stale), Outage::Filtered(filtered)]),
        };
        let start = world.now + rng.secs(0..=fault_period.as_secs());
        (outage, start..start + rng.secs(10..=360))
    };
    let outages = (0..rng.count(0..=3)).map(|_| window(rng)).collect();
    world.weather = FaultPlan { spells: outages, odds, skew: secs(rng.one_of([0, 0, 2, 15])), late_call: None };
    trace!(world, "for {fault_period:#}: {:?}", world.weather);
    // An account's limits are no fault: they stay when the faults stop, and excuse nothing.
    if world.rng.chance(0.3) {
        let limit = RateLimit { rate: 2.0, burst: world.rng.one_of([5.0, 20.0]), others: 0.5 };
        trace!(world, "each AWS service has {limit:?}");
        [AutoScaling, Ec2, Ssm].into_iter().for_each(|service| world.limit_rate(service, limit));
    }
}
