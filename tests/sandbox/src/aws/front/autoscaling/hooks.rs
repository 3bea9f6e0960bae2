//! Lifecycle hooks, and the calls that answer them.

use jiff::Timestamp;
use muster_planner::Verdict;

use super::{INVALID, VERSION, group};
use crate::{
    EndedBy, HookRun, Host,
    aws::{
        front::{
            query::Query,
            wire::{Refusal, leaf, node, require},
        },
        world::{Machine, World},
    },
};

pub fn describe(world: &World, mut query: Query) -> Result<String, Refusal> {
    let (name, names) = (query.required("AutoScalingGroupName")?, query.list("LifecycleHookNames.member"));
    query.finish(VERSION)?;
    let group = group(world, &name)?;
    let hooks = group.spec.hooks.iter().filter(|hook| names.is_empty() || names.contains(&hook.name)).map(|hook| {
        let fields = [
            leaf("AutoScalingGroupName", &name),
            leaf("LifecycleHookName", &hook.name),
            leaf("LifecycleTransition", hook.transition()),
            leaf("HeartbeatTimeout", hook.heartbeat_timeout.as_secs()),
            leaf("GlobalTimeout", hook.limit().as_secs()),
            leaf("DefaultResult", hook.default_result),
        ];
        node("member", fields)
    });
    Ok(node("LifecycleHooks", hooks))
}

pub fn complete(world: &mut World, mut query: Query) -> Result<String, Refusal> {
    let verdict = match query.required("LifecycleActionResult")?.as_str() {
        "CONTINUE" => Verdict::Continue,
        "ABANDON" => Verdict::Abandon,
        _ => return Err(Refusal::new(INVALID, "LifecycleActionResult must be CONTINUE or ABANDON")),
    };
    let (hook, host, by) = pending_action(world, query)?;
    hook.finish(by, verdict, host.tasks());
    Ok(String::new())
}

pub fn heartbeat(world: &mut World, query: Query) -> Result<String, Refusal> {
    let (hook, ..) = pending_action(world, query)?;
    hook.heartbeats.push(Timestamp::now());
    Ok(String::new())
}

/// The action that a call names, the host that it holds, and how it was named.
fn pending_action(world: &mut World, mut query: Query) -> Result<(&mut HookRun, &Host, EndedBy), Refusal> {
    let (group, name) = (query.required("AutoScalingGroupName")?, query.required("LifecycleHookName")?);
    let (token, id) = (query.take("LifecycleActionToken"), query.take("InstanceId"));
    query.finish(VERSION)?;
    require(
        token.as_ref().is_none_or(|token| token.len() == 36),
        INVALID,
        "LifecycleActionToken must have 36 characters",
    )?;
    let (by, mut sought) = match (&token, &id) {
        (Some(token), _) => (EndedBy::Token, format!("token {token}")),
        (None, Some(id)) => (EndedBy::InstanceId, format!("instance ID {id}")),
        (None, None) => return Err(Refusal::new(INVALID, "Either LifecycleActionToken or InstanceId must be given")),
    };

    let is_named = |machine: &Machine| id.as_ref().is_none_or(|id| id == machine.id.as_str());
    let machines = world.machines.iter_mut().filter(|machine| machine.stage_in(&group).is_some() && is_named(machine));
    let mut is_held_by_another = false;
    for Machine { hooks, host, .. } in machines {
        for hook in hooks.iter_mut().filter(|hook| hook.is_pending()) {
            if hook.name == name && token.as_ref().is_none_or(|token| *token == hook.token) {
                return Ok((hook, host, by));
            }
            is_held_by_another = true;
        }
    }
    if token.is_none() && is_held_by_another {
        sought += &format!(" and HookName {name}");
    }
    Err(Refusal::new(INVALID, format!("No active Lifecycle Action found with {sought}")))
}
