//! The launch gate, and what becomes of a launch that passes or fails it.

use jiff::{SignedDuration, Timestamp};

use super::{advice, balancers, cordon, hooks, maintenance, shield, signal, update, visit};
use crate::{
    Cause, DepartureReason, Failure, Gate, HookKind, LifecycleState, Member, NodeStatus, Phase, Read, Wait,
    identity::{agents, host, nodes, peers, roles, shared_node},
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, EC2_STATE_LAG, HEALTH_POLL, IDLE_POLL, JOIN_POLL, REJOIN_GRACE},
};

pub fn fail(pass: &Pass<'_>, member: &mut Member, failure: Failure) -> Step {
    member.enter(Phase::Failed, Cause::LaunchFailed, pass.now);
    member.failure = Some(failure);
    signal::queue(pass, member, false);
    Ok(())
}

pub fn gate(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let deadline = *member.deadline.get_or_insert(pass.now + pass.settings.join_timeout);
    let as_of = pass.evidence_time(deadline);
    let lack = unfit(pass, member, as_of, JOIN_POLL);
    // Servers that cannot be read may not be taking registrations either.
    let rejoin = REJOIN_GRACE.min(pass.settings.join_timeout);
    if matches!(lack, Err(Blocked::On(Wait::Unreadable(_)))) && deadline < pass.now + rejoin {
        member.deadline = Some(pass.now + rejoin * 2);
    }
    match lack? {
        None => admit(pass, member),
        Some(wait) if as_of == deadline || is_copy(pass, member, &wait) => {
            fail(pass, member, Failure::NeverJoined(wait))
        }
        Some(wait) => Err(wait.into()),
    }
}

/// Whether the launch has shared another's node for so long that the other cannot be a predecessor that has just died.
fn is_copy(pass: &mut Pass<'_>, member: &mut Member, wait: &Wait) -> bool {
    let shared = shared_node::first_owner(pass, member).filter(|_| matches!(wait, Wait::SharedNode(_)));
    shared.is_some_and(|(_, node)| {
        let seen = host::record_candidate(pass, member, node.as_str());
        pass.has_reached(seen + EC2_STATE_LAG)
    })
}

/// What keeps a launch out of service. A node that has come back is uncordoned before its gate is checked, since no
/// system job or plugin can start on it until then.
fn unfit(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    if let Some(lack) = not_joined(pass, member, as_of, poll)? {
        return Ok(Some(lack));
    }
    cordon::check_return(pass, member)?;
    cordon::lift(pass, member).and(resume_traffic(pass, member))?;
    // An instance in standby is someone's to work on, and that is no reason to have it terminated.
    let is_from_standby = member.returned.is_some_and(|back| back.from == DepartureReason::Standby);
    let nodes = nodes::bind(pass, member, as_of)?;
    if member.returned.is_some() && !nodes.is_empty() && nodes.iter().all(|node| node.cordoned) {
        return Ok((!is_from_standby).then_some(Wait::NodeCordoned));
    }
    unhealthy(pass, member, as_of, poll)
}

fn resume_traffic(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    maintenance::end(pass, member).and(balancers::include(pass, member))
}

/// What successful reads show the member to lack.
pub fn missing(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    match not_joined(pass, member, as_of, poll)? {
        None => unhealthy(pass, member, as_of, poll),
        lack => Ok(lack),
    }
}

/// Why a member has no node, if it should have one.
fn no_node(pass: &Pass<'_>, member: &Member) -> Option<Wait> {
    let shared = shared_node::first_owner(pass, member).map(|(owner, _)| Wait::SharedNode(owner));
    shared.or((!roles::is_untagged_server(pass, member)).then_some(Wait::NodeMissing))
}

/// Which of its node, its agent and its votes the member lacks.
fn not_joined(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    // All are asked for at once, since each may have to be watched for a while before it is tied.
    let nodes = nodes::bind(pass, member, as_of);
    let recent = member.returned.map_or(as_of, |back| as_of.max(back.at));
    let agent_is_alive = agents::bind_live(pass, member, recent);
    if member.takes_work() && nodes.as_ref().is_ok_and(Vec::is_empty) {
        roles::poll_for_server(pass, member);
        // A server has no node, and must not fail for that.
        if as_of != ANY_AGE {
            roles::await_server_check(pass, member, as_of)?;
        }
    }
    let lacks_vote = peers::bind_voters(pass, member, as_of.max(member.since), poll);
    let nodes = nodes?;
    if member.takes_work() && nodes.is_empty() {
        if let Some(lack) = no_node(pass, member) {
            return Ok(Some(lack));
        }
    } else if member.takes_work() && nodes.iter().all(|node| node.status != NodeStatus::Ready) {
        return Ok(Some(Wait::NodeNotReady));
    }
    if member.needs_agent() && !agent_is_alive? {
        pass.poll_agents(poll);
        return Ok(Some(Wait::AgentNotAlive));
    }
    lacks_vote
}

/// The parts of its pool's gate that are not healthy on the member's node.
fn unhealthy(pass: &mut Pass<'_>, member: &mut Member, as_of: Timestamp, poll: SignedDuration) -> Step<Option<Wait>> {
    let ready = nodes::bind(pass, member, as_of)?.into_iter().find(|node| node.status == NodeStatus::Ready);
    let pool = if member.bootstrap.is_some() { pass.pool(&member.group, ANY_AGE)? } else { None };
    let Some((node, pool)) = ready.zip(pool.filter(|pool| pool.gate != Gate::default())) else { return Ok(None) };
    let (read, seen) = (Read::Unhealthy(node.id.clone(), pool.gate.clone()), pass.observed.unhealthy.get(&node.id));
    let unhealthy = pass.poll(read, seen, as_of.max(member.since), poll.max(HEALTH_POLL))?;
    Ok((!unhealthy.is_empty()).then(|| Wait::Unhealthy(unhealthy.iter().collect())))
}

fn admit(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    member.enter(Phase::InService, Cause::Joined, pass.now);
    member.failure = None;
    signal::queue(pass, member, true);
    pass.cluster.change_breaker(&member.group, |breaker| (breaker.abandoned, breaker.counted) = (0, Vec::new()));
    Ok(())
}

/// Settles a launch that still waits when its hook is about to time out. Muster answers for a pool's instances, so
/// it abandons them. Another's it abandons only on proof.
pub fn within_limit(pass: &mut Pass<'_>, member: &mut Member, step: Step) -> Step {
    match step {
        Err(Blocked::On(wait)) if pass.is_near_hook_timeout(member) => {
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
    let checked = cordon::check_return(pass, member);
    let advised = advice::step(pass, member);
    let opened = if shield::may_open(member) { cordon::lift(pass, member) } else { Ok(()) };
    answered
        .and(checked)
        .and(opened)
        .and(resume_traffic(pass, member))
        .and(visit::remove_former_nodes(pass, member))
        .and(advised)?;
    update::begin(pass, member);
    if member.phase == Phase::Updating { Ok(()) } else { tied }
}

/// Finds the host, the node, the agent and the peers of a member that lacks one, while all are alive to be matched.
pub fn tie(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let host = host::record(pass, member).map(drop);
    roles::detect_server(pass, member);
    let node = match (member.nodes.is_empty() && member.takes_work()).then(|| nodes::bind(pass, member, ANY_AGE)) {
        Some(Ok(nodes)) if nodes.is_empty() => no_node(pass, member).map_or(Ok(()), |lack| Err(lack.into())),
        Some(Err(hold)) => Err(hold),
        Some(Ok(_)) | None => Ok(()),
    };
    let agent = match member.agents.is_empty().then(|| agents::bind_live(pass, member, ANY_AGE)) {
        Some(Ok(false)) if member.needs_agent() => {
            pass.poll_agents(IDLE_POLL);
            Err(Wait::AgentNotAlive.into())
        }
        // Without Consul no member has an agent, so noting the failed search for Consul would rewrite every record.
        Some(Err(Blocked::On(Wait::Unreadable(_)))) => Err(Blocked::Briefly),
        Some(Err(hold)) => Err(hold),
        Some(Ok(_)) | None => Ok(()),
    };
    let peers = match (member.peers.len() < member.raft_groups().len())
        .then(|| peers::bind_voters(pass, member, ANY_AGE, IDLE_POLL))
    {
        Some(Ok(Some(wait))) => Err(wait.into()),
        Some(Err(hold)) => Err(hold),
        Some(Ok(None)) | None => Ok(()),
    };
    host.and(node).and(agent).and(peers)
}

/// A failed launch leaves like any other instance, since its node took work from the moment it registered.
/// While it is held, or has no hook to abandon, it may yet come good.
pub fn failed(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let breaker = pass.cluster.breaker(&member.group);
    let has_hook = member.is_held_by(HookKind::Launch);
    // A commit may have stopped between the breaker and this record.
    let is_counted = breaker.counted.contains(&member.instance);
    if has_hook && (is_counted || !breaker.is_open()) {
        if !is_counted {
            pass.cluster.change_breaker(&member.group, |breaker| {
                breaker.abandoned += 1;
                breaker.counted.push(member.instance.clone());
            });
        }
        member.depart(DepartureReason::Abandoned, Phase::Cordoned, Cause::Abandoning, pass.now);
        return Ok(());
    }
    match member.failure {
        Some(Failure::AgentNeverCame) if member.bootstrap.is_none() => {
            if pass.is_ssm_agent_online(&member.instance, member.since) == Ok(true) {
                member.enter(Phase::WaitingForAgent, Cause::AgentOnline, pass.now);
                member.failure = None;
                return Ok(());
            }
        }
        Some(Failure::NeverJoined(_)) => {
            if unfit(pass, member, ANY_AGE, IDLE_POLL) == Ok(None) {
                return admit(pass, member);
            }
        }
        _ => drop(tie(pass, member)),
    }
    match pass.listed_as(member) {
        _ if has_hook => {
            let unreadable = pass.facts.records.unreadable_breakers.get(&member.group);
            Err(unreadable.map_or(Wait::BreakerOpen, |why| Wait::BreakerUnreadable(why.clone())).into())
        }
        // Someone else has let it back in.
        Some(LifecycleState::InService) => cordon::lift(pass, member).and(resume_traffic(pass, member)),
        _ => Ok(()),
    }
}
