//! The port with which Muster sizes a group.

use async_trait::async_trait;
use muster_planner::{Effect, FailedLaunch, Fault, FaultKind, Group, GroupName, InstanceId, Service::AutoScaling};
use muster_reconciler::ports::{Resizing, Result};

use super::Link;

#[async_trait(?Send)]
impl Resizing for Link {
    async fn may_resize(&self, _: &Group) -> Result<bool> {
        self.read(AutoScaling, |world| Ok(world.may_resize)).await
    }

    async fn set_desired_capacity(&self, group: &GroupName, to: usize) -> Result<bool> {
        let (what, name, read) = (Effect::Raise(group.clone(), to), group.clone(), self.group_asked.get());
        self.send(AutoScaling, Some(&what), false, move |world, sent| {
            if !world.may_resize {
                return Err(Fault::new(AutoScaling, FaultKind::Denied, "SetDesiredCapacity"));
            }
            let Some(group) = world.find_group(&name) else { return Ok(false) };
            world.check_raise(group, to, read, sent);
            Ok(world.set_desired(group, to))
        })
        .await
    }

    async fn remove(&self, instance: &InstanceId) -> Result<bool> {
        let instance = instance.clone();
        self.send(AutoScaling, Some(&Effect::Remove(instance.clone())), false, move |world, sent| {
            let Some(index) = world.find(&instance) else { return Ok(false) };
            world.check_scale_in(index, sent);
            Ok(world.remove(index))
        })
        .await
    }

    async fn failed_launch(&self, group: &GroupName) -> Result<Option<FailedLaunch>> {
        self.read(AutoScaling, |world| {
            let failed = world.find_group(group).and_then(|group| world.capacities[group].failed_launch);
            Ok(failed.map(|at| FailedLaunch { at, message: "InsufficientInstanceCapacity".into() }))
        })
        .await
    }
}
