//! How a record names a job, and what the job lacks.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// A job of the orchestrator.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    /// Its namespace.
    pub namespace: Arc<str>,
    /// Its id within that namespace.
    pub name: Arc<str>,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What a copy of a job needs from a node, in the order in which that is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// A node that takes work at all.
    Node,
    /// A node in its pool.
    Pool,
    /// A node in one of its datacenters.
    Datacenter,
    /// A node that meets its constraints.
    Constraint,
    /// A healthy driver.
    Driver,
    /// A network mode, or a host network.
    Network,
    /// A host volume, or the use of a CSI volume.
    Volume,
    /// Room under the node's limit on allocations.
    Allocations,
    /// CPU time.
    Cpu,
    /// Whole cores.
    Cores,
    /// Memory.
    Memory,
    /// Ephemeral disk.
    Disk,
    /// Free devices.
    Device,
    /// Free ports.
    Port,
    /// A host, or a value of some property, that its other copies do not have.
    Distinct,
}

/// Why a copy fits on no node: the need on which the most suitable nodes fail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// What kind of thing is short.
    pub need: Need,
    /// Which one, or how much of it the copy asks for.
    pub detail: String,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = self.detail.escape_debug();
        match self.need {
            Need::Node => write!(f, "no other node takes work"),
            Need::Pool => write!(f, "no other node of the pool {detail} takes work"),
            Need::Datacenter => write!(f, "no other node in the datacenters {detail} takes work"),
            Need::Constraint => write!(f, "no other node meets its constraint {detail}"),
            Need::Driver => write!(f, "no suitable node has a healthy {detail} driver"),
            Need::Network => write!(f, "no suitable node has the network {detail}"),
            Need::Volume => write!(f, "no suitable node can give it the volume {detail}"),
            Need::Allocations => write!(f, "the suitable nodes are at their limit of allocations"),
            Need::Cpu => write!(f, "CPU is short, and it needs {detail} MHz"),
            Need::Cores => write!(f, "whole cores are short, and it needs {detail}"),
            Need::Memory => write!(f, "memory is short, and it needs {detail} MB"),
            Need::Disk => write!(f, "disk is short, and it needs {detail} MB"),
            Need::Device => write!(f, "no suitable node has enough free {detail} devices"),
            Need::Port => write!(f, "no suitable node has a free port for {detail}"),
            Need::Distinct => write!(f, "its copies must differ in {detail}, and no node with room does"),
        }
    }
}

/// Work on a leaving node that fits nowhere else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoRoom {
    /// The first such job, as `namespace/job.group`.
    pub job: String,
    /// What that job lacks.
    pub shortage: Shortage,
}

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there is no room for {:?}: {}", self.job, self.shortage)
    }
}
