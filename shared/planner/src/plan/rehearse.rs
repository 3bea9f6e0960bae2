//! Observe mode: the record says what Muster would have done, and nothing is changed.

use std::mem::discriminant;

use super::clean_up;
use crate::{
    Cause, DryRunAction, HookKind, Member, Phase, Sample, Wait,
    checks::{
        presence::{self, Presence},
        tasks,
    },
    identity::{agents, binding, nodes},
    pass::{Pass, Step},
    timing::ANY_AGE,
};

pub fn step(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    let state = pass.listed_as(member);
    let gone = presence::is_known_gone(pass, member);
    if !gone && state.is_some_and(|state| !state.is_leaving()) {
        return stay(pass, member);
    }
    let presence = presence::current(pass, member);
    if !has(member, &DryRunAction::Drain(Sample::default())) && (gone || state.is_some()) {
        let nodes = nodes::bind_by_id(pass, member, ANY_AGE)?;
        let tasks = tasks::on(pass, &nodes)?;
        member.rehearsals.push(DryRunAction::Drain(tasks.iter().map(|(_, task)| &task.name).collect()));
    }
    if presence? != Presence::Gone {
        return Err(Wait::NotYetGone.into());
    }
    let (nodes, agents) = (nodes::bind_by_id(pass, member, ANY_AGE), agents::bind_by_id(pass, member, ANY_AGE));
    let nodes = nodes?.into_iter().map(|node| format!("node {}", node.id));
    let agents = agents?.into_iter().map(|agent| format!("agent {}", agent.name));
    member.rehearsals.push(DryRunAction::Remove(nodes.chain(agents).collect()));
    clean_up::finish(pass, member, Phase::CleanedUp, Cause::Gone);
    Ok(())
}

fn stay(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if member.phase.is_launching() {
        if !has(member, &DryRunAction::Gate) {
            member.rehearsals.push(DryRunAction::Gate);
        }
        if pass.listed_as(member).is_some_and(|state| state.is_past(HookKind::Launch)) {
            member.enter(Phase::InService, Cause::Found, pass.now);
            return Ok(());
        }
    }
    binding::complete(pass, member)
}

fn has(member: &Member, kind: &DryRunAction) -> bool {
    member.rehearsals.iter().any(|rehearsal| discriminant(rehearsal) == discriminant(kind))
}
