//! What goes into the planner, and what comes out.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{Change, Effect, Notice, Observed, Read, Records, Settings};

/// All that a plan is made from.
#[derive(Debug, Clone, Copy)]
pub struct Facts<'a> {
    /// What the table holds.
    pub records: &'a Records,
    /// The stored events that no plan has applied to the records yet.
    pub notices: &'a [Notice],
    /// What has been read from AWS and from the cluster.
    pub observed: &'a Observed,
    /// The cluster's settings.
    pub settings: Settings,
    /// The time at which the plan is made.
    pub now: Timestamp,
}

/// What to store, then what to do, then what to read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    /// The writes, in order. No effect may start until all are stored.
    pub changes: Vec<Change>,
    /// The calls that change AWS or the cluster.
    pub effects: Vec<Effect>,
    /// The reads that are wanted, each to begin at the given time or later.
    pub reads: BTreeMap<Read, Timestamp>,
    /// The reads to keep current. The answer to a watch that is no longer listed here must be forgotten.
    pub watches: BTreeSet<Read>,
    /// When to plan again if nothing new is learnt.
    pub wake: Option<Timestamp>,
    /// Whether the holder has to keep the lease, because a hook or a drain cannot wait for the next invocation.
    pub holding: bool,
    /// When the workload was read by which the groups have been sized. That is costly, and is done once for each read.
    pub sized: Option<Timestamp>,
}
