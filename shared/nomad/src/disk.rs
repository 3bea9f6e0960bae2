//! Ephemeral disks with `migrate`. The replacement copies one from the old node's agent, once the old allocation has
//! ended, and starts empty if that node is gone.

use std::{cell::RefCell, collections::HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use muster_http::Connection;
use muster_planner::{NodeId, Task};
use muster_reconciler::ports::Result;

use crate::{allocation::Allocation, evaluation, node::READS_AT_ONCE};

/// How long the scheduler is given to decide on a failed allocation.
const DECISION_WAIT: SignedDuration = SignedDuration::from_secs(15);
/// How long a failed allocation's replacement is given to find room: enough for a new instance to join.
const ROOM_WAIT: SignedDuration = SignedDuration::from_mins(10);
/// No replacement that is still on its way after this long is waited for.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(6);
const MAX_REMEMBERED: usize = 20_000;

/// The disk of an allocation that has ended.
#[derive(Clone)]
pub(crate) struct Disk {
    /// The allocation, as an operator would look it up.
    pub label: String,
    /// When the allocation last changed.
    pub changed: Timestamp,
    pub replacement: Replacement,
}

/// How far Nomad has come with replacing an allocation.
#[derive(Clone)]
pub(crate) enum Replacement {
    /// It has failed, and the scheduler may not have seen that yet.
    Undecided,
    /// This evaluation is to replace it, after the job's `reschedule` delay.
    Delayed(String),
    /// It has failed, and there is no room for another.
    Blocked,
    /// This allocation replaces it.
    Placed(String),
}

/// The replacements that are known to be done with their copy, and so need not be read again.
#[derive(Default)]
pub(crate) struct Copies(RefCell<HashSet<String>>);

impl Copies {
    /// One task for each of a node's disks that is still to be copied.
    pub async fn awaited(&self, connection: &Connection, node: &NodeId, disks: &[Disk]) -> Result<Vec<Task>> {
        let reads = stream::iter(disks).map(|disk| self.task(connection, node, disk)).buffered(READS_AT_ONCE);
        Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn task(&self, connection: &Connection, node: &NodeId, disk: &Disk) -> Result<Option<Task>> {
        let age = Timestamp::now().duration_since(disk.changed);
        let is_awaited = match &disk.replacement {
            _ if age > LONGEST_WAIT => false,
            Replacement::Undecided => age < DECISION_WAIT,
            Replacement::Delayed(id) => evaluation::may_yet_place(connection, id, DECISION_WAIT).await?,
            Replacement::Blocked => age < ROOM_WAIT,
            Replacement::Placed(id) => self.is_copying(connection, node, id).await?,
        };
        let until = match disk.replacement {
            Replacement::Placed(_) => "its replacement has copied it",
            _ => "a replacement is placed and has copied it",
        };
        let name = format!("disk of {}, until {until}", disk.label);
        Ok(is_awaited.then_some(Task { name, system: false, stays_put: true, stopping: true, needs_prompting: false }))
    }

    async fn is_copying(&self, connection: &Connection, node: &NodeId, id: &str) -> Result<bool> {
        if self.0.borrow().contains(id) {
            return Ok(false);
        }
        // Not remembered, since it may only be hidden from our token.
        let Some(replacement) = Allocation::read(connection, id).await? else { return Ok(false) };
        if replacement.is_copying_from(node.as_str()) {
            return Ok(true);
        }
        let mut done = self.0.borrow_mut();
        if done.len() >= MAX_REMEMBERED {
            done.clear();
        }
        done.insert(id.into());
        Ok(false)
    }
}
