//! Giving running instances their pool's changed recipe, a few at a time. The first failure stops the rest.

use super::advice;
use crate::{
    Cause, Failure, Member, Phase, Pool, Wait,
    actions::script,
    checks::health,
    identity::roles,
    pass::{Next, Pass, ScriptTimer, State, Step, Tally, Update},
    timing::{ANY_AGE, HEALTH_POLL, UPDATE_SETTLE_TIME},
};

/// The member's pool, if it is the member's turn to be given it.
pub fn due<'a>(pass: &Pass<'a>, member: &Member) -> Option<&'a Pool> {
    let given = &member.bootstrap.as_ref().filter(|_| member.managed)?.recipe;
    let pool = pass.pool(&member.group, ANY_AGE).ok()?.filter(|pool| pool.fingerprint != *given)?;
    let has_room = pool.live_batch?.get() as usize > updating(pass, member, 0);
    let is_known = pass.cluster.breaker_fault(&member.group).is_none();
    (has_room && is_known && pass.cluster.breaker(&member.group).failed_recipe.as_ref() != Some(&pool.fingerprint))
        .then_some(pool)
}

fn updating(pass: &Pass<'_>, member: &Member, more: usize) -> usize {
    pass.tally(Tally::Updating, &member.group, |other| other.phase == Phase::Updating, more)
}

pub fn begin(pass: &mut Pass<'_>, member: &mut Member) -> Option<Next> {
    let pool = due(pass, member)?;
    // The script may restart a server's agents.
    roles::await_server_check(pass, member, member.since).ok()?;
    if member.is_server() {
        advice::await_calm(pass, member).ok()?;
    }
    updating(pass, member, 1);
    member.failure = None;
    script::send(pass, member, pool);
    let timer = ScriptTimer { times_out_at: Some(pass.now + pool.agent_timeout) };
    Some(Next::Enter(State::Updating(Update::RunningScript(timer)), Cause::RecipeChanged))
}

/// Follows an update to its end.
pub fn follow(pass: &mut Pass<'_>, member: &mut Member, update: &mut Update) -> Step<Next> {
    // No hook is open, but the next batch should not have to wait for the schedule.
    pass.keep_lease();
    member.failure = match pass.pool(&member.group, ANY_AGE)? {
        Some(pool) => await_end(pass, member, update, pool)?,
        None => None,
    };
    if let Some(script) = member.bootstrap.as_ref().filter(|_| member.failure.is_some()) {
        pass.cluster.change_breaker(&member.group, |breaker| breaker.failed_recipe = Some(script.recipe.clone()));
    }
    // Its place is free only once this is on record.
    pass.wake_at(pass.now + HEALTH_POLL);
    Ok(Next::Enter(State::InService, if member.failure.is_some() { Cause::UpdateFailed } else { Cause::Updated }))
}

/// Blocks until the script has ended and the member is still healthy, or else returns the failure.
fn await_end(pass: &mut Pass<'_>, member: &mut Member, update: &mut Update, pool: &Pool) -> Step<Option<Failure>> {
    let succeeded_at = match update {
        Update::RunningScript(timer) => match script::await_end(pass, member, timer, pool)? {
            None => pass.now,
            failure => return Ok(failure),
        },
        Update::Rejoining { succeeded_at, .. } => *succeeded_at,
    };
    let healthy_by = succeeded_at + pool.join_timeout;
    *update = Update::Rejoining { succeeded_at, healthy_by: Some(healthy_by) };
    let settled = healthy_by.min(succeeded_at + UPDATE_SETTLE_TIME);
    if !pass.has_reached(settled) {
        return Err(Wait::Settling.into());
    }
    let as_of = pass.evidence_time(healthy_by).max(settled);
    match health::check(pass, member, as_of, HEALTH_POLL)? {
        None => Ok(None),
        Some(wait) if pass.has_reached(healthy_by) => Ok(Some(Failure::NeverJoined(wait))),
        Some(wait) => Err(wait.into()),
    }
}
