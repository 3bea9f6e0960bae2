//! The lists of scaling policies and scheduled actions.

use super::{INVALID, VERSION, group, next_token};
use crate::aws::{
    front::{
        page::page,
        query::Query,
        wire::{Refusal, leaf, node, require},
    },
    world::{Scaler, World},
};

pub fn describe_policies(world: &World, query: Query) -> Result<String, Refusal> {
    list(world, query, "ScalingPolicies", |name, scaler| {
        let Scaler::Policy { is_enabled } = scaler else { return None };
        Some(leaf("PolicyName", name) + &leaf("PolicyType", "TargetTrackingScaling") + &leaf("Enabled", is_enabled))
    })
}

pub fn describe_scheduled_actions(world: &World, query: Query) -> Result<String, Refusal> {
    list(world, query, "ScheduledUpdateGroupActions", |name, scaler| {
        let Scaler::Schedule { desired } = scaler else { return None };
        let size = desired.map_or_else(|| leaf("MinSize", 1), |desired| leaf("DesiredCapacity", desired));
        Some(leaf("ScheduledActionName", name) + &leaf("Recurrence", "0 7 * * *") + &size)
    })
}

/// Those of one group, or of all if the call names none.
fn list(
    world: &World,
    mut query: Query,
    element: &str,
    fields: impl Fn(&str, Scaler) -> Option<String>,
) -> Result<String, Refusal> {
    let wanted = query.take("AutoScalingGroupName");
    let (size, token) = (query.number("MaxRecords")?.unwrap_or(50), query.take("NextToken"));
    query.finish(VERSION)?;
    require((1..=100).contains(&size), INVALID, "MaxRecords must be between 1 and 100")?;

    let groups = match wanted {
        Some(name) => vec![group(world, &name)?],
        None => world.groups.values().collect(),
    };
    let scalers = groups.into_iter().flat_map(|group| group.scalers.iter().map(|one| (&group.spec.name, one)));
    let members = scalers.filter_map(|(group, (name, scaler))| {
        Some(node("member", [leaf("AutoScalingGroupName", group), fields(name, *scaler)?]))
    });
    let (members, next) = page(members, String::clone, size, token.as_deref())?;
    Ok(node(element, members) + &next_token(next))
}
