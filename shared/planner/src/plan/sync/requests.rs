//! Recording the requests to disrupt a member. The disruption stage acts on the most urgent one.

use crate::{
    Cancellation, DisruptionPolicy, DisruptionReason, DisruptionRequest, Effect, Member, checks::policy, pass::Pass,
};

/// How many less urgent requests, and how many cancellations, a record keeps.
const MAX_KEPT: usize = 8;

pub fn add(pass: &Pass<'_>, member: &mut Member, new: DisruptionRequest) {
    if member.phase.is_leaving()
        || policy::of(pass, member, new) == DisruptionPolicy::Ignore
        || member.is_cancelled(new)
    {
        return;
    }
    let begun = member.advice.and_then(|known| known.begun);
    let accepted = member.advice.is_some_and(|known| known.accepted);
    let is_only_cordon =
        |known: DisruptionRequest| known.cordon_only || policy::of(pass, member, known) != DisruptionPolicy::Replace;
    let cordon_only = begun.is_some() && member.advice.is_some_and(is_only_cordon);

    let all = &mut member.outranked;
    all.extend(member.advice.filter(|known| known.risk != DisruptionReason::Unknown));
    // Maintenance that is moved is announced again, and only its latest date counts.
    let is_same_event = |known: &mut DisruptionRequest| new.event().is_some() && known.event() == new.event();
    let latest = all.extract_if(.., is_same_event).chain([new]).max_by_key(|request| request.since);
    all.extend(latest);
    member.promote_next_request();
    member.outranked.truncate(MAX_KEPT);
    // A share of the budget that the member already holds passes to its most urgent request.
    member.advice = member.advice.map(|request| DisruptionRequest { begun, cordon_only, accepted, ..request });
}

pub fn cancel(pass: &Pass<'_>, member: &mut Member, cancellation: Cancellation) {
    // The termination may have been asked for at any time until now, so only a later listing can show that it was not.
    if let Some(request) = member.advice.as_mut().filter(|request| cancellation.cancels(**request)) {
        request.begun = request.begun.map(|_| pass.now);
    }
    member.cancellations.retain(|known| *known != cancellation);
    member.cancellations.push(cancellation);
    member.cancellations.drain(..member.cancellations.len().saturating_sub(MAX_KEPT));
    member.outranked.retain(|request| !cancellation.cancels(*request));
}

/// Stores that Auto Scaling has accepted the member's termination, since only this holder has seen the answer.
pub fn record_acceptance(pass: &Pass<'_>, member: &mut Member) {
    if let Some(request) = member.advice.as_mut().filter(|request| request.has_begun()) {
        request.accepted |= pass.has_succeeded(&Effect::Replace(member.instance.clone()));
    }
}
