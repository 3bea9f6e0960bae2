//! What an allocation's state says has become of it.

use jiff::Timestamp;

use crate::{
    Fate, Member, NoRerun, NoSurge,
    pass::Pass,
    timing::{ABSENCE_TIMEOUT, MAX_LAG, SPOT_NOTICE},
    workload::{Allocation, Copies, Desired, Health, JobKind, Status, Workload},
};

/// The fate of an allocation of the member's, or `None` if this departure has done nothing to it.
pub fn of(
    pass: &Pass<'_>,
    member: &Member,
    workload: &Workload,
    copies: Copies<'_>,
    one: &Allocation,
    was_chosen: bool,
) -> Option<Fate> {
    let outcome = member.outcome.as_ref()?;
    // A Spot warning's first drain is sent before the departure is on record, and the servers have their own clock.
    let began = member.reclaim.map_or(outcome.since, |reclaim| outcome.since.min(reclaim - SPOT_NOTICE)) - MAX_LAG;
    let is_over = outcome.ended.is_some();
    let is_gone = is_over && member.has_departed();
    // If the table was down, that warning may never have been stored, and the instance is simply found dead.
    let earliest = if is_gone && !member.seen_empty { began - ABSENCE_TIMEOUT } else { began };
    Some(match (copies.job.kind, one.desired) {
        (JobKind::System, _) => return None,
        // Until its node is missed or purged, the drain's deadline may still drop it.
        (JobKind::Batch, Desired::Run) if one.holds_room() && is_gone && !member.seen_empty => Fate::Stopping,
        (_, Desired::Run) if one.holds_room() && is_gone && !member.seen_empty => Fate::Lost,
        (_, Desired::Run) if one.holds_room() && was_chosen && !is_over => Fate::Stopping,
        (_, Desired::Move) if one.holds_room() => Fate::Stopping,
        // Its node is missed some time before Auto Scaling or EC2 says why.
        (_, Desired::Stopped | Desired::Run | Desired::Move) => {
            let is_lost = one.status == Status::Lost && one.changed >= began - ABSENCE_TIMEOUT;
            return is_lost.then_some(Fate::Lost);
        }
        (_, Desired::Moved | Desired::Dropped) if one.changed < earliest && !was_chosen => return None,
        (JobKind::Service, _) => of_moved_service(pass, copies, one, began),
        (JobKind::Batch, Desired::Moved) => Fate::Rerun,
        (JobKind::Batch | JobKind::SystemBatch, _) => of_dropped_work(workload, copies, one),
    })
}

/// A late rerun has the whole job evaluated, and some versions of Nomad then replace all of its dropped work.
fn of_dropped_work(workload: &Workload, copies: Copies<'_>, old: &Allocation) -> Fate {
    let is_replaced = copies.all.iter().any(|one| one.index == old.index && one.created > old.changed);
    let must_stay_dropped = |one: &Allocation| {
        one.desired == Desired::Dropped && copies.job.groups.get(&*one.group).is_some_and(|group| !group.may_rerun)
    };
    match copies.may_rerun() {
        Err(_) if is_replaced && copies.job.kind == JobKind::Batch => Fate::Rerun,
        Err(why) => Fate::NotRerun(why),
        Ok(()) if workload.allocations_of(&copies.job.id).iter().any(must_stay_dropped) => {
            Fate::NotRerun(NoRerun::OtherGroup)
        }
        Ok(()) => Fate::Stopping,
    }
}

/// How the gap in a service has ended, or `None` while its replacement has yet to be judged.
pub fn of_gap(copies: Copies<'_>) -> Option<Fate> {
    match copies.counted().map(|(_, health)| health).max() {
        Some(Health::Healthy) => Some(Fate::MovedWithGap),
        _ if !copies.is_wanted() => Some(Fate::MovedWithGap),
        _ if copies.is_failing() => Some(Fate::StayedDown),
        _ => None,
    }
}

fn of_moved_service(pass: &Pass<'_>, copies: Copies<'_>, old: &Allocation, began: Timestamp) -> Fate {
    let same_index = copies.all.iter().filter(|one| one.index == old.index && one.created > old.created);
    let replaced = same_index.map(|one| one.created).min();
    // A deployment has the copies that it keeps judged again, so an old one that runs counts without a verdict.
    let is_covered = copies.counted().any(|(other, health)| {
        let is_serving = health == Health::Healthy || (health == Health::Unjudged && other.created < began);
        is_serving && other.index != old.index && replaced.is_none_or(|replaced| other.created < replaced)
    });
    match (replaced.is_some(), is_covered) {
        (true, true) => Fate::Moved,
        (true, false) => Fate::MovedWithGap,
        (false, true) if has_surge(pass, copies) => Fate::Moved,
        (false, _) => Fate::Unplaced,
    }
}

/// Why a copy that the orchestrator's drain has stopped got no extra copy, if its group asks for one.
pub fn no_surge(pass: &Pass<'_>, copies: Copies<'_>) -> Option<NoSurge> {
    copies.may_surge().filter(|_| !has_surge(pass, copies)).map(|allowed| allowed.err().unwrap_or(NoSurge::NoTime))
}

fn has_surge(pass: &Pass<'_>, copies: Copies<'_>) -> bool {
    pass.cluster.surge(&copies.job.id).is_some_and(|surge| surge.group == copies.name)
}
