//! Stage: follows the removals that Muster has begun by choice, and forgets those that are over. It also lets the items
//! of a group that is gone expire.

use crate::{
    Group, GroupName, InstanceId, LifecycleState, Member, Outcome, Phase, Removal, RemovalReason, RemovalStage, Spared,
    Stay,
    actions::{removal, single_call},
    checks::capacity::Capacity,
    pass::Pass,
    timing::ABSENCE_TIMEOUT,
};

pub fn run(pass: &mut Pass<'_>) {
    let each = pass.cluster.groups.records().flat_map(|record| {
        record.removals.iter().map(|(instance, removal)| (record.group.clone(), instance.clone(), *removal))
    });
    for (group, instance, removal) in Vec::from_iter(each) {
        match follow(pass, &group, &instance, removal) {
            Some(removal) => removal::store(pass, &group, &instance, removal),
            None => pass.cluster.groups.change(&group, |record| _ = record.removals.remove(&instance)),
        }
    }
    let (groups, expires_at) = (pass.observed.groups.value(), pass.now + pass.settings.retention);
    pass.cluster.groups.expire(|name| groups.is_some_and(|groups| groups.get(name).is_none()), expires_at);
}

/// What becomes of a removal, or `None` if it is over.
fn follow(pass: &mut Pass<'_>, group: &GroupName, instance: &InstanceId, mut removal: Removal) -> Option<Removal> {
    let outcome = single_call::settle(pass, &mut removal.calls, &removal::effect(instance, removal.reason)).cloned();
    if pass.cluster.unreadable().contains_key(instance) {
        return Some(removal);
    }
    let member = pass.cluster.member(instance)?;
    if !removal.is_sent() {
        return Some(removal)
            .filter(|_| member.phase == Phase::InService && member.managed && member.unlisted.is_none());
    }
    let is_leaving = pass.listed_as(member).is_some_and(LifecycleState::is_leaving);
    let is_over = is_over(pass, member, removal);
    if removal.stage == RemovalStage::Sent && (outcome == Some(Outcome::Done) || is_leaving || is_over) {
        removal.stage = RemovalStage::Accepted;
        count_in_roll(pass, group, removal);
    }
    if removal.stage == RemovalStage::Accepted || !single_call::is_listed(pass, removal.calls) {
        return Some(removal).filter(|_| !is_over);
    }

    // The call has done nothing, so the removal is decided afresh.
    let is_refused = match outcome {
        Some(Outcome::Failed(fault)) => !fault.is_transient(),
        outcome => outcome == Some(Outcome::Declined),
    };
    if removal.reason == RemovalReason::ScaleIn && is_refused {
        let spared = Spared { at: pass.now, why: Stay::Refused };
        pass.cluster.groups.change(group, |record| _ = record.spared.insert(instance.clone(), spared));
    }
    let is_retried = removal.reason == RemovalReason::ScaleIn && !is_refused;
    is_retried.then(|| Removal::new(removal.reason, RemovalStage::Emptying, removal.since))
}

fn is_over(pass: &Pass<'_>, member: &Member, removal: Removal) -> bool {
    // A node that is down is held for a whole drain, which is no reason to keep the budget from the next.
    let is_repaired = || {
        let is_whole = |group: &Group| Capacity::of(pass, group).serving >= group.size();
        removal.reason == RemovalReason::Repair && member.has_departed() && pass.group(member).is_some_and(is_whole)
    };
    let has_stayed = removal.stage == RemovalStage::Accepted
        && !member.has_departed()
        && removal.calls.until.is_some_and(|until| pass.listed_at() >= until + ABSENCE_TIMEOUT);
    let is_released = member.phase == Phase::Released && !member.is_expected_back();
    is_released || member.phase.is_finished() || has_stayed || is_repaired()
}

fn count_in_roll(pass: &mut Pass<'_>, group: &GroupName, removal: Removal) {
    pass.cluster.groups.change(group, |record| {
        let own =
            record.roll.as_mut().filter(|roll| removal.reason == RemovalReason::Drift && roll.since <= removal.since);
        if let Some(roll) = own {
            (roll.replaced, roll.last) = (roll.replaced.saturating_add(1), Some(removal.since));
        }
    });
}
