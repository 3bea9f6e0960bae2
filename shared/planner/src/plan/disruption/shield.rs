//! Keeping the work that a rollout moves off the nodes that it replaces next.
//!
//! They are closed only while work moves, and only while the new nodes have room for it. So a rollout that is
//! cancelled, paused or forgotten leaves none closed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    DepartureReason, Group, GroupName, InstanceId, LifecycleState, Member, NodeStatus, Phase, Read, Rollout,
    actions::cordon,
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, IDLE_POLL, PLACEMENT_CLOCK_SKEW, UNPLACED_POLL},
};

/// Marks the members that are to be closed, adding those that rested, and opens the others. Returns the groups for
/// which a read is still awaited.
pub fn decide(pass: &mut Pass<'_>) -> BTreeSet<GroupName> {
    let members: Vec<_> = pass.cluster.awake().cloned().collect();
    let mut moving = BTreeMap::<_, Vec<_>>::new();
    for member in members.iter().filter(|member| moves_work(member)) {
        moving.entry(member.group.clone()).or_default().push(member);
    }
    let leaving = members.iter().filter(|member| member.has_departed()).map(|member| &member.instance).collect();
    let (mut doomed, mut undecided) = (BTreeSet::new(), BTreeSet::new());
    for (group, moving) in moving {
        match next_to_go(pass, &moving, &leaving) {
            Ok(instances) => doomed.extend(instances),
            Err(Blocked::Briefly) => drop(undecided.insert(group)),
            Err(Blocked::On(_)) => {}
        }
    }

    for instance in members.iter().map(|member| &member.instance).chain(&doomed).collect::<BTreeSet<_>>() {
        pass.update(instance, |pass, member| {
            if member.phase != Phase::InService || !member.managed {
                member.shielded = None;
            } else if doomed.contains(&member.instance) {
                member.shielded.get_or_insert(pass.now);
            } else if !undecided.contains(&member.group) && member.shielded.take().is_some() && may_open(member) {
                drop(cordon::undo(pass, member));
            }
        });
    }
    undecided
}

/// Whether nothing calls for the nodes of a member in service to be closed.
pub fn may_open(member: &Member) -> bool {
    member.shielded.is_none() && member.advice.is_none_or(|advice| advice.begun.is_none())
}

fn moves_work(member: &Member) -> bool {
    matches!(member.phase, Phase::Cordoned | Phase::Draining)
        && member.managed
        && !member.nodes.is_empty()
        && !matches!(member.departure_reason(), Some(DepartureReason::Standby | DepartureReason::Abandoned))
}

/// The staying members of one group that a rollout will replace, if the others have room for what is `moving`.
fn next_to_go(pass: &mut Pass<'_>, moving: &[&Member], leaving: &BTreeSet<&InstanceId>) -> Step<Vec<InstanceId>> {
    let Some(group) = moving.first().and_then(|member| pass.group(member)) else { return Ok(Vec::new()) };
    let records = pass.facts.records;
    let listed =
        group.instances.iter().filter(|(id, state)| **state == LifecycleState::InService && !leaving.contains(id));
    let staying: Vec<_> = listed
        .filter_map(|(id, _)| records.members.get(id))
        .filter(|member| member.phase == Phase::InService)
        .collect();
    let departures = || moving.iter().map(|member| member.leaving_since());
    if staying.len() <= moving.len() || pass.cluster.breaker(&group.name).starved >= departures().min() {
        return Ok(Vec::new());
    }

    let (read, seen) = (Read::Rollout(group.name.clone()), pass.observed.rollouts.get(&group.name));
    let Some(rollout) = pass.poll(read, seen, departures().max().unwrap_or(ANY_AGE), IDLE_POLL)? else {
        return Ok(Vec::new());
    };
    let (old, new): (Vec<&Member>, Vec<_>) = staying.into_iter().partition(|member| replaces(rollout, group, member));
    let nodes = pass.nodes(ANY_AGE)?;
    let is_open = |member: &&&Member| {
        let mut own = member.nodes.iter().filter_map(|id| nodes.get(id));
        own.any(|node| node.status == NodeStatus::Ready && !node.cordoned)
    };
    let shielded = old.iter().filter_map(|member| member.shielded).min();
    if new.iter().filter(is_open).count() < moving.len() || is_starved(pass, group, shielded)? {
        return Ok(Vec::new());
    }
    Ok(old.into_iter().map(|member| member.instance.clone()).collect())
}

fn replaces(rollout: &Rollout, group: &Group, member: &Member) -> bool {
    let is_old = rollout.began.is_none_or(|began| member.arrived().is_some_and(|arrived| arrived < began));
    is_old && rollout.spares.as_ref().is_none_or(|spared| group.templates.get(&member.instance) != Some(spared))
}

/// Only the scheduler knows whether there is room. Once there was none, these departures go on without a shield.
fn is_starved(pass: &mut Pass<'_>, group: &Group, shielded: Option<Timestamp>) -> Step<bool> {
    let now = pass.now;
    let unplaced = pass.poll(Read::Unplaced, Some(&pass.observed.unplaced), ANY_AGE, UNPLACED_POLL)?;
    let is_starved = unplaced.is_some_and(|since| since >= shielded.unwrap_or(now) - PLACEMENT_CLOCK_SKEW);
    if is_starved {
        pass.cluster.change_breaker(&group.name, |breaker| breaker.starved = Some(now));
    }
    Ok(is_starved)
}
