//! Disruption requests: a rebalance recommendation, maintenance that AWS has scheduled, or `muster replace`.

use super::candidate::{Candidate, Disruption};
use crate::{
    DisruptionPolicy, DisruptionReason, DisruptionRequest, Effect, Member, Phase,
    actions::cordon,
    checks::policy,
    pass::{Next, Pass, State, Step},
    timing::MAX_LAG,
};

/// In a halted group, a request is kept until the tag is fixed.
pub fn has_request(pass: &Pass<'_>, member: &Member) -> bool {
    member.advice.is_some() && member.phase == Phase::InService && member.managed && pass.group(member).is_some()
}

/// Drops the requests that have expired or been cancelled, so that the next most urgent takes over. A member keeps its
/// share of the budget until its node is uncordoned.
pub fn drop_ended(pass: &mut Pass<'_>, member: &mut Member, _: &mut State) -> Step<Next> {
    while let Some(request) = member.advice {
        match current_policy(pass, member, request) {
            DisruptionPolicy::Ignore
                if request.risk != DisruptionReason::Unknown && !may_be_terminated(pass, member, request) =>
            {
                uncordon(pass, member)?;
                member.promote_next_request();
            }
            // Its replacement may have to wait for long.
            DisruptionPolicy::Replace if has_outlived_cordon(pass, member, request) => {
                uncordon(pass, member)?;
                member.advice = Some(DisruptionRequest::new(request.risk, request.since));
            }
            DisruptionPolicy::Ignore | DisruptionPolicy::Cordon | DisruptionPolicy::Replace => break,
        }
    }
    Ok(Next::Stay)
}

pub fn candidates<'a>(pass: &Pass<'a>) -> impl Iterator<Item = Candidate<'a>> {
    pass.cluster.members().filter(|member| has_request(pass, member)).filter_map(|member| {
        let request = member.advice?;
        let disruption = match current_policy(pass, member, request) {
            DisruptionPolicy::Ignore => return None,
            DisruptionPolicy::Cordon => Disruption::Cordon(request),
            // `drop_ended` is still uncordoning it.
            DisruptionPolicy::Replace if has_outlived_cordon(pass, member, request) => return None,
            DisruptionPolicy::Replace => Disruption::Replace(request),
        };
        Some(Candidate { instance: member.instance.clone(), disruption })
    })
}

/// Has the group terminate the member. The group launches another at once, and our hook holds the old one until the new
/// one has joined. Unlike raising the desired capacity, that works at the maximum size and cannot undo an autoscaler.
pub fn replace(pass: &mut Pass<'_>, member: &mut Member, request: DisruptionRequest) -> Step<Next> {
    if !request.has_begun() {
        member.advice = Some(DisruptionRequest { begun: Some(pass.now), cordon_only: false, ..request });
    }
    Err(pass.perform(Effect::Replace(member.instance.clone())))
}

pub fn cordon(pass: &mut Pass<'_>, member: &mut Member, request: DisruptionRequest) -> Step<Next> {
    member.advice = Some(DisruptionRequest { begun: request.begun.or(Some(pass.now)), ..request });
    cordon::apply(pass, member).map(|()| Next::Stay)
}

fn current_policy(pass: &Pass<'_>, member: &Member, request: DisruptionRequest) -> DisruptionPolicy {
    if member.is_cancelled(request) { DisruptionPolicy::Ignore } else { policy::of(pass, member, request) }
}

/// Whether the member was cordoned only for a lesser request, which is now over.
fn has_outlived_cordon(pass: &Pass<'_>, member: &Member, request: DisruptionRequest) -> bool {
    request.cordon_only
        && !member.outranked.iter().any(|lesser| policy::of(pass, member, *lesser) == DisruptionPolicy::Cordon)
}

/// Whether the member may have been terminated for a request that is now over, too recently for the listing to show.
fn may_be_terminated(pass: &Pass<'_>, member: &Member, request: DisruptionRequest) -> bool {
    let was_replacing = request.has_begun()
        && pass.group(member).is_some_and(|group| group.remedy(request.risk) == DisruptionPolicy::Replace);
    let last_asked = if member.is_cancelled(request) {
        request.begun
    } else {
        policy::expires_at(pass, request).filter(|_| was_replacing)
    };
    request.accepted || last_asked.is_some_and(|at| pass.listed_at() < at + MAX_LAG)
}

fn uncordon(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if cordon::is_wanted_by_group(pass, member) { Ok(()) } else { cordon::undo(pass, member) }
}
