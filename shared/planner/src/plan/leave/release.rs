//! From the end of a drain until Auto Scaling has taken the instance away.

use super::server;
use crate::{
    Cause, DepartureReason, Effect, Hook, HookKind, LifecycleState, Member, Phase, Wait,
    actions::{answer, cordon, maintenance},
    checks::{presence, tasks},
    identity::{nodes, roles},
    pass::{Blocked, Leave, Next, Pass, State, Step},
    shortened,
    timing::{ANY_AGE, REPLAN_DELAY, SPOT_RECLAIM_TIMEOUT},
};

/// A hook that times out ends the instance just the same. So Muster stops waiting shortly before, and the record says
/// what may still have run.
pub fn give_up_near_hook_timeout(pass: &Pass<'_>, member: &Member, blocked: Blocked) -> Step<Next> {
    match blocked {
        Blocked::On(wait) if pass.is_near_hook_timeout(member) => Ok(Next::GiveUp(wait)),
        blocked => Err(blocked),
    }
}

/// Releases a drained member whose instance still runs.
///
/// No caller gives up on this step. So every wait but the quorum's must itself end when the hook
/// [is near its timeout](Pass::is_near_hook_timeout), or the hook goes unanswered.
pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step<Next> {
    let (listed, is_held) = (pass.listed_as(member), member.has_open_hook());
    if is_held && member.left.is_none() {
        match confirm_empty(pass, member) {
            Ok(Next::Stay) => {}
            recheck => return recheck.or_else(|blocked| give_up_near_hook_timeout(pass, member, blocked)),
        }
    } else if is_held {
        await_unproven_node(pass, member)?;
    }
    if is_held || listed == Some(LifecycleState::Retained) {
        server::approve_removal(pass, member)?;
    }
    if needs_maintenance(pass, member) {
        maintenance::enable(pass, member).inspect_err(|_| pass.keep_lease())?;
    }
    // EC2 has not taken the Spot instance after all, and a drained instance must not stay in service.
    let was_spared = member.reclaim.is_some_and(|at| pass.now >= at + SPOT_RECLAIM_TIMEOUT);
    if was_spared && listed == Some(LifecycleState::InService) && !is_held {
        return Err(pass.perform(Effect::Replace(member.instance.clone())));
    }
    answer_hooks(pass, member)
}

/// Answers the hooks, and blocks until no further one can come.
pub fn answer_hooks(pass: &mut Pass<'_>, member: &Member) -> Step<Next> {
    answer::open_hooks(pass, member)?;
    if is_retained(pass, member) {
        return Err(pass.perform(Effect::Replace(member.instance.clone())));
    }
    let hook_may_come = pass.listed_as(member).is_some_and(|state| !state.is_past(HookKind::Terminate));
    let has_come =
        |hook: &Hook| hook.kind == HookKind::Terminate && hook.end.is_some_and(|end| end.at >= member.leaving_since());
    let is_terminating = member.departure_reason() == Some(DepartureReason::Terminated);
    if is_terminating && hook_may_come && !member.hooks.iter().any(has_come) && !presence::is_known_gone(pass, member) {
        return Err(Wait::HookNotFired.into());
    }
    Ok(Next::leave(Leave::Released { peer_removal_by: None }, Cause::HooksEnded))
}

/// Follows a released member into the warm pool or standby. One that is terminated goes on to the clean-up stage.
pub fn await_departure(pass: &Pass<'_>, member: &Member) -> Step<Next> {
    // An abandoned launch passes through the terminate hooks too.
    if member.has_open_hook() || is_retained(pass, member) {
        Ok(Next::leave(Leave::CORDONED, Cause::Terminating))
    } else if !member.is_expected_back() {
        Ok(Next::Stay)
    } else if pass.listed_as(member).is_some_and(LifecycleState::is_parked) {
        Ok(Next::Enter(State::Parked, Cause::Parked))
    } else {
        let unlistable = pass.listing_fault(member).filter(|_| member.unlisted.is_some());
        Err(unlistable.cloned().map_or(Wait::ComingBack, Wait::Unreadable).into())
    }
}

/// Whether an adopted instance in the warm pool may be about to start its agent. Its node would take work until it is
/// cordoned, which cannot wait for the schedule.
pub fn may_start_own_agent(pass: &Pass<'_>, member: &Member) -> bool {
    let is_out = member.phase == Phase::Parked || (member.phase == Phase::Released && member.is_expected_back());
    is_out
        && member.managed
        && member.takes_work()
        && member.nodes.is_empty()
        && pass.listed_as(member).is_some_and(|state| state.is_warm() && state != LifecycleState::WarmStopped)
        && !matches!(pass.pool(&member.group, ANY_AGE), Ok(Some(_)))
        && !pass.has_reached(member.leaving_since() + pass.settings.join_timeout)
}

/// Checks once more that nothing runs, since the hook may be answered long after the drain and by another holder.
fn confirm_empty(pass: &Pass<'_>, member: &mut Member) -> Step<Next> {
    roles::await_node_check(pass, member)?;
    let own = cordon::await_applied(pass, member)?;
    let running = tasks::on(pass, &own)?;
    let doubt = match nodes::bind_by_host(pass, member)? {
        Some(node) => Some(Wait::Namesake(shortened(&node.name))),
        None if !running.is_empty() => Some(tasks::wait_reason(&running)),
        None => tasks::may_be_hidden(pass, member, &own),
    };
    match doubt {
        None => Ok(Next::Stay),
        Some(doubt) if pass.is_near_hook_timeout(member) => Err(doubt.into()),
        Some(_) => {
            // The cordon stage has already run, so it takes another plan to cordon a node that has just been bound.
            pass.wake_at(pass.now + REPLAN_DELAY);
            Ok(Next::leave(Leave::CORDONED, Cause::NodeAppeared))
        }
    }
}

/// After Muster has given up on a silent node, that node may be back and about to be proved to be the member's.
fn await_unproven_node(pass: &Pass<'_>, member: &mut Member) -> Step {
    match nodes::bind(pass, member, ANY_AGE) {
        Err(blocked @ (Blocked::Briefly | Blocked::On(Wait::Namesake(_)))) if !pass.is_near_hook_timeout(member) => {
            Err(blocked)
        }
        _ => Ok(()),
    }
}

/// Whether it is time to stop Consul's traffic to the member, and there is still time to wait for that.
fn needs_maintenance(pass: &Pass<'_>, member: &Member) -> bool {
    let is_still_going = pass.listed_as(member).is_some_and(|state| state != LifecycleState::TerminatingProceed)
        && !member.is_warming()
        && !presence::is_returning(pass, member);
    // A server is needed until its removal is approved, which happens only once its hook has fired.
    is_still_going && (member.has_open_hook() || !member.is_server()) && !pass.is_near_hook_timeout(member)
}

/// A server's hook may time out while the quorum needs it. Its group then keeps the instance for Muster to terminate.
fn is_retained(pass: &Pass<'_>, member: &Member) -> bool {
    member.is_server() && member.managed && pass.listed_as(member) == Some(LifecycleState::Retained)
}
