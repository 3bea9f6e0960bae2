//! What an operator or a scaling policy would do to groups. Hooks have begun, and events left, when a call returns.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{
    Aws,
    world::{Group, Origin, Passage},
};
use crate::{GroupSpec, HookSpec, Instance, Launch, lock};

impl Aws {
    /// Creates a group with no instances but its minimum.
    pub fn create_group(&self, spec: GroupSpec) -> Result<()> {
        let groups = &mut lock(&self.world).groups;
        ensure!(!groups.contains_key(&spec.name), "the group {} exists already", spec.name);
        groups.insert(spec.name.clone(), Group::new(spec));
        Ok(())
    }

    /// Creates a group that has the cluster's first servers in service, and gives those. It takes their role, and its
    /// new instances are configured as servers that join them.
    pub fn create_server_group(&self, mut spec: GroupSpec) -> Result<Vec<Instance>> {
        let name = spec.name.clone();
        let role = self.server_role.context("there is no cluster")?;
        spec.propagates_tags = true;
        self.create_group(spec.tag("muster:role", role))?;
        let mut world = lock(&self.world);
        (0..self.first_servers).try_for_each(|index| world.enlist(index, &name, None))?;
        let group = world.group(&name)?;
        (group.desired, group.runs_servers) = (self.first_servers, true);
        drop(world);
        Ok(self.handles(0..self.first_servers))
    }

    /// Adds a hook to a group, or replaces one. It does not catch an instance that is already past it.
    pub fn put_hook(&self, group: &str, hook: HookSpec) -> Result<()> {
        lock(&self.world).group(group).map(|group| group.spec.put_hook(hook))
    }

    /// Sets a group's tag, or with `None` removes it.
    pub fn set_tag(&self, group: &str, key: &str, value: Option<&str>) -> Result<()> {
        let mut world = lock(&self.world);
        let tags = &mut world.group(group)?.spec.tags;
        tags.remove(key);
        tags.extend(value.map(|value| (key.into(), value.into())));
        Ok(())
    }

    /// A group's tags.
    pub fn tags(&self, group: &str) -> Result<BTreeMap<String, String>> {
        lock(&self.world).group(group).map(|group| group.spec.tags.clone())
    }

    /// The names of a group's hooks.
    pub fn hook_names(&self, group: &str) -> Result<Vec<String>> {
        lock(&self.world).group(group).map(|group| group.spec.hooks.iter().map(|hook| hook.name.clone()).collect())
    }

    /// Has a group's load balancer let go of its instances at once, from now on.
    pub fn end_balancer_delay(&self, group: &str) -> Result<()> {
        lock(&self.world).group(group).map(|group| group.spec.balancer_delay = Duration::ZERO)
    }

    /// Sets the desired capacity, and returns the instances that this launches or terminates. The oldest go first.
    pub fn scale(&self, group: &str, desired: usize) -> Result<Vec<Instance>> {
        let staying = lock(&self.world).staying(group);
        if desired >= staying.len() {
            return (staying.len()..desired).map(|_| self.launch(group)).collect();
        }
        let leaving = self.handles(staying[..staying.len() - desired].to_vec());
        self.terminate(&leaving)?;
        Ok(leaving)
    }

    /// Raises the desired capacity by one. An instance that waits in the warm pool is taken first.
    pub fn launch(&self, group: &str) -> Result<Instance> {
        self.launch_with(group, Launch::default())
    }

    /// Raises the desired capacity by one, for an instance that comes up in its own way.
    pub fn launch_with(&self, group: &str, launch: Launch) -> Result<Instance> {
        let mut world = lock(&self.world);
        let index = world.launch(group, &launch)?;
        world.count(index, true)?;
        world.advance()?;
        drop(world);
        Ok(Instance::new(&self.world, index))
    }

    /// Raises the desired capacity by so many in one moment, with instances that are all new.
    pub fn launch_many(&self, group: &str, count: usize, launch: &Launch) -> Result<Vec<Instance>> {
        let mut world = lock(&self.world);
        let indexes = (0..count).map(|_| world.launch_new(group, launch, Passage::Launch));
        let indexes = indexes.collect::<Result<Vec<_>>>()?;
        indexes.iter().try_for_each(|&index| world.count(index, true))?;
        world.advance()?;
        drop(world);
        Ok(self.handles(indexes))
    }

    /// Starts an instance that belongs to no group.
    pub fn run_instance(&self, tags: &[(&str, &str)]) -> Result<Instance> {
        let mut world = lock(&self.world);
        let index = world.run_instance(&Launch::default(), false, Origin::default())?;
        world.machines[index].tags.extend(tags.iter().map(|&(key, value)| (key.into(), value.into())));
        drop(world);
        Ok(Instance::new(&self.world, index))
    }

    /// Scales in by exactly these instances, all in the same moment. A warm pool that reuses them gets them.
    pub fn terminate<'a>(&self, instances: impl IntoIterator<Item = &'a Instance>) -> Result<()> {
        let indexes: Vec<_> = instances.into_iter().map(|instance| instance.index).collect();
        let mut world = lock(&self.world);
        for index in indexes {
            let machine = &world.machines[index];
            ensure!(machine.is_staying(), "{} is in no group, or is leaving it already", machine.id);
            world.count(index, false)?;
            world.scale_in(index);
        }
        world.advance()
    }

    /// Every instance that a group has launched, gone or not, oldest first.
    pub fn instances(&self, group: &str) -> Vec<Instance> {
        let groups: Vec<_> = lock(&self.world).machines.iter().map(|machine| machine.group.clone()).collect();
        self.handles((0..groups.len()).filter(|&index| groups[index].as_deref() == Some(group)))
    }

    /// Every instance, starting with the cluster's servers.
    pub fn all_instances(&self) -> Vec<Instance> {
        let count = lock(&self.world).machines.len();
        self.handles(0..count)
    }

    fn handles(&self, indexes: impl IntoIterator<Item = usize>) -> Vec<Instance> {
        indexes.into_iter().map(|index| Instance::new(&self.world, index)).collect()
    }
}
