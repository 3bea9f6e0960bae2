//! Running batch work again, just before a deadline stops it.
//!
//! Nomad's drain ends such work for good. An allocation that is stopped through the API is replaced instead. If the drain
//! gets there first, the `outcome` stage asks for the replacement afterwards.

use crate::{
    Effect, Fate, Member, Node, WorkOutcome,
    checks::{barrier::Barrier, tasks::NodeTask},
    pass::{DrainClock, Pass},
    timing::{MAX_SCHEDULE_GAP, RERUN_LEAD},
    workload::JobKind,
};

pub fn rerun_at_deadline(
    pass: &mut Pass<'_>,
    member: &mut Member,
    clock: DrainClock,
    running: &[NodeTask<'_>],
    barrier: &Barrier,
) {
    let batch = || running.iter().filter(|(_, task)| task.is_unmoved_work() && task.stays_put);
    let foreign = |node: &Node| node.foreign_drain.and(node.drain).map(|drain| drain.deadline);
    let own = clock.projected_deadline(pass, member);
    let Some(deadline) = batch().map(|(node, _)| foreign(node).map_or(own, |theirs| theirs.min(own))).min() else {
        return;
    };
    // A drain with no hook has nothing else to keep an invocation running for that moment.
    if pass.now + MAX_SCHEDULE_GAP >= deadline {
        pass.keep_lease();
    }
    if !pass.has_reached(deadline - RERUN_LEAD) || barrier.await_cordons(pass, member).is_err() {
        return;
    }
    let Ok(Some(workload)) = pass.workload_of(member, member.since) else { return };
    for (copies, one) in member.nodes.clone().iter().flat_map(|node| workload.on(node)) {
        if copies.job.kind == JobKind::Batch && one.is_unmoved() && copies.may_rerun().is_ok() {
            let (job, allocation, outcome) = (copies.label(), one.id.clone(), member.outcome_mut());
            outcome.overdue.get_or_insert_with(|| batch().map(|(_, task)| &task.name).collect());
            outcome.record(WorkOutcome { job, allocation, fate: Fate::Stopping, no_surge: None });
            drop(pass.perform(Effect::Stop(one.id.clone())));
        }
    }
}
