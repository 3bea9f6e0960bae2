//! CloudFormation's signals.

use super::{
    query::Query,
    wire::{Refusal, node, require},
};
use crate::aws::world::World;

const VERSION: &str = "2010-05-15";

pub fn answer(world: &mut World, action: &str, mut query: Query) -> Result<String, Refusal> {
    if action != "SignalResource" {
        return Err(Refusal::unknown_action());
    }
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
