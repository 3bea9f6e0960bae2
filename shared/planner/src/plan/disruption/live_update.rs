//! Live updates: running a pool's changed script on its instances, a few at a time. The first failure stops the rest.

use super::candidate::{Candidate, Disruption};
use crate::{
    Cause, Failure, Member, Phase, Pool, Wait,
    actions::script,
    checks::{health, lifecycle},
    pass::{Next, Pass, ScriptTimer, State, Step, Update},
    timing::{ANY_AGE, HEALTH_POLL, UPDATE_SETTLE_TIME},
};

pub fn candidates<'a>(pass: &Pass<'a>) -> impl Iterator<Item = Candidate<'a>> {
    pass.cluster.members().filter_map(|member| {
        let disruption = Disruption::LiveUpdate(changed_pool(pass, member)?);
        Some(Candidate { instance: member.instance.clone(), disruption })
    })
}

/// The member's pool, if it has a recipe that the member lacks and that has not failed on another.
fn changed_pool<'a>(pass: &Pass<'a>, member: &Member) -> Option<&'a Pool> {
    let given = &member.bootstrap.as_ref().filter(|_| member.managed && member.phase == Phase::InService)?.recipe;
    let pool = pass
        .pool(&member.group, ANY_AGE)
        .ok()?
        .filter(|pool| pool.live_batch.is_some() && pool.fingerprint != *given)?;
    let may_have_failed = pass.cluster.breaker_fault(&member.group).is_some()
        || pass.cluster.breaker(&member.group).failed_recipe.as_ref() == Some(&pool.fingerprint);
    (!may_have_failed).then_some(pool)
}

pub fn begin(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) -> Next {
    member.failure = None;
    script::send(pass, member, pool);
    let timer = ScriptTimer { times_out_at: Some(pass.now + pool.agent_timeout) };
    Next::Enter(State::Updating(Update::RunningScript(timer)), Cause::RecipeChanged)
}

pub fn is_running(pass: &Pass<'_>, member: &Member) -> bool {
    member.phase == Phase::Updating && !lifecycle::is_dry_run(pass, member)
}

/// Follows an update to its end.
pub fn follow(pass: &mut Pass<'_>, member: &mut Member, state: &mut State) -> Step<Next> {
    let State::Updating(update) = state else { return Ok(Next::Stay) };
    pass.await_managed(member)?;
    // No hook is open, but the next batch should not have to wait for the schedule.
    pass.keep_lease();
    member.failure = match pass.pool(&member.group, ANY_AGE)? {
        Some(pool) => run_to_end(pass, member, update, pool)?,
        None => None,
    };
    if let Some(script) = member.bootstrap.as_ref().filter(|_| member.failure.is_some()) {
        pass.cluster.change_breaker(&member.group, |breaker| breaker.failed_recipe = Some(script.recipe.clone()));
    }
    // The launch stage has already run, and may have something to do for a member that is back in service.
    pass.wake_at(pass.now + HEALTH_POLL);
    Ok(Next::Enter(State::InService, if member.failure.is_some() { Cause::UpdateFailed } else { Cause::Updated }))
}

/// Blocks until the script has ended and the member is still healthy, or else returns the failure.
fn run_to_end(pass: &mut Pass<'_>, member: &mut Member, update: &mut Update, pool: &Pool) -> Step<Option<Failure>> {
    let succeeded_at = match update {
        Update::RunningScript(timer) => match script::run_to_end(pass, member, timer, pool)? {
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
    match health::bind_and_check(pass, member, as_of, HEALTH_POLL)? {
        None => Ok(None),
        Some(wait) if pass.has_reached(healthy_by) => Ok(Some(Failure::NeverJoined(wait))),
        Some(wait) => Err(wait.into()),
    }
}
