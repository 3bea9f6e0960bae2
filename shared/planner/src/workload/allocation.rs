//! One copy of a task group, on one node.

use std::sync::Arc;

use jiff::Timestamp;

use super::node::Usage;
use crate::{AllocationId, JobId, NodeId};

/// An allocation.
#[derive(Debug, Clone)]
pub struct Allocation {
    /// Its id.
    pub id: AllocationId,
    /// Its job.
    pub job: JobId,
    /// Its task group.
    pub group: Arc<str>,
    /// The number in its name. A replacement has the same, and a lower count removes the highest.
    pub index: u32,
    /// Its node.
    pub node: NodeId,
    /// The version of its job that it runs.
    pub version: u64,
    /// When it was placed.
    pub created: Timestamp,
    /// When it last changed.
    pub changed: Timestamp,
    /// What the servers want of it.
    pub desired: Desired,
    /// What its node reports.
    pub status: Status,
    /// Whether it became healthy in time, once that has been judged. A new deployment has it judged again.
    pub is_healthy: Option<bool>,
    /// Whether it is a canary that has not been promoted.
    pub is_canary: bool,
    /// Whether it replaces a copy that failed.
    pub is_retry: bool,
    /// What it holds on its node, until it has ended.
    pub usage: Usage,
}

/// What the servers want of an allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Desired {
    /// It is to run.
    Run,
    /// It is marked to move, and the scheduler has yet to act on that.
    Move,
    /// It has been stopped in order to move. It has a replacement, or will get one when there is room.
    Moved,
    /// It is batch work that a drain has stopped, and that gets no replacement unless someone asks for one.
    Dropped,
    /// It has been stopped for another reason, such as a deployment.
    Stopped,
}

/// What a node reports of an allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It is starting or restarting, or its node is disconnected.
    Pending,
    /// Its tasks run.
    Running,
    /// A task has failed for good.
    Failed,
    /// Its node went down.
    Lost,
    /// Its tasks have ended.
    Complete,
}

/// How much a copy that is meant to run is worth to its service, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It has failed, or was judged unhealthy.
    Failing,
    /// Its tasks do not run yet.
    Starting,
    /// Its tasks run, and it has not been judged.
    Unjudged,
    /// Its tasks run, and it was judged healthy.
    Healthy,
}

impl Allocation {
    /// Whether it still holds its share of its node.
    pub fn holds_room(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Running)
    }

    /// Whether it runs or is starting, and nobody has asked it to stop.
    pub fn is_unmoved(&self) -> bool {
        self.desired == Desired::Run && self.holds_room()
    }

    /// Whether it has been told to stop, and still holds its room.
    pub(crate) fn is_stopping(&self) -> bool {
        !matches!(self.desired, Desired::Run | Desired::Move) && self.holds_room()
    }

    /// Its health, or `None` if it is on its way out.
    pub fn health(&self) -> Option<Health> {
        Some(match (self.status, self.is_healthy) {
            _ if self.desired != Desired::Run => return None,
            (Status::Lost | Status::Complete, _) => return None,
            (Status::Failed, _) | (_, Some(false)) => Health::Failing,
            (Status::Pending, _) => Health::Starting,
            (Status::Running, None) => Health::Unjudged,
            (Status::Running, Some(true)) => Health::Healthy,
        })
    }
}
