//! What the holder has learnt since it took the lease.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    Action, AgentId, Agents, Attempt, CommandId, FailedLaunch, Fault, Fingerprint, Gate, GroupName, Groups, HookName,
    HookSpec, Images, InstanceId, Machine, NodeId, Nodes, Peer, Pools, RaftGroup, Report, RollOrder, Rollout, Run,
    Target, Task, Traffic,
    workload::{Workload, WorkloadScope},
};

/// A question about the world.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// This cluster's groups and their instances.
    Groups,
    /// A group's hooks.
    Hooks(GroupName),
    /// Whether an action is pending. Only a heartbeat can tell.
    Pending(Action),
    /// The refresh or rolling update that is replacing a group's instances.
    Rollout(GroupName),
    /// The pools' settings.
    Pools,
    /// What EC2 says of an instance.
    Machine(InstanceId),
    /// Whether an instance's SSM agent is online.
    Online(InstanceId),
    /// The bootstrap commands sent to an instance since a time.
    Runs(InstanceId, Timestamp),
    /// How far a bootstrap command has come on each of its instances.
    Command(CommandId),
    /// How a command failed on an instance.
    Report(InstanceId, CommandId),
    /// The orchestrator's nodes.
    Nodes,
    /// What runs on a node.
    Tasks(NodeId),
    /// Which parts of a pool's gate are not healthy on a node.
    Unhealthy(NodeId, Gate),
    /// When work last found no room, if it still waits for some.
    Unplaced,
    /// The cluster's room, and the jobs in this scope.
    Workload(WorkloadScope),
    /// The registry's agents.
    Agents,
    /// What the registry sends to the agent with this id and name.
    Traffic(AgentId, String),
    /// A Raft group's peers, with their health, as its leader sees them.
    Peers(RaftGroup),
    /// The servers of a Raft group that gossip knows, without their health.
    Servers(RaftGroup),
    /// A number that changes whenever other work waits for room, and is 0 while none does.
    Demand,
    /// Whether the function may change a group's desired capacity.
    MayResize(GroupName),
    /// Why a group's latest launch failed, if it did.
    FailedLaunch(GroupName),
    /// What a group would launch now, and what its instances run.
    Images(GroupName),
    /// The operators' latest `muster roll` for each group.
    RollOrders,
}

/// The last answer to a [`Read`], and whether a later try failed.
#[derive(Debug, Clone)]
pub struct Seen<T> {
    /// The answer, and when the question was asked: it held then, or at some time since.
    pub last: Option<(T, Timestamp)>,
    /// Why the latest try failed, if it did.
    pub fault: Option<Fault>,
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self { last: None, fault: None }
    }
}

impl<T> Seen<T> {
    /// Stores the result of a read that began at `asked`, unless a later one has already succeeded.
    pub fn update(&mut self, result: Result<T, Fault>, asked: Timestamp) {
        match result {
            Ok(_) if self.last.as_ref().is_some_and(|(_, newest)| *newest > asked) => {}
            Ok(value) => *self = Self { last: Some((value, asked)), fault: None },
            Err(fault) => self.fault = Some(fault),
        }
    }

    /// The last answer, however old.
    pub fn value(&self) -> Option<&T> {
        self.last.as_ref().map(|(value, _)| value)
    }

    /// When the last answer was asked for.
    pub fn asked(&self) -> Option<Timestamp> {
        self.last.as_ref().map(|(_, asked)| *asked)
    }
}

/// What the holder has learnt since it took the lease: a field for each [`Read`], and how its effects went.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// See [`Read::Groups`].
    pub groups: Seen<Groups>,
    /// See [`Read::Hooks`].
    pub hooks: BTreeMap<GroupName, Seen<Vec<HookSpec>>>,
    /// See [`Read::Pools`].
    pub pools: Seen<Pools>,
    /// See [`Read::Machine`]. `None` is an instance that EC2 does not list.
    pub machines: BTreeMap<InstanceId, Seen<Option<Machine>>>,
    /// See [`Read::Online`].
    pub online: BTreeMap<InstanceId, Seen<bool>>,
    /// See [`Read::Runs`].
    pub runs: BTreeMap<InstanceId, Seen<Vec<Run>>>,
    /// See [`Read::Command`].
    pub commands: BTreeMap<CommandId, Seen<Vec<Run>>>,
    /// See [`Read::Report`].
    pub reports: BTreeMap<InstanceId, Seen<Report>>,
    /// See [`Read::Nodes`].
    pub nodes: Seen<Nodes>,
    /// See [`Read::Tasks`].
    pub tasks: BTreeMap<NodeId, Seen<Vec<Task>>>,
    /// See [`Read::Unhealthy`].
    pub unhealthy: BTreeMap<NodeId, Seen<Vec<String>>>,
    /// See [`Read::Agents`]. `None` is a cluster without a registry.
    pub agents: Seen<Option<Agents>>,
    /// See [`Read::Pending`].
    pub pending: BTreeMap<(InstanceId, HookName), Seen<bool>>,
    /// See [`Read::Rollout`].
    pub rollouts: BTreeMap<GroupName, Seen<Option<Rollout>>>,
    /// See [`Read::Unplaced`].
    pub unplaced: Seen<Option<Timestamp>>,
    /// See [`Read::Workload`]. `None` is an orchestrator that provides none.
    pub workload: Seen<Option<Workload>>,
    /// When that read last failed. It is made only now and then, so its fault may be an old one.
    pub workload_failed: Option<Timestamp>,
    /// How long the last two of those reads took.
    pub workload_took: [SignedDuration; 2],
    /// See [`Read::Traffic`].
    pub traffic: BTreeMap<AgentId, Seen<Traffic>>,
    /// See [`Read::Peers`].
    pub peers: BTreeMap<RaftGroup, Seen<Vec<Peer>>>,
    /// See [`Read::Servers`].
    pub servers: BTreeMap<RaftGroup, Seen<Vec<Peer>>>,
    /// See [`Read::Demand`].
    pub demand: Seen<u64>,
    /// When that read last showed a change.
    pub demand_changed: Option<Timestamp>,
    /// See [`Read::MayResize`].
    pub may_resize: BTreeMap<GroupName, Seen<bool>>,
    /// See [`Read::FailedLaunch`].
    pub failed_launches: BTreeMap<GroupName, Seen<Option<FailedLaunch>>>,
    /// See [`Read::Images`].
    pub images: BTreeMap<GroupName, Seen<Images>>,
    /// See [`Read::RollOrders`].
    pub roll_orders: Seen<Vec<RollOrder>>,
    /// What the last plan gave as [`Plan::sized`](crate::Plan::sized).
    pub sized: Option<Timestamp>,
    /// The epoch of the holder's lease.
    pub epoch: u64,
    /// The epoch at which this holder took the lease. It moves the epoch on after a commit that failed.
    pub first_epoch: u64,
    /// The targets of the effects that are under way.
    pub running: BTreeSet<Target>,
    /// The last finished attempt at each target.
    pub attempts: BTreeMap<Target, Attempt>,
    /// The command and its recipe, if the last attempt at an instance's [`Target::Script`] was answered with one.
    pub accepted: BTreeMap<InstanceId, (CommandId, Fingerprint)>,
}
