//! An Auto Scaling group.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use muster_planner::{GroupName, HookKind, HookSpec, Pool, RaftGroup};

use super::{BootProfile, CapacitySpec};
use crate::{mins, secs};

/// The script that prepares an instance for the warm pool.
pub const PREPARE: &str = "prepare";

/// Whether Muster manages a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Muster manages it.
    Muster,
    /// Muster only observes it.
    Observed,
    /// The group is not tagged as this cluster's, although its nodes join the same servers.
    Stranger,
}

/// An Auto Scaling group.
#[derive(Debug, Clone)]
pub struct GroupSpec {
    /// The name that Auto Scaling lists it under.
    pub name: GroupName,
    /// Whether Muster manages the group.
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
    /// The Raft groups in which its instances are servers.
    pub councils: Vec<RaftGroup>,
    /// Its minimum size.
    pub least: usize,
    /// Whether the group replaces an instance that dies or is abandoned. Otherwise its desired capacity is lowered.
    pub replaces_losses: bool,
    /// The boot profile of the replacements that the group launches by itself.
    pub image: BootProfile,
    /// Whether its anonymous nodes have names other than the host name, and so can be bound only by address.
    pub has_custom_names: bool,
    /// Whether its clients drain themselves when they are stopped.
    pub drains_on_shutdown: bool,
    /// Whether the key of its role tag is mistyped, so that Muster takes it for a group of Nomad clients.
    pub has_mistyped_role_key: bool,
    /// Whether its tag says `consul-client`, whatever it runs.
    pub has_wrong_role: bool,
    /// Whether the value of its role tag is mistyped, which halts the group.
    pub has_bad_role: bool,
    /// Whether Muster is denied the listing of its warm pool.
    pub hides_warm_pool: bool,
    /// Whether the group retains an instance whose terminate hook times out.
    pub retains: bool,
    /// Whether its warm instances are stopped.
    pub stops_warm: bool,
    /// Whether its instances have services in Consul that Nomad knows nothing of.
    pub has_services: bool,
    /// Its `muster:max-drains`.
    pub max_drains: Option<usize>,
    /// Its `muster:max-drains` as a percentage of the desired capacity.
    pub max_drains_percent: Option<usize>,
    /// Its `muster:rebalance`.
    pub on_rebalance: &'static str,
    /// Whether its `muster:no-room` is `wait`.
    pub waits_for_room: bool,
    /// When its instance refresh runs.
    pub refresh: Option<Range<Timestamp>>,
    /// What it launches, and its capacity tags.
    pub capacity: CapacitySpec,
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
            councils: Vec::new(),
            least: 0,
            replaces_losses: false,
            image: BootProfile::HEALTHY,
            has_custom_names: false,
            drains_on_shutdown: false,
            has_mistyped_role_key: false,
            has_wrong_role: false,
            has_bad_role: false,
            hides_warm_pool: false,
            retains: false,
            stops_warm: true,
            has_services: false,
            max_drains: None,
            max_drains_percent: None,
            on_rebalance: "ignore",
            waits_for_room: true,
            refresh: None,
            capacity: CapacitySpec::default(),
        };
        group.with_hooks("muster", mins(5))
    }

    /// A pool with the usual hooks, and short timeouts.
    pub fn pool(name: &str) -> Self {
        let (agent_timeout, script_timeout, join_timeout) = (mins(2), mins(2), secs(150));
        let prepare = Some(PREPARE.into());
        let pool = Pool { agent_timeout, script_timeout, join_timeout, prepare, ..Pool::new(name.into(), "join") };
        Self { pool: Some(pool), ..Self::adopted(name) }
    }

    /// Makes it a group of servers in these Raft groups, with `least` as its minimum size.
    pub fn of_servers(self, raft_groups: &[RaftGroup], least: usize) -> Self {
        Self { councils: raft_groups.to_vec(), least, takes_work: false, ..self }
    }

    /// Its `muster:role`, as it was typed.
    pub(crate) fn role_tag(&self) -> Option<&'static str> {
        match self {
            Self { has_bad_role: true, .. } => Some("nomad-clinet"),
            Self { has_mistyped_role_key: true, .. } => None,
            Self { has_wrong_role: true, .. } => Some("consul-client"),
            _ => Some(self.role()),
        }
    }

    /// Whether its tags, and not only its instances, make it a group of Nomad clients.
    pub(crate) fn says_it_takes_work(&self) -> bool {
        self.takes_work && !self.has_wrong_role
    }

    /// Whether it asks Muster to size it.
    pub(crate) fn scales(&self) -> bool {
        self.capacity.scaling == Some("on") && self.owner == Owner::Muster
    }

    /// What its `muster:role` should be.
    pub(crate) fn role(&self) -> &'static str {
        match self.councils[..] {
            [] if self.takes_work => "nomad-client",
            [] => "consul-client",
            [RaftGroup::Orchestrator] => "nomad-server",
            [RaftGroup::Registry] => "consul-server",
            _ => "nomad-server+consul-server",
        }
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
