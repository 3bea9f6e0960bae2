//! A controller that has only the rights of the last release keeps working, with the features that need more turned off.

use anyhow::Result;
use muster_planner::{DRIFT_TAG, Fate, Hindrance};
use muster_sandbox::{GroupSpec, Load, rights::Role};
use serde_json::json;

use super::{
    GROUP, builder, raises, recorded, run, several_passes, start, terminations, turn_scaling_on, use_policy, veterans,
};
use crate::{expect::released_empty, node, policies::NOMAD};

/// What commit 668bd06 allows a controller that has neither pools nor secrets.
const RELEASED: [&str; 17] = [
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeInstanceRefreshes",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:DescribeWarmPool",
    "autoscaling:RecordLifecycleActionHeartbeat",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "cloudformation:DescribeStackResource",
    "cloudformation:SignalResource",
    "dynamodb:ConditionCheckItem",
    "dynamodb:DeleteItem",
    "dynamodb:GetItem",
    "dynamodb:PutItem",
    "dynamodb:Query",
    "dynamodb:UpdateItem",
    "ec2:DescribeInstances",
    "elasticloadbalancing:DeregisterTargets",
];
const LACKING: [&str; 4] = [
    "autoscaling:SetDesiredCapacity",
    "autoscaling:DescribeScalingActivities",
    "ec2:DescribeLaunchTemplateVersions",
    "events:PutEvents",
];

#[tokio::test]
async fn the_released_iam_rights_size_and_roll_nothing_and_doctor_names_what_they_lack() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP).tag(DRIFT_TAG, "replace")).await?;
    let aws = &sandbox.aws;
    let statement = json!({ "Effect": "Allow", "Action": RELEASED, "Resource": "*" });
    let policy = json!({ "Version": "2012-10-17", "Statement": [statement] });
    aws.give_role("lifecycle", Role::new("the released role".into(), vec![policy]));
    LACKING.into_iter().for_each(|action| aws.expect_denials(action));
    let [outdated] = veterans(&sandbox).await?;
    aws.add_template_version(GROUP, "ami-00000000000000002")?;

    // It could remove the empty node, but would have no way back up.
    turn_scaling_on(&sandbox, GROUP)?;
    recorded(&sandbox, "the lack is on record", |record| record.hindrance == Some(Hindrance::NoRight)).await?;
    several_passes(&sandbox).await?;
    assert!(node::is_open(&sandbox, &outdated).await?);
    let web = Load::nodes("web", 2);
    web.submit(&sandbox.cluster).await?;
    several_passes(&sandbox).await?;
    assert_eq!((aws.desired(GROUP)?, terminations(&sandbox)), (1, vec![]));

    let doctor = sandbox.cli().run(&["doctor"]).await?;
    assert!(doctor.code == 3 && LACKING.iter().all(|action| doctor.stdout.contains(action)), "{doctor:#?}");

    sandbox.launch_in_service::<2>(GROUP).await?;
    aws.terminate([&outdated])?;
    released_empty(&sandbox, &outdated).await?;
    let closed = async || Ok(sandbox.member(outdated.id())?.outcome.filter(|outcome| outcome.closed));
    let outcome = sandbox.eventually("its outcome is closed", closed).await?;
    assert!(matches!(&outcome.work[..], [copy] if copy.fate == Fate::Moved), "{outcome:?}");
    Ok(())
}

#[tokio::test]
async fn the_released_nomad_policy_adds_nodes_and_removes_only_empty_ones() -> Result<()> {
    let sandbox = start(builder(), GroupSpec::adopted(GROUP)).await?;
    use_policy(&sandbox, NOMAD).await?;
    veterans::<3>(&sandbox).await?;
    let more = "spread {\n  attribute = \"${node.unique.id}\"\n  weight = 100\n}\n";
    run(&sandbox, Load { memory: 100, more, ..Load::nodes("web", 2) }).await?;
    let busy = sandbox.cluster.running_on("web").await?;
    assert_ne!(busy[0], busy[1]);

    turn_scaling_on(&sandbox, GROUP)?;
    sandbox.eventually("a node is removed", async || Ok(sandbox.aws.desired(GROUP)? == 2)).await?;
    several_passes(&sandbox).await?;
    assert_eq!((sandbox.cluster.running_on("web").await?, terminations(&sandbox).len()), (busy, 1));

    run(&sandbox, Load::nodes("api", 3)).await?;
    assert_eq!(raises(&sandbox, GROUP), [3]);
    Ok(())
}
