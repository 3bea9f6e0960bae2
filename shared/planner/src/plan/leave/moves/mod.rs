//! Moving a node's services ahead of the orchestrator's drain.
//!
//! Nomad's drain stops a copy whether or not it fits elsewhere, and takes an unhealthy replacement for a healthy one. It
//! cannot be held back for one job either. So while a service is left on the node, Muster sends no drain, and stops each
//! copy itself when that is safe. If its token may not do that, it sends the drain once all of the node's services fit.
//!
//! Leaving nodes share the cluster's room, so they are decided together: each drain first only puts in its request.

pub mod batch;
mod clearance;
pub mod ending;
mod services;
mod surges;
mod unmoved;

use std::collections::{BTreeMap, BTreeSet};

pub use self::clearance::Clearance;
use self::services::Services;
use crate::{
    FailedReads, InstanceId, Member, Node, NodeId, NodeStatus, Scope, Wait,
    checks::{barrier::Barrier, deadlines},
    pass::{Blocked, DrainClock, Pass},
    timing::ANY_AGE,
    workload::Workload,
};

/// After this many failures in a row, it counts as unknown whether the work fits.
const MAX_FAILED_READS: u32 = 10;

/// The requests and the answers of one plan.
#[derive(Default)]
pub struct Clearances {
    requests: BTreeSet<InstanceId>,
    answers: BTreeMap<InstanceId, Clearance>,
    /// The nodes that cannot wait. Their drains may not show in a read yet.
    unheld: BTreeSet<NodeId>,
}

impl Clearances {
    /// The answer for a member with work left to move, or `None` until [`Self::decide`] has run.
    pub fn of(&mut self, pass: &Pass<'_>, member: &Member, clock: DrainClock, own: &[&Node]) -> Option<Clearance> {
        let deadline = clock.projected_deadline(pass, member);
        let hold_until = deadlines::before_maintenance(pass, member).map_or(deadline, |due| due.min(deadline));
        let may_hold = clock.scope == Scope::Work
            && member.reclaim.is_none()
            && own.iter().all(|node| node.drain.is_none())
            && own.iter().any(|node| node.status != NodeStatus::Silent)
            && !pass.has_reached(hold_until);
        if !may_hold {
            self.unheld.extend(own.iter().map(|node| node.id.clone()));
            return Some(Clearance::Drain);
        }
        self.requests.insert(member.instance.clone());
        self.answers.get(&member.instance).cloned()
    }

    /// What a member's moves wait for, once they have been decided.
    pub fn wait_of(&self, instance: &InstanceId) -> Option<Blocked> {
        match self.answers.get(instance)? {
            Clearance::Moving(blocked) | Clearance::Stalled(blocked) => Some(blocked.clone()),
            Clearance::Drain | Clearance::StopAtOnce => None,
        }
    }

    /// Answers the requests of the members in `order`, and returns those members. Earlier ones have first call on room,
    /// and those that are `emptying` for a scale-in come last.
    pub fn decide(
        &mut self,
        pass: &mut Pass<'_>,
        barrier: &Barrier,
        mut order: Vec<InstanceId>,
        emptying: &[InstanceId],
    ) -> Vec<InstanceId> {
        order.retain(|instance| self.requests.contains(instance));
        let (mut ready, mut workload) = (Vec::new(), None);
        for instance in order.iter().chain(emptying) {
            pass.update(instance, |pass, member| match await_workload(pass, member, barrier) {
                Ok(read) => {
                    workload = Some(read);
                    ready.push(instance.clone());
                }
                Err(answer) => drop(self.answers.insert(instance.clone(), answer)),
            });
        }
        if let Some(workload) = workload {
            pass.poll_workload();
            self.answers.extend(Services::new(pass, workload, &ready, &self.unheld).decide(pass, ready));
        }
        order
    }
}

/// The workload to decide on, or the answer that the member gets without one.
fn await_workload<'a>(pass: &Pass<'a>, member: &mut Member, barrier: &Barrier) -> Result<&'a Workload, Clearance> {
    match pass.workload_of(member, member.since) {
        Ok(None) => Err(Clearance::Drain),
        Ok(Some(workload)) => {
            member.moves.failed_reads = None;
            barrier.await_cordons(pass, member).map(|()| workload).map_err(Clearance::Stalled)
        }
        Err(Blocked::On(Wait::Unreadable(fault))) => {
            let is_unknown = !fault.is_transient() || count_failed_read(pass, member) >= MAX_FAILED_READS;
            let stalled = Clearance::Stalled(Wait::Unreadable(fault).into());
            Err(if is_unknown || deadlines::is_short_of_time(pass, member) { Clearance::Drain } else { stalled })
        }
        Err(blocked) => Err(Clearance::Stalled(blocked)),
    }
}

/// An outage of the servers does not get here, since the nodes cannot be read either. So this counts the failures of a
/// read that is too large for them, say.
fn count_failed_read(pass: &Pass<'_>, member: &mut Member) -> u32 {
    let (known, failed) = (member.moves.failed_reads, pass.observed.workload_failed.unwrap_or(ANY_AGE));
    let count = known.map_or(1, |known| known.count.saturating_add((known.last != failed).into()));
    member.moves.failed_reads =
        Some(FailedReads { count, last: failed }).filter(|_| count <= MAX_FAILED_READS).or(known);
    count
}
