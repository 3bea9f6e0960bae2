//! An instance as EC2 describes it.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::InstanceId;

/// An instance as EC2 describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// Its id.
    pub id: InstanceId,
    /// Whether it runs.
    pub state: MachineState,
    /// Where it is found.
    pub host: Host,
}

/// Whether an instance runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MachineState {
    /// `pending` or `running`.
    Running,
    /// `stopping`, `shutting-down` or a state unknown to Muster: its processes may still run.
    Changing,
    /// Nothing runs, but it may start again.
    Stopped,
    /// Gone for good.
    Terminated,
}

/// What identifies an instance on its network. The address and the name pass to others once it is gone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// When it was launched.
    pub launched: Timestamp,
    /// Its primary private address.
    pub address: Option<IpAddr>,
    /// Its private DNS name.
    pub name: Option<String>,
}
