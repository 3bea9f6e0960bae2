//! One day of one load in the simulation, and what it cost.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use jiff::SignedDuration;
use muster_planner::workload::Desired;
use muster_simulation::{
    Simulation, mins, secs,
    world::{Allocation, Amount, BootProfile, CapacitySpec, GroupSpec, JobSpec, Owner, World},
};

use super::{
    autoscaler::{EVALUATION_INTERVAL, Policy},
    load::{BEGINS, DAY, Job, NODE_SIZE},
};

/// The simulated Auto Scaling takes up to another minute to launch an instance.
const BOOT: BootProfile = BootProfile { joins_after: secs(60), ..BootProfile::HEALTHY };
/// How long ended copies stay listed, and gone instances on record.
const FORGOTTEN_AFTER: SignedDuration = mins(10);

/// Who sizes the groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scaler {
    Muster,
    MusterWatching,
    /// With so many percent as its `muster:spare`.
    MusterWithSpare(usize),
    /// With this as its `muster:scale-in-after`.
    MusterRemovingAfter(SignedDuration),
    Model,
}

#[derive(Default)]
pub struct Day {
    /// How many instances there were in each second, from their launch until their end.
    pub nodes: Vec<usize>,
    /// For each copy that found no room at once, the seconds until it did, or until it was not wanted or the day ended.
    pub waits: Vec<i64>,
    pub killed_tasks: usize,
    pub moved_copies: usize,
    /// Added up over the services. Nothing fails in these days, so only a scale-in can cause it.
    pub seconds_without_copy: usize,
}

/// Fails if Muster breaks one of its promises.
pub fn replay(jobs: &[Job], classes: &[&'static str], scaler: Scaler, seed: u64) -> Result<Day> {
    let simulation = Simulation::new(seed, false);
    let mut policies = build(&mut simulation.world(), classes, scaler);
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (index, job) in jobs.iter().enumerate() {
        job.counts.iter().for_each(|&(time, count)| changes.entry(time).or_default().push((index, count)));
    }

    let mut meter = Meter::default();
    for time in BEGINS..DAY.end {
        for (index, count) in changes.remove(&time).unwrap_or_default() {
            let (job, world) = (&jobs[index], &mut *simulation.world());
            if index == meter.jobs.len() {
                world.run_job_with(JobSpec { kind: job.kind(count), stops_in: secs(5), hidden: false }, job.options);
                meter.jobs.push(Tracked::default());
            } else if count != job.wanted(time - 1) {
                world.scale_job(index, count);
            }
        }
        simulation.run_until(secs(2), |_| true)?;
        let world = &mut *simulation.world();
        if time % EVALUATION_INTERVAL.as_secs() == 0 {
            policies.iter_mut().for_each(|policy| policy.evaluate(world));
        }
        meter.read(world, jobs, time);
    }
    Ok(meter.finish(&mut simulation.world()))
}

/// Each group begins with one node. Muster leaves the model's groups alone.
fn build(world: &mut World, classes: &[&'static str], scaler: Scaler) -> Vec<Policy> {
    (world.node_capacity, world.packs_bins, world.has_consul) = (NODE_SIZE, true, false);
    world.settings.watches_demand = scaler == Scaler::MusterWatching;
    let mut policies = Vec::new();
    for class in classes {
        let capacity = CapacitySpec { max: 200, zones: 3, class, ..CapacitySpec::default() };
        let mut group = GroupSpec { image: BOOT, capacity, ..GroupSpec::adopted(class) };
        group.capacity.scaling = (scaler != Scaler::Model).then_some("on");
        match scaler {
            Scaler::Muster | Scaler::MusterWatching => {}
            Scaler::MusterWithSpare(percent) => group.capacity.spare = Some(Amount::Percent(percent)),
            Scaler::MusterRemovingAfter(delay) => group.capacity.scale_in_after = Some(delay),
            Scaler::Model => (group.owner, group.hooks) = (Owner::Stranger, Vec::new()),
        }
        let group = world.create_group(group);
        world.add_existing_instance(group, BOOT);
        policies.extend((scaler == Scaler::Model).then(|| Policy::new(group)));
    }
    policies
}

#[derive(Default)]
struct Meter {
    day: Day,
    jobs: Vec<Tracked>,
}

#[derive(Default)]
struct Tracked {
    /// Since when each of its copies has waited, the oldest first.
    waiting: VecDeque<i64>,
    has_served: bool,
}

impl Meter {
    fn read(&mut self, world: &mut World, jobs: &[Job], time: i64) {
        let is_measured = DAY.contains(&time);
        for (index, (tracked, job)) in self.jobs.iter_mut().zip(jobs).enumerate() {
            let queued = world.queued(index);
            let placed = tracked.waiting.drain(..tracked.waiting.len().saturating_sub(queued));
            self.day.waits.extend(placed.filter(|since| DAY.contains(since)).map(|since| time - since));
            tracked.waiting.resize(queued, time);
            if !job.is_batch() {
                let serves = world.healthy_copies(index) > 0;
                self.day.seconds_without_copy += usize::from(is_measured && tracked.has_served && !serves);
                tracked.has_served |= serves;
            }
        }
        if is_measured {
            self.day.nodes.push(world.instances.iter().filter(|one| one.is_alive()).count());
        }
        if time % 60 == 0 {
            world.forget_ended_work(FORGOTTEN_AFTER).iter().for_each(|one| self.account_for(world, one));
            world.forget_gone_instances(FORGOTTEN_AFTER);
        }
    }

    fn account_for(&mut self, world: &World, one: &Allocation) {
        let midnight = world.now - secs(self.day.nodes.len() as i64);
        let Some(stopped) = one.ordered.filter(|at| *at > midnight) else { return };
        match world.options_of(one.job).runs_for {
            Some(runs_for) => self.day.killed_tasks += usize::from(stopped < one.created + runs_for),
            None => self.day.moved_copies += usize::from(one.desired == Desired::Moved),
        }
    }

    fn finish(mut self, world: &mut World) -> Day {
        let ended = world.forget_ended_work(SignedDuration::ZERO);
        let others = (0..world.instances.len()).filter_map(|index| world.node_of(index));
        ended.iter().chain(others.flat_map(|node| &node.allocations)).for_each(|one| self.account_for(world, one));
        let waiting = self.jobs.iter().flat_map(|tracked| &tracked.waiting);
        self.day.waits.extend(waiting.map(|since| DAY.end - since));
        self.day
    }
}
