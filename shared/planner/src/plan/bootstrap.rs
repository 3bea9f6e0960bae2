//! A pool's launch, up to the end of its script.

use std::borrow::Cow;

use jiff::Timestamp;

use super::{founder, join};
use crate::{
    Attempt, Bootstrap, Cause, DepartureReason, Effect, Failure, Member, Outcome, Phase, Pool, Read, Report, Run,
    RunStatus, Target, Wait,
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, RUN_COMMAND_CLOCK_SKEW, RUN_COMMAND_GRACE, RUN_COMMAND_POLL, SCRIPT_RESEND_DELAY},
};

pub fn await_agent(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some(pool) = pool_or_move_on(pass, member)? else { return Ok(()) };
    let deadline = *member.deadline.get_or_insert(pass.now + pool.agent_timeout);
    let as_of = pass.evidence_time(deadline);
    if pass.is_ssm_agent_online(&member.instance, as_of)? {
        member.enter(Phase::Bootstrapping, Cause::AgentOnline, pass.now);
        // Until Run Command takes the script, the agent has not really come.
        member.deadline = Some(deadline.max(pass.now + RUN_COMMAND_GRACE));
        send(pass, member, &pool);
        Ok(())
    } else if as_of == deadline {
        join::fail(pass, member, Failure::AgentNeverCame)
    } else {
        Err(Wait::AgentOffline.into())
    }
}

pub fn follow(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some(pool) = pool_or_move_on(pass, member)? else { return Ok(()) };
    if let Err(failure) = ending(pass, member, &pool)? {
        return join::fail(pass, member, failure);
    }
    if member.is_warming() {
        member.depart(DepartureReason::Warmed, Phase::Cordoned, Cause::Prepared, pass.now);
    } else {
        member.enter(Phase::Joining, Cause::ScriptSucceeded, pass.now);
        member.deadline = Some(pass.now + pool.join_timeout);
    }
    Ok(())
}

/// Sees the script through, and holds until it has ended.
pub fn ending(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) -> Step<Result<(), Failure>> {
    let Some(mut bootstrap) = member.bootstrap.clone() else {
        send(pass, member, pool);
        return Err(Wait::ScriptNotStarted.into());
    };
    let deadline = *member.deadline.get_or_insert(pass.now + pool.script_timeout);
    let as_of = pass.evidence_time(deadline);
    let overdue = as_of == deadline;

    let seen = pass.observed.runs.get(&member.instance);
    let since = member.since - RUN_COMMAND_CLOCK_SKEW;
    let read = Read::Runs(member.instance.clone(), since);
    let runs = pass.poll(read, seen, as_of.max(bootstrap.sent + RUN_COMMAND_POLL / 2), RUN_COMMAND_POLL)?;

    // Copies of the command share one result, so the most hopeful speaks for all.
    let with =
        |status| runs.iter().find(|run| run.status == status && run.recipe == bootstrap.recipe && run.taken >= since);
    let Some(run) = with(RunStatus::Succeeded).or(with(RunStatus::Unfinished)).or(with(RunStatus::Failed)) else {
        return match bootstrap.command {
            Some(_) if overdue => Ok(Err(Failure::ScriptTimedOut)),
            Some(_) => Err(Wait::ScriptRunning.into()),
            None => await_listing(pass, member, pool, bootstrap.sent, overdue).map(Err),
        };
    };
    let is_new = bootstrap.command.replace(run.command.clone()).is_none();
    bootstrap.succeeded = (run.status == RunStatus::Succeeded).then_some(pass.now);
    member.bootstrap = Some(bootstrap);
    match run.status {
        RunStatus::Succeeded => Ok(Ok(())),
        RunStatus::Failed => Ok(Err(Failure::ScriptFailed(report(pass, member, run, overdue)?))),
        RunStatus::Unfinished if is_new => {
            member.deadline = Some(pass.now + pool.script_timeout + RUN_COMMAND_GRACE);
            Err(Wait::ScriptRunning.into())
        }
        RunStatus::Unfinished if overdue => Ok(Err(Failure::ScriptTimedOut)),
        RunStatus::Unfinished => Err(Wait::ScriptRunning.into()),
    }
}

/// The member's pool, or its preparation on the way into the warm pool. If the settings have been deleted, the group is
/// adopted now and the node is all to wait for.
fn pool_or_move_on<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Option<Cow<'a, Pool>>> {
    let pool = pass.pool(&member.group, ANY_AGE)?;
    let pool =
        if member.is_warming() { pool.and_then(Pool::preparation).map(Cow::Owned) } else { pool.map(Cow::Borrowed) };
    match pool {
        None if member.is_warming() => {
            member.depart(DepartureReason::Warmed, Phase::Cordoned, Cause::Prepared, pass.now)
        }
        None => member.enter(Phase::Joining, Cause::Launched, pass.now),
        Some(_) => {}
    }
    Ok(pool)
}

pub fn send(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) {
    member.bootstrap =
        Some(Bootstrap { sent: pass.now, command: None, recipe: pool.fingerprint.clone(), succeeded: None });
    let effect = match member.is_warming() {
        true => Effect::Prepare,
        false if founder::choose(pass, member, pool) => Effect::Found,
        false => Effect::Bootstrap,
    };
    pass.perform_now(effect(member.instance.clone(), pool.name.clone()));
}

/// No command is listed: it may lag, or have been refused, or never have left a holder that crashed.
fn await_listing(
    pass: &mut Pass<'_>,
    member: &mut Member,
    pool: &Pool,
    sent: Timestamp,
    overdue: bool,
) -> Step<Failure> {
    let attempt = pass.observed.attempts.get(&Target::Script(member.instance.clone()));
    let (wait, patience) = match attempt.filter(|attempt| attempt.ended >= sent) {
        Some(Attempt { outcome: Outcome::Declined, .. }) if overdue => {
            return Ok(Failure::AgentNeverCame);
        }
        Some(Attempt { outcome: Outcome::Failed(fault), .. }) if overdue && !fault.is_transient() => {
            return Ok(Failure::CommandRefused(fault.clone()));
        }
        Some(Attempt { outcome: Outcome::Declined, retry, .. }) => (Wait::ScriptNotStarted, *retry),
        Some(Attempt { outcome: Outcome::Failed(fault), ended, .. }) => {
            (Wait::Refused(fault.clone()), *ended + SCRIPT_RESEND_DELAY)
        }
        Some(Attempt { outcome: Outcome::Done, ended, .. }) => (Wait::ScriptNotStarted, *ended + RUN_COMMAND_GRACE),
        None => (Wait::ScriptNotStarted, sent + SCRIPT_RESEND_DELAY),
    };
    let listed_at = pass.observed.runs.get(&member.instance).and_then(|seen| seen.asked());
    if listed_at >= Some(patience) {
        send(pass, member, pool);
    }
    Err(wait.into())
}

/// The script is known to have failed, so want of its output holds the launch no longer than the deadline.
fn report(pass: &mut Pass<'_>, member: &Member, run: &Run, overdue: bool) -> Step<Report> {
    let seen = pass.observed.reports.get(&member.instance);
    match pass.read(Read::Report(member.instance.clone(), run.command.clone()), seen, member.since) {
        Err(Blocked::On(wait)) if overdue => {
            Ok(Report { ending: format!("failed, and {wait}"), output: String::new() })
        }
        report => report.cloned(),
    }
}
