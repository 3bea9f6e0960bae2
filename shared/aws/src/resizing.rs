//! Auto Scaling: changing a group's size, and finding out why it does not grow.

use async_trait::async_trait;
use aws_sdk_autoscaling::{
    error::ProvideErrorMetadata,
    types::{Activity, ScalingActivityStatusCode},
};
use jiff::Timestamp;
use muster_planner::{FailedLaunch, FaultKind, Group, GroupName, InstanceId, Service};
use muster_reconciler::ports::{Resizing, Result};

use crate::{AutoScaling, call::Call};

/// Enough to find the latest launch behind a burst of terminations.
const ACTIVITIES: i32 = 50;

// No call that changes a size has the SDK's retries: the first try may have been applied, or may still be.
#[async_trait(?Send)]
impl Resizing for AutoScaling {
    /// Auto Scaling has no dry run. But it checks the caller's rights first, and then refuses a size above the maximum.
    async fn may_resize(&self, group: &Group) -> Result<bool> {
        let Some(too_many) = Some(i32::MAX).filter(|_| i32::try_from(group.layout.max) != Ok(i32::MAX)) else {
            return Err(resize_call(&group.name).invalid("the group has no limit; lower its MaxSize"));
        };
        match self.set_size(&group.name, too_many).await {
            Err(fault) if fault.kind == FaultKind::Denied => Ok(false),
            refused => refused.map(|_| true),
        }
    }

    async fn set_desired_capacity(&self, group: &GroupName, to: usize) -> Result<bool> {
        let Ok(to) = i32::try_from(to) else { return Ok(false) };
        self.set_size(group, to).await
    }

    async fn remove(&self, instance: &InstanceId) -> Result<bool> {
        let request = self.aws.auto_scaling_paced().terminate_instance_in_auto_scaling_group();
        match request.instance_id(instance.as_str()).should_decrement_desired_capacity(true).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ValidationError") => Ok(false),
            Err(error) => {
                Err(Call::new(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup").on(instance).failed(error))
            }
        }
    }

    async fn failed_launch(&self, group: &GroupName) -> Result<Option<FailedLaunch>> {
        let call = Call::new(Service::AutoScaling, "DescribeScalingActivities").on(group);
        let request = self.client().describe_scaling_activities().auto_scaling_group_name(group.as_str());
        let page = request.max_records(ACTIVITIES).send().await.map_err(|error| call.failed(error))?;
        let is_launch = |one: &&Activity| one.description().is_some_and(|text| text.starts_with("Launching"));
        let latest = page.activities().iter().filter(is_launch).max_by_key(|one| one.start_time());
        Ok(latest.filter(|one| has_failed(one)).and_then(|failed| {
            let at = Timestamp::from_second(failed.start_time()?.secs()).ok()?;
            Some(FailedLaunch { at, message: failed.status_message().unwrap_or_default().to_owned() })
        }))
    }
}

impl AutoScaling {
    async fn set_size(&self, group: &GroupName, to: i32) -> Result<bool> {
        let request = self.aws.auto_scaling_paced().set_desired_capacity().auto_scaling_group_name(group.as_str());
        match request.desired_capacity(to).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ValidationError") => Ok(false),
            Err(error) => Err(resize_call(group).failed(error)),
        }
    }
}

/// A launch is cancelled if EC2 ends the instance as it boots, say for an unusable KMS key. So is one that a hook
/// abandons, but Muster has its own record of that.
fn has_failed(launch: &Activity) -> bool {
    let is_abandoned = launch.status_message().is_some_and(|text| text.contains("Lifecycle Action"));
    match launch.status_code() {
        Some(ScalingActivityStatusCode::Cancelled) => !is_abandoned,
        status => status == Some(&ScalingActivityStatusCode::Failed),
    }
}

fn resize_call(group: &GroupName) -> Call {
    Call::new(Service::AutoScaling, "SetDesiredCapacity").on(group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_that_dies_at_boot_has_failed_and_one_that_a_hook_abandons_has_not() {
        for (status, message, expected) in [
            ("Failed", "We currently do not have sufficient m5.large capacity", true),
            ("Cancelled", "Instance became unhealthy while waiting for instance to be in InService state", true),
            ("Cancelled", "Instance failed to complete user's Lifecycle Action", false),
            ("Successful", "", false),
        ] {
            let launch = Activity::builder().status_code(status.into()).status_message(message).build();
            assert_eq!(has_failed(&launch), expected, "{status}: {message}");
        }
    }
}
