//! `SetDesiredCapacity`.

use std::time::Duration;

use jiff::Timestamp;

use super::{INVALID, VERSION, group_mut};
use crate::aws::{
    front::{
        query::Query,
        wire::{Refusal, require},
    },
    world::World,
};

/// For a while, a group lists its new capacity and none of the new instances. On AWS that lasts about 10 s.
const REACTION: Duration = Duration::from_secs(1);

pub fn set_desired_capacity(world: &mut World, mut query: Query) -> Result<String, Refusal> {
    let name = query.required("AutoScalingGroupName")?;
    let desired = query.number("DesiredCapacity")?;
    let desired = desired.ok_or_else(|| Refusal::new(INVALID, "DesiredCapacity must not be null"))?;
    query.finish(VERSION)?;

    let group = group_mut(world, &name)?;
    let (min, max) = (group.spec.min, group.spec.max);
    let beyond = |limit: String| format!("New SetDesiredCapacity value {desired} is {limit} for the AutoScalingGroup.");
    require(desired <= max, INVALID, beyond(format!("above max value {max}")))?;
    require(desired >= min, INVALID, beyond(format!("below min value {min}")))?;
    if !group.spec.replaces {
        return Err(Refusal::unknown("a new size for a group that was made without replacement"));
    }
    if std::mem::replace(&mut group.desired, desired) != desired {
        group.acts_from = Timestamp::now() + REACTION;
    }
    Ok(String::new())
}
