//! Calls that may still arrive.
//!
//! A call that timed out, or whose sender lost the lease, can reach Nomad after later ones. A late cordon would
//! cordon a node that is back in service, and a late uncordon would cancel a new drain. So each such call is recorded
//! before it is sent, and the record says until when it may arrive.

use std::collections::BTreeSet;

use crate::{
    Effect, FaultKind, InFlight, LifecycleState, Member, Outcome, Scope, Sent, Target, Wait,
    pass::{Pass, Step},
    timing::{CALL_RECORD_INTERVAL, FUNCTION_TIMEOUT, MAX_LAG, SLOW_CALL},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    /// A cordon, drain, load balancer exclusion or start of maintenance.
    OutOfService,
    /// A call that undoes one of those.
    IntoService,
}

fn direction(effect: &Effect) -> Option<Direction> {
    match effect {
        Effect::Cordon(_) | Effect::Drain(..) | Effect::Exclude(_, true) | Effect::Maintain { enable: true, .. } => {
            Some(Direction::OutOfService)
        }
        Effect::Restore(_)
        | Effect::CancelDrain(_)
        | Effect::Exclude(_, false)
        | Effect::Maintain { enable: false, .. } => Some(Direction::IntoService),
        _ => None,
    }
}

/// Everything of the member's that such calls can change.
fn targets(member: &Member) -> impl Iterator<Item = Target> {
    let nodes = member.nodes.iter().flat_map(|node| {
        let drain = |scope| Target::Drain(node.clone(), scope);
        [
            Target::Eligibility(node.clone()),
            Target::Balancing(node.clone()),
            drain(Scope::Work),
            drain(Scope::Everything),
        ]
    });
    nodes.chain(member.agents.iter().cloned().map(Target::Maintenance))
}

/// Records the calls that this plan sends.
pub fn record(pass: &mut Pass<'_>) {
    let calls = pass.effects().iter().filter_map(|effect| Some((direction(effect)?, effect.target())));
    let starting: BTreeSet<_> = calls.filter(|(_, target)| !pass.observed.running.contains(target)).collect();
    if starting.is_empty() {
        return;
    }
    let sends = |member: &Member, direction| targets(member).any(|target| starting.contains(&(direction, target)));
    let is_called = |member: &&Member| sends(member, Direction::OutOfService) || sends(member, Direction::IntoService);
    for instance in Vec::from_iter(pass.cluster.visited().filter(is_called).map(|member| member.instance.clone())) {
        pass.update(&instance, |pass, member| {
            // An instance that is being terminated never comes back, so a late cordon does it no harm.
            let may_return = !pass.listed_as(member).is_some_and(LifecycleState::is_leaving);
            if may_return && sends(member, Direction::OutOfService) {
                mark_sent(pass, &mut member.closing);
            }
            if sends(member, Direction::IntoService) {
                mark_sent(pass, &mut member.opening);
            }
        });
    }
}

fn mark_sent(pass: &Pass<'_>, calls: &mut InFlight) {
    if calls.sent.is_none_or(|last| last.at + CALL_RECORD_INTERVAL < pass.now) {
        calls.sent = Some(Sent { epoch: pass.observed.epoch, at: pass.now });
    }
}

/// Whether the member has a call on record whose answer has not come.
pub fn has_unanswered(member: &Member) -> bool {
    member.closing.sent.is_some() || member.opening.sent.is_some()
}

/// Replaces each recorded call that has ended with the time by which it has arrived, if it ever does.
pub fn settle(pass: &Pass<'_>, member: &mut Member) {
    member.closing = settled(pass, member, member.closing, Direction::OutOfService);
    member.opening = settled(pass, member, member.opening, Direction::IntoService);
}

fn settled(pass: &Pass<'_>, member: &Member, calls: InFlight, wanted: Direction) -> InFlight {
    let (observed, Some(sent)) = (pass.observed, calls.sent) else { return calls };
    if sent.epoch != observed.epoch {
        // This holder dropped its own calls when it moved the epoch on. Another may still send its calls.
        let is_own = (observed.first_epoch..observed.epoch).contains(&sent.epoch);
        let last_sent = if is_own { pass.now } else { sent.at + FUNCTION_TIMEOUT };
        return InFlight { sent: None, until: calls.until.max(Some(last_sent + MAX_LAG)) };
    }
    let attempts = targets(member).filter_map(|target| observed.attempts.get(&target));
    let attempts = attempts.filter(|attempt| attempt.ended >= sent.at && direction(&attempt.effect) == Some(wanted));
    let arrived = attempts.map(|attempt| {
        let is_unanswered = matches!(&attempt.outcome, Outcome::Failed(fault) if fault.kind == FaultKind::Unavailable);
        if is_unanswered || attempt.ended >= sent.at + SLOW_CALL { attempt.ended + MAX_LAG } else { attempt.ended }
    });
    let arrived = arrived.max();
    // With many effects at once, a call may wait for a later plan to be started.
    let is_queued = arrived.is_none() && pass.now <= sent.at + CALL_RECORD_INTERVAL;
    let is_running = targets(member).any(|target| observed.running.contains(&target));
    InFlight { sent: calls.sent.filter(|_| is_running || is_queued), until: calls.until.max(arrived) }
}

/// Blocks until the nodes have been read after every uncordon of the member has arrived.
pub fn await_uncordons(pass: &Pass<'_>, member: &Member) -> Step {
    match member.opening {
        InFlight { sent: Some(sent), .. } => {
            pass.wake_at(sent.at + CALL_RECORD_INTERVAL * 2);
            Err(Wait::UncordonInFlight.into())
        }
        InFlight { until: Some(until), .. } if !pass.has_reached(until) => Err(Wait::UncordonInFlight.into()),
        InFlight { until: Some(until), .. } if member.takes_work() => pass.nodes(until).map(drop),
        InFlight { .. } => Ok(()),
    }
}
