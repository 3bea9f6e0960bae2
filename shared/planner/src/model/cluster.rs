//! What the orchestrator (Nomad, Kubernetes or Swarm) and the registry (Consul) know, in terms that fit any such system.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AgentId, InstanceId, NodeId};

/// A node of the orchestrator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// Its id.
    pub id: NodeId,
    /// Its name, often the host's.
    pub name: String,
    /// The instance that the node itself says it runs on, by attribute or else by name.
    pub instance: Option<InstanceId>,
    /// Whether the servers hear from it.
    pub status: NodeStatus,
    /// Whether it is cordoned, and so is given no new work.
    pub cordoned: bool,
    /// The drain under way, whoever began it.
    pub drain: Option<Drain>,
    /// When its latest drain began, if someone other than Muster began it.
    pub foreign_drain: Option<Timestamp>,
    /// Whether its latest drain is one that its own agent began as it shut down, and its cordon is that drain's
    /// alone. That is no foreign drain.
    pub drained_itself: bool,
    /// The address that it advertises.
    pub address: Option<IpAddr>,
    /// The address of its network interface, if the orchestrator knows that too. It may advertise a name instead.
    pub interface_address: Option<IpAddr>,
    /// When it was last heard from again after being silent. It need only be known while the node is cordoned.
    pub reconnected: Option<Timestamp>,
    /// When it registered, if that is known. A node that was collected while it was down registers again as a new one.
    pub registered: Option<Timestamp>,
    /// Whether the orchestrator's own load balancers use it.
    pub balancing: Balancing,
}

impl Node {
    /// An uncordoned node of which nothing more is known.
    pub fn new(id: NodeId, name: String, status: NodeStatus) -> Self {
        Self {
            id,
            name,
            instance: None,
            status,
            cordoned: false,
            drain: None,
            foreign_drain: None,
            drained_itself: false,
            address: None,
            interface_address: None,
            reconnected: None,
            registered: None,
            balancing: Balancing::Unmanaged,
        }
    }
}

/// Whether the orchestrator's own load balancers send traffic through a node. A cordon does not stop that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Balancing {
    /// The orchestrator has none, or someone else has excluded the node from them.
    Unmanaged,
    /// They may.
    Included,
    /// Muster excluded the node at this time.
    ExcludedSince(Timestamp),
}

/// Whether a node is heard from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeStatus {
    /// Registered, and not yet ready.
    Starting,
    /// Able to run work.
    Ready,
    /// Not heard from. Its tasks may still run.
    Silent,
}

/// An order to empty a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Drain {
    /// When whatever has not moved is stopped. [`Timestamp::MAX`] is no deadline.
    pub deadline: Timestamp,
    /// Which tasks it stops.
    pub scope: Scope,
}

impl Drain {
    /// The drain as text, to be kept on a node whose system has no such thing as a deadline.
    pub fn to_mark(self) -> String {
        let scope = match self.scope {
            Scope::Work => "work",
            Scope::Everything => "everything",
        };
        format!("{scope} by {}", self.deadline)
    }

    /// Reads that text.
    pub fn from_mark(mark: &str) -> Option<Self> {
        let (scope, deadline) = match mark.split_once(" by ")? {
            ("work", deadline) => (Scope::Work, deadline),
            ("everything", deadline) => (Scope::Everything, deadline),
            _ => return None,
        };
        Some(Self { deadline: deadline.parse().ok()?, scope })
    }
}

/// Which tasks a drain stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// All but the system tasks, which the others may need while they stop.
    Work,
    /// System tasks too.
    Everything,
}

/// Something that runs on a node, or may. Tasks that have ended are never listed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    /// What an operator would look it up by.
    pub name: String,
    /// Whether it serves the node's other tasks, and so stops last.
    pub system: bool,
    /// Whether it is not rescheduled when its node is drained: batch work, or a volume that is still attached.
    pub stays_put: bool,
    /// Whether the orchestrator has ordered it to stop, or has given it up for lost.
    pub stopping: bool,
    /// Whether the drain has to be sent again until the task is stopping, since the orchestrator does not retry an
    /// eviction.
    pub needs_prompting: bool,
}

impl Task {
    /// Whether it is neither a system task nor on its way out.
    pub fn is_unmoved_work(&self) -> bool {
        !self.system && !self.stopping
    }
}

/// An agent of the registry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    /// Its id.
    pub id: AgentId,
    /// Its name: the instance id or, often, the host's name.
    pub name: String,
    /// Its gossip address.
    pub address: Option<IpAddr>,
    /// Whether its peers hear from it.
    pub alive: bool,
}

/// The traffic that the registry sends to an agent's instance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Whether it has, or may have, services that the orchestrator does not look after.
    pub has_services: bool,
    /// Who has put it into maintenance.
    pub maintenance: Option<Author>,
}

/// Who made a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Author {
    /// Muster.
    Muster,
    /// Anyone else.
    Other,
}
