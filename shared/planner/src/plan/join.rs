//! The launch gate, and what becomes of a launch that passes or fails it.

use jiff::{SignedDuration, Timestamp};

use super::{
    bootstrap, hooks, leave,
    pass::{EVER, Hold, Pass, Step},
    signal, ties, update,
};
use crate::{Cause, Failure, Gate, HookKind, Member, Motive, NodeStatus, Phase, Read, Wait};

/// Gossip has no blocking read, and by now the agent is all that the launch waits for.
const JOINING_POLL: SignedDuration = SignedDuration::from_millis(200);
/// Longer than an agent waits before it tries its servers again.
const REJOIN: SignedDuration = SignedDuration::from_mins(1);
const HEALTH_POLL: SignedDuration = SignedDuration::from_secs(1);
const IDLE_POLL: SignedDuration = SignedDuration::from_secs(10);

/// How recent a read has to be. Once the deadline has passed, only a read made after it can fail a launch.
pub fn evidence_time(pass: &mut Pass<'_>, deadline: Timestamp) -> Timestamp {
    if pass.reached(deadline) { deadline } else { EVER }
}

pub fn fail(pass: &Pass<'_>, member: &mut Member, failure: Failure) -> Step {
    member.enter(Phase::Failed, Cause::LaunchFailed, pass.now);
    member.failure = Some(failure);
    signal::queue(pass, member, false);
    Ok(())
}

pub fn gate(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let deadline = *member.deadline.get_or_insert(pass.now + pass.facts.settings.join_timeout);
    let as_of = evidence_time(pass, deadline);
    let lack = missing(pass, member, as_of, JOINING_POLL);
    // Servers that cannot be read may not be taking registrations either.
    let rejoin = REJOIN.min(pass.facts.settings.join_timeout);
    if matches!(lack, Err(Hold::On(Wait::Unreadable(_)))) && deadline < pass.now + rejoin {
        member.deadline = Some(pass.now + rejoin * 2);
    }
    match lack? {
        None => admit(pass, member),
        Some(wait) if as_of == deadline => fail(pass, member, Failure::NeverJoined(wait)),
        Some(wait) => Err(wait.into()),
    }
}

/// What successful reads show the member to lack.
pub fn missing(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    // Both are asked for at once, since either may have to be watched for a while before it is tied.
    let (nodes, agent_is_alive) = (ties::nodes(pass, member, as_of), ties::agent_is_alive(pass, member, as_of));
    let nodes = nodes?;
    if member.takes_work() && nodes.iter().all(|node| node.status != NodeStatus::Ready) {
        return Ok(Some(if nodes.is_empty() { Wait::NodeMissing } else { Wait::NodeNotReady }));
    }
    if !agent_is_alive? {
        pass.poll_agents(poll);
        return Ok(Some(Wait::AgentNotAlive));
    }
    let ready = nodes.iter().find(|node| node.status == NodeStatus::Ready);
    let pool = if member.bootstrap.is_some() { pass.pool(&member.group, EVER)? } else { None };
    let Some((node, pool)) = ready.zip(pool.filter(|pool| pool.gate != Gate::default())) else { return Ok(None) };
    let (read, seen) =
        (Read::Unhealthy(node.id.clone(), pool.gate.clone()), pass.facts.observed.unhealthy.get(&node.id));
    let unhealthy = pass.poll(read, seen, as_of.max(member.since), poll.max(HEALTH_POLL))?;
    Ok((!unhealthy.is_empty()).then(|| Wait::Unhealthy(unhealthy.iter().collect())))
}

fn admit(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    member.enter(Phase::InService, Cause::Joined, pass.now);
    member.failure = None;
    signal::queue(pass, member, true);
    pass.change_breaker(&member.group, |breaker| breaker.abandoned = 0);
    Ok(())
}

/// Settles a launch that still waits when its hook is about to time out. Muster answers for a pool's instances, so
/// it abandons them. Another's it abandons only on proof.
pub fn within_limit(pass: &mut Pass<'_>, member: &mut Member, step: Step) -> Step {
    match step {
        Err(Hold::On(wait)) if pass.out_of_time(member) => {
            if member.managed && (member.phase != Phase::Joining || member.bootstrap.is_some()) {
                return fail(pass, member, Failure::OutOfTime(wait));
            }
            member.enter(Phase::InService, Cause::Unverified, pass.now);
            Ok(())
        }
        step => step,
    }
}

/// Lets the launch continue, and completes the record.
pub fn in_service(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let answered = hooks::answer(pass, member);
    let tied = tie(pass, member);
    answered.and(leave::restore(pass, member))?;
    update::begin(pass, member);
    if member.phase == Phase::Updating { Ok(()) } else { tied }
}

/// Finds the host, the node and the agent of a member that lacks one, while all are alive to be matched.
pub fn tie(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let host = ties::host(pass, member).map(drop);
    let node = match member.nodes.is_empty() && member.takes_work() {
        true => {
            ties::nodes(pass, member, EVER).and_then(|nodes| nodes.first().map(drop).ok_or(Wait::NodeMissing.into()))
        }
        false => Ok(()),
    };
    let agent = match member.agents.is_empty().then(|| ties::agent_is_alive(pass, member, EVER)) {
        Some(Ok(false)) => {
            pass.poll_agents(IDLE_POLL);
            Err(Wait::AgentNotAlive.into())
        }
        Some(Err(hold)) => Err(hold),
        Some(Ok(true)) | None => Ok(()),
    };
    host.and(node).and(agent)
}

/// A failed launch leaves like any other instance, since its node took work from the moment it registered.
/// While it is held, or has no hook to abandon, it may yet come good.
pub fn failed(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let breaker = pass.breaker(&member.group);
    let has_hook = member.is_held_by(HookKind::Launch);
    if has_hook && !breaker.is_open() {
        pass.change_breaker(&member.group, |breaker| breaker.abandoned += 1);
        leave::depart(pass, member, Motive::Abandoned, Phase::Cordoned, Cause::Abandoning);
        return Ok(());
    }
    match member.failure {
        Some(Failure::AgentNeverCame) if member.bootstrap.is_none() => {
            if bootstrap::is_online(pass, member, member.since) == Ok(true) {
                member.enter(Phase::WaitingForAgent, Cause::AgentOnline, pass.now);
                member.failure = None;
                return Ok(());
            }
        }
        Some(Failure::NeverJoined(_)) => {
            if missing(pass, member, EVER, IDLE_POLL) == Ok(None) {
                return admit(pass, member);
            }
        }
        _ => drop(tie(pass, member)),
    }
    if has_hook { Err(Wait::BreakerOpen.into()) } else { Ok(()) }
}
