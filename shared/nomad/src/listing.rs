//! What is kept of a node's allocations as they are read. Its size has a bound, however many have ended.

use std::cmp::Reverse;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_http::Connection;
use muster_planner::Task;
use muster_reconciler::ports::Result;

use crate::{allocation::Allocation, disk::Disk, node::READS_AT_ONCE, volume::Claim};

/// How many of the latest claims, and of the latest disks, are sure to be kept. It is more than a node has at once.
const MAX_LEFTOVERS: usize = 1000;
/// From this many ended allocations on, it can be cheaper to read those that run one by one.
const LONG_HISTORY: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// The allocations that may still have a process, each with its id.
    running: Vec<(String, Task)>,
    /// Those of ended allocations.
    pub claims: Vec<Claim>,
    /// Those of ended allocations.
    pub disks: Vec<Disk>,
    ended: usize,
    /// The index of the latest change to any allocation that was added.
    pub index: u64,
}

impl Listing {
    pub fn add(&mut self, allocation: Allocation) {
        self.index = self.index.max(allocation.modify_index);
        if let Some(task) = allocation.task(Timestamp::now()) {
            self.running.push((allocation.id, task));
            return;
        }
        self.ended += 1;
        self.claims.extend(allocation.claims());
        self.disks.extend(allocation.disk());
        keep_latest(&mut self.claims, |claim| claim.changed);
        keep_latest(&mut self.disks, |disk| disk.changed);
    }

    /// Reads each running allocation again. That finds none that is new.
    pub async fn refreshed(mut self, connection: &Connection) -> Result<Self> {
        let running = std::mem::take(&mut self.running);
        let mut reads = stream::iter(&running).map(|(id, _)| Allocation::read(connection, id)).buffered(READS_AT_ONCE);
        while let Some(found) = reads.try_next().await? {
            found.into_iter().for_each(|allocation| self.add(allocation));
        }
        Ok(self)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.running.iter().map(|(_, task)| task)
    }

    pub fn is_mostly_history(&self) -> bool {
        self.ended >= LONG_HISTORY.max(4 * self.running.len())
    }
}

fn keep_latest<T>(items: &mut Vec<T>, changed: impl Fn(&T) -> Timestamp) {
    // Half as many again, so as not to sort for each one.
    if items.len() > MAX_LEFTOVERS + MAX_LEFTOVERS / 2 {
        items.sort_unstable_by_key(|item| Reverse(changed(item)));
        items.truncate(MAX_LEFTOVERS);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_any_number_of_ended_allocations_only_the_latest_leave_anything() {
        let mut listing = Listing::default();
        for time in (0..3000).rev().chain(3000..6000) {
            let volumes = json!({ "a": { "Type": "csi", "Source": time.to_string() } });
            let allocation = json!({
                "ID": "a", "Namespace": "default", "Name": "a", "DesiredStatus": "stop", "ClientStatus": "complete",
                "ModifyTime": time, "NextAllocation": "b",
                "Job": { "Type": "batch", "TaskGroups": [{ "Volumes": volumes, "EphemeralDisk": { "Migrate": true } }] },
            });
            listing.add(serde_json::from_value(allocation).unwrap());
        }
        let claims = Vec::from_iter(listing.claims.iter().map(|claim| claim.changed.as_nanosecond()));
        let disks = Vec::from_iter(listing.disks.iter().map(|disk| disk.changed.as_nanosecond()));
        for kept in [claims, disks] {
            assert!(kept.len() < 2 * MAX_LEFTOVERS && (5000..6000).all(|time| kept.contains(&time)));
        }
    }
}
