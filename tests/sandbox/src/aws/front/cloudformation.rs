//! CloudFormation's signals, the outputs of a stack, and the status of a group in one.

use super::{
    query::Query,
    wire::{Refusal, leaf, node, require},
};
use crate::aws::{
    arn,
    world::{Group, World},
};

const VERSION: &str = "2010-05-15";

pub fn answer(world: &mut World, action: &str, query: Query) -> Result<String, Refusal> {
    match action {
        "DescribeStackResource" => describe_resource(world, query),
        "DescribeStacks" => describe_stack(world, query),
        "SignalResource" => signal(world, query),
        _ => Err(Refusal::unknown_action()),
    }
}

fn describe_stack(world: &World, mut query: Query) -> Result<String, Refusal> {
    let name = query.take("StackName").ok_or_else(|| Refusal::unknown("a listing of all stacks"))?;
    query.finish(VERSION)?;
    let missing = || Refusal::new("ValidationError", format!("Stack with id {name} does not exist"));
    let outputs = world.stacks.get(&name).ok_or_else(missing)?.iter();
    let output = |(key, value)| node("member", [leaf("OutputKey", key), leaf("OutputValue", value)]);
    let stack = [
        leaf("StackId", arn("cloudformation", &format!("stack/{name}/{}", uuid::Uuid::nil()))),
        leaf("StackName", &name),
        leaf("CreationTime", "2026-01-01T00:00:00.000Z"),
        leaf("StackStatus", "CREATE_COMPLETE"),
        node("Outputs", outputs.map(output)),
    ];
    Ok(node("DescribeStacksResponse", [node("DescribeStacksResult", [node("Stacks", [node("member", stack)])])]))
}

fn describe_resource(world: &World, mut query: Query) -> Result<String, Refusal> {
    let (stack, logical_id) = (query.required("StackName")?, query.required("LogicalResourceId")?);
    query.finish(VERSION)?;
    let is_named = |group: &&Group| {
        let tag = |key| group.spec.tags.get(key);
        tag("aws:cloudformation:stack-id") == Some(&stack) && tag("aws:cloudformation:logical-id") == Some(&logical_id)
    };
    let missing = || Refusal::new("ValidationError", format!("Resource {logical_id} does not exist for stack {stack}"));
    let group = world.groups.values().find(is_named).ok_or_else(missing)?;
    let detail = [
        leaf("StackId", &stack),
        leaf("LogicalResourceId", &logical_id),
        leaf("PhysicalResourceId", &group.spec.name),
        leaf("ResourceType", "AWS::AutoScaling::AutoScalingGroup"),
        leaf("LastUpdatedTimestamp", format!("{:.3}", group.created)),
        leaf("ResourceStatus", group.stack_status),
    ];
    let result = node("DescribeStackResourceResult", [node("StackResourceDetail", detail)]);
    Ok(node("DescribeStackResourceResponse", [result]))
}

fn signal(world: &mut World, mut query: Query) -> Result<String, Refusal> {
    let (stack, logical_id) = (query.required("StackName")?, query.required("LogicalResourceId")?);
    let (unique_id, status) = (query.required("UniqueId")?, query.required("Status")?);
    query.finish(VERSION)?;
    require(["SUCCESS", "FAILURE"].contains(&status.as_str()), "ValidationError", "Status is not valid")?;
    let at_rest =
        || Refusal::new("ValidationError", format!("Stack {stack} is in CREATE_COMPLETE state and cannot be signaled"));
    let signals = world.signals.get_mut(&(stack.clone(), logical_id)).ok_or_else(at_rest)?;
    require(
        !signals.contains_key(&unique_id),
        "ValidationError",
        format!("Signal with ID {unique_id} already exists"),
    )?;
    signals.insert(unique_id, status);
    Ok(node("SignalResourceResponse", []))
}
