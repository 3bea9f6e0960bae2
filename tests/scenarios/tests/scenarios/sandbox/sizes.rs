//! Groups keep their size, limits and zones as Auto Scaling's do, and launch what their templates say.

use anyhow::Result;
use muster_sandbox::{Ami, Aws, GroupSpec, Instance, TemplateVersion, eventually};

use super::caller::{auto_scaling, describe_instances, elements, post};

const GROUP: &str = "workers";

async fn call(aws: &Aws, action: &str, more: &str) -> Result<String> {
    Ok(auto_scaling(aws, &format!("Action={action}&AutoScalingGroupName={GROUP}{more}")).await?.1)
}

async fn set_desired(aws: &Aws, desired: usize) -> Result<String> {
    call(aws, "SetDesiredCapacity", &format!("&DesiredCapacity={desired}")).await
}

async fn remove(aws: &Aws, instance: &Instance) -> Result<String> {
    let action = "Action=TerminateInstanceInAutoScalingGroup&ShouldDecrementDesiredCapacity=true";
    Ok(auto_scaling(aws, &format!("{action}&InstanceId={}", instance.id())).await?.1)
}

async fn await_zones(aws: &Aws, letters: &str) -> Result<()> {
    let zones = || {
        let serving = aws.instances(GROUP).into_iter().filter(Instance::is_in_service);
        String::from_iter(serving.filter_map(|instance| instance.zone().pop()))
    };
    eventually(&format!("the instances in service are in the zones {letters}"), async || Ok(zones() == letters)).await
}

#[tokio::test]
async fn a_group_follows_its_desired_capacity_within_its_limits() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::bare(GROUP).limits(1, 3).zones(2))?;
    await_zones(&aws, "a").await?;
    assert!(set_desired(&aws, 4).await?.contains("above max value 3"));
    assert!(set_desired(&aws, 0).await?.contains("below min value 1"));
    assert!(remove(&aws, &aws.instances(GROUP)[0]).await?.contains("desiredSize equals minSize (1)"));

    set_desired(&aws, 3).await?;
    await_zones(&aws, "aba").await?;
    set_desired(&aws, 2).await?;
    await_zones(&aws, "ba").await
}

#[tokio::test]
async fn a_decrement_that_unbalances_the_zones_costs_another_instance() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::bare(GROUP).zones(2))?;
    let instances = aws.scale(GROUP, 3)?;
    remove(&aws, &instances[1]).await?;
    await_zones(&aws, "ab").await?;
    assert_eq!((aws.desired(GROUP)?, instances[0].is_in_service()), (2, false));
    Ok(())
}

#[tokio::test]
async fn a_launch_fails_until_a_type_is_to_be_had_and_then_counts_by_its_weight() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::bare(GROUP).weighted(&[("m5.large", 1), ("m5.xlarge", 2)]))?;
    ["m5.large", "m5.xlarge"].into_iter().for_each(|name| aws.sell_out(name));
    set_desired(&aws, 3).await?;
    let activities = async || call(&aws, "DescribeScalingActivities", "").await;
    eventually("a launch has failed", async || Ok(activities().await?.contains("sufficient m5.large capacity")))
        .await?;

    aws.restock("m5.xlarge");
    await_zones(&aws, "aa").await?;
    assert_eq!(elements(&activities().await?, "StatusCode"), ["Successful", "Successful"]);
    remove(&aws, &aws.instances(GROUP)[0]).await?;
    assert_eq!(aws.desired(GROUP)?, 1);
    Ok(())
}

#[tokio::test]
async fn a_parameter_changes_the_image_of_later_launches_but_no_version() -> Result<()> {
    let aws = Aws::start().await?;
    let (parameter, alias) = ("/images/client", "resolve:ssm:/images/client");
    let old = aws.publish(Ami::new("self", "client-1", 2), Some(parameter));
    aws.create_group(GroupSpec::bare(GROUP).image(alias).template_version(TemplateVersion::Latest))?;
    let first = aws.launch(GROUP)?;
    let new = aws.publish(Ami::new("self", "client-2", 1), Some(parameter));
    assert_eq!(aws.launch(GROUP)?.image(), new);
    assert_eq!(elements(&describe_instances(&aws, &format!("InstanceId.1={}", first.id())).await?.1, "imageId"), [old]);

    let (_, groups) = auto_scaling(&aws, "Action=DescribeAutoScalingGroups").await?;
    assert_eq!(elements(&groups, "Version"), ["1", "1", "$Latest"]);
    for (resolves, shown) in [(false, alias), (true, new.as_str())] {
        let action = "Version=2016-11-15&Action=DescribeLaunchTemplateVersions&LaunchTemplateVersion.1=$Latest";
        let id = elements(&groups, "LaunchTemplateId")[0];
        let (_, xml) = post(&aws, "ec2", "", format!("{action}&LaunchTemplateId={id}&ResolveAlias={resolves}")).await?;
        assert_eq!((elements(&xml, "versionNumber"), elements(&xml, "imageId")), (vec!["1"], vec![shown]));
    }
    Ok(())
}

#[tokio::test]
async fn policies_and_scheduled_actions_are_listed_apart() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::bare(GROUP))?;
    aws.put_scaling_policy(GROUP, "cpu", true)?;
    aws.put_scheduled_action(GROUP, "morning", Some(4))?;
    assert_eq!(elements(&call(&aws, "DescribePolicies", "").await?, "PolicyName"), ["cpu"]);
    assert_eq!(elements(&call(&aws, "DescribeScheduledActions", "").await?, "ScheduledActionName"), ["morning"]);
    Ok(())
}
