//! CloudFormation's signals, and the status of a group in its stack.

use super::{
    query::Query,
    wire::{Refusal, leaf, node, require},
};
use crate::aws::world::{Group, World};

const VERSION: &str = "2010-05-15";

pub fn answer(world: &mut World, action: &str, query: Query) -> Result<String, Refusal> {
    match action {
        "DescribeStackResource" => describe_resource(world, query),
        "SignalResource" => signal(world, query),
        _ => Err(Refusal::unknown_action()),
    }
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
