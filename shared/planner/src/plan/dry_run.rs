//! Stage: in a group that Muster only observes, the record says what Muster would have done, and nothing is changed.

use crate::{
    Cause, DryRunAction, HookKind, LifecycleState, Member, Phase, Wait,
    checks::{
        lifecycle,
        presence::{self, Presence},
        tasks,
    },
    identity::{agents, binding, nodes},
    pass::{Next, Pass, State, Step},
    timing::ANY_AGE,
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    let is_at_rest = || match pass.listed_as(member) {
        Some(LifecycleState::InService) => member.phase == Phase::InService && binding::is_complete(pass, member),
        Some(LifecycleState::WarmStopped) => member.phase == Phase::Parked,
        _ => false,
    };
    lifecycle::is_dry_run(pass, member)
        && !member.phase.is_finished()
        && (!is_at_rest() || presence::is_known_gone(pass, member))
}

fn step(pass: &mut Pass<'_>, member: &mut Member, _: &mut State) -> Step<Next> {
    if member.phase.is_finished() {
        return Ok(Next::Stay);
    }
    match pass.listed_as(member) {
        Some(listed) if !listed.is_leaving() && !presence::is_known_gone(pass, member) => stay(pass, member, listed),
        _ => leave(pass, member),
    }
}

fn stay(pass: &Pass<'_>, member: &mut Member, listed: LifecycleState) -> Step<Next> {
    if member.phase.is_launching() {
        if !member.rehearsals.contains(&DryRunAction::Gate) {
            member.rehearsals.push(DryRunAction::Gate);
        }
        if listed.is_past(HookKind::Launch) {
            return Ok(Next::Enter(State::InService, Cause::Found));
        }
    }
    binding::complete(pass, member).map(|()| Next::Stay)
}

fn leave(pass: &Pass<'_>, member: &mut Member) -> Step<Next> {
    let presence = presence::current(pass, member);
    // An instance that is merely missing from a listing may still be serving.
    let is_leaving = pass.listed_as(member).is_some() || presence == Ok(Presence::Gone);
    if is_leaving && !member.rehearsals.iter().any(|action| matches!(action, DryRunAction::Drain(_))) {
        let own = nodes::bind_by_id(pass, member, ANY_AGE)?;
        member
            .rehearsals
            .push(DryRunAction::Drain(tasks::on(pass, &own)?.iter().map(|(_, task)| &task.name).collect()));
    }
    if presence? != Presence::Gone {
        return Err(Wait::NotYetGone.into());
    }
    let (own_nodes, own_agents) = (nodes::bind_by_id(pass, member, ANY_AGE), agents::bind_by_id(pass, member, ANY_AGE));
    let node_names = own_nodes?.into_iter().map(|node| format!("node {}", node.id));
    let agent_names = own_agents?.into_iter().map(|agent| format!("agent {}", agent.name));
    member.rehearsals.push(DryRunAction::Remove(node_names.chain(agent_names).collect()));
    Ok(Next::Enter(State::CleanedUp { recheck_at: None }, Cause::Gone))
}
