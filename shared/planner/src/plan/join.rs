//! The launch gate, and what becomes of a launch that passes or fails it.

use jiff::{SignedDuration, Timestamp};

use super::{
    advice, bootstrap, cordon, hooks, maintenance,
    pass::{EVER, Hold, Pass, Step},
    quorum, shield, signal, ties, update, visit,
};
use crate::{Cause, Failure, Gate, HookKind, LifecycleState, Member, Motive, NodeStatus, Phase, Read, Wait};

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
    let lack = unfit(pass, member, as_of, JOINING_POLL);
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

/// What keeps a launch out of service. One that lacks nothing is first rid of what its last departure left.
fn unfit(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    if let Some(lack) = missing(pass, member, as_of, poll)? {
        return Ok(Some(lack));
    }
    cordon::lift(pass, member).and(maintenance::end(pass, member))?;
    // An instance in standby is someone's to work on, and that is no reason to have it terminated.
    let must_be_open = member.returned.is_some_and(|back| back.from != Motive::Standby) && member.takes_work();
    let is_closed = must_be_open && ties::nodes(pass, member, as_of)?.iter().all(|node| node.cordoned);
    Ok(is_closed.then_some(Wait::NodeCordoned))
}

/// What successful reads show the member to lack.
pub fn missing(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    // All are asked for at once, since each may have to be watched for a while before it is tied.
    let nodes = ties::nodes(pass, member, as_of);
    let recent = member.returned.map_or(as_of, |back| as_of.max(back.at));
    let agent_is_alive = ties::agent_is_alive(pass, member, recent);
    let lacks_vote = quorum::lacks_vote(pass, member, as_of.max(member.since), poll);
    let nodes = nodes?;
    if member.takes_work() && nodes.iter().all(|node| node.status != NodeStatus::Ready) {
        return Ok(Some(if nodes.is_empty() { Wait::NodeMissing } else { Wait::NodeNotReady }));
    }
    if member.needs_agent() && !agent_is_alive? {
        pass.poll_agents(poll);
        return Ok(Some(Wait::AgentNotAlive));
    }
    if let Some(council) = lacks_vote? {
        return Ok(Some(Wait::NotVoter(member.name_of(council))));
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
    let advised = advice::step(pass, member);
    let opened = if shield::may_open(member) { cordon::lift(pass, member) } else { Ok(()) };
    answered
        .and(opened)
        .and(maintenance::end(pass, member))
        .and(visit::remove_former_nodes(pass, member))
        .and(advised)?;
    update::begin(pass, member);
    if member.phase == Phase::Updating { Ok(()) } else { tied }
}

/// Finds the host, the node, the agent and the peers of a member that lacks one, while all are alive to be matched.
pub fn tie(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let host = ties::host(pass, member).map(drop);
    let node = match member.nodes.is_empty() && member.takes_work() {
        true => {
            ties::nodes(pass, member, EVER).and_then(|nodes| nodes.first().map(drop).ok_or(Wait::NodeMissing.into()))
        }
        false => Ok(()),
    };
    let agent = match member.agents.is_empty().then(|| ties::agent_is_alive(pass, member, EVER)) {
        Some(Ok(false)) if member.needs_agent() => {
            pass.poll_agents(IDLE_POLL);
            Err(Wait::AgentNotAlive.into())
        }
        Some(Err(hold)) => Err(hold),
        Some(Ok(_)) | None => Ok(()),
    };
    let peers = match (member.peers.len() < member.councils().len())
        .then(|| quorum::lacks_vote(pass, member, EVER, IDLE_POLL))
    {
        Some(Ok(Some(council))) => Err(Wait::NotVoter(member.name_of(council)).into()),
        Some(Err(hold)) => Err(hold),
        Some(Ok(None)) | None => Ok(()),
    };
    host.and(node).and(agent).and(peers)
}

/// A failed launch leaves like any other instance, since its node took work from the moment it registered.
/// While it is held, or has no hook to abandon, it may yet come good.
pub fn failed(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let breaker = pass.breaker(&member.group);
    let has_hook = member.is_held_by(HookKind::Launch);
    if has_hook && !breaker.is_open() {
        pass.change_breaker(&member.group, |breaker| breaker.abandoned += 1);
        member.depart(Motive::Abandoned, Phase::Cordoned, Cause::Abandoning, pass.now);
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
            if unfit(pass, member, EVER, IDLE_POLL) == Ok(None) {
                return admit(pass, member);
            }
        }
        _ => drop(tie(pass, member)),
    }
    match pass.state(member) {
        _ if has_hook => Err(Wait::BreakerOpen.into()),
        // Someone else has let it back in.
        Some(LifecycleState::InService) => cordon::lift(pass, member).and(maintenance::end(pass, member)),
        _ => Ok(()),
    }
}
