//! EC2 Auto Scaling.

use jiff::Timestamp;
use muster_planner::Verdict;

use super::{
    page::page,
    query::{Filter, Query},
    wire::{Refusal, leaf, node, require},
};
use crate::{
    EndedBy, HookRun, Host,
    aws::{
        REGION, group_arn,
        world::{Group, Machine, Power, Stage, World},
    },
};

const VERSION: &str = "2011-01-01";
const INVALID: &str = "ValidationError";

pub fn answer(world: &mut World, action: &str, query: Query) -> Result<String, Refusal> {
    let result = match action {
        "DescribeAutoScalingGroups" => describe_groups(world, query),
        "DescribeAutoScalingInstances" => describe_instances(world, query),
        "DescribeLifecycleHooks" => describe_hooks(world, query),
        "CompleteLifecycleAction" => complete(world, query),
        "RecordLifecycleActionHeartbeat" => heartbeat(world, query),
        _ => Err(Refusal::unknown_action()),
    };
    let result = node(&format!("{action}Result"), [result?]);
    Ok(format!(
        r#"<{action}Response xmlns="http://autoscaling.amazonaws.com/doc/{VERSION}/">{result}</{action}Response>"#
    ))
}

fn describe_groups(world: &World, mut query: Query) -> Result<String, Refusal> {
    let names = query.list("AutoScalingGroupNames.member");
    let filters = query.filters("Filters.member", "Values.member");
    let (size, token) = (query.number("MaxRecords")?.unwrap_or(50), query.take("NextToken"));
    query.finish(VERSION)?;
    require((1..=100).contains(&size), INVALID, "MaxRecords must be between 1 and 100")?;
    require(names.len() <= size.max(50), INVALID, "The number of group names exceeds the limit")?;
    let is_known = |name: &str| name.starts_with("tag:") || ["tag-key", "tag-value"].contains(&name);
    if let Some(filter) = filters.iter().find(|filter| !is_known(&filter.name)) {
        return Err(Refusal::unknown(format!("the filter {}", filter.name)));
    }

    let groups = world.groups.values().filter(|group| {
        (names.is_empty() || names.contains(&group.spec.name)) && filters.iter().all(|filter| matches(group, filter))
    });
    let (groups, next) = page(groups, |group| group.spec.name.clone(), size, token.as_deref())?;
    Ok(node("AutoScalingGroups", groups.iter().map(|group| group_xml(world, group))) + &next_token(next))
}

fn matches(group: &Group, Filter { name, values }: &Filter) -> bool {
    group.spec.tags.iter().any(|(key, value)| match name.strip_prefix("tag:") {
        Some(wanted) => key == wanted && values.contains(value),
        None => values.contains(if name == "tag-key" { key } else { value }),
    })
}

fn group_xml(world: &World, Group { spec, desired, created }: &Group) -> String {
    let tag = |(key, value)| {
        let resource = leaf("ResourceId", &spec.name) + &leaf("ResourceType", "auto-scaling-group");
        node(
            "member",
            [resource, leaf("Key", key), leaf("Value", value), leaf("PropagateAtLaunch", spec.propagates_tags)],
        )
    };
    let instance = |machine: &Machine| Some(node("member", [instance_xml(machine, machine.stage_in(&spec.name)?)]));
    let fields = [
        leaf("AutoScalingGroupName", &spec.name),
        leaf("AutoScalingGroupARN", group_arn(&spec.name)),
        leaf("MinSize", 0),
        leaf("MaxSize", 250),
        leaf("DesiredCapacity", desired),
        leaf("DefaultCooldown", 300),
        node("AvailabilityZones", [leaf("member", format!("{REGION}a"))]),
        leaf("HealthCheckType", "EC2"),
        leaf("CreatedTime", format!("{created:.3}")),
        node("Instances", world.machines.iter().filter_map(instance)),
        node("Tags", spec.tags.iter().map(tag)),
    ];
    node("member", fields)
}

fn instance_xml(machine: &Machine, stage: Stage) -> String {
    let fields = [
        leaf("InstanceId", &machine.id),
        leaf("AvailabilityZone", format!("{REGION}a")),
        leaf("LifecycleState", stage.name()),
        leaf("HealthStatus", if machine.power == Power::Running { "Healthy" } else { "Unhealthy" }),
        leaf("ProtectedFromScaleIn", false),
    ];
    fields.concat()
}

fn describe_instances(world: &World, mut query: Query) -> Result<String, Refusal> {
    let ids = query.list("InstanceIds.member");
    let (size, token) = (query.number("MaxRecords")?.unwrap_or(50), query.take("NextToken"));
    query.finish(VERSION)?;
    require((1..=50).contains(&size), INVALID, "MaxRecords must be between 1 and 50")?;
    require(ids.len() <= 50, INVALID, "The number of instance ids that may be passed in is limited to 50")?;

    let wanted = world.machines.iter().filter(|machine| ids.is_empty() || ids.contains(&machine.id.to_string()));
    let listed = wanted.filter_map(|machine| Some((machine, machine.group.as_ref()?, machine.stage?)));
    let (listed, next) = page(listed, |(machine, ..)| machine.id.to_string(), size, token.as_deref())?;
    let member =
        |(machine, group, stage)| node("member", [leaf("AutoScalingGroupName", group), instance_xml(machine, stage)]);
    Ok(node("AutoScalingInstances", listed.into_iter().map(member)) + &next_token(next))
}

fn describe_hooks(world: &World, mut query: Query) -> Result<String, Refusal> {
    let (name, names) = (query.required("AutoScalingGroupName")?, query.list("LifecycleHookNames.member"));
    query.finish(VERSION)?;
    let group = world.groups.get(&name).ok_or_else(|| Refusal::new(INVALID, format!("Group {name} not found")))?;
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

fn complete(world: &mut World, mut query: Query) -> Result<String, Refusal> {
    let verdict = match query.required("LifecycleActionResult")?.as_str() {
        "CONTINUE" => Verdict::Continue,
        "ABANDON" => Verdict::Abandon,
        _ => return Err(Refusal::new(INVALID, "LifecycleActionResult must be CONTINUE or ABANDON")),
    };
    let (hook, host, by) = pending_action(world, query)?;
    hook.finish(by, verdict, host.tasks());
    Ok(String::new())
}

fn heartbeat(world: &mut World, query: Query) -> Result<String, Refusal> {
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

fn next_token(token: Option<String>) -> String {
    token.map(|token| leaf("NextToken", token)).unwrap_or_default()
}
