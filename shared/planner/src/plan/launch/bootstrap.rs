//! A pool's launch, up to the end of its script.

use std::borrow::Cow;

use jiff::Timestamp;

use super::outcome;
use crate::{
    Cause, DepartureReason, Failure, Member, Pool, Wait,
    actions::script,
    pass::{Launch, Leave, Next, Pass, ScriptTimer, Step},
    timing::{ANY_AGE, RUN_COMMAND_GRACE},
};

/// Starts the launch of an instance that was found in the warm pool while its launch hook still holds it.
pub fn start_warm_launch(pass: &Pass<'_>, member: &Member) -> Step<Next> {
    let Some(hook) = member.open_hooks().find(|hook| hook.is_warm_launch()) else { return Ok(Next::Stay) };
    match pass.pool(&member.group, hook.since).map(|pool| pool.and_then(Pool::preparation)) {
        Ok(Some(_)) if member.managed => Ok(Next::launch(Launch::AWAITING_SSM_AGENT, Cause::Launched)),
        Err(blocked) if !pass.is_near_hook_timeout(member) => Err(blocked),
        Ok(_) | Err(_) => Ok(PREPARED),
    }
}

/// A prepared instance enters the warm pool by way of a departure, since it may have started an agent of its own.
const PREPARED: Next = Next::Depart(DepartureReason::Warmed, Leave::CORDONED, Cause::Prepared);

pub fn await_ssm_agent(pass: &mut Pass<'_>, member: &mut Member, online_by: &mut Option<Timestamp>) -> Step<Next> {
    let Some(pool) = settings_of(pass, member)? else { return Ok(skip_script(member)) };
    let online_by = *online_by.get_or_insert(pass.now + pool.agent_timeout);
    if pass.is_ssm_agent_online(&member.instance, pass.evidence_time(online_by))? {
        script::send(pass, member, &pool);
        // The agent's timeout runs on until Run Command takes the script, since only that proves that the agent works.
        let timer = ScriptTimer { times_out_at: Some(online_by.max(pass.now + RUN_COMMAND_GRACE)) };
        Ok(Next::launch(Launch::Bootstrapping(timer), Cause::AgentOnline))
    } else if pass.has_reached(online_by) {
        Ok(outcome::fail(pass, member, Failure::AgentNeverCame))
    } else {
        Err(Wait::AgentOffline.into())
    }
}

pub fn await_script(pass: &mut Pass<'_>, member: &mut Member, timer: &mut ScriptTimer) -> Step<Next> {
    let Some(pool) = settings_of(pass, member)? else { return Ok(skip_script(member)) };
    Ok(match script::run_to_end(pass, member, timer, &pool)? {
        Some(failure) => outcome::fail(pass, member, failure),
        None if member.is_warming() => PREPARED,
        None => Next::launch(Launch::Joining { join_by: Some(pass.now + pool.join_timeout) }, Cause::ScriptSucceeded),
    })
}

/// The member's pool, with the preparation as its script if the member is on its way into the warm pool.
fn settings_of<'a>(pass: &Pass<'a>, member: &Member) -> Step<Option<Cow<'a, Pool>>> {
    let pool = pass.pool(&member.group, ANY_AGE)?;
    Ok(if member.is_warming() { pool.and_then(Pool::preparation).map(Cow::Owned) } else { pool.map(Cow::Borrowed) })
}

/// There is no script to run: the pool has no preparation, or its settings have been deleted and the group is adopted.
fn skip_script(member: &Member) -> Next {
    if member.is_warming() { PREPARED } else { Next::launch(Launch::JOINING, Cause::Launched) }
}
