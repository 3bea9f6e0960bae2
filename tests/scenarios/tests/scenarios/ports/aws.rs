//! What only the real AWS adapters do.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use muster_aws::{AutoScaling, CloudFormation, LoadBalancers};
use muster_planner::{FaultKind, Group, LifecycleState, StackResource};
use muster_reconciler::ports::{Balancers, Scaling, Stacks};
use muster_sandbox::{Aws, CLUSTER, GroupSpec, Launch, WarmPool, WarmState};

use crate::connection::assert_fault;

/// The access key id of [`muster_aws::Aws::stand_in`].
const CALLER: &str = "standin";

async fn start(group: GroupSpec) -> Result<(Aws, muster_aws::Aws)> {
    let aws = Aws::start().await?;
    aws.create_group(group)?;
    let sdk = muster_aws::Aws::stand_in(aws.endpoint()).await;
    Ok((aws, sdk))
}

async fn only_group(sdk: &muster_aws::Aws) -> Result<Group> {
    AutoScaling::new(sdk, CLUSTER).groups().await?.pop().context("there is no group")
}

#[tokio::test]
async fn a_warm_pool_is_read_whole_or_its_group_says_that_it_is_not() -> Result<()> {
    let (aws, sdk) =
        start(GroupSpec::pool("web").warm_pool(WarmPool { state: WarmState::Stopped, reuses: true })).await?;
    aws.create_group(GroupSpec::pool("api"))?;
    let serving = aws.launch_with("web", Launch::long_ago())?;
    let warm = (0..51).map(|_| aws.warm("web")).collect::<Result<Vec<_>>>()?;

    let group = only_group(&sdk).await?;
    assert_eq!((group.instances.len(), group.desired, &group.problems), (52, Some(1), &vec![]));
    assert_eq!(group.incomplete, None);
    assert!(warm.iter().all(|instance| group.instances[instance.id()].is_warm()));
    assert!(aws.calls_to("DescribeWarmPool").iter().all(|call| call.parameters["AutoScalingGroupName"] == "web"));

    aws.refuse("DescribeWarmPool");
    let [api, web] = &AutoScaling::new(&sdk, CLUSTER).groups().await?[..] else { panic!("a group is missing") };
    assert_fault(web.incomplete.clone().map_or(Ok(()), Err), FaultKind::Unavailable, "DescribeWarmPool");
    assert_eq!(api.incomplete, None);
    aws.allow("DescribeWarmPool");

    aws.limit(CALLER, BTreeSet::from(["autoscaling:DescribeAutoScalingGroups".into()]));
    let group = only_group(&sdk).await?;
    assert_eq!(group.instances, [(serving.id().clone(), LifecycleState::InService)].into());
    assert_fault(group.incomplete.map_or(Ok(()), Err), FaultKind::Denied, "autoscaling:DescribeWarmPool");
    assert_eq!(aws.take_violations().len(), 1);
    Ok(())
}

#[tokio::test]
async fn only_the_newest_refresh_counts() -> Result<()> {
    let (aws, sdk) = start(GroupSpec::pool("web")).await?;
    let (scaling, group) = (AutoScaling::new(&sdk, CLUSTER), only_group(&sdk).await?);
    for _repeat in 0..2 {
        let earliest = Timestamp::now() - SignedDuration::from_secs(1);
        aws.start_refresh("web")?;
        let rollout = scaling.refresh(&group).await?.context("no refresh")?;
        assert!(rollout.began > Some(earliest) && rollout.spares.is_none(), "{rollout:?}");
        aws.cancel_refresh("web")?;
        assert_eq!(scaling.refresh(&group).await?, None);
    }
    assert_eq!(scaling.refresh(&Group { name: "deleted".into(), ..group }).await?, None);
    assert_eq!(aws.calls_to("DescribeInstanceRefreshes").len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_rolling_update_shows_in_the_stack_and_in_the_templates() -> Result<()> {
    let (aws, sdk) = start(GroupSpec::pool("web").in_stack("blue", "Nodes")).await?;
    let (stacks, resource) = (CloudFormation::new(&sdk), only_group(&sdk).await?.stack.context("no stack")?);
    let old = aws.launch("web")?;
    assert!(!stacks.is_updating(&resource).await?);

    aws.start_rolling_update("web")?;
    let new = aws.launch("web")?;
    assert!(stacks.is_updating(&resource).await?);
    assert!(!stacks.is_updating(&StackResource { stack: "deleted".into(), ..resource }).await?);
    let group = only_group(&sdk).await?;
    assert_eq!([old, new].map(|one| Some(&group.templates[one.id()]) == group.template.as_ref()), [false, true]);
    Ok(())
}

#[tokio::test]
async fn a_replacement_keeps_the_capacity_and_is_tried_again_during_an_activity() -> Result<()> {
    let (aws, sdk) = start(GroupSpec::pool("web")).await?;
    let (scaling, instance) = (AutoScaling::new(&sdk, CLUSTER), aws.launch_with("web", Launch::long_ago())?);
    assert!(scaling.replace(instance.id()).await?);
    assert_eq!(only_group(&sdk).await?.desired, Some(1));
    assert_fault(scaling.replace(instance.id()).await, FaultKind::Unavailable, "ScalingActivityInProgress");
    Ok(())
}

#[tokio::test]
async fn deregistering_is_safe_to_repeat_and_a_denial_names_the_tag() -> Result<()> {
    let (aws, sdk) = start(GroupSpec::pool("web").target_group("public")).await?;
    let (balancers, instance) = (LoadBalancers::new(&sdk), aws.launch_with("web", Launch::long_ago())?);
    let targets = only_group(&sdk).await?.target_groups.pop().context("no target group")?;
    assert_eq!(instance.target_groups(), 1);
    for targets in [&targets, &targets, &format!("{targets}-deleted").into()] {
        balancers.deregister(targets, instance.id()).await?;
        assert_eq!(instance.target_groups(), 0);
    }

    aws.limit(CALLER, BTreeSet::new());
    let denied = balancers.deregister(&targets, instance.id()).await;
    assert_fault(denied, FaultKind::Denied, "tag the target group muster:cluster");
    assert_eq!(aws.take_violations().len(), 1);
    Ok(())
}
