//! The port for Nomad, Kubernetes and Swarm: a core that each of them implements, and optional parts.
//!
//! To add a part, give it a trait, an accessor on [`OrchestratorCore`] that defaults to `None`, and a method on
//! `dyn OrchestratorCore` that says what its absence means. Adapters that lack the part need no change.
//!
//! These traits are not re-exported from `ports`. Their methods share names with those of the deprecated `Orchestrator`,
//! so a caller that imports `ports::*` would find each call ambiguous.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{
    AllocationId, Drain, Fault, FaultKind, Gate, JoinSettings, Node, NodeId, Rescale, Service, Task,
    workload::{Workload, WorkloadScope},
};

use super::{
    call::{Cursor, Result},
    quorum::Quorum,
};

/// The system that places work on nodes. Its reads never lag.
///
/// Given a cursor, a read waits until its answer may have changed, or for
/// [`WATCH_WAIT`](muster_planner::timing::WATCH_WAIT).
#[async_trait(?Send)]
pub trait OrchestratorCore {
    /// Which orchestrator this is, as faults name it.
    fn service(&self) -> Service;

    /// Lists every node, including those that are down.
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)>;

    /// Reads the given nodes, and leaves out any that the orchestrator does not know.
    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>>;

    /// When a placement last failed for lack of room, or `None` if no work is waiting for room.
    async fn unplaced(&self) -> Result<Option<Timestamp>>;

    /// The tasks that run or may be running on a node, and the volumes that ended tasks still hold there.
    ///
    /// An answer with [no work left to move](Task::is_unmoved_work) lets Muster stop system tasks or release the
    /// instance. An adapter therefore gives such an answer only with proof that no task is hidden from Muster's token.
    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)>;

    /// Names, each in a few words, the requirements of the gate that are not healthy on a node.
    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>>;

    /// Keeps new work off a node. Succeeds for an unknown node.
    async fn cordon(&self, node: &NodeId) -> Result<()>;

    /// Ends any drain, and lets the node take work again. Succeeds for an unknown node.
    async fn uncordon(&self, node: &NodeId) -> Result<()>;

    /// Starts a drain, or replaces the one under way. Succeeds for an unknown node.
    ///
    /// While the drain lasts, [`Self::nodes`] shows exactly this `drain`, whatever the server's clock says. A deadline
    /// in the past stops the tasks at once. Where tasks [need prompting](Task::needs_prompting), each call asks them
    /// once to stop.
    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()>;

    /// Ends a node's drain, and leaves the node cordoned. Succeeds for an unknown node.
    async fn cancel_drain(&self, node: &NodeId) -> Result<()>;

    /// Removes a node whose instance is gone. Succeeds for an unknown node.
    async fn remove(&self, node: &NodeId) -> Result<()>;

    /// Has later calls take turns on one connection, or go side by side again. A burst of events is a burst of
    /// invocations, so those without the lease do this where servers limit the connections from one address.
    fn keep_to_one_connection(&self, _is_limited: bool) {}

    /// The servers' Raft group, if servers can be instances that Muster manages.
    fn quorum(&self) -> Option<&dyn Quorum> {
        None
    }

    /// Join scripts, if a node needs something from the running cluster in order to join.
    fn joining(&self) -> Option<&dyn Joining> {
        None
    }

    /// The servers' version, if the built-in bootstrap can install this orchestrator.
    fn server_version(&self) -> Option<&dyn ServerVersion> {
        None
    }

    /// Room, health and single allocations, if Muster can move work itself.
    fn work_control(&self) -> Option<&dyn WorkControl> {
        None
    }

    /// Exclusion from load balancers, if the orchestrator registers nodes with load balancers itself.
    fn balancer_exclusion(&self) -> Option<&dyn BalancerExclusion> {
        None
    }
}

/// The optional part for an orchestrator whose join script depends on the running cluster, as Swarm's does.
#[async_trait(?Send)]
pub trait Joining {
    /// A script that joins the cluster as it is now, and holds no secret. With `may_found`, the script starts a new
    /// cluster if no server can be reached.
    async fn join_script(&self, settings: &JoinSettings, may_found: bool) -> Result<String>;
}

/// The optional part from which the built-in bootstrap learns which version to install on a client.
#[async_trait(?Send)]
pub trait ServerVersion {
    /// The lowest version that a live server runs.
    async fn version(&self) -> Result<String>;
}

/// The optional part for an orchestrator that puts nodes behind load balancers itself, as Kubernetes does.
#[async_trait(?Send)]
pub trait BalancerExclusion {
    /// Excludes a node from those load balancers, or undoes Muster's own exclusion. Muster calls this only when
    /// [`Node::balancing`] shows that a change is needed. Succeeds for an unknown node.
    async fn exclude_from_balancers(&self, node: &NodeId, excluded: bool) -> Result<()>;
}

/// The optional part with which Muster checks for room, moves services one copy at a time, and reruns batch work.
///
/// Each change returns `false` if the orchestrator will not make it for this token or this job.
#[async_trait(?Send)]
pub trait WorkControl {
    /// The cluster's room, and the jobs in `scope`. It is given only with proof that no allocation is hidden.
    async fn workload(&self, scope: &WorkloadScope) -> Result<Workload>;

    /// A number that changes whenever other work waits for room, and is 0 while none does.
    async fn demand(&self, after: Option<Cursor>) -> Result<(u64, Cursor)>;

    /// Stops an allocation gracefully, and has it replaced once. Succeeds for one that is unknown or has ended.
    async fn stop(&self, allocation: &AllocationId) -> Result<bool>;

    /// Has batch work replaced, once, that a drain has stopped with no replacement.
    async fn rerun(&self, allocation: &AllocationId) -> Result<bool>;

    /// Changes a group's count. It fails if the job has changed since, or has a deployment under way.
    async fn scale(&self, rescale: &Rescale) -> Result<bool>;

    /// Whether the orchestrator's own drain has the batch work that it stops run again, even where the job forbids that.
    async fn drain_reruns_batch_work(&self) -> Result<bool> {
        Ok(false)
    }
}

/// Calls to the optional parts, each with its result for an orchestrator that lacks the part. Those for [`Quorum`] are
/// on `PortSet`, since they also serve the registry.
impl dyn OrchestratorCore + '_ {
    /// Without [`Joining`], the pool was configured for another orchestrator, which is a fault.
    pub(crate) async fn join_script(&self, settings: &JoinSettings, may_found: bool) -> Result<String> {
        match self.joining() {
            Some(part) => part.join_script(settings, may_found).await,
            None => Err(cannot_join()),
        }
    }

    /// Without [`ServerVersion`], the pool cannot use the built-in bootstrap. The fault says what to use instead.
    pub(crate) async fn version(&self) -> Result<String> {
        let detail = match (self.server_version(), self.service()) {
            (Some(part), _) => return part.version().await,
            (None, Service::Swarm) => "the built-in bootstrap: it is Nomad's; give the pool a SwarmRole",
            (None, _) => "the built-in bootstrap is Nomad's; give the pool a Script",
        };
        Err(Fault::new(self.service(), FaultKind::Invalid, detail))
    }

    /// Without [`WorkControl`] there is no workload, and the orchestrator's drain does all the moving.
    pub(crate) async fn workload(&self, scope: &WorkloadScope) -> Result<Option<Workload>> {
        let Some(part) = self.work_control() else { return Ok(None) };
        part.workload(scope).await.map(Some)
    }

    /// Without [`WorkControl`] no group is sized, so this is not asked.
    pub(crate) async fn demand(&self, after: Option<Cursor>) -> Result<(u64, Cursor)> {
        let lacking = || Fault::new(self.service(), FaultKind::Invalid, "it does not say which work waits for room");
        self.work_control().ok_or_else(lacking)?.demand(after).await
    }

    /// Without [`WorkControl`], each of its changes is declined.
    pub(crate) async fn control(&self, change: impl AsyncFnOnce(&dyn WorkControl) -> Result<bool>) -> Result<bool> {
        let Some(part) = self.work_control() else { return Ok(false) };
        change(part).await
    }

    /// Without [`BalancerExclusion`], the node is in no load balancer of the orchestrator's, so nothing is left to do.
    pub(crate) async fn exclude_from_balancers(&self, node: &NodeId, excluded: bool) -> Result<()> {
        match self.balancer_exclusion() {
            Some(part) => part.exclude_from_balancers(node, excluded).await,
            None => Ok(()),
        }
    }
}

/// The fault for a pool that needs [`Joining`], under an orchestrator that lacks it.
pub(crate) fn cannot_join() -> Fault {
    let detail = "the pool has a SwarmRole, and the function is for another system; set the controller's Orchestrator";
    Fault::new(Service::Swarm, FaultKind::Invalid, detail)
}
