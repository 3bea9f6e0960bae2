//! Running a pool's script through Run Command, for a launch or a live update.

use jiff::Timestamp;

use crate::{
    Attempt, Bootstrap, Effect, Failure, Member, Outcome, Pool, Read, Report, Run, RunStatus, Target, Wait,
    checks::founding,
    pass::{Blocked, Pass, ScriptTimer, Step},
    timing::{RUN_COMMAND_CLOCK_SKEW, RUN_COMMAND_GRACE, RUN_COMMAND_POLL, SCRIPT_RESEND_DELAY},
};

/// Sends the script, and records that before it goes out.
pub fn send(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) {
    member.bootstrap =
        Some(Bootstrap { sent: pass.now, command: None, recipe: pool.fingerprint.clone(), succeeded: None });
    let effect = match member.is_warming() {
        true => Effect::Prepare,
        false => {
            if elect_founder(pass, member, pool) {
                Effect::Found
            } else {
                Effect::Bootstrap
            }
        }
    };
    pass.perform_now(effect(member.instance.clone(), pool.name.clone()));
}

/// Follows the script, sending it again if need be. Blocks until it has ended, and returns why it failed, if it did.
pub fn run_to_end(
    pass: &mut Pass<'_>,
    member: &mut Member,
    timer: &mut ScriptTimer,
    pool: &Pool,
) -> Step<Option<Failure>> {
    let Some(mut script) = member.bootstrap.clone() else {
        send(pass, member, pool);
        return Err(Wait::ScriptNotStarted.into());
    };
    let times_out_at = *timer.times_out_at.get_or_insert(pass.now + pool.script_timeout);
    let is_overdue = pass.has_reached(times_out_at);

    let since = member.since - RUN_COMMAND_CLOCK_SKEW;
    let as_of = pass.evidence_time(times_out_at).max(script.sent + RUN_COMMAND_POLL / 2);
    let (read, seen) = (Read::Runs(member.instance.clone(), since), pass.observed.runs.get(&member.instance));
    let runs = pass.poll(read, seen, as_of, RUN_COMMAND_POLL)?;

    // The script runs only once however often it is sent, so the most hopeful of its commands speaks for all.
    let with =
        |status| runs.iter().find(|run| run.status == status && run.recipe == script.recipe && run.taken >= since);
    let Some(run) = with(RunStatus::Succeeded).or(with(RunStatus::Unfinished)).or(with(RunStatus::Failed)) else {
        return match script.command {
            Some(_) if is_overdue => Ok(Some(Failure::ScriptTimedOut)),
            Some(_) => Err(Wait::ScriptRunning.into()),
            None => resend_until_listed(pass, member, pool, script.sent, is_overdue).map(Some),
        };
    };
    let has_just_started = script.command.replace(run.command.clone()).is_none();
    script.succeeded = (run.status == RunStatus::Succeeded).then_some(pass.now);
    member.bootstrap = Some(script);
    match run.status {
        RunStatus::Succeeded => Ok(None),
        RunStatus::Failed => Ok(Some(Failure::ScriptFailed(report(pass, member, run, is_overdue)?))),
        RunStatus::Unfinished if has_just_started => {
            timer.times_out_at = Some(pass.now + pool.script_timeout + RUN_COMMAND_GRACE);
            Err(Wait::ScriptRunning.into())
        }
        RunStatus::Unfinished if is_overdue => Ok(Some(Failure::ScriptTimedOut)),
        RunStatus::Unfinished => Err(Wait::ScriptRunning.into()),
    }
}

/// Makes the member the founder if no cluster exists, and says whether its script is to found one.
fn elect_founder(pass: &Pass<'_>, member: &mut Member, pool: &Pool) -> bool {
    if !pool.may_found() || !member.phase.is_launching() || !member.nodes.is_empty() {
        return false;
    }
    member.founder = member.founder || founding::may_found(pass);
    member.founder
}

/// Run Command lists no command. The listing may lag, the call may have been refused, or a holder may have crashed
/// before it sent the call. Blocks until that has become a failure.
fn resend_until_listed(
    pass: &mut Pass<'_>,
    member: &mut Member,
    pool: &Pool,
    sent: Timestamp,
    is_overdue: bool,
) -> Step<Failure> {
    let attempt = pass.observed.attempts.get(&Target::Script(member.instance.clone()));
    let (wait, resend_at) = match attempt.filter(|attempt| attempt.ended >= sent) {
        Some(Attempt { outcome: Outcome::Declined, .. }) if is_overdue => return Ok(Failure::AgentNeverCame),
        Some(Attempt { outcome: Outcome::Failed(fault), .. }) if is_overdue && !fault.is_transient() => {
            return Ok(Failure::CommandRefused(fault.clone()));
        }
        Some(Attempt { outcome: Outcome::Declined, retry, .. }) => (Wait::ScriptNotStarted, *retry),
        Some(Attempt { outcome: Outcome::Failed(fault), ended, .. }) => {
            (Wait::Refused(fault.clone()), *ended + SCRIPT_RESEND_DELAY)
        }
        Some(Attempt { outcome: Outcome::Done, ended, .. }) => (Wait::ScriptNotStarted, *ended + RUN_COMMAND_GRACE),
        None => (Wait::ScriptNotStarted, sent + SCRIPT_RESEND_DELAY),
    };
    if pass.observed.runs.get(&member.instance).and_then(|seen| seen.asked()) >= Some(resend_at) {
        send(pass, member, pool);
    }
    Err(wait.into())
}

/// A failed script's output. If that cannot be read, it holds the launch no longer than the script's timeout.
fn report(pass: &Pass<'_>, member: &Member, run: &Run, is_overdue: bool) -> Step<Report> {
    let seen = pass.observed.reports.get(&member.instance);
    match pass.read(Read::Report(member.instance.clone(), run.command.clone()), seen, member.since) {
        Err(Blocked::On(wait)) if is_overdue => {
            Ok(Report { ending: format!("failed, and {wait}"), output: String::new() })
        }
        report => report.cloned(),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        Bootstrap, Cause, Facts, Group, JoinSettings, LifecycleState, LifecycleState::*, Observed, Phase, Recipe,
        Records, Role, ServerSettings, Settings,
    };

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn manager(number: u8, phase: Phase) -> Member {
        let member =
            Member::new(format!("i-0000000{number}").parse().unwrap(), "managers".into(), phase, Cause::Found, NOW);
        Member { roles: [Role::SwarmManager].into(), ..member }
    }

    /// How many of two new managers found a swarm, beside a third instance that is listed, on record, or both.
    fn founders(state: Option<LifecycleState>, record: Option<Member>) -> usize {
        let new = [1, 2].map(|number| manager(number, Phase::Bootstrapping));
        let third = state.map(|state| (manager(3, Phase::Joining).instance, state));
        let listed = new.iter().map(|one| (one.instance.clone(), PendingWait)).chain(third).collect();
        let group = Group::new("managers".into(), |key| (key == crate::ROLE_TAG).then_some("swarm-manager"), listed);
        let mut observed = Observed::default();
        observed.groups.update(Ok(vec![group].into()), NOW);
        let members = new.iter().cloned().chain(record).map(|one| (one.instance.clone(), one)).collect();
        let records = Records { members, ..Records::default() };

        let server =
            Some(ServerSettings { may_found: true, credentials: None, port: 2376, address_pool: String::new() });
        let settings = JoinSettings { server, installs: true, before: None, after: None };
        let pool = Pool::with_recipe("managers".into(), Recipe::Join(settings.into()));
        let mut pass = Pass::new(Facts {
            records: &records,
            notices: &[],
            observed: &observed,
            settings: Settings::default(),
            now: NOW,
        });
        for one in &new {
            pass.update(&one.instance, |pass, member| _ = elect_founder(pass, member, &pool));
        }
        new.iter().filter(|one| pass.cluster.member(&one.instance).unwrap().founder).count()
    }

    #[test]
    fn one_founds_where_nothing_is_left_of_another_cluster() {
        let gone =
            Member { nodes: ["old".into()].into(), unlisted: Some(NOW), founder: true, ..manager(3, Phase::Released) };
        for (state, record) in [(None, None), (Some(WarmStopped), None), (Some(PendingWait), None), (None, Some(gone))]
        {
            assert_eq!(founders(state, record.clone()), 1, "{state:?} {record:?}");
        }
    }

    #[test]
    fn none_founds_beside_any_trace_of_one() {
        let joining = || manager(3, Phase::Bootstrapping);
        let sent = Bootstrap { sent: NOW, command: Some("command".into()), recipe: "recipe".into(), succeeded: None };
        for (state, record) in [
            (Some(InService), None),
            (Some(TerminatingWait), Some(manager(3, Phase::InService))),
            (Some(PendingWait), Some(Member { founder: true, ..joining() })),
            (Some(PendingWait), Some(Member { bootstrap: Some(sent), ..joining() })),
            (None, Some(Member { nodes: ["node".into()].into(), ..manager(3, Phase::Draining) })),
        ] {
            assert_eq!(founders(state, record.clone()), 0, "{state:?} {record:?}");
        }
    }
}
