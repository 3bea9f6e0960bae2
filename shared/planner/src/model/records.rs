//! What the table holds, and the changes that a plan makes to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Fingerprint, GroupName, InstanceId, JobId, Member, Notice, Pool, PoolName, Surge};

/// A group's circuit breaker, which stops a bad image, token or recipe from working its way through the group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breaker {
    /// The group.
    pub group: GroupName,
    /// Launches abandoned since the last one that succeeded.
    pub abandoned: u32,
    /// The instances that [`Self::abandoned`] counts, so that a commit that stops half way cannot count one twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<InstanceId>,
    /// The recipe of the last live update that failed.
    #[serde(default)]
    pub failed_recipe: Option<Fingerprint>,
    /// When work last found no room while a rollout's old nodes were cordoned.
    #[serde(default)]
    pub starved: Option<Timestamp>,
}

impl Breaker {
    /// How many abandoned launches in a row open it.
    pub const OPENS_AT: u32 = 3;

    /// Whether failed launches are held instead of abandoned.
    pub fn is_open(&self) -> bool {
        self.abandoned >= Self::OPENS_AT
    }
}

/// Each pool's settings, or why they cannot be read. Unreadable settings do not make a group adopted.
pub type Pools = BTreeMap<PoolName, Result<Pool, String>>;

/// What the table says of the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    /// Every instance on record.
    pub members: BTreeMap<InstanceId, Member>,
    /// The groups that have abandoned a launch.
    pub breakers: BTreeMap<GroupName, Breaker>,
    /// Since when an operator has paused Muster.
    pub paused: Option<Timestamp>,
    /// Instances whose record is damaged or comes from a newer release, with the reason. They are left alone.
    pub unreadable: BTreeMap<InstanceId, String>,
    /// Groups whose breaker is damaged or comes from a newer release, with the reason. Each counts as open, and is
    /// never written.
    pub unreadable_breakers: BTreeMap<GroupName, String>,
    /// The jobs whose count Muster has raised, or may have.
    pub surges: BTreeMap<JobId, Surge>,
    /// The [keys](Surge::key) of the surges that cannot be read, with the reason. Those jobs get no new surge.
    pub unreadable_surges: BTreeMap<String, String>,
}

/// One write to the table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Store a member.
    Member(Box<Member>),
    /// Store a breaker.
    Breaker(Breaker),
    /// Store a surge.
    Surge(Surge),
    /// Delete a surge.
    EndSurge(Surge),
    /// Delete a notice.
    Consume(Notice),
}
