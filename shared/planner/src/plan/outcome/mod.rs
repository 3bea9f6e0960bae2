//! Stage: records what has become of a leaving member's work, has batch work run again that a drain has dropped, and
//! sends an event about work that was cut short. It blocks nothing, and goes on after the instance has gone.

mod fate;

use jiff::Timestamp;

use crate::{
    Effect, Fate, Member, NoRerun, Outcome, Phase, WorkCutShort, WorkOutcome,
    actions::leftover_drain,
    pass::{Blocked, Pass},
    timing::{ANNOUNCEMENT_DELAY, OUTCOME_TIMEOUT},
    workload::{Allocation, Desired, JobKind, Workload},
};

pub fn run(pass: &mut Pass<'_>, is_paused: bool) {
    for instance in pass.select(wants) {
        pass.update(&instance, |pass, member| {
            follow(pass, member, is_paused);
            announce(pass, member);
        });
    }
}

fn wants(_: &Pass<'_>, member: &Member) -> bool {
    member.managed && (is_before_drained(member) || member.has_open_outcome() || is_unannounced(member))
}

fn is_before_drained(member: &Member) -> bool {
    matches!(member.phase, Phase::Cordoned | Phase::Draining)
}

/// A member that has come back keeps its drain until its cordon is lifted, or the drain is cancelled.
fn may_still_be_drained(pass: &Pass<'_>, member: &Member) -> bool {
    member.has_open_outcome()
        && !member.has_departed()
        && !(member.cordoned.is_empty() && leftover_drain::is_ruled_out(pass, member))
}

/// When the member came back or began to leave again, if its outcome is still open from the departure before. The next
/// drain may be days away, so that departure's work does not wait for it.
fn interrupted_at(member: &Member) -> Option<Timestamp> {
    Some(member.leaving_since()).filter(|at| member.outcome.as_ref().is_some_and(|outcome| outcome.since < *at))
}

fn is_unannounced(member: &Member) -> bool {
    member.outcome.as_ref().is_some_and(|one| !one.announced && (one.has_cut_work_short() || member.left.is_some()))
}

fn follow(pass: &mut Pass<'_>, member: &mut Member, is_paused: bool) {
    if is_before_drained(member) || may_still_be_drained(pass, member) {
        let outcome = member.outcome_mut();
        (outcome.ended, outcome.closed) = (None, false);
        if outcome.stopping().next().is_some() {
            // By the next scheduled pass, a short job may have ended and been purged.
            if !is_paused {
                pass.keep_lease();
            }
            pass.poll_workload();
        }
        if let Some(at) = interrupted_at(member).filter(|_| !member.nodes.is_empty()) {
            drop(pass.workload_of(member, at));
        }
        // Otherwise, whatever other steps have read is enough for now. The read after the drain makes up for the rest.
        if let Some((Some(workload), asked)) = &pass.observed.workload.last
            && *asked >= member.leaving_since()
            && member.nodes.is_subset(&workload.scope().nodes)
        {
            record(pass, member, workload, is_paused);
        }
        return;
    }
    if member.outcome_mut().closed {
        return;
    }
    let ended = *member.outcome_mut().ended.get_or_insert(pass.now);
    // The clean-up may yet find a node, which a Spot warning's own drain has emptied before it was bound.
    if member.nodes.is_empty() && member.phase.is_leaving() {
        return;
    }
    let read = if member.nodes.is_empty() { Ok(None) } else { pass.workload_of(member, ended) };
    let is_whole = match read {
        Ok(Some(workload)) => record(pass, member, workload, is_paused),
        _ => member.outcome_mut().stopping().next().is_none(),
    };
    let (outcome, is_overdue) = (member.outcome_mut(), pass.now >= ended + OUTCOME_TIMEOUT && !is_paused);
    match read {
        Ok(_) if is_whole => outcome.closed = true,
        Ok(_) | Err(Blocked::On(_)) if is_overdue => (outcome.closed, outcome.unverified) = (true, true),
        Ok(_) => pass.poll_workload(),
        Err(_) => {}
    }
}

/// Returns whether every fate is final, also those for which the record has no room.
fn record(pass: &mut Pass<'_>, member: &mut Member, workload: &Workload, is_paused: bool) -> bool {
    // A service that was interrupted is named, even if its owner has stopped it since.
    let all = Vec::from_iter(member.nodes.iter().flat_map(|node| workload.all_on(node)).filter(|(copies, one)| {
        copies.is_wanted() || (copies.job.kind == JobKind::Service && one.desired == Desired::Moved)
    }));
    let (mut unresolved, mut has_open_gap) = (Vec::new(), false);
    for (copies, allocation) in all {
        let known = member.outcome_mut().work.iter().find(|known| known.allocation == allocation.id);
        let (known, was_chosen) = (known.map(|known| known.fate.clone()), known.is_some());
        let found = match known {
            None | Some(Fate::Stopping) => fate::of(pass, member, workload, copies, allocation, was_chosen),
            Some(Fate::MovedWithGap) => known,
            Some(_) => None,
        };
        let Some(mut fate) = found else { continue };
        if fate == Fate::MovedWithGap {
            let verdict = fate::of_gap(copies);
            has_open_gap |= verdict.is_none();
            fate = verdict.unwrap_or(fate);
        }
        if fate == Fate::Stopping && !is_paused && !request_rerun(pass, allocation) {
            fate = Fate::NotRerun(NoRerun::NoRight);
        }
        unresolved.extend((fate == Fate::Stopping).then_some(&allocation.id));
        let no_surge = fate::no_surge(pass, copies).filter(|_| !was_chosen && fate != Fate::Lost);
        let (job, allocation) = (copies.label(), allocation.id.clone());
        member.outcome_mut().record(WorkOutcome { job, allocation, fate, no_surge });
    }
    // A copy that Muster chose may have ended by itself, or have stayed since the member came back.
    member.outcome_mut().work.retain(|one| one.fate != Fate::Stopping || unresolved.contains(&&one.allocation));
    unresolved.is_empty() && !has_open_gap
}

/// Asks for the replacement of the allocation, if it is batch work that a drain has dropped. Returns false if the
/// orchestrator has declined that.
fn request_rerun(pass: &mut Pass<'_>, allocation: &Allocation) -> bool {
    let effect = Effect::Rerun(allocation.id.clone());
    let is_declined = last_outcome(pass, &effect) == Some(&Outcome::Declined);
    if allocation.desired == Desired::Dropped && !is_declined {
        drop(pass.perform(effect));
    }
    !is_declined
}

/// Sends the event once the outcome is whole, or has been awaited for long enough. It is sent again if more is learnt.
fn announce(pass: &mut Pass<'_>, member: &mut Member) {
    let Some(outcome) = member.outcome.clone().filter(|_| is_unannounced(member)) else { return };
    let awaited = outcome.ended.or(interrupted_at(member));
    if !awaited.is_some_and(|since| outcome.closed || pass.now >= since + ANNOUNCEMENT_DELAY) {
        return;
    }
    let is_overdue = outcome.ended.is_some_and(|ended| pass.now >= ended + OUTCOME_TIMEOUT);
    let (instance, group, left) = (member.instance.clone(), member.group.clone(), member.left.clone());
    let effect = Effect::Announce(Box::new(WorkCutShort { instance, group, outcome, left }));
    match last_outcome(pass, &effect) {
        Some(Outcome::Done | Outcome::Declined) => member.outcome_mut().announced = true,
        Some(Outcome::Failed(_)) if is_overdue => member.outcome_mut().announced = true,
        Some(Outcome::Failed(_)) | None => drop(pass.perform(effect)),
    }
}

/// How the last attempt at this very effect went.
fn last_outcome<'p>(pass: &'p Pass<'_>, effect: &Effect) -> Option<&'p Outcome> {
    pass.last_attempt(effect).filter(|last| last.effect == *effect).map(|last| &last.outcome)
}
