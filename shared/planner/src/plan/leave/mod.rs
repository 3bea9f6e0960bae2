//! Stage: drains the members that are leaving, and releases them. The cordon stage has already cordoned their nodes.

mod drain;
mod drain_clock;
mod drain_gates;
mod halted;
mod moves;
mod no_node;
mod release;
mod server;

use self::{drain_gates::DrainGates, moves::Clearances};
use crate::{
    Cause, Effect, InstanceId, Member, OperatorCommand, RemainingTasks, Wait,
    actions::maintenance,
    checks::{barrier::Barrier, founding, presence},
    identity::binding,
    pass::{Leave, Next, Pass, State, Step},
    timing::MAX_LAG,
};

/// The services of the `emptying` members move too, with last call on room. Those members are still in service.
pub fn run(pass: &mut Pass<'_>, barrier: &Barrier, emptying: &[InstanceId]) {
    for instance in pass.select(|pass, member| wants(pass, member) && member.reclaim.is_some()) {
        pass.update(&instance, deregister_spot_instance);
    }
    let mut leaving = pass.select(wants);
    // Drain slots and the quorum's one server at a time go to whoever has waited longest.
    leaving.sort_by_key(|instance| pass.cluster.member(instance).map(Member::leaving_since));
    let (mut gates, mut clearances) = (DrainGates::new(barrier), Clearances::default());
    let mut advance = |pass: &mut Pass<'_>, members: &[InstanceId], clearances: &mut Clearances| {
        for instance in members {
            pass.advance(instance, |pass, member, state| {
                let State::Leaving(leave) = state else { return Ok(Next::Stay) };
                step(pass, member, leave, &mut gates, clearances)
            });
        }
    };
    // A drain with work to move stops at its request for a clearance, and goes on when all of them have been decided.
    advance(pass, &leaving, &mut clearances);
    let decided = clearances.decide(pass, barrier, leaving, emptying);
    advance(pass, &decided, &mut clearances);
    for instance in emptying {
        pass.step_once(instance, |_, _, _| clearances.wait_of(instance).map_or(Ok(Next::Stay), Err));
    }
    pass.advance_all(halted::wants, halted::step);
    pass.select(release::may_start_own_agent).iter().for_each(|_| pass.keep_lease());
}

fn wants(_: &Pass<'_>, member: &Member) -> bool {
    member.phase.is_leaving() && member.managed
}

fn step(
    pass: &mut Pass<'_>,
    member: &mut Member,
    leave: &mut Leave,
    gates: &mut DrainGates<'_>,
    clearances: &mut Clearances,
) -> Step<Next> {
    let is_dead = presence::is_dead(pass, member);
    // A Spot drain may have no hook to keep this invocation running.
    if leave.is_before_drained() && member.reclaim.is_some_and(|reclaim| !pass.has_reached(reclaim)) {
        pass.keep_lease();
    }
    // This is the last chance to bind an agent or a peer. One that is not bound would be neither counted nor removed.
    if !is_dead && member.has_open_hook() {
        drop(binding::complete(pass, member));
    }
    match leave {
        Leave::Cordoned(_) | Leave::Draining(_) if is_dead => Ok(end_unfinished_drain(member)),
        Leave::Cordoned(_) | Leave::Draining(_) if pass.group(member).is_none() => Err(Wait::Unlisted.into()),
        Leave::Cordoned(_) if founding::cluster_never_formed(pass, member) => {
            Ok(Next::leave(Leave::Drained, Cause::NoNode))
        }
        Leave::Cordoned(wait) => gates
            .await_all(pass, member, wait)
            .or_else(|blocked| release::give_up_near_hook_timeout(pass, member, blocked)),
        Leave::Draining(clock) => {
            maintenance::prefetch(pass, member);
            drain::step(pass, member, clock, gates.barrier, clearances)
                .or_else(|blocked| release::give_up_near_hook_timeout(pass, member, blocked))
        }
        Leave::Drained if is_dead || founding::cluster_never_formed(pass, member) => {
            release::answer_hooks(pass, member)
        }
        Leave::Drained => release::step(pass, member),
        Leave::Released { .. } => release::await_departure(pass, member),
    }
}

/// The instance is dead before its drain has ended. If an operator let it go, the record says what that cut off.
fn end_unfinished_drain(member: &mut Member) -> Next {
    if member.request(OperatorCommand::Release).is_none_or(|release| release.at + MAX_LAG < member.leaving_since()) {
        return Next::leave(Leave::Drained, Cause::NotRunning);
    }
    if let Some(Wait::TasksRunning(tasks)) = &member.reason {
        member.left = Some(RemainingTasks::Tasks(tasks.clone()));
    }
    Next::leave(Leave::Drained, Cause::ReleasedEarly)
}

/// Takes an instance with a Spot warning out of its target groups. Auto Scaling would do so only after it has died.
fn deregister_spot_instance(pass: &mut Pass<'_>, member: &mut Member) {
    let is_due = !member.deregistered && member.reclaim.is_some_and(|reclaim| pass.now < reclaim);
    let Some(group) = pass.group(member).filter(|group| is_due && !group.target_groups.is_empty()) else { return };
    let effects =
        group.target_groups.iter().map(|targets| Effect::Deregister(member.instance.clone(), targets.clone()));
    let outstanding: Vec<_> = effects.filter(|effect| !pass.has_succeeded(effect)).collect();
    member.deregistered = pass.perform_all(outstanding).is_ok();
}
