//! Giving up an instance that is at risk: a rebalance recommendation, or maintenance that AWS has scheduled.

use jiff::{SignedDuration, Timestamp};

use super::{
    cordon, hooks,
    pass::{Hold, Pass, Step, Tally},
    quorum,
};
use crate::{Advice, Effect, Group, HookKind, LifecycleState, Limit, Member, Phase, Remedy, Risk, Wait};

/// How much of a group is given up at once, by choice.
const AT_ONCE: Limit = Limit::Percent(10);
/// This close to its date, scheduled maintenance leaves no choice.
const IMMINENT: SignedDuration = SignedDuration::from_hours(24);

pub fn take_in(pass: &Pass<'_>, member: &mut Member, risk: Risk, since: Timestamp) {
    let outranks = member.advice.is_none_or(|known| match (known.risk, risk) {
        (Risk::Scheduled { due: known }, Risk::Scheduled { due }) => due < known,
        // Both lead to a replacement, and only one has a date.
        (Risk::Scheduled { .. }, Risk::Operator) => false,
        (Risk::Operator, Risk::Scheduled { .. }) => true,
        _ => (risk, since) > (known.risk, known.since),
    });
    let advice = Advice { risk, since, begun: member.advice.and_then(|known| known.begun) };
    if outranks && !member.phase.is_leaving() && remedy(pass, member, advice) != Remedy::Ignore {
        member.advice = Some(advice);
    }
}

fn remedy(pass: &Pass<'_>, member: &Member, advice: Advice) -> Remedy {
    let has_lapsed = advice.risk == Risk::Rebalance && pass.now >= advice.since + pass.facts.settings.rebalance_hold;
    match pass.group(member).filter(|_| member.managed && !has_lapsed).map(|group| group.remedy(advice.risk)) {
        Some(Remedy::Cordon) if !member.takes_work() => Remedy::Ignore,
        remedy => remedy.unwrap_or(Remedy::Ignore),
    }
}

/// Acts on the advice of a member in service.
pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some((advice, group)) = member.advice.zip(pass.group(member)) else { return Ok(()) };
    match remedy(pass, member, advice) {
        Remedy::Ignore => {
            // Its turn is over only once its node is open.
            if member.shielded.is_none() {
                cordon::lift(pass, member)?;
            }
            member.advice = None;
            Ok(())
        }
        Remedy::Cordon => {
            take_turn(pass, member, group, advice)?;
            cordon::close(pass, member)
        }
        Remedy::Replace => replace(pass, member, group, advice),
    }
}

/// The group launches another as soon as it has chosen this one, which our hook then holds until the other has joined.
/// Unlike raising the desired capacity, that works at the maximum size, and cannot undo what an autoscaler has set.
fn replace(pass: &mut Pass<'_>, member: &mut Member, group: &Group, advice: Advice) -> Step {
    if hooks::specs(pass, group)?.iter().all(|spec| spec.kind != HookKind::Terminate || !spec.name.is_ours()) {
        let why = "it cannot be replaced without losing work; add the hook muster-terminate";
        return Err(Wait::BadSettings(why.into()).into());
    }
    if pass.state(member) != Some(LifecycleState::InService) {
        return Err(Hold::Reading);
    }
    if member.is_server() {
        quorum::await_calm(pass, member)?;
    }
    take_turn(pass, member, group, advice)?;
    Err(pass.perform(Effect::Replace(member.instance.clone())))
}

fn take_turn(pass: &mut Pass<'_>, member: &mut Member, group: &Group, advice: Advice) -> Step {
    if advice.begun.is_some() {
        return Ok(());
    }
    let is_imminent = advice.due().is_some_and(|due| due <= pass.now + IMMINENT);
    let given_up = pass.tally(Tally::GivenUp, &group.name, |_, other| is_being_given_up(other));
    if *given_up >= AT_ONCE.of(group.size()) && !is_imminent {
        return Err(Wait::Deferred.into());
    }
    *given_up += 1;
    member.advice = Some(Advice { begun: Some(pass.now), ..advice });
    Ok(())
}

pub fn is_being_given_up(member: &Member) -> bool {
    let is_over = matches!(member.phase, Phase::Released | Phase::Parked) || member.phase.is_finished();
    !is_over && member.advice.is_some_and(|advice| advice.begun.is_some())
}
