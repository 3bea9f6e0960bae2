//! The port for the table.

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{Change, InstanceId, Member, Notice, Pools, Records};

use super::call::Result;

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
