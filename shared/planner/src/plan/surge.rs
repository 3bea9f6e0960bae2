//! Stage: restores the counts that surges have raised. It also runs during a pause, since it only undoes Muster's own
//! change, and it outlasts the departure for which a surge began.
//!
//! A lower count removes the copy with the highest index, whatever its health. So the count is restored only when that
//! costs the service nothing.

use crate::{
    Effect, FailedSurge, InstanceId, Member, NodeId, Phase, Surge,
    checks::surge::{self, Raise},
    pass::{Blocked, Pass, Step},
    timing::{FUNCTION_TIMEOUT, MAX_LAG, SURGE_ATTENTION, SURGE_MARK_LAG, SURGE_RECORD_INTERVAL, SURGE_REPAIR_TIMEOUT},
    workload::{Allocation, Copies, Deployment, Desired, Health, Workload},
};

pub fn run(pass: &mut Pass<'_>, is_paused: bool) {
    for mut surge in Vec::from_iter(pass.cluster.surges().cloned()) {
        if pass.now < surge.since + SURGE_ATTENTION {
            pass.keep_lease();
        }
        match await_end(pass, &mut surge, is_paused) {
            Ok(()) => pass.cluster.end_surge(&surge.job),
            Err(_) => pass.cluster.put_surge(surge),
        }
    }
}

/// Blocks until the count is no longer Muster's to restore.
fn await_end(pass: &mut Pass<'_>, surge: &mut Surge, is_paused: bool) -> Step {
    let Some(workload) = pass.workload(surge.since, |scope| scope.jobs.contains(&surge.job))? else { return Ok(()) };
    pass.poll_workload();
    let Some(copies) = workload.copies(&surge.job, &surge.group) else { return Ok(()) };
    let is_read_after = |time| pass.has_reached(time) && pass.workload(time, |_| true).is_ok();
    let is_over = match surge::raise(surge, copies) {
        Raise::Outstanding => is_read_after(surge.sent + SURGE_RECORD_INTERVAL + FUNCTION_TIMEOUT + MAX_LAG),
        Raise::Over if copies.spec.surge_mark != Some(surge.mark()) => true,
        // Someone's deployment may fail, and revert the job to the version that Muster raised.
        Raise::Over if copies.is_deploying() => {
            surge.doubted = None;
            false
        }
        // The job and its deployment are read apart, so only a further read shows that no revert came between the two.
        Raise::Unmarked | Raise::Over => is_read_after(*surge.doubted.get_or_insert(pass.now) + SURGE_MARK_LAG),
        Raise::InForce => {
            surge.doubted = None;
            if may_scale(workload, copies) {
                restore(pass, surge, copies, is_paused);
            }
            false
        }
    };
    if is_over { Ok(()) } else { Err(Blocked::Briefly) }
}

fn restore(pass: &mut Pass<'_>, surge: &mut Surge, copies: Copies<'_>, is_paused: bool) {
    if !surge.ending {
        let (waiting, has_failed) = (waiting_members(pass, copies), has_failed(pass, copies));
        if !(waiting.is_empty() || has_failed || is_paused) {
            return;
        }
        surge.ending = true;
        for instance in waiting.iter().filter(|_| has_failed) {
            let failure = FailedSurge { job: copies.label(), at: pass.now, refused: false };
            pass.update(instance, |_, member| member.moves.failed_surges.push(failure.clone()));
        }
    }
    let effect = match can_lose_last_copy(pass, surge, copies) {
        true => Some(Effect::Scale(surge.restore(copies.job.modify_index))),
        false => retry(surge, copies).filter(|_| !is_paused && pass.now < surge.since + SURGE_REPAIR_TIMEOUT),
    };
    drop(pass.perform_all(effect));
}

/// The call that replaces a failing copy, if Nomad will not do that by itself. Only a new copy can end the wait.
fn retry(surge: &Surge, copies: Copies<'_>) -> Option<Effect> {
    let (failing, _) = copies.counted().find(|(_, health)| *health == Health::Failing)?;
    match copies.job.deployment {
        // Nomad never judges a copy twice.
        _ if failing.holds_room() => Some(Effect::Stop(failing.id.clone())),
        // Nor does it reschedule the copies of a failed deployment, until there is a new one.
        Deployment::Failed => Some(Effect::Scale(surge.raise(copies.job.modify_index))),
        Deployment::Settled | Deployment::Active => None,
    }
}

/// Nomad scales no job during a deployment. After one that failed half way, scaling would deploy that version again.
fn may_scale(workload: &Workload, copies: Copies<'_>) -> bool {
    let is_outdated = |one: &Allocation| one.is_unmoved() && one.version < copies.job.version;
    match copies.job.deployment {
        Deployment::Active => false,
        Deployment::Failed => !workload.allocations_of(&copies.job.id).iter().any(is_outdated),
        Deployment::Settled => true,
    }
}

/// The draining or emptying members that still have a copy of the group.
fn waiting_members(pass: &Pass<'_>, copies: Copies<'_>) -> Vec<InstanceId> {
    let owners = copies.all.iter().filter(|one| one.is_unmoved()).filter_map(|one| leaving_owner(pass, &one.node));
    let is_moving = |one: &&Member| one.phase == Phase::Draining || pass.cluster.groups.is_emptying(one);
    let mut waiting = Vec::from_iter(owners.filter(is_moving).map(|one| one.instance.clone()));
    waiting.sort();
    waiting.dedup();
    waiting
}

fn has_failed(pass: &Pass<'_>, copies: Copies<'_>) -> bool {
    copies.job.deployment == Deployment::Failed
        || copies.counted().any(|(one, health)| health == Health::Failing && leaving_owner(pass, &one.node).is_none())
}

/// Whether the service loses nothing by the lower count: no copy is removed, or a failing one, or one that is spare.
fn can_lose_last_copy(pass: &Pass<'_>, surge: &Surge, copies: Copies<'_>) -> bool {
    if copies.all.iter().any(|one| one.desired == Desired::Move && one.holds_room()) {
        return false;
    }
    let Some((last, health)) = copies.counted().max_by_key(|(one, _)| one.index) else { return true };
    // A copy on a leaving node stays only while Muster has not chosen it, and nothing else is about to stop it.
    let stays = |one: &Allocation| {
        pass.cluster.node_owners(&one.node).all(|member| {
            let is_chosen = member.outcome.iter().flat_map(|outcome| outcome.stopping()).any(|id| *id == one.id);
            let is_held = !member.has_departed() || matches!(member.phase, Phase::Cordoned | Phase::Draining);
            is_held && member.reclaim.is_none() && !is_chosen
        })
    };
    let others = copies.counted().filter(|(one, health)| one.id != last.id && *health == Health::Healthy && stays(one));
    // A copy that has no node gets one as soon as a node is uncordoned, and the lower count would then remove another.
    let is_room_opening =
        || pass.cluster.members().any(|one| !one.opening.has_landed_by(pass.observed.workload.asked()));
    (copies.counted().count() <= surge.count && !is_room_opening())
        || health == Health::Failing
        || others.count() >= surge.count
}

fn leaving_owner<'p>(pass: &'p Pass<'_>, node: &'p NodeId) -> Option<&'p Member> {
    pass.cluster.node_owners(node).find(|member| member.has_departed() || pass.cluster.groups.is_emptying(member))
}
