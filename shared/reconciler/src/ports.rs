//! The outside world, cut to what the reconciler needs.
//!
//! Every method ends in bounded time, and may be dropped at any await. A list is whole or it is a [`Fault`]: an
//! adapter reads every page, and never passes off a partial or filtered answer as the truth.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
pub use muster_planner::timing::WATCH_WAIT;
use muster_planner::{
    Action, Agent, Change, CommandId, Drain, Fault, FaultKind, Gate, Group, GroupName, HookSpec, InstanceId,
    JoinSettings, Machine, Member, Metric, Node, NodeId, Notice, Peer, PeerId, Pool, Pools, RaftGroup, Records, Report,
    Rollout, Run, Service, StackResource, TargetGroup, Task, Traffic, Verdict, Versions,
};

/// The result of a call to an outside system.
pub type Result<T> = std::result::Result<T, Fault>;

/// Everything that the reconciler can reach.
#[derive(Clone, Copy)]
pub struct Ports<'a> {
    /// Time.
    pub clock: &'a dyn Clock,
    /// Where figures go.
    pub metrics: &'a dyn Metrics,
    /// The table.
    pub store: &'a dyn Store,
    /// Auto Scaling.
    pub scaling: &'a dyn Scaling,
    /// EC2.
    pub compute: &'a dyn Compute,
    /// Run Command.
    pub commands: &'a dyn Commands,
    /// CloudFormation.
    pub stacks: &'a dyn Stacks,
    /// Elastic Load Balancing.
    pub balancers: &'a dyn Balancers,
    /// Nomad, Kubernetes or Swarm.
    pub orchestrator: &'a dyn Orchestrator,
    /// Consul.
    pub registry: &'a dyn Registry,
}

impl<'a> Ports<'a> {
    /// A Raft group's servers.
    pub fn quorum(&self, raft_group: RaftGroup) -> &'a dyn Quorum {
        match raft_group {
            RaftGroup::Orchestrator => self.orchestrator,
            RaftGroup::Registry => self.registry,
        }
    }
}

/// Time.
#[async_trait(?Send)]
pub trait Clock {
    /// The time by this host's clock, which others' clocks may differ from.
    fn now(&self) -> Timestamp;

    /// Waits. A duration of zero or less ends at once.
    async fn sleep(&self, duration: SignedDuration);
}

/// Where figures go.
pub trait Metrics {
    /// Reports figures of this moment. It neither waits nor fails.
    fn record(&self, figures: &[(Metric, f64)]);
}

/// The right to reconcile a cluster. The default is what an empty table holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lease {
    /// Rises whenever the lease is taken or let go.
    pub epoch: u64,
    /// The invocation that wrote it last.
    pub holder: String,
    /// When it lapses.
    pub until: Timestamp,
}

/// How a conditional write ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Written {
    /// It was applied.
    Yes,
    /// The lease has another epoch.
    LeaseLost,
    /// The lease is still ours, but the counter has moved.
    CounterMoved,
}

/// One cluster's items in the table. All reads are consistent.
#[async_trait(?Send)]
pub trait Store {
    /// Stores a notice, replacing any with the same key.
    async fn add_notice(&self, notice: &Notice) -> Result<()>;

    /// The notices that no plan has consumed.
    async fn notices(&self) -> Result<Vec<Notice>>;

    /// Moves the counter that wakes the holder.
    async fn bump(&self) -> Result<()>;

    /// The counter, 0 in an empty table. Only a change in it means anything.
    async fn counter(&self) -> Result<u64>;

    /// Since when an operator has paused Muster. The counter moves after each change.
    async fn paused(&self) -> Result<Option<Timestamp>>;

    /// The lease.
    async fn lease(&self) -> Result<Lease>;

    /// Writes `lease` if the stored one has `epoch` and, when `counter` is given, the counter has that value.
    /// Finding the epoch and holder of `lease` already stored is success: an earlier try was applied.
    async fn put_lease(&self, epoch: u64, lease: &Lease, counter: Option<u64>) -> Result<Written>;

    /// One instance's record. One that this release cannot read is a fault of kind `Invalid`.
    async fn member(&self, instance: &InstanceId) -> Result<Option<Member>>;

    /// All members and breakers. [`Records::paused`] is left to [`Self::paused`].
    async fn records(&self) -> Result<Records>;

    /// All pools' settings.
    async fn pools(&self) -> Result<Pools>;

    /// Applies the changes in order, each on condition that the lease has `epoch`. After a fault or a lost lease,
    /// any leading part of them may have been applied. An item of a newer schema is never overwritten.
    async fn commit(&self, epoch: u64, changes: &[Change]) -> Result<Written>;
}

/// What Auto Scaling said of a lifecycle action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pending {
    /// It was pending, and the call took effect.
    Yes,
    /// No such action is pending: it was answered, perhaps by an earlier try, or has expired, or never was.
    No,
}

/// Auto Scaling. Its reads may lag.
#[async_trait(?Send)]
pub trait Scaling {
    /// The groups tagged as this cluster's, with the instances of their warm pools.
    async fn groups(&self) -> Result<Vec<Group>>;

    /// One group, if it exists and is tagged as this cluster's. Its instances may be left out.
    async fn group(&self, name: &GroupName) -> Result<Option<Group>>;

    /// A group's hooks, other people's too. A group that does not exist has none.
    async fn hooks(&self, group: &GroupName) -> Result<Vec<HookSpec>>;

    /// Restarts an action's heartbeat timeout.
    async fn heartbeat(&self, action: &Action) -> Result<Pending>;

    /// Ends an action.
    async fn answer(&self, action: &Action, verdict: Verdict) -> Result<Pending>;

    /// The instance refresh that is replacing the group's instances, if there is one.
    async fn refresh(&self, group: &Group) -> Result<Option<Rollout>>;

    /// Has the instance's group terminate it, through its hooks, and keep its desired capacity. Says whether the group
    /// took that on: it does not for an instance that it no longer has, or is terminating already.
    async fn replace(&self, instance: &InstanceId) -> Result<bool>;
}

/// EC2. Its reads may lag.
#[async_trait(?Send)]
pub trait Compute {
    /// Those of the instances that EC2 lists. One left out may be very new, or long gone.
    async fn machines(&self, instances: &[InstanceId]) -> Result<Vec<Machine>>;
}

/// Run Command. Its reads may lag.
#[async_trait(?Send)]
pub trait Commands {
    /// Those of the instances whose agent is online.
    async fn online(&self, instances: &[InstanceId]) -> Result<BTreeSet<InstanceId>>;

    /// Sends the pool's script in as few commands as it can, and returns the instances that Run Command would not
    /// take; these do not hold up the rest. However often it is sent, the script runs to its end once per instance and recipe.
    async fn bootstrap(
        &self,
        pool: &Pool,
        versions: &Versions,
        instances: &[InstanceId],
    ) -> Result<BTreeSet<InstanceId>>;

    /// This cluster's bootstrap commands that were sent after `since`.
    async fn runs(&self, since: Timestamp) -> Result<Vec<Run>>;

    /// How a failed command ended on an instance.
    async fn report(&self, command: &CommandId, instance: &InstanceId) -> Result<Report>;

    /// Has the instance put its own agent into maintenance, or take it out. Says whether the command was taken. One
    /// that cannot be delivered within a minute or so never is.
    async fn maintain(&self, instance: &InstanceId, enable: bool) -> Result<bool>;
}

/// CloudFormation.
#[async_trait(?Send)]
pub trait Stacks {
    /// Says how an instance's launch ended. [`Pending::No`] is a stack that is not waiting to hear.
    async fn signal(&self, group: &StackResource, instance: &InstanceId, success: bool) -> Result<Pending>;

    /// Whether the group is being updated.
    async fn is_updating(&self, group: &StackResource) -> Result<bool>;
}

/// Elastic Load Balancing.
#[async_trait(?Send)]
pub trait Balancers {
    /// Takes an instance out of a target group. One that is not in it, or a group that is gone, is success.
    async fn deregister(&self, targets: &TargetGroup, instance: &InstanceId) -> Result<()>;
}

/// Servers that decide by majority. What is said of their health may lag by seconds.
#[async_trait(?Send)]
pub trait Quorum {
    /// The peer set, as the leader sees it. Without a leader, this is a fault.
    async fn peers(&self) -> Result<Vec<Peer>>;

    /// The servers that gossip knows. It needs neither a leader nor the right to read their health, so it tells which
    /// instances are servers also where no tag says so. Only each one's id, name, address and `alive` are meaningful.
    async fn servers(&self) -> Result<Vec<Peer>> {
        self.peers().await
    }

    /// Makes a voter the leader. Says whether that was done: the version, or our token, may not allow it.
    async fn hand_over(&self, to: &PeerId) -> Result<bool>;

    /// Takes a server that [resigns](Peer::resigns), or whose agent has stopped, out of the peer set, and says whether
    /// our token may. An unknown peer is success.
    async fn remove_peer(&self, peer: &PeerId) -> Result<bool>;
}

/// Marks how recent an answer is, so that the next read can wait for a newer one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor(pub u64);

/// The system that places work on nodes. Its reads never lag.
///
/// Given a cursor, a read waits until its answer may have changed, or for [`WATCH_WAIT`].
#[async_trait(?Send)]
pub trait Orchestrator: Quorum {
    /// Every node.
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)>;

    /// These nodes, less any that is unknown.
    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>>;

    /// When work last found no room, if any still waits for some.
    async fn unplaced(&self) -> Result<Option<Timestamp>>;

    /// What runs on a node, or may, and the volumes that ended tasks still hold there. An answer in which [no work is left to move](Task::is_unmoved_work) lets Muster stop
    /// system tasks or release the instance, so it is given only with proof that no task is hidden from our token.
    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)>;

    /// The parts of the gate that are not healthy on a node, each in a few words.
    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>>;

    /// The lowest version that a live server runs.
    async fn version(&self) -> Result<String>;

    /// A script that joins the cluster as it is now, and holds no secret. With `may_found`, it starts the cluster if no
    /// server can be reached.
    async fn join_script(&self, _settings: &JoinSettings, _may_found: bool) -> Result<String> {
        let detail =
            "the pool has a SwarmRole, and the function is for another system; set the controller's Orchestrator";
        Err(Fault::new(Service::Swarm, FaultKind::Invalid, detail))
    }

    /// Closes a node to new work. An unknown node is success.
    async fn cordon(&self, node: &NodeId) -> Result<()>;

    /// Ends any drain, and opens the node to work. An unknown node is success.
    async fn restore(&self, node: &NodeId) -> Result<()>;

    /// Starts a drain, or replaces the one under way; [`Self::nodes`] then shows exactly this `drain` while it lasts,
    /// whatever the server's clock says. A deadline in the past forces at once. An unknown node is success.
    /// Where tasks [need prompting](Task::needs_prompting), each call asks them to stop once.
    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()>;

    /// Excludes a node from the orchestrator's own load balancers, or undoes Muster's own exclusion. It is called only
    /// for a node whose [`Node::balancing`] calls for it. An unknown node is success.
    async fn exclude_from_balancers(&self, _node: &NodeId, _excluded: bool) -> Result<()> {
        Ok(())
    }

    /// Forgets a node whose instance is gone. An unknown node is success.
    async fn remove(&self, node: &NodeId) -> Result<()>;
}

/// The system in which services are looked up. Its reads may lag.
#[async_trait(?Send)]
pub trait Registry: Quorum {
    /// Every agent, or `None` if this cluster has no registry.
    async fn agents(&self) -> Result<Option<Vec<Agent>>>;

    /// The lowest version that a live server runs.
    async fn version(&self) -> Result<String>;

    /// What is sent to the agent of this name.
    async fn traffic(&self, name: &str) -> Result<Traffic>;

    /// Calls the agent itself, to put it into maintenance or take it out. If another has its address, that is a fault.
    async fn maintain(&self, agent: &Agent, enable: bool) -> Result<()>;

    /// Forgets an agent whose instance is gone. If its name has passed to another agent, or is unknown, this does
    /// nothing and succeeds.
    async fn remove(&self, agent: &Agent) -> Result<()>;
}
