//! A group's limits, zones, instance types and launch templates.

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, LaunchTemplateOverrides, LaunchTemplateSpecification};
use muster_planner::{Layout, Location, Template};

use crate::rollout;

pub(crate) fn read<'a>(group: &AutoScalingGroup, instances: impl Iterator<Item = &'a Instance>) -> Layout {
    let size = |size: Option<i32>| size.and_then(|size| size.try_into().ok()).unwrap_or_default();
    let is_suspended = |name| group.suspended_processes().iter().any(|one| one.process_name() == Some(name));
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let overrides = mixed.map_or(&[][..], |mixed| mixed.overrides());
    let offer = |one: &LaunchTemplateOverrides| {
        let weight = one.weighted_capacity().and_then(|weight| weight.trim().parse().ok());
        Some((one.instance_type()?.into(), weight.unwrap_or(1)))
    };
    let main = rollout::either(group.launch_template(), group.mixed_instances_policy());
    let templates = main.into_iter().chain(overrides.iter().filter_map(|one| one.launch_template_specification()));
    let locate = |instance: &Instance| {
        let location = Location {
            zone: instance.availability_zone().unwrap_or_default().into(),
            instance_type: instance.instance_type().unwrap_or_default().into(),
            is_protected: instance.protected_from_scale_in() == Some(true),
        };
        Some((instance.instance_id()?.parse().ok()?, location))
    };
    Layout {
        min: size(group.min_size()),
        max: size(group.max_size()),
        zones: group.availability_zones().iter().map(|zone| zone.as_str().into()).collect(),
        types: overrides.iter().filter_map(offer).collect(),
        launch_templates: templates.filter_map(as_named).collect(),
        override_images: overrides.iter().filter_map(|one| Some(one.image_id()?.into())).collect(),
        is_launch_suspended: is_suspended("Launch"),
        is_rebalance_suspended: is_suspended("AZRebalance"),
        instances: instances.filter_map(locate).collect(),
    }
}

fn as_named(template: &LaunchTemplateSpecification) -> Option<Template> {
    Some(format!("{}:{}", template.launch_template_id()?, template.version().unwrap_or("$Default")).into())
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::types::{LaunchTemplate, MixedInstancesPolicy, SuspendedProcess};

    use super::*;

    #[test]
    fn a_mixed_group_has_the_types_and_templates_of_its_overrides() {
        let template = |id| LaunchTemplateSpecification::builder().launch_template_id(id);
        let offer = |name, weight| LaunchTemplateOverrides::builder().instance_type(name).weighted_capacity(weight);
        let mixed = LaunchTemplate::builder()
            .launch_template_specification(template("lt-1").version("3").build())
            .overrides(offer("m5.large", "1").build())
            .overrides(offer("m6g.2xlarge", "4").launch_template_specification(template("lt-2").build()).build());
        let group = AutoScalingGroup::builder()
            .mixed_instances_policy(MixedInstancesPolicy::builder().launch_template(mixed.build()).build())
            .suspended_processes(SuspendedProcess::builder().process_name("AZRebalance").build());
        let layout = read(&group.build(), [].into_iter());
        assert_eq!(layout.types, [("m5.large".into(), 1), ("m6g.2xlarge".into(), 4)].into());
        assert_eq!(layout.launch_templates, ["lt-1:3".into(), "lt-2:$Default".into()].into());
        assert_eq!((layout.is_launch_suspended, layout.is_rebalance_suspended), (false, true));
    }
}
