//! Elastic Load Balancing's target groups.

use muster_planner::InstanceId;

use super::{
    query::Query,
    wire::{Refusal, node, require},
};
use crate::aws::world::World;

const VERSION: &str = "2015-12-01";

pub fn answer(world: &mut World, action: &str, mut query: Query) -> Result<String, Refusal> {
    if action != "DeregisterTargets" {
        return Err(Refusal::unknown_action());
    }
    let arn = query.required("TargetGroupArn")?;
    let ids: Vec<_> = (1..).map_while(|index| query.take(&format!("Targets.member.{index}.Id"))).collect();
    query.finish(VERSION)?;
    require(!ids.is_empty(), "ValidationError", "Targets must not be empty")?;
    let exists = world.groups.values().any(|group| group.spec.target_groups.contains(&arn));
    require(exists, "TargetGroupNotFound", format!("Target groups '{arn}' not found"))?;
    require(ids.iter().all(|id| id.parse::<InstanceId>().is_ok()), "InvalidTarget", "A target is not an instance")?;

    // A target that is not registered is no error.
    for machine in world.machines.iter_mut().filter(|machine| ids.contains(&machine.id.to_string())) {
        machine.target_groups.remove(&arn);
    }
    Ok(node("DeregisterTargetsResponse", [node("DeregisterTargetsResult", [])]))
}
