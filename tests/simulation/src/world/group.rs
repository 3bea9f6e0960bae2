//! An Auto Scaling group.

use jiff::SignedDuration;
use muster_planner::{GroupName, HookKind, HookSpec, Pool};

use crate::{mins, secs};

/// Whose a group is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Muster manages it.
    Muster,
    /// Muster only observes it.
    Observed,
    /// It is not tagged as this cluster's, though its nodes join the same servers.
    Stranger,
}

/// An Auto Scaling group.
#[derive(Debug, Clone)]
pub struct GroupSpec {
    /// Its name.
    pub name: GroupName,
    /// Whose it is.
    pub owner: Owner,
    /// Its settings, if Muster bootstraps it.
    pub pool: Option<Pool>,
    /// Its hooks. One that is not Muster's is answered by its owner within two minutes.
    pub hooks: Vec<HookSpec>,
    /// Its `muster:drain-deadline`.
    pub drain_deadline: SignedDuration,
    /// How long an instance is `Terminating` before any hook.
    pub balancer_delay: SignedDuration,
    /// Whether its nodes and agents are known only by host name.
    pub anonymous: bool,
    /// Whether its instances run Nomad, and not Consul alone.
    pub takes_work: bool,
}

impl GroupSpec {
    /// An adopted group with the usual hooks.
    pub fn adopted(name: &str) -> Self {
        let group = Self {
            name: name.into(),
            owner: Owner::Muster,
            pool: None,
            hooks: Vec::new(),
            drain_deadline: mins(60),
            balancer_delay: SignedDuration::ZERO,
            anonymous: false,
            takes_work: true,
        };
        group.with_hooks("muster", mins(5))
    }

    /// A pool with the usual hooks, and short timeouts.
    pub fn pool(name: &str) -> Self {
        let (agent_timeout, script_timeout, join_timeout) = (mins(2), mins(2), secs(150));
        let pool = Pool { agent_timeout, script_timeout, join_timeout, ..Pool::new(name.into(), "join") };
        Self { pool: Some(pool), ..Self::adopted(name) }
    }

    /// Sets the hooks `<prefix>-launch` and `<prefix>-terminate`.
    pub fn with_hooks(mut self, prefix: &str, heartbeat_timeout: SignedDuration) -> Self {
        let global_timeout = (heartbeat_timeout * 100).min(mins(48 * 60));
        for (kind, suffix) in [(HookKind::Launch, "launch"), (HookKind::Terminate, "terminate")] {
            let name = format!("{prefix}-{suffix}").into();
            self.hooks.retain(|hook| hook.name != name);
            self.hooks.push(HookSpec { name, kind, heartbeat_timeout, global_timeout });
        }
        self
    }
}
