//! Closing nodes to new work, and opening those that Muster itself has closed.

use std::collections::BTreeSet;

use super::{leave, shield, visit};
use crate::{
    Balancing, Cause, DepartureReason, GroupName, HookKind, Member, Phase, RemainingTasks, Return, Sample, Wait,
    actions::{cordon, late_calls},
    checks::presence,
    identity::{nodes, roles},
    pass::{Blocked, Pass, Step},
    timing::ANY_AGE,
};

/// What drains have to wait for.
#[derive(Default)]
pub struct Barrier {
    /// The instances that leave, now or soon, and may still take work.
    pub uncordoned: Sample,
    /// The groups of which it is not known yet whether a rollout will take more.
    pub undecided: BTreeSet<GroupName>,
}

/// Cordons every member that is leaving, or is about to.
pub fn close_all(pass: &mut Pass<'_>, members: &mut Vec<Member>) -> Barrier {
    let mut uncordoned = Vec::new();
    for member in members.iter_mut().filter(|member| member.managed) {
        let is_unsure = member.phase == Phase::Parked
            && visit::check_parked(pass, member).is_err_and(|hold| hold != Blocked::On(Wait::NotDescribed));
        if is_unsure || (member.phase.is_leaving() && !close_leaving(pass, member)) {
            uncordoned.push(member.instance.clone());
        }
    }
    let undecided = shield::decide(pass, members);
    for member in members.iter_mut().filter(|member| member.shielded.is_some()) {
        if cordon::apply(pass, member).is_err() && !cordon::keeps_failing(member) {
            uncordoned.push(member.instance.clone());
        }
    }
    Barrier { uncordoned: uncordoned.into_iter().collect(), undecided }
}

/// Says whether other drains need not wait for the member: it can be handed no more work, or nothing can prevent that.
fn close_leaving(pass: &mut Pass<'_>, member: &mut Member) -> bool {
    // The next node that it has will be a blank disk's, and is to stay.
    let is_wiped = member.phase == Phase::Released && member.departure_reason() == Some(DepartureReason::Wiped);
    if pass.group(member).is_none()
        || presence::is_dead(pass, member)
        || is_wiped
        || presence::is_returning(pass, member)
    {
        return true;
    }
    if member.is_held_by(HookKind::Terminate) {
        roles::poll_for_server(pass, member);
    } else {
        roles::detect_server(pass, member);
    }
    // An instance may run on for minutes after its release, so a node may yet register.
    let nodes = match roles::await_node_check(pass, member).and_then(|()| nodes::bind(pass, member, ANY_AGE)) {
        Ok(nodes) => nodes,
        // EC2 may never list it, and until it does no node is known to be its own.
        Err(Blocked::On(Wait::NotDescribed)) => return true,
        Err(Blocked::On(Wait::Unreadable(_))) => {
            return member.phase == Phase::Released && !nodes::has_live_candidate(pass, member);
        }
        Err(_) => return false,
    };
    if cordon::apply_to(pass, member, &nodes).is_ok() {
        return nodes.is_empty() || late_calls::await_uncordons(pass, member).is_ok();
    }
    // After a hook's limit there is no time for another round: the cordon is all that can be done.
    let went_during_pause = member.departure_reason() == Some(DepartureReason::Terminated)
        && member.left == Some(RemainingTasks::Unknown(Wait::Paused));
    if member.phase != Phase::Cordoned && !pass.is_near_hook_timeout(member) && !went_during_pause {
        leave::start_over(pass, member, Cause::NodeAppeared);
    }
    cordon::keeps_failing(member)
}

/// Puts on record what nobody else would undo on a node that is back. A client with `drain_on_shutdown` cordons itself
/// when the warm pool stops it, perhaps before Muster could. And a record that was cleared has forgotten its label.
pub fn check_return(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // Muster may have missed the whole stay in the warm pool, and take this launch for the first.
    if member.returned.is_none()
        && member.phase != Phase::InService
        && nodes::bind_current(pass, member, ANY_AGE)?.iter().any(|node| node.cordoned && node.drained_itself)
    {
        member.returned = Some(Return { from: DepartureReason::Warmed, at: member.since, unchecked: true });
    }
    if member.returned.is_none_or(|back| !back.unchecked) {
        return Ok(());
    }
    roles::await_node_check(pass, member)?;
    let nodes = nodes::bind_current(pass, member, member.since)?;
    if !member.cordoned_by_other {
        let drained = nodes.iter().filter(|node| node.cordoned && node.drained_itself);
        member.cordoned.extend(drained.map(|node| node.id.clone()));
    }
    member.excluded |= nodes.iter().any(|node| matches!(node.balancing, Balancing::ExcludedSince(_)));
    member.returned = member.returned.map(|back| Return { unchecked: nodes.is_empty() && member.takes_work(), ..back });
    Ok(())
}
