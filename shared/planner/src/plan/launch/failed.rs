//! A failed launch. It is drained like any other departure, since its node took work from the moment it registered.
//! While the breaker holds it, or it has no hook to abandon, it may still recover.

use super::{join, outcome, returning};
use crate::{
    Cause, DepartureReason, Failure, HookKind, LifecycleState, Member, Wait,
    actions::{cordon, leftover_drain},
    identity::binding,
    pass::{Launch, Leave, Next, Pass, Step},
    timing::{ANY_AGE, IDLE_POLL},
};

pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step<Next> {
    let has_hook = member.is_held_by(HookKind::Launch);
    if has_hook && count_against_breaker(pass, member) {
        return Ok(Next::Depart(DepartureReason::Abandoned, Leave::CORDONED, Cause::Abandoning));
    }
    if let Some(next) = try_to_recover(pass, member) {
        return Ok(next);
    }
    if has_hook {
        let fault = pass.cluster.breaker_fault(&member.group);
        return Err(fault.map_or(Wait::BreakerOpen, |why| Wait::BreakerUnreadable(why.clone())).into());
    }
    // Someone else has answered the hook and let the instance in.
    if pass.listed_as(member) == Some(LifecycleState::InService) {
        cordon::undo(pass, member)
            .and(returning::resume_traffic(pass, member))
            .and(leftover_drain::cancel(pass, member))?;
    }
    Ok(Next::Stay)
}

/// Counts the launch as abandoned, unless the group's breaker is open. Says whether it is counted.
fn count_against_breaker(pass: &mut Pass<'_>, member: &Member) -> bool {
    let breaker = pass.cluster.breaker(&member.group);
    // A commit may have stopped between the breaker and the member's record.
    let is_counted = breaker.counted.contains(&member.instance);
    if !is_counted && !breaker.is_open() {
        pass.cluster.change_breaker(&member.group, |breaker| {
            breaker.abandoned += 1;
            breaker.counted.push(member.instance.clone());
        });
    }
    is_counted || !breaker.is_open()
}

fn try_to_recover(pass: &mut Pass<'_>, member: &mut Member) -> Option<Next> {
    match member.failure {
        Some(Failure::AgentNeverCame) if !member.is_bootstrapped_by_muster() => {
            (pass.is_ssm_agent_online(&member.instance, member.since) == Ok(true)).then(|| {
                member.failure = None;
                Next::launch(Launch::AWAITING_SSM_AGENT, Cause::AgentOnline)
            })
        }
        Some(Failure::NeverJoined(_)) => (join::prepare_and_check(pass, member, ANY_AGE, IDLE_POLL) == Ok(None))
            .then(|| outcome::admit(pass, member)),
        // No other failure can recover, but the instance's node has to be known for its drain.
        _ => {
            drop(binding::complete(pass, member));
            None
        }
    }
}
