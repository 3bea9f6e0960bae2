//! The true state of AWS and the cluster, and how it changes by itself.

mod bin_packing;
mod capacity;
mod capacity_spec;
mod commands;
mod consul;
mod ec2;
mod garbage;
mod group;
mod instance;
mod jobs;
mod layout;
mod nomad;
mod operator;
mod out_of_service;
mod raft;
mod rate_limit;
mod scaling;
mod scheduler;
mod table;
mod workload;

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};
use muster_planner::{InstanceId, Metric, Service, Settings};
use muster_reconciler::Event;

use self::{capacity::Capacity, consul::Agent, nomad::Nomad};
pub use self::{
    capacity_spec::{Amount, CapacitySpec, MachineType},
    group::{GroupSpec, Owner},
    instance::{BootProfile, EndedBy, HookRun, Instance},
    jobs::{Allocation, Flaw, JobKind, JobOptions, JobSpec},
    nomad::Node,
    raft::Removers,
    rate_limit::{Bucket, RateLimit, Tally},
    table::Table,
};
pub(crate) use self::{jobs::Mover, raft::Raft, scheduler::Place};
#[allow(deprecated)]
pub use crate::deprecated::Nature;
use crate::{FaultPlan, checker::Checker, rng::Rng, time::START};

/// Adds a line to the trace. Unless one is kept, nothing is formatted.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        $world.trace.add($world.now, format_args!($($line)*))
    };
}
pub(crate) use trace;

/// Everything but the function.
pub struct World {
    /// The true time.
    pub now: Timestamp,
    /// The faults to inject.
    pub weather: FaultPlan,
    /// What the function is deployed with.
    pub settings: Settings,
    /// Whether the cluster has Consul.
    pub has_consul: bool,
    /// How long a service's volumes stay attached once its process has ended.
    pub detach_takes: SignedDuration,
    /// How long a poststop task runs once the main task of batch work has ended.
    pub poststop_takes: SignedDuration,
    /// How many copies of services and batch jobs a node has room for, if each has the size 1 and so has the
    /// node's [type](MachineType).
    pub node_capacity: usize,
    /// Whether Nomad scores the nodes as its default scheduler does. Otherwise any node that fits may be chosen.
    pub packs_bins: bool,
    /// Whether Muster's token has `alloc-lifecycle` and `scale-job`.
    pub may_stop_allocations: bool,
    /// Whether Muster's role has `autoscaling:SetDesiredCapacity`.
    pub may_resize: bool,
    /// How long every call takes, instead of a random time. Planning takes no virtual time, so with random ones a large
    /// cluster is planned once for each answer, where a real holder would take many in at once.
    pub latency: Option<SignedDuration>,
    /// How much longer a commit takes, as one of thousands of records does.
    pub commit_takes: SignedDuration,
    /// Who may take a dead server out of its peer set.
    pub removers: Removers,
    /// Every instance that has existed. Methods identify an instance by its index here.
    pub instances: Vec<Instance>,
    /// Muster's table.
    pub table: Table,
    /// When each service was called.
    pub calls: Vec<(Service, Timestamp)>,
    /// The rate limits that [`Self::limit_rate`] has set.
    pub rate_limits: BTreeMap<Service, Bucket>,
    /// The metrics that Muster has reported.
    pub figures: Vec<(Metric, f64)>,
    /// The Auto Scaling groups. Methods identify a group by its index here.
    pub groups: Vec<GroupSpec>,
    pub(crate) capacities: Vec<Capacity>,
    crowded_limits: BTreeMap<Service, Bucket>,
    /// Which instances are long gone, so that nothing more can happen to them. It may be shorter than `instances`.
    forgotten: Vec<bool>,
    pub(crate) nomad: Nomad,
    pub(crate) agents: Vec<Agent>,
    pub(crate) rafts: [Raft; 2],
    pub(crate) outbox: Vec<Event>,
    pub(crate) rng: Rng,
    pub(crate) checker: Checker,
    pub(crate) trace: Trace,
}

impl World {
    pub(crate) fn new(seed: u64, traced: bool) -> Self {
        Self {
            now: START,
            weather: FaultPlan::default(),
            settings: Settings::default(),
            has_consul: true,
            instances: Vec::new(),
            table: Table::default(),
            calls: Vec::new(),
            rate_limits: BTreeMap::new(),
            crowded_limits: BTreeMap::new(),
            forgotten: Vec::new(),
            figures: Vec::new(),
            groups: Vec::new(),
            capacities: Vec::new(),
            nomad: Nomad::default(),
            agents: Vec::new(),
            rafts: Default::default(),
            detach_takes: SignedDuration::ZERO,
            poststop_takes: SignedDuration::ZERO,
            node_capacity: usize::MAX,
            packs_bins: false,
            may_stop_allocations: true,
            may_resize: true,
            latency: None,
            commit_takes: SignedDuration::ZERO,
            removers: Removers::Both,
            outbox: Vec::new(),
            rng: Rng::new(seed),
            checker: Checker::default(),
            trace: Trace(traced.then(Vec::new)),
        }
    }

    /// Applies every change that is due. It runs once a second.
    pub(crate) fn tick(&mut self) {
        for instance in self.remembered() {
            self.advance_lifecycle(instance);
            self.advance_script(instance);
            self.advance_agent(instance);
        }
        (0..self.groups.len()).for_each(|group| self.keep_capacity(group));
        self.advance_rafts();
        self.advance_nomad();
        self.check_each_second();
    }

    pub(crate) fn any_group(&mut self) -> usize {
        self.rng.count(0..=self.groups.len() - 1)
    }

    pub(crate) fn find(&self, id: &InstanceId) -> Option<usize> {
        self.instances.iter().position(|instance| instance.id == *id)
    }

    pub(crate) fn group_of(&self, instance: usize) -> &GroupSpec {
        &self.groups[self.instances[instance].group]
    }
}

/// What happened, in words.
pub(crate) struct Trace(pub Option<Vec<String>>);

impl Trace {
    pub fn add(&mut self, now: Timestamp, line: fmt::Arguments<'_>) {
        if let Some(lines) = &mut self.0 {
            lines.push(format!("{:>9.3}  {line}", now.duration_since(START).as_secs_f64()));
        }
    }
}
