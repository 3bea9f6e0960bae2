//! Giving up an instance that is at risk: a rebalance recommendation, or maintenance that AWS has scheduled.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{removal, turn};
use crate::{
    Cancellation, DisruptionPolicy, DisruptionReason, DisruptionRequest, Effect, Group, HookKind, LifecycleState,
    Limit, Member, Wait,
    actions::cordon,
    checks::policy,
    identity::roles,
    pass::{Blocked, Pass, Step, Tally},
    timing::{IMMINENT_MAINTENANCE, MAX_LAG},
};

/// How much of a group is given up at once, by choice.
const AT_ONCE: Limit = Limit::Percent(10);

/// How many further risks, and how many cancellations, a record keeps.
const MOST_KEPT: usize = 8;

pub fn take_in(pass: &Pass<'_>, member: &mut Member, risk: DisruptionReason, since: Timestamp) {
    let new = DisruptionRequest::new(risk, since);
    if member.phase.is_leaving()
        || policy::of(pass, member, new) == DisruptionPolicy::Ignore
        || member.is_cancelled(new)
    {
        return;
    }
    let begun = member.advice.and_then(|known| known.begun);
    let is_cordoned =
        |known: DisruptionRequest| known.cordon_only || policy::of(pass, member, known) != DisruptionPolicy::Replace;
    let cordon_only = begun.is_some() && member.advice.is_some_and(is_cordoned);
    let accepted = member.advice.is_some_and(|known| known.accepted);
    let mut all = std::mem::take(&mut member.outranked);
    all.extend(member.advice.filter(|known| known.risk != DisruptionReason::Unknown));
    // Maintenance that is moved is announced again, and only its latest date counts.
    let is_same = |known: &DisruptionRequest| new.event().is_some() && known.event() == new.event();
    let latest = all.extract_if(.., |known| is_same(known)).chain([new]).max_by_key(|advice| advice.since);
    all.extend(latest);
    rank(member, all);
    // A turn that has begun passes to the most urgent risk.
    member.advice = member.advice.map(|advice| DisruptionRequest { begun, cordon_only, accepted, ..advice });
}

/// Stores that Auto Scaling accepted the member's termination, since only this holder has the answer.
pub fn note_acceptance(pass: &Pass<'_>, member: &mut Member) {
    if let Some(advice) = member.advice.as_mut().filter(|advice| advice.has_begun()) {
        advice.accepted |= pass.has_succeeded(&Effect::Replace(member.instance.clone()));
    }
}

/// Makes the most urgent of the risks the member's advice.
fn rank(member: &mut Member, mut all: Vec<DisruptionRequest>) {
    all.sort_by_key(|advice| {
        let urgency = match advice.risk {
            DisruptionReason::Scheduled { due, .. } => (0, Some(due)),
            DisruptionReason::Operator => (1, None),
            DisruptionReason::Rebalance | DisruptionReason::Unknown => (2, None),
        };
        (urgency, Reverse(advice.since))
    });
    all.dedup_by_key(|advice| advice.risk);
    let mut all = all.into_iter().map(|advice| DisruptionRequest::new(advice.risk, advice.since));
    member.advice = all.next();
    member.outranked = all.take(MOST_KEPT).collect();
}

pub fn cancel(pass: &Pass<'_>, member: &mut Member, cancellation: Cancellation) {
    // Its termination may have been asked for at any time until now.
    if let Some(advice) = member.advice.as_mut().filter(|advice| cancellation.cancels(**advice)) {
        advice.begun = advice.begun.map(|_| pass.now);
    }
    member.cancellations.retain(|known| *known != cancellation);
    member.cancellations.push(cancellation);
    member.cancellations.drain(..member.cancellations.len().saturating_sub(MOST_KEPT));
    member.outranked.retain(|advice| !cancellation.cancels(*advice));
}

/// Forgets the member's advice, so that its next risk takes over.
fn forget(member: &mut Member) {
    let rest = std::mem::take(&mut member.outranked);
    rank(member, rest);
}

/// Whether a member whose risk is over may have been terminated for it, too lately for the listing to show.
fn may_be_terminated(pass: &Pass<'_>, member: &Member, group: &Group, advice: DisruptionRequest) -> bool {
    let last_asked = if member.is_cancelled(advice) {
        advice.begun
    } else {
        policy::expires_at(pass, advice)
            .filter(|_| advice.has_begun() && group.remedy(advice.risk) == DisruptionPolicy::Replace)
    };
    advice.accepted || last_asked.is_some_and(|at| pass.listed_at() < at + MAX_LAG)
}

/// Acts on the advice of a member in service. In a halted group, the advice is kept until the tag is mended.
pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some((advice, group)) = member.advice.zip(pass.group(member)).filter(|_| member.managed) else { return Ok(()) };
    match if member.is_cancelled(advice) { DisruptionPolicy::Ignore } else { policy::of(pass, member, advice) } {
        DisruptionPolicy::Ignore
            if advice.risk == DisruptionReason::Unknown || may_be_terminated(pass, member, group, advice) =>
        {
            Ok(())
        }
        DisruptionPolicy::Ignore => {
            // Its turn is over only once its node is open.
            if member.shielded.is_none() {
                cordon::undo(pass, member)?;
            }
            forget(member);
            step(pass, member)
        }
        DisruptionPolicy::Cordon => {
            take_turn(pass, member, group, advice)?;
            cordon::apply(pass, member)
        }
        DisruptionPolicy::Replace if advice.cordon_only && !calls_for_cordon(pass, member) => {
            // The lesser risk is over, and the replacement may have to wait for long.
            if member.shielded.is_none() {
                cordon::undo(pass, member)?;
            }
            member.advice = Some(DisruptionRequest::new(advice.risk, advice.since));
            step(pass, member)
        }
        DisruptionPolicy::Replace => replace(pass, member, group, advice),
    }
}

fn calls_for_cordon(pass: &Pass<'_>, member: &Member) -> bool {
    member.outranked.iter().any(|advice| policy::of(pass, member, *advice) == DisruptionPolicy::Cordon)
}

/// The group launches another as soon as it has chosen this one, which our hook then holds until the other has joined.
/// Unlike raising the desired capacity, that works at the maximum size, and cannot undo what an autoscaler has set.
fn replace(pass: &mut Pass<'_>, member: &mut Member, group: &Group, advice: DisruptionRequest) -> Step {
    if pass.hook_specs(group)?.iter().all(|spec| spec.kind != HookKind::Terminate || !spec.name.is_ours()) {
        let why = "it cannot be replaced without losing work; add the hook muster-terminate";
        return Err(Wait::BadSettings(why.into()).into());
    }
    if pass.listed_as(member) != Some(LifecycleState::InService) {
        return Err(Blocked::Briefly);
    }
    let has_begun = advice.has_begun();
    if !is_imminent(pass, advice) {
        await_healthy_group(pass, group, has_begun)?;
    }
    roles::await_server_check(pass, member, advice.since)?;
    if member.is_server() {
        removal::await_calm(pass, member)?;
    }
    take_turn(pass, member, group, advice)?;
    if !has_begun {
        member.advice = Some(DisruptionRequest { begun: Some(pass.now), cordon_only: false, ..advice });
    }
    Err(pass.perform(Effect::Replace(member.instance.clone())))
}

/// A termination cannot be undone, so a healthy instance is given up only while its group can launch another. Once a
/// turn has begun, the group may be short of the others that had theirs with it.
fn await_healthy_group(pass: &mut Pass<'_>, group: &Group, has_begun: bool) -> Step {
    if pass.cluster.breaker(&group.name).is_open() {
        return Err(Wait::LaunchesFailing.into());
    }
    if has_begun || turn::is_at_full_strength(pass, group) { Ok(()) } else { Err(Wait::GroupShort.into()) }
}

fn is_imminent(pass: &Pass<'_>, advice: DisruptionRequest) -> bool {
    advice.due().is_some_and(|due| due <= pass.now + IMMINENT_MAINTENANCE)
}

fn take_turn(pass: &mut Pass<'_>, member: &mut Member, group: &Group, advice: DisruptionRequest) -> Step {
    if advice.begun.is_some() {
        return Ok(());
    }
    let is_imminent = is_imminent(pass, advice);
    // A record that cannot be read may be of a member that has its turn.
    let unknown = pass.cluster.unreadable().keys().filter(|id| group.instances.contains_key(id)).count();
    let given_up = pass.tally(Tally::GivenUp, &group.name, |_, other| other.is_being_disrupted());
    if *given_up + unknown >= AT_ONCE.of(group.size()) && !is_imminent {
        return Err(Wait::Deferred.into());
    }
    *given_up += 1;
    member.advice = Some(DisruptionRequest { begun: Some(pass.now), ..advice });
    Ok(())
}
