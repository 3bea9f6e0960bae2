//! Closing nodes to new work, and opening those that Muster itself has closed.

use std::collections::BTreeSet;

use super::{in_flight, leave, shield, visit};
use crate::{
    Balancing, Cause, Cordon, DepartureReason, Effect, FailedCordons, GroupName, HookKind, Member, Node, Outcome,
    Phase, RemainingTasks, Return, Sample, Wait,
    identity::{nodes, roles},
    pass::{Blocked, Pass, Step},
    timing::{ABSENCE_TIMEOUT, ANY_AGE, CORDON_RECORD_INTERVAL, MAX_LAG},
};

/// A node whose cordon has failed this often in a row, while nodes could be read, no longer holds up other drains.
/// Work may then move twice, which is less harm than drains that run out of time.
const MOST_FAILED_CORDONS: u32 = 6;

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
        if close(pass, member).is_err() && !cannot_be_cordoned(member) {
            uncordoned.push(member.instance.clone());
        }
    }
    Barrier { uncordoned: uncordoned.into_iter().collect(), undecided }
}

fn cannot_be_cordoned(member: &Member) -> bool {
    member.failed_cordons.is_some_and(|failed| failed.count >= MOST_FAILED_CORDONS)
}

/// The count is on the record, since calls that time out are too slow for one holder to see enough of them.
fn count_failed_cordons(pass: &Pass<'_>, member: &mut Member, nodes: &[&Node]) {
    let Some(open) = nodes.iter().find(|node| !node.cordoned) else { return member.failed_cordons = None };
    let cordon = Effect::Cordon(open.id.clone());
    let attempt = pass.observed.attempts.get(&cordon.target()).filter(|attempt| attempt.effect == cordon);
    let Some(attempt) = attempt.filter(|one| member.failed_cordons.is_none_or(|known| known.last < one.ended)) else {
        return;
    };
    if !matches!(attempt.outcome, Outcome::Failed(_)) {
        member.failed_cordons = None;
    } else if !cannot_be_cordoned(member) {
        let count = member.failed_cordons.map_or(0, |known| known.count) + 1;
        member.failed_cordons = Some(FailedCordons { count, last: attempt.ended });
    }
}

/// Says whether other drains need not wait for the member: it can be handed no more work, or nothing can prevent that.
fn close_leaving(pass: &mut Pass<'_>, member: &mut Member) -> bool {
    // The next node that it has will be a blank disk's, and is to stay.
    let is_wiped = member.phase == Phase::Released && member.departure_reason() == Some(DepartureReason::Wiped);
    if pass.group(member).is_none() || leave::is_dead(pass, member) || is_wiped || visit::is_returning(pass, member) {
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
    if close_nodes(pass, member, &nodes).is_ok() {
        return nodes.is_empty() || in_flight::await_uncordons(pass, member).is_ok();
    }
    // After a hook's limit there is no time for another round: the cordon is all that can be done.
    let went_during_pause = member.departure_reason() == Some(DepartureReason::Terminated)
        && member.left == Some(RemainingTasks::Unknown(Wait::Paused));
    if member.phase != Phase::Cordoned && !pass.is_near_hook_timeout(member) && !went_during_pause {
        leave::start_over(pass, member, Cause::NodeAppeared);
    }
    cannot_be_cordoned(member)
}

/// Closes the member's nodes, and holds until they are seen to be closed.
pub fn close(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let nodes = nodes::bind_current(pass, member, ANY_AGE)?;
    close_nodes(pass, member, &nodes)
}

fn close_nodes(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node]) -> Step {
    cede(member, nodes);
    count_failed_cordons(pass, member, nodes);
    let open = || nodes.iter().filter(|node| !node.cordoned);
    let is_others = |node: &&Node| node.cordoned && !node.drained_itself && !member.cordoned.contains(&node.id);
    member.cordoned_by_other |= nodes.iter().any(is_others);
    for node in open() {
        (member.cordoned_by_other, member.seen_empty) = (false, false);
        let is_first = member.cordoned.insert(node.id.clone());
        if is_first || member.cordon.is_none_or(|last| last.at + CORDON_RECORD_INTERVAL < pass.now) {
            member.cordon = Some(Cordon { at: pass.now, foreign_drain: node.foreign_drain });
        }
    }
    pass.perform_all(open().map(|node| Effect::Cordon(node.id.clone())))
}

/// Whoever has drained a node since Muster closed it means it to stay closed.
fn cede(member: &mut Member, nodes: &[&Node]) {
    let before = member.cordon.and_then(|cordon| cordon.foreign_drain);
    for node in nodes.iter().filter(|node| node.cordoned && node.foreign_drain > before) {
        member.cordoned.remove(&node.id);
    }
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

/// Opens the nodes that Muster closed, and holds until they are seen to be open.
pub fn lift(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.cordoned.is_empty() || !member.managed {
        return Ok(());
    }
    let nodes = nodes::bind_current(pass, member, member.since)?;
    cede(member, &nodes);
    // A cordon or a drain that seemed to fail may yet land.
    let last_sent = member.cordon.map(|cordon| cordon.at).max(member.returned.map(|back| back.at));
    let asked = pass.observed.nodes.asked();
    let has_landed = asked >= last_sent.map(|sent| sent + MAX_LAG) && member.closing.has_landed_by(asked);
    member.cordoned.retain(|id| nodes.iter().any(|node| node.id == *id && (node.cordoned || !has_landed)));
    let closed = nodes.iter().filter(|node| node.cordoned && member.cordoned.contains(&node.id));
    // An instance that its group no longer lists has died, unless it turns out to have been detached.
    let may_be_dead = |since| pass.listing_fault(member).is_some() || pass.listed_at() < since + ABSENCE_TIMEOUT;
    if member.unlisted.is_some_and(may_be_dead) && closed.clone().next().is_some() {
        return Err(Wait::Unlisted.into());
    }
    pass.perform_all(closed.map(|node| Effect::Restore(node.id.clone())))
}

/// The member's nodes, once all are seen to be closed to new work.
pub fn closed_nodes<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Vec<&'a Node>> {
    let nodes = nodes::bind(pass, member, ANY_AGE)?;
    match nodes.iter().find(|node| !node.cordoned) {
        Some(open) => Err(pass.waiting_on(&Effect::Cordon(open.id.clone()))),
        None => Ok(nodes),
    }
}
