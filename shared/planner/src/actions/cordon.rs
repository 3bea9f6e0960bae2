//! Cordoning nodes, and uncordoning those that Muster itself has cordoned.

use crate::{
    Attempt, Cordon, Effect, FailedCordons, Member, Node, Nodes, Outcome, Phase, Wait,
    identity::{binding, nodes},
    pass::{Pass, Step},
    timing::{ABSENCE_TIMEOUT, ANY_AGE, CORDON_RECORD_INTERVAL, MAX_LAG},
};

/// A node whose cordon has failed this often in a row, while nodes could be read, no longer holds up other drains.
/// Work may then move twice, which does less harm than drains that run out of time.
const MAX_FAILED_CORDONS: u32 = 6;

/// Cordons the member's nodes, and blocks until a read shows them cordoned.
pub fn apply(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    // A node that is known only by host name is cordoned as soon as it can be bound, and is not waited for until then.
    if !binding::is_complete(pass, member) {
        drop(binding::complete(pass, member));
    }
    let own = nodes::bind_current(pass, member, ANY_AGE)?;
    apply_to(pass, member, &own)
}

/// Like [`apply`], for nodes that the caller has bound.
pub fn apply_to(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node]) -> Step {
    disown_drained_by_others(member, nodes);
    count_failures(pass, member, nodes);
    let is_others = |node: &&Node| node.cordoned && !node.drained_itself && !member.cordoned.contains(&node.id);
    member.cordoned_by_other |= nodes.iter().any(is_others);
    let uncordoned = || nodes.iter().filter(|node| !node.cordoned);
    for node in uncordoned() {
        (member.cordoned_by_other, member.seen_empty) = (false, false);
        let is_first = member.cordoned.insert(node.id.clone());
        let is_outdated = member.cordon.is_none_or(|last| last.at + CORDON_RECORD_INTERVAL < pass.now);
        if is_first || (is_outdated && pass.may_call_node()) {
            member.cordon = Some(Cordon { at: pass.now, foreign_drain: node.foreign_drain });
        }
    }
    pass.perform_all(uncordoned().map(|node| Effect::Cordon(node.id.clone())))
}

/// Blocks until a read shows all of the member's nodes cordoned, and returns them. It sends no cordon itself.
pub fn await_applied<'a>(pass: &Pass<'a>, member: &mut Member) -> Step<Vec<&'a Node>> {
    let own = nodes::bind(pass, member, ANY_AGE)?;
    match own.iter().find(|node| !node.cordoned) {
        Some(node) => Err(pass.waiting_on(&Effect::Cordon(node.id.clone()))),
        None => Ok(own),
    }
}

/// Whether the member's cordon has failed so often that other drains no longer wait for it.
pub fn keeps_failing(member: &Member) -> bool {
    member.failed_cordons.is_some_and(|failed| failed.count >= MAX_FAILED_CORDONS)
}

/// Whether Muster has a cordon on record for a member in service that no disruption calls for.
pub fn is_needless(pass: &Pass<'_>, member: &Member) -> bool {
    member.phase == Phase::InService
        && !member.cordoned.is_empty()
        && !member.is_being_disrupted()
        && !is_wanted_by_group(pass, member)
}

/// Whether a rollout or a removal calls for the member's cordon.
pub fn is_wanted_by_group(pass: &Pass<'_>, member: &Member) -> bool {
    member.shielded.is_some() || pass.cluster.groups.removal_of(member).is_some()
}

/// Whether a needless cordon has yet to be seen lifted.
pub fn is_undo_pending(pass: &Pass<'_>, member: &Member) -> bool {
    let is_cordoned = |all: &Nodes| member.cordoned.iter().filter_map(|id| all.get(id)).any(|node| node.cordoned);
    is_needless(pass, member) && pass.nodes(member.since).map_or(true, is_cordoned)
}

/// Uncordons the nodes that Muster cordoned, and blocks until a read shows them uncordoned.
pub fn undo(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.cordoned.is_empty() || !member.managed {
        return Ok(());
    }
    let own = nodes::bind_current(pass, member, member.since)?;
    disown_drained_by_others(member, &own);
    // A cordon or a drain that seemed to fail may yet arrive, so a node stays on record until none can.
    let last_sent = member.cordon.map(|cordon| cordon.at).max(member.returned.map(|back| back.at));
    let asked = pass.observed.nodes.asked();
    let all_have_arrived = asked >= last_sent.map(|sent| sent + MAX_LAG) && member.closing.has_landed_by(asked);
    member.cordoned.retain(|id| own.iter().any(|node| node.id == *id && (node.cordoned || !all_have_arrived)));

    let cordoned: Vec<_> = own.iter().filter(|node| node.cordoned && member.cordoned.contains(&node.id)).collect();
    // An instance that its group no longer lists has died, unless it turns out to have been detached.
    let may_be_dead = |since| pass.listing_fault(member).is_some() || pass.listed_at() < since + ABSENCE_TIMEOUT;
    if !cordoned.is_empty() && member.unlisted.is_some_and(may_be_dead) {
        return Err(Wait::Unlisted.into());
    }
    pass.perform_all(cordoned.into_iter().map(|node| Effect::Restore(node.id.clone())))
}

/// Someone who has drained a node since Muster cordoned it wants it to stay cordoned, so the cordon becomes theirs.
fn disown_drained_by_others(member: &mut Member, nodes: &[&Node]) {
    let before = member.cordon.and_then(|cordon| cordon.foreign_drain);
    for node in nodes.iter().filter(|node| node.cordoned && node.foreign_drain > before) {
        member.cordoned.remove(&node.id);
    }
}

/// The count is kept in the record, since calls that time out are too slow for one holder to see enough of them.
fn count_failures(pass: &Pass<'_>, member: &mut Member, nodes: &[&Node]) {
    let Some(node) = nodes.iter().find(|node| !node.cordoned) else { return member.failed_cordons = None };
    let cordon = Effect::Cordon(node.id.clone());
    let is_uncounted = |attempt: &Attempt| member.failed_cordons.is_none_or(|known| known.last < attempt.ended);
    let Some(attempt) = pass.last_attempt(&cordon).filter(|one| one.effect == cordon && is_uncounted(one)) else {
        return;
    };
    if !matches!(attempt.outcome, Outcome::Failed(_)) {
        member.failed_cordons = None;
    } else if !keeps_failing(member) {
        let count = member.failed_cordons.map_or(0, |known| known.count) + 1;
        member.failed_cordons = Some(FailedCordons { count, last: attempt.ended });
    }
}
