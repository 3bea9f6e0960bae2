//! Whether Auto Scaling is keeping a member, taking it away or bringing it back.
//!
//! An instance may serve many times: it can wait in a warm pool or in standby, or be given a new root volume. A listing
//! may be up to [`MAX_LAG`] old, and older than the one before it. So a hook is believed at once, and a listing only
//! when it is too recent to show the time before the member last left or returned.

use super::{policy, presence};
use crate::{
    Cause, DepartureReason, DisruptionPolicy, DisruptionReason, HookDestination, HookKind, LifecycleState, Member,
    Mode, Phase, RemovalReason,
    pass::{Launch, Leave, Next, Pass, State},
    timing::{ANY_AGE, MAX_LAG},
};

/// The transition that the member's hooks and listing call for, if any.
pub fn transition(pass: &Pass<'_>, member: &Member) -> Option<Next> {
    let Some(reason) = reason_to_leave(pass, member) else { return return_without_hook(pass, member) };
    let is_parked = pass.listed_as(member).is_some_and(LifecycleState::is_parked);
    match (member.departure_reason(), reason) {
        // A new instance on its way into the warm pool is prepared first.
        (None, DepartureReason::Warmed) if member.is_warming() && member.phase != Phase::InService => None,
        (None, _) => Some(depart(pass, member, reason)),
        (Some(_), _) if member.phase == Phase::Parked && must_leave_again(member, reason) => {
            Some(depart(pass, member, reason))
        }
        // A launch that failed on its way into the warm pool is still to be abandoned.
        (Some(DepartureReason::Abandoned), DepartureReason::Warmed) if !is_parked => None,
        (Some(current), _) => (current != reason).then_some(Next::Redirect(reason)),
    }
}

/// The transition for a phase that a later release has stored. The record stays in it until it leaves or launches.
pub fn transition_from_unknown(pass: &Pass<'_>, member: &Member) -> Option<Next> {
    reason_to_leave(pass, member).map(|reason| depart(pass, member, reason)).or_else(|| relaunch(pass, member))
}

/// The transition for a member whose launch hook has fired again. It is bootstrapped and gated like a new one.
pub fn relaunch(pass: &Pass<'_>, member: &Member) -> Option<Next> {
    let hook = member.launch_hook()?;
    if member.phase.is_finished() || reason_to_leave(pass, member).is_some() {
        return None;
    }
    let from = match member.departure_reason() {
        _ if hook.course == HookDestination::RootVolume => DepartureReason::Wiped,
        Some(reason) if reason.is_temporary() => reason,
        // Standby has no hook on the way out, so it is the one absence that Muster can miss altogether.
        _ => DepartureReason::Standby,
    };
    let is_adopted = pass.pool(&member.group, ANY_AGE) == Ok(None);
    let to = State::Launching(if is_adopted { Launch::JOINING } else { Launch::AWAITING_SSM_AGENT });
    Some(Next::Return { from: Some(from), to, cause: Cause::Returned })
}

/// Whether the member's group is one that Muster only observes, or was when it was last listed.
pub fn is_dry_run(pass: &Pass<'_>, member: &Member) -> bool {
    !member.managed && pass.group(member).is_none_or(|group| group.mode == Mode::Observe)
}

/// Why the member is on its way out of service, if it is.
fn reason_to_leave(pass: &Pass<'_>, member: &Member) -> Option<DepartureReason> {
    let listed = pass.listed_as(member).unwrap_or(LifecycleState::Other);
    let relaunch = member.launch_hook();
    // A launch hook well after the reclaim means that the Spot instance was only stopped, and has started again.
    let is_reclaimed = member.reclaim.is_some_and(|at| relaunch.is_none_or(|hook| hook.since <= at + MAX_LAG));
    if is_reclaimed || listed.is_leaving() || presence::is_known_gone(pass, member) {
        return Some(DepartureReason::Terminated);
    }
    if let Some(hook) = member.open_hooks().find(|hook| hook.kind == HookKind::Terminate || hook.is_warm_launch()) {
        return Some(match if hook.course == HookDestination::Usual { listed.course() } else { hook.course } {
            HookDestination::Usual => DepartureReason::Terminated,
            HookDestination::WarmPool => DepartureReason::Warmed,
            HookDestination::RootVolume => DepartureReason::Wiped,
        });
    }
    let may_be_stale = relaunch.is_some() || member.returned.is_some_and(|back| pass.listed_at() < back.at + MAX_LAG);
    match listed {
        _ if may_be_stale => None,
        LifecycleState::Standby => Some(DepartureReason::Standby),
        LifecycleState::Wiping | LifecycleState::WipingWait => Some(DepartureReason::Wiped),
        _ => listed.is_warm().then_some(DepartureReason::Warmed),
    }
}

/// The transition for a member that had left, and that its group lists in service with no launch hook of ours.
fn return_without_hook(pass: &Pass<'_>, member: &Member) -> Option<Next> {
    let from = member.departure_reason().filter(|_| pass.listed_as(member) == Some(LifecycleState::InService))?;
    let hook_ends = member.hooks.iter().filter_map(|hook| hook.end).map(|end| end.at);
    let is_fresh = pass.listed_at() >= hook_ends.fold(member.leaving_since(), Ord::max) + MAX_LAG;
    // An abandoned launch was never in service, so no stale listing can show it there.
    let cause =
        if from == DepartureReason::Abandoned { Cause::Reprieved } else { is_fresh.then_some(Cause::Returned)? };
    Some(Next::Return { from: Some(from), to: State::InService, cause })
}

/// Whether a parked member has to go through its departure once more, since it has a hook to answer or a node to remove.
fn must_leave_again(member: &Member, reason: DepartureReason) -> bool {
    member.is_held_by(HookKind::Terminate) || matches!(reason, DepartureReason::Terminated | DepartureReason::Wiped)
}

fn depart(pass: &Pass<'_>, member: &Member, reason: DepartureReason) -> Next {
    let is_terminating =
        member.is_held_by(HookKind::Terminate) || pass.listed_as(member).is_some_and(LifecycleState::is_leaving);
    let (leave, cause) = if member.reclaim.is_some() {
        (Leave::CORDONED, Cause::Interrupted)
    } else if reason.is_temporary() {
        (Leave::CORDONED, Cause::Withdrawn)
    } else if is_terminating {
        (Leave::CORDONED, cause_of_termination(pass, member))
    } else {
        (Leave::Drained, Cause::NotRunning)
    };
    Next::Depart(reason, leave, cause)
}

/// Auto Scaling does not say why it terminates an instance, so only Muster's own reasons can be told apart.
fn cause_of_termination(pass: &Pass<'_>, member: &Member) -> Cause {
    if let Some(removal) = pass.cluster.groups.removal_of(member).filter(|removal| removal.is_sent()) {
        return match removal.reason {
            RemovalReason::ScaleIn => Cause::ScaledIn,
            RemovalReason::Repair => Cause::Repairing,
            RemovalReason::Drift => Cause::Outdated,
        };
    }
    let granted = member.advice.filter(|request| request.has_begun());
    match granted.filter(|request| policy::of(pass, member, *request) == DisruptionPolicy::Replace).map(|one| one.risk)
    {
        Some(DisruptionReason::Operator) => Cause::Replaced,
        Some(DisruptionReason::Scheduled { .. }) => Cause::Retiring,
        Some(DisruptionReason::Rebalance) => Cause::Rebalancing,
        Some(DisruptionReason::Unknown) | None => Cause::Terminating,
    }
}
