//! The inputs of a plan, and what it has asked for so far.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;

use super::cluster::Cluster;
use crate::{
    Change, Effect, Facts, Member, Notice, Observed, Plan, Read, Settings, timing::ANY_AGE, workload::WorkloadScope,
};

/// One plan in the making.
pub struct Pass<'a> {
    pub now: Timestamp,
    pub settings: Settings,
    pub observed: &'a Observed,
    pub cluster: Cluster<'a>,
    /// What has been looked for and found missing.
    pub(super) requests: RefCell<Requests>,
    pub(super) effects: Vec<Effect>,
    /// How many of the effects change a node.
    pub(super) node_calls: usize,
    consumed: Vec<Notice>,
}

/// What the reconciler has to wait for before the next plan.
#[derive(Default)]
pub(super) struct Requests {
    pub(super) reads: BTreeMap<Read, Timestamp>,
    pub(super) watches: BTreeSet<Read>,
    /// When the workload is to be read, at the latest.
    pub(super) workload: Option<Timestamp>,
    /// What it is to cover, besides the members that leave and the surges.
    pub(super) scope: WorkloadScope,
    sized: Option<Timestamp>,
    wake: Option<Timestamp>,
    keep_lease: bool,
}

impl<'a> Pass<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let Facts { records, observed, settings, now, .. } = facts;
        let (requests, effects, node_calls, consumed) = Default::default();
        Self { now, settings, observed, cluster: Cluster::new(records), requests, effects, node_calls, consumed }
    }

    pub fn finish(self) -> Plan {
        let Requests { reads, watches, wake, keep_lease, sized, .. } = self.requests.into_inner();
        // The answer to a read that is under way may change the sizes, unless they were settled before it was asked for.
        let sized = sized.filter(|_| {
            sized == self.observed.sized || !reads.iter().any(|(read, due)| bears_on_size(read) && *due <= self.now)
        });
        let holding = keep_lease || self.cluster.visited().any(Member::has_open_hook);
        // A commit may stop half way, so a notice is deleted only after the record that it has changed is stored.
        let changes =
            self.cluster.into_changes(self.now).chain(self.consumed.into_iter().map(Change::Consume)).collect();
        Plan { changes, effects: self.effects, reads, watches, wake, holding, sized }
    }

    /// Keeps this invocation running, since the next scheduled one would come too late.
    pub fn keep_lease(&self) {
        self.requests.borrow_mut().keep_lease = true;
    }

    /// Says that the groups need not be sized again by the workload that was read at this time.
    pub fn mark_sized(&self, asked: Timestamp) {
        self.requests.borrow_mut().sized = Some(asked);
    }

    /// Asks for another plan at `time`, if that is still to come.
    pub fn wake_at(&self, time: Timestamp) {
        if self.now < time {
            let wake = &mut self.requests.borrow_mut().wake;
            *wake = Some(wake.map_or(time, |wake| wake.min(time)));
        }
    }

    /// Whether `time` has come. If not, there will be a plan when it does.
    pub fn has_reached(&self, time: Timestamp) -> bool {
        self.wake_at(time);
        self.now >= time
    }

    /// Whether the member's hooks are so close to their global timeout that they must be answered now.
    pub fn is_near_hook_timeout(&self, member: &Member) -> bool {
        member.answer_by().is_some_and(|limit| self.has_reached(limit))
    }

    /// How recent a read must be to decide a wait. Once the deadline has passed, only a read made after it can show
    /// that the wait has failed.
    pub fn evidence_time(&self, deadline: Timestamp) -> Timestamp {
        if self.has_reached(deadline) { deadline } else { ANY_AGE }
    }

    /// Deletes a notice that has been dealt with.
    pub fn consume(&mut self, notice: &Notice) {
        self.consumed.push(notice.clone());
    }
}

fn bears_on_size(read: &Read) -> bool {
    matches!(read, Read::FailedLaunch(_) | Read::Images(_) | Read::MayResize(_) | Read::Rollout(_))
}
