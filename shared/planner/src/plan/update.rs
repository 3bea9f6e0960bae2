//! Giving running instances their pool's changed recipe, a few at a time. The first failure stops the rest.

use super::{bootstrap, removal};
use crate::{
    Cause, Failure, Member, Phase, Pool, Wait,
    checks::health,
    identity::roles,
    pass::{Pass, Step, Tally},
    timing::{ANY_AGE, HEALTH_POLL, UPDATE_SETTLE_TIME},
};

/// The member's pool, if it is the member's turn to be given it.
pub fn due<'a>(pass: &mut Pass<'a>, member: &Member) -> Option<&'a Pool> {
    // One that Muster did not bootstrap may not be able to take a command at all.
    let given = &member.bootstrap.as_ref().filter(|_| member.managed)?.recipe;
    let pool = pass.pool(&member.group, ANY_AGE).ok()?.filter(|pool| pool.fingerprint != *given)?;
    let has_room = pool.live_batch?.get() as usize > *updating(pass, member);
    let is_known = !pass.facts.records.unreadable_breakers.contains_key(&member.group);
    (has_room && is_known && pass.cluster.breaker(&member.group).failed_recipe.as_ref() != Some(&pool.fingerprint))
        .then_some(pool)
}

fn updating<'p>(pass: &'p mut Pass<'_>, member: &Member) -> &'p mut usize {
    pass.tally(Tally::Updating, &member.group, |_, other| other.phase == Phase::Updating)
}

pub fn begin(pass: &mut Pass<'_>, member: &mut Member) {
    // The script may restart a server's agents.
    if let Some(pool) = due(pass, member)
        && roles::await_server_check(pass, member, member.since).is_ok()
        && (!member.is_server() || removal::await_calm(pass, member).is_ok())
    {
        *updating(pass, member) += 1;
        member.enter(Phase::Updating, Cause::RecipeChanged, pass.now);
        (member.deadline, member.failure) = (Some(pass.now + pool.agent_timeout), None);
        bootstrap::send(pass, member, pool);
    }
}

pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    pass.keep_lease();
    let failure = match pass.pool(&member.group, ANY_AGE)? {
        Some(pool) => ending(pass, member, pool)?.err(),
        None => None,
    };
    member.enter(Phase::InService, if failure.is_some() { Cause::UpdateFailed } else { Cause::Updated }, pass.now);
    if let Some(bootstrap) = member.bootstrap.as_ref().filter(|_| failure.is_some()) {
        pass.cluster.change_breaker(&member.group, |breaker| breaker.failed_recipe = Some(bootstrap.recipe.clone()));
    }
    member.failure = failure;
    // Its place is free only once this is on record.
    pass.wake_at(pass.now + HEALTH_POLL);
    Ok(())
}

fn ending(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) -> Step<Result<(), Failure>> {
    let succeeded = match member.bootstrap.as_ref().and_then(|bootstrap| bootstrap.succeeded) {
        Some(succeeded) => succeeded,
        None => match bootstrap::ending(pass, member, pool)? {
            Ok(()) => pass.now,
            Err(failure) => return Ok(Err(failure)),
        },
    };
    let deadline = *member.deadline.insert(succeeded + pool.join_timeout);
    let settled = deadline.min(succeeded + UPDATE_SETTLE_TIME);
    if !pass.has_reached(settled) {
        return Err(Wait::Settling.into());
    }
    let as_of = pass.evidence_time(deadline).max(settled);
    match health::check(pass, member, as_of, HEALTH_POLL)? {
        None => Ok(Ok(())),
        Some(wait) if as_of == deadline => Ok(Err(Failure::NeverJoined(wait))),
        Some(wait) => Err(wait.into()),
    }
}
