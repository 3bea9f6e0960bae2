//! The launch gate, and what becomes of a launch that passes or fails it.

use jiff::{SignedDuration, Timestamp};

use super::{advice, barrier, shield, signal, update, visit};
use crate::{
    Cause, DepartureReason, Failure, HookKind, LifecycleState, Member, Phase, Wait,
    actions::{answer, balancers, cordon, maintenance},
    checks::health,
    identity::{binding, host, nodes, shared_node},
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, EC2_STATE_LAG, IDLE_POLL, JOIN_POLL, REJOIN_GRACE},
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
    if let Some(lack) = health::check_joined(pass, member, as_of, poll)? {
        return Ok(Some(lack));
    }
    barrier::check_return(pass, member)?;
    cordon::undo(pass, member).and(resume_traffic(pass, member))?;
    // An instance in standby is someone's to work on, and that is no reason to have it terminated.
    let is_from_standby = member.returned.is_some_and(|back| back.from == DepartureReason::Standby);
    let nodes = nodes::bind(pass, member, as_of)?;
    if member.returned.is_some() && !nodes.is_empty() && nodes.iter().all(|node| node.cordoned) {
        return Ok((!is_from_standby).then_some(Wait::NodeCordoned));
    }
    health::check_pool_gate(pass, member, as_of, poll)
}

fn resume_traffic(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    maintenance::disable(pass, member).and(balancers::include(pass, member))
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
    let answered = answer::open_hooks(pass, member);
    let tied = binding::complete(pass, member);
    let checked = barrier::check_return(pass, member);
    let advised = advice::step(pass, member);
    let opened = if shield::may_open(member) { cordon::undo(pass, member) } else { Ok(()) };
    answered
        .and(checked)
        .and(opened)
        .and(resume_traffic(pass, member))
        .and(visit::remove_former_nodes(pass, member))
        .and(advised)?;
    update::begin(pass, member);
    if member.phase == Phase::Updating { Ok(()) } else { tied }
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
        _ => drop(binding::complete(pass, member)),
    }
    match pass.listed_as(member) {
        _ if has_hook => {
            let unreadable = pass.facts.records.unreadable_breakers.get(&member.group);
            Err(unreadable.map_or(Wait::BreakerOpen, |why| Wait::BreakerUnreadable(why.clone())).into())
        }
        // Someone else has let it back in.
        Some(LifecycleState::InService) => cordon::undo(pass, member).and(resume_traffic(pass, member)),
        _ => Ok(()),
    }
}
