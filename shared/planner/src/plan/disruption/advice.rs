//! Giving up an instance that is at risk: a rebalance recommendation, or maintenance that AWS has scheduled.

use crate::{
    DisruptionPolicy, DisruptionReason, DisruptionRequest, Effect, Group, HookKind, LifecycleState, Limit, Member,
    Wait,
    actions::cordon,
    checks::{capacity::Capacity, policy, quorum},
    identity::{roles, servers},
    pass::{Blocked, Pass, Step, Tally},
    timing::{IMMINENT_MAINTENANCE, MAX_LAG},
};

/// How much of a group is given up at once, by choice.
const AT_ONCE: Limit = Limit::Percent(10);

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
            member.promote_next_request();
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
        await_calm(pass, member)?;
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
    if has_begun || Capacity::of(pass, group).serving >= group.size() { Ok(()) } else { Err(Wait::GroupShort.into()) }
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
    let given_up = |more| pass.tally(Tally::GivenUp, &group.name, Member::is_being_disrupted, more);
    if given_up(0) + unknown >= AT_ONCE.of(group.size()) && !is_imminent {
        return Err(Wait::Deferred.into());
    }
    given_up(1);
    member.advice = Some(DisruptionRequest { begun: Some(pass.now), ..advice });
    Ok(())
}

/// Holds what Muster would do to a server by choice, until nothing else is happening to any.
pub fn await_calm(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let has_turn = member.is_being_disrupted();
    let goes_first =
        |other: &&Member| (other.phase.is_leaving() && !other.unseated) || (other.is_being_disrupted() && !has_turn);
    if let Some(other) = servers::others(pass, member).find(goes_first) {
        return Err(Wait::ServerLeaving(other.instance.clone()).into());
    }
    quorum::await_launches(pass, member)?;
    quorum::await_can_spare(pass, member)
}
