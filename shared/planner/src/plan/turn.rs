//! When a cordoned member may begin to drain.

use super::barrier::Barrier;
use crate::{
    DepartureReason, DisruptionPolicy, Group, HookKind, LifecycleState, Limit, Member, Node, NodeStatus, Phase, Task,
    Wait,
    checks::{deadlines, tasks},
    pass::{Blocked, Pass, Step, Tally},
    timing::{ANY_AGE, LISTING_TIMEOUT, MAX_LAG, REPLACEMENT_JOIN_TIMEOUTS},
};

/// Holds a drain back until no leaving node can be handed its work, or until waiting would cost it its own time.
pub fn await_peers(pass: &mut Pass<'_>, member: &Member, barrier: &Barrier) -> Step {
    if barrier.uncordoned.count == 0 || deadlines::is_short_of_time(pass, member) {
        return Ok(());
    }
    Err(Wait::NotCordoned(barrier.uncordoned.clone()).into())
}

/// Events come one by one, but a listing made since this one shows all that were chosen to leave with it.
pub fn await_listing(pass: &mut Pass<'_>, member: &Member, barrier: &Barrier) -> Step {
    if member.reclaim.is_some() || pass.has_reached(member.since + LISTING_TIMEOUT) {
        return Ok(());
    }
    if pass.listed_at() < member.since {
        pass.groups(member.since)?;
    }
    if barrier.undecided.contains(&member.group) { Err(Blocked::Briefly) } else { Ok(()) }
}

/// A member that Muster has had replaced serves on until its group is whole again.
pub fn await_replacement(pass: &mut Pass<'_>, member: &Member) -> Step {
    let is_replaced = |group: &&Group| {
        member.advice.is_some_and(|advice| advice.has_begun() && group.remedy(advice.risk) == DisruptionPolicy::Replace)
    };
    let is_terminated = member.departure_reason() == Some(DepartureReason::Terminated);
    let Some(group) = pass.group(member).filter(|group| is_terminated && is_replaced(group)) else { return Ok(()) };
    // A scale-in may have taken the instance before Muster could, and then no replacement comes. So unless the
    // termination is known to be Muster's, capacity that is away for another reason is no reason to wait.
    let away = if is_accepted(member) { 0 } else { capacity_away(pass, group) };
    let is_whole = pass.listed_as(member) != Some(LifecycleState::InService)
        && serving_capacity(pass, group) + away >= group.size();
    let patience = pass.settings.join_timeout * REPLACEMENT_JOIN_TIMEOUTS;
    // A pause, an outage or an open breaker may have held the replacement up for all that time.
    let is_coming = |_: &Pass<'_>, other: &Member| {
        other.phase.is_launching() || (other.phase == Phase::Failed && other.is_held_by(HookKind::Launch))
    };
    let none_is_coming = pass.has_reached(member.leaving_since() + patience)
        && *pass.tally(Tally::Launching, &group.name, is_coming) == 0;
    if is_whole || deadlines::is_short_of_time(pass, member) || none_is_coming {
        return Ok(());
    }
    Err(Wait::Replacement.into())
}

/// Whether the instances that have joined and are staying make up the group's desired capacity.
pub fn is_at_full_strength(pass: &mut Pass<'_>, group: &Group) -> bool {
    serving_capacity(pass, group) >= group.size()
}

fn serving_capacity(pass: &mut Pass<'_>, group: &Group) -> usize {
    let capacity = |pass: &Pass<'_>, member: &Member| {
        let serves = matches!(member.phase, Phase::InService | Phase::Updating)
            && pass.listed_as(member) == Some(LifecycleState::InService);
        if serves { weight(group, member) } else { 0 }
    };
    *pass.tally(Tally::Serving, &group.name, capacity)
}

/// The capacity of the members that are known to await a replacement, and of those that are getting a new root volume.
fn capacity_away(pass: &mut Pass<'_>, group: &Group) -> usize {
    let capacity = |_: &Pass<'_>, member: &Member| {
        let is_replaced = member.phase == Phase::Cordoned && is_accepted(member);
        let relaunch = member.returned.filter(|_| member.phase.is_launching());
        let is_wiped = member.departure_reason().or(relaunch.map(|back| back.from)) == Some(DepartureReason::Wiped);
        if is_replaced || is_wiped { weight(group, member) } else { 0 }
    };
    *pass.tally(Tally::Away, &group.name, capacity)
}

fn is_accepted(member: &Member) -> bool {
    member.advice.is_some_and(|advice| advice.accepted)
}

fn weight(group: &Group, member: &Member) -> usize {
    group.weights.get(&member.instance).copied().unwrap_or(1)
}

/// Takes one of the group's slots, if the member has work to move.
pub fn take_slot<'a>(pass: &mut Pass<'a>, member: &Member, nodes: &[&'a Node]) -> Step {
    let Some(group) = pass.group(member).filter(|group| group.max_drains != Limit::None) else { return Ok(()) };
    let slots = group.max_drains.of(group.size());
    let cannot_wait = nodes.iter().any(|node| node.drain.is_some()) || deadlines::is_short_of_time(pass, member);
    let is_full = *pass.tally(Tally::MovingWork, &group.name, holds_slot) >= slots;
    if is_full && !cannot_wait {
        // A long queue is not watched: its work stays where it is, unless someone else moves it.
        let is_untouched = nodes.iter().all(|node| node.foreign_drain < Some(member.since - MAX_LAG));
        if (matches!(member.reason, Some(Wait::Queued(_))) && is_untouched) || has_work_to_move(pass, nodes)? {
            return Err(Wait::Queued(slots).into());
        }
        return Ok(());
    }
    let takes_one = cannot_wait || has_work_to_move(pass, nodes)?;
    *pass.tally(Tally::MovingWork, &group.name, holds_slot) += usize::from(takes_one);
    Ok(())
}

fn holds_slot(pass: &Pass<'_>, member: &Member) -> bool {
    member.phase == Phase::Draining
        && pass.nodes(ANY_AGE).map_or(true, |nodes| {
            let own: Vec<_> = member.nodes.iter().filter_map(|id| nodes.get(id)).collect();
            has_work_to_move(pass, &own) != Ok(false)
        })
}

/// What cannot be read may have some. A silent node's has been placed elsewhere already.
fn has_work_to_move<'a>(pass: &Pass<'a>, nodes: &[&'a Node]) -> Step<bool> {
    let moves = |node: &Node, task: &Task| node.status != NodeStatus::Silent && !task.system && !task.stays_put;
    match tasks::on(pass, nodes) {
        Ok(tasks) => Ok(tasks.iter().any(|(node, task)| moves(node, task))),
        Err(Blocked::On(_)) => Ok(true),
        Err(Blocked::Briefly) => Err(Blocked::Briefly),
    }
}
