//! What keeps failed launches and updates from spreading.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Fingerprint, GroupName, InstanceId};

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
