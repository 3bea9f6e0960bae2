//! What Auto Scaling and EC2 say of a group's limits, zones, types and images.

use muster_planner::{Group, GroupName, ImageId, Images, Layout, Location, Template, Zone};

use super::{BootProfile, Instance, World, trace};

/// Every group has one template, whose image is a `resolve:ssm:` parameter. So only EC2 shows which image runs.
fn template() -> Template {
    "lt-0123:1".to_owned().into()
}

fn image(number: usize) -> ImageId {
    format!("ami-{number}").into()
}

fn zone(number: usize) -> Zone {
    format!("zone-{number}").into()
}

impl World {
    /// Points a group's image parameter at a new image.
    pub fn publish_image(&mut self, group: usize, profile: BootProfile) {
        trace!(self, "{} has a new image: {profile:?}", self.groups[group].name);
        self.groups[group].image = profile;
        self.capacities[group].image += 1;
        self.note_roll_change(group);
    }

    /// Whether the instance runs another image than its group would launch now.
    pub fn is_outdated(&self, index: usize) -> bool {
        self.instances[index].image != self.capacities[self.instances[index].group].image
    }

    pub(crate) fn find_group(&self, name: &GroupName) -> Option<usize> {
        self.groups.iter().position(|group| group.name == *name)
    }

    /// Adds the layout to a group that lists its instances already.
    pub(super) fn with_layout(&self, group: usize, listed: Group) -> Group {
        let (spec, own) = (&self.groups[group].capacity, || self.listed_instances(&listed));
        let locate = |one: &Instance| Location {
            zone: zone(one.zone),
            instance_type: one.machine_type.name().into(),
            is_protected: false,
        };
        let layout = Layout {
            min: self.groups[group].least,
            max: spec.max,
            zones: (0..spec.zones).map(zone).collect(),
            types: spec.types.iter().map(|one| (one.name().into(), one.weight)).collect(),
            launch_templates: [template()].into(),
            instances: own().map(|one| (one.id.clone(), locate(one))).collect(),
            ..Layout::default()
        };
        let has_weights = spec.types.iter().any(|one| one.weight > 1);
        let weights = own().filter(|_| has_weights).map(|one| (one.id.clone(), one.machine_type.weight)).collect();
        let templates = own().map(|one| (one.id.clone(), template())).collect();
        Group { layout, weights, template: Some(template()), templates, ..listed }
    }

    pub(crate) fn images(&mut self, listed: &Group) -> Images {
        let current =
            self.find_group(&listed.name).map(|group| (template(), [image(self.capacities[group].image)].into()));
        let mut running = Vec::from_iter(self.listed_instances(listed).map(|one| (one.id.clone(), image(one.image))));
        running.retain(|(id, _)| self.describe(id).is_some());
        Images { current: current.into_iter().collect(), running: running.into_iter().collect() }
    }

    fn listed_instances<'w>(&'w self, listed: &'w Group) -> impl Iterator<Item = &'w Instance> {
        self.instances.iter().filter(|one| listed.instances.contains_key(&one.id))
    }
}
