//! `TerminateInstanceInAutoScalingGroup`.

use jiff::Timestamp;
use uuid::Uuid;

use super::{INVALID, VERSION};
use crate::aws::{
    front::{
        query::Query,
        wire::{Refusal, leaf, node},
    },
    world::{Group, Passage, Stage, Step, World},
};

pub fn terminate(world: &mut World, mut query: Query) -> Result<String, Refusal> {
    let id = query.required("InstanceId")?;
    let decrements = query.required("ShouldDecrementDesiredCapacity")?.parse::<bool>();
    let decrements = decrements.map_err(|_| Refusal::new(INVALID, "ShouldDecrementDesiredCapacity is no boolean"))?;
    query.finish(VERSION)?;

    let machine = world.machines.iter_mut().find(|machine| machine.id.as_str() == id);
    let listed = machine.and_then(|machine| {
        let group = world.groups.get_mut(machine.group.as_ref()?)?;
        Some((machine.stage.filter(|stage| !stage.is_warm())?, machine, group))
    });
    let (stage, machine, group) = listed.ok_or_else(|| {
        Refusal::new(INVALID, format!("Instance Id not found - No managed instance found for instance ID: {id}"))
    })?;
    match stage {
        Stage::Retained | Stage::Standby if decrements => {
            return Err(Refusal::unknown("a decrement for an instance outside the desired capacity"));
        }
        Stage::Retained => machine.divert(Some(Stage::Passing(Passage::Termination, Step::Proceed))),
        _ if stage.is_staying() || stage == Stage::Standby => {
            if decrements {
                group.desired = decremented(group, machine.origin.units())?;
            }
            machine.begin_terminating();
        }
        _ => return Err(Refusal::new("ScalingActivityInProgress", format!("Instance {id} is {}", stage.name()))),
    }
    let activity = [
        leaf("ActivityId", Uuid::new_v4()),
        leaf("AutoScalingGroupName", &group.spec.name),
        leaf("Cause", format!("instance {id} was taken out of service in response to a user request")),
        leaf("StartTime", format!("{:.3}", Timestamp::now())),
        leaf("StatusCode", "InProgress"),
    ];
    Ok(node("Activity", activity))
}

fn decremented(Group { desired, spec, .. }: &Group, units: usize) -> Result<usize, Refusal> {
    if *desired == spec.min {
        let message = format!(
            "Currently, desiredSize equals minSize ({desired}). Terminating instance without replacement will violate \
             group's min size constraint."
        );
        return Err(Refusal::new(INVALID, message));
    }
    let lower = desired.checked_sub(units).filter(|lower| *lower >= spec.min);
    lower.ok_or_else(|| Refusal::unknown("a decrement by a weight that reaches below the minimum"))
}
