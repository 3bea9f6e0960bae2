//! A pool's launch, up to the end of its script.

use jiff::{SignedDuration, Timestamp};

use super::{
    join::{evidence_time, fail},
    pass::{EVER, Hold, Pass, Step},
};
use crate::{
    Attempt, Bootstrap, Cause, Effect, Failure, Member, Outcome, Phase, Pool, Read, Report, Run, RunStatus, Target,
    Wait,
};

const POLL: SignedDuration = SignedDuration::from_secs(2);
/// A command that is not listed this long after it was sent is sent again.
const RESEND_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// The script's own timeout reports more than ours can, so it is given time to.
const REPORT_ALLOWANCE: SignedDuration = SignedDuration::from_mins(1);
/// Run Command stamps commands by its own clock.
const CLOCK_ALLOWANCE: SignedDuration = SignedDuration::from_mins(5);

pub fn await_agent(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some(pool) = pool_or_move_on(pass, member)? else { return Ok(()) };
    let deadline = *member.deadline.get_or_insert(pass.now + pool.agent_timeout);
    let as_of = evidence_time(pass, deadline);
    if is_online(pass, member, as_of)? {
        member.enter(Phase::Bootstrapping, Cause::AgentOnline, pass.now);
        // Until Run Command takes the script, the agent has not really come.
        member.deadline = Some(deadline.max(pass.now + REPORT_ALLOWANCE));
        send(pass, member, pool);
        Ok(())
    } else if as_of == deadline {
        fail(pass, member, Failure::AgentNeverCame)
    } else {
        Err(Wait::AgentOffline.into())
    }
}

pub fn is_online(pass: &mut Pass<'_>, member: &Member, as_of: Timestamp) -> Step<bool> {
    let seen = pass.facts.observed.online.get(&member.instance);
    pass.poll(Read::Online(member.instance.clone()), seen, as_of, POLL).copied()
}

pub fn follow(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let Some(pool) = pool_or_move_on(pass, member)? else { return Ok(()) };
    let Bootstrap { sent, command } =
        member.bootstrap.clone().unwrap_or(Bootstrap { sent: member.since, command: None });
    let deadline = *member.deadline.get_or_insert(pass.now + pool.script_timeout);
    let as_of = evidence_time(pass, deadline);
    let overdue = as_of == deadline;

    let seen = pass.facts.observed.runs.get(&member.instance);
    let read = Read::Runs(member.instance.clone(), member.since - CLOCK_ALLOWANCE);
    let runs = pass.poll(read, seen, as_of.max(sent + POLL / 2), POLL)?;

    // Copies of the command share one result, so the most hopeful speaks for all.
    let with = |status| runs.iter().find(|run| run.status == status);
    let Some(run) = with(RunStatus::Succeeded).or(with(RunStatus::Unfinished)).or(with(RunStatus::Failed)) else {
        return match command {
            Some(_) if overdue => fail(pass, member, Failure::ScriptTimedOut),
            Some(_) => Err(Wait::ScriptRunning.into()),
            None => await_listing(pass, member, pool, sent, overdue),
        };
    };
    member.bootstrap = Some(Bootstrap { sent, command: Some(run.command.clone()) });
    match run.status {
        RunStatus::Succeeded => {
            member.enter(Phase::Joining, Cause::ScriptSucceeded, pass.now);
            member.deadline = Some(pass.now + pool.join_timeout);
            Ok(())
        }
        RunStatus::Failed => {
            let report = report(pass, member, run, overdue)?;
            fail(pass, member, Failure::ScriptFailed(report))
        }
        RunStatus::Unfinished if command.is_none() => {
            member.deadline = Some(pass.now + pool.script_timeout + REPORT_ALLOWANCE);
            Err(Wait::ScriptRunning.into())
        }
        RunStatus::Unfinished if overdue => fail(pass, member, Failure::ScriptTimedOut),
        RunStatus::Unfinished => Err(Wait::ScriptRunning.into()),
    }
}

/// The member's pool. If its settings have been deleted, the group is adopted now and the node is all to wait for.
fn pool_or_move_on<'a>(pass: &mut Pass<'a>, member: &mut Member) -> Step<Option<&'a Pool>> {
    let pool = pass.pool(&member.group, EVER)?;
    if pool.is_none() {
        member.enter(Phase::Joining, Cause::Launched, pass.now);
    }
    Ok(pool)
}

fn send(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) {
    member.bootstrap = Some(Bootstrap { sent: pass.now, command: None });
    pass.order(Effect::Bootstrap(member.instance.clone(), pool.name.clone()));
}

/// No command is listed: it may lag, or have been refused, or never have left a holder that crashed.
fn await_listing(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool, sent: Timestamp, overdue: bool) -> Step {
    let attempt = pass.facts.observed.attempts.get(&Target::Script(member.instance.clone()));
    let (wait, patience) = match attempt.filter(|attempt| attempt.ended >= sent) {
        Some(Attempt { outcome: Outcome::Declined, .. }) if overdue => {
            return fail(pass, member, Failure::AgentNeverCame);
        }
        Some(Attempt { outcome: Outcome::Failed(fault), .. }) if overdue && !fault.is_transient() => {
            return fail(pass, member, Failure::CommandRefused(fault.clone()));
        }
        Some(Attempt { outcome: Outcome::Declined, retry, .. }) => (Wait::ScriptNotStarted, *retry),
        Some(Attempt { outcome: Outcome::Failed(fault), ended, .. }) => {
            (Wait::Refused(fault.clone()), *ended + RESEND_AFTER)
        }
        Some(Attempt { outcome: Outcome::Done, ended, .. }) => (Wait::ScriptNotStarted, *ended + REPORT_ALLOWANCE),
        None => (Wait::ScriptNotStarted, sent + RESEND_AFTER),
    };
    let listed_at = pass.facts.observed.runs.get(&member.instance).and_then(|seen| seen.asked());
    if listed_at >= Some(patience) {
        send(pass, member, pool);
    }
    Err(wait.into())
}

/// The script is known to have failed, so want of its output holds the launch no longer than the deadline.
fn report(pass: &mut Pass<'_>, member: &Member, run: &Run, overdue: bool) -> Step<Report> {
    let seen = pass.facts.observed.reports.get(&member.instance);
    match pass.look(Read::Report(member.instance.clone(), run.command.clone()), seen, member.since) {
        Err(Hold::On(wait)) if overdue => Ok(Report { ending: format!("failed, and {wait}"), output: String::new() }),
        report => report.cloned(),
    }
}
