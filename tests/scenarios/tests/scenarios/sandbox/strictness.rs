//! The front refuses what it does not know, and is no kinder than AWS.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use muster_sandbox::{Aws, GroupSpec, Launch, Service, When};
use serde_json::json;

use super::caller::{auto_scaling, describe_instances, dynamodb, elements, post, ssm};

#[tokio::test]
async fn an_unknown_service_call_parameter_or_filter_is_refused_and_noted() -> Result<()> {
    let aws = Aws::start().await?;
    assert_eq!(post(&aws, "iam", "", "Action=GetUser".into()).await?.0, 400);
    assert_eq!(auto_scaling(&aws, "Action=SuspendProcesses").await?.0, 400);
    assert_eq!(auto_scaling(&aws, "Action=DescribeAutoScalingGroups&Colour=red").await?.0, 400);
    assert_eq!(describe_instances(&aws, "Filter.1.Name=shape&Filter.1.Value.1=round").await?.0, 400);
    assert_eq!(ssm(&aws, "ListCommands", json!({ "Weight": 1 })).await?["__type"], "UnknownToSandbox");
    assert_eq!(dynamodb(&aws, "Levitate", json!({})).await?["__type"], "UnknownToSandbox");

    let violations = aws.take_violations();
    let culprits = ["iam", "SuspendProcesses", "Colour", "shape", "Weight", "Levitate"];
    assert_eq!(violations.len(), culprits.len(), "{violations:#?}");
    assert!(violations.iter().zip(culprits).all(|(violation, name)| violation.contains(name)), "{violations:#?}");
    Ok(())
}

#[tokio::test]
async fn an_unknown_call_fails_the_test_though_the_caller_ignored_the_error() -> Result<()> {
    let aws = Aws::start().await?;
    auto_scaling(&aws, "Action=SuspendProcesses").await?;
    assert!(catch_unwind(AssertUnwindSafe(|| drop(aws))).is_err());
    Ok(())
}

#[tokio::test]
async fn a_page_is_short_while_more_remain() -> Result<()> {
    let aws = Aws::start().await?;
    for name in ["a", "b", "c", "d"] {
        aws.create_group(GroupSpec::pool(name))?;
    }
    aws.create_group(GroupSpec::bare("another's"))?;
    let ours = "Action=DescribeAutoScalingGroups&MaxRecords=100\
                &Filters.member.1.Name=tag:muster:cluster&Filters.member.1.Values.member.1=sandbox";

    let (_, first) = auto_scaling(&aws, ours).await?;
    assert_eq!(elements(&first, "AutoScalingGroupName"), ["a", "b"]);
    let (_, last) = auto_scaling(&aws, &format!("{ours}&NextToken={}", elements(&first, "NextToken")[0])).await?;
    assert_eq!(elements(&last, "AutoScalingGroupName"), ["c", "d"]);
    assert!(elements(&last, "NextToken").is_empty());
    let (_, refusal) = auto_scaling(&aws, &format!("{ours}&NextToken=invented")).await?;
    assert_eq!(elements(&refusal, "Code"), ["InvalidNextToken"]);
    Ok(())
}

#[tokio::test]
async fn an_instance_that_ec2_does_not_show_yet_fails_a_call_by_id_but_not_by_filter() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::bare("workers"))?;
    let old = aws.launch("workers")?;
    let new = aws.launch_with("workers", Launch { shown_by_ec2: When::Told, ..Launch::default() })?;
    let by_id = format!("InstanceId.1={}&InstanceId.2={}", old.id(), new.id());
    let by_filter = format!("Filter.1.Name=instance-id&Filter.1.Value.1={}&Filter.1.Value.2={}", old.id(), new.id());

    assert_eq!(elements(&describe_instances(&aws, &by_id).await?.1, "Code"), ["InvalidInstanceID.NotFound"]);
    assert_eq!(elements(&describe_instances(&aws, &by_filter).await?.1, "instanceId"), [old.name()]);
    new.show_in_ec2();
    assert_eq!(elements(&describe_instances(&aws, &by_id).await?.1, "instanceId"), [old.name(), new.name()]);
    Ok(())
}

#[tokio::test]
async fn throttling_and_outages_strike_one_service_and_show_in_the_log() -> Result<()> {
    let aws = Aws::start().await?;
    aws.throttle(Service::Ec2, 0.5);
    aws.take_away(Service::DynamoDb);
    for _ in 0..4 {
        describe_instances(&aws, "").await?;
    }
    auto_scaling(&aws, "Action=DescribeAutoScalingGroups").await?;
    dynamodb(&aws, "ListTables", json!({})).await?;
    aws.restore(Service::DynamoDb);
    dynamodb(&aws, "ListTables", json!({})).await?;

    let calls = aws.calls();
    let errors: Vec<_> = calls.iter().map(|call| call.error.as_deref()).collect();
    let throttled = Some("RequestLimitExceeded");
    assert_eq!(errors, [throttled, None, throttled, None, None, Some("ServiceUnavailable"), None]);
    Ok(())
}
