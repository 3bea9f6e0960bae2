//! What instances are launched from, and which of them an instance refresh will spare.

use aws_sdk_autoscaling::types::{
    AutoScalingGroup, Instance, InstanceRefresh, InstanceRefreshStatus, LaunchTemplateSpecification,
    MixedInstancesPolicy,
};
use jiff::Timestamp;
use muster_planner::{Rollout, Template};

pub(crate) fn group_template(group: &AutoScalingGroup) -> Option<Template> {
    template(either(group.launch_template(), group.mixed_instances_policy()), group.launch_configuration_name())
}

pub(crate) fn instance_template(instance: &Instance) -> Option<Template> {
    template(instance.launch_template(), instance.launch_configuration_name())
}

/// What a refresh has yet to do, in a group that launches from `current` until the refresh succeeds.
pub(crate) fn read(refresh: &InstanceRefresh, current: Option<&Template>) -> Option<Rollout> {
    use InstanceRefreshStatus::{Baking, InProgress, Pending, RollbackInProgress};
    let (began, desired) = match refresh.status()? {
        Pending | InProgress | Baking => (refresh.start_time(), refresh.desired_configuration()),
        RollbackInProgress => (refresh.rollback_details().and_then(|rollback| rollback.rollback_start_time()), None),
        _ => return None,
    };
    let target = match desired.and_then(|desired| either(desired.launch_template(), desired.mixed_instances_policy())) {
        None => current.cloned(),
        desired => template(desired, None),
    };
    let skips_matching = refresh.preferences().and_then(|preferences| preferences.skip_matching()) == Some(true);
    Some(Rollout {
        began: began.and_then(|time| Timestamp::new(time.secs(), time.subsec_nanos().try_into().ok()?).ok()),
        spares: target.filter(|_| skips_matching),
    })
}

pub(crate) fn either<'a>(
    own: Option<&'a LaunchTemplateSpecification>,
    mixed: Option<&'a MixedInstancesPolicy>,
) -> Option<&'a LaunchTemplateSpecification> {
    own.or_else(|| mixed?.launch_template()?.launch_template_specification())
}

/// `$Latest` and `$Default` are unknown: instances show a number, so every one of them would look out of date.
fn template(launch_template: Option<&LaunchTemplateSpecification>, configuration: Option<&str>) -> Option<Template> {
    let Some(launch_template) = launch_template else { return configuration.map(Into::into) };
    let version = launch_template.version().filter(|version| !version.starts_with('$'))?;
    Some(format!("{}:{version}", launch_template.launch_template_id()?).into())
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::{
        primitives::DateTime,
        types::{DesiredConfiguration, LaunchTemplate, RefreshPreferences, RollbackDetails},
    };

    use super::*;

    fn version(version: &str) -> LaunchTemplateSpecification {
        LaunchTemplateSpecification::builder().launch_template_id("lt-1").version(version).build()
    }

    #[test]
    fn a_template_is_found_wherever_a_group_keeps_it() {
        let group = AutoScalingGroup::builder;
        let inner = LaunchTemplate::builder().launch_template_specification(version("3")).build();
        let mixed = MixedInstancesPolicy::builder().launch_template(inner).build();
        for (group, expected) in [
            (group().launch_template(version("2")), Some("lt-1:2")),
            (group().mixed_instances_policy(mixed), Some("lt-1:3")),
            (group().launch_configuration_name("old"), Some("old")),
            (group().launch_template(version("$Latest")), None),
        ] {
            assert_eq!(group_template(&group.build()), expected.map(Template::from));
        }
    }

    #[test]
    fn a_refresh_spares_what_it_is_heading_for() {
        let current = Template::from("lt-1:1");
        for (status, desired, skips, expected) in [
            ("Pending", None, false, Some((100, None))),
            ("InProgress", None, true, Some((100, Some("lt-1:1")))),
            ("Baking", Some("2"), true, Some((100, Some("lt-1:2")))),
            ("InProgress", Some("$Latest"), true, Some((100, None))),
            ("RollbackInProgress", Some("2"), true, Some((200, Some("lt-1:1")))),
            ("Cancelling", None, false, None),
            ("Successful", None, false, None),
        ] {
            let desired =
                desired.map(|number| DesiredConfiguration::builder().launch_template(version(number)).build());
            let refresh = InstanceRefresh::builder()
                .status(status.into())
                .start_time(DateTime::from_secs(100))
                .rollback_details(RollbackDetails::builder().rollback_start_time(DateTime::from_secs(200)).build())
                .preferences(RefreshPreferences::builder().skip_matching(skips).build())
                .set_desired_configuration(desired);
            let expected = expected.map(|(began, spares)| Rollout {
                began: Timestamp::from_second(began).ok(),
                spares: spares.map(Template::from),
            });
            assert_eq!(read(&refresh.build(), Some(&current)), expected, "{status}");
        }
    }
}
