//! Hooks hold, lapse and end as Auto Scaling's do.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_planner::{HookKind, Verdict};
use muster_sandbox::{Aws, EndedBy, EventKind, GroupSpec, HookSpec, Instance, Launch, WarmPool, WarmState, eventually};

use super::caller::{auto_scaling, elements};

const GROUP: &str = "workers";

/// Gives the error's message, if there is one.
async fn complete(aws: &Aws, hook: &str, naming: &str, result: &str) -> Result<Option<String>> {
    let action = format!("Action=CompleteLifecycleAction&AutoScalingGroupName={GROUP}&LifecycleHookName={hook}");
    let (_, xml) = auto_scaling(aws, &format!("{action}&{naming}&LifecycleActionResult={result}")).await?;
    Ok(elements(&xml, "Message").pop().map(String::from))
}

fn by_id(instance: &Instance) -> String {
    format!("InstanceId={}", instance.id())
}

#[tokio::test]
async fn an_instance_waits_for_all_its_hooks_and_each_takes_one_answer() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::pool(GROUP).hook(HookSpec::launch().named("audit")))?;
    let instance = aws.launch(GROUP)?;
    let token = instance.hook(HookKind::Launch).context("no hook began")?.token;
    let by_token = format!("LifecycleActionToken={token}");

    assert_eq!(complete(&aws, "muster-launch", &by_token, "CONTINUE").await?, None);
    let again = complete(&aws, "muster-launch", &by_token, "CONTINUE").await?;
    assert_eq!(again, Some(format!("No active Lifecycle Action found with token {token}")));
    let again = complete(&aws, "muster-launch", &by_id(&instance), "CONTINUE").await?;
    assert!(again.is_some_and(|message| message.ends_with("and HookName muster-launch")));
    assert_eq!(instance.lifecycle_state(), Some("Pending:Wait"));

    assert_eq!(complete(&aws, "audit", &by_id(&instance), "CONTINUE").await?, None);
    eventually("it is in service", async || Ok(instance.is_in_service())).await?;
    let ends: Vec<_> = instance.hooks().into_iter().filter_map(|hook| Some(hook.end?.by)).collect();
    assert_eq!(ends, [EndedBy::Token, EndedBy::InstanceId]);
    Ok(())
}

#[tokio::test]
async fn an_abandoned_launch_is_replaced_and_passes_through_the_terminate_hooks() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::pool(GROUP))?;
    let instance = aws.launch(GROUP)?;

    complete(&aws, "muster-launch", &by_id(&instance), "ABANDON").await?;
    eventually("it waits to terminate", async || Ok(instance.lifecycle_state() == Some("Terminating:Wait"))).await?;
    assert_eq!(aws.instances(GROUP).len(), 2);

    complete(&aws, "muster-terminate", &by_id(&instance), "CONTINUE").await?;
    eventually("it has left its group", async || Ok(instance.lifecycle_state().is_none())).await?;
    assert!(instance.is_terminated());
    assert!(aws.events().find(instance.id(), EventKind::State("terminated")).is_some());
    Ok(())
}

#[tokio::test]
async fn heartbeats_put_off_the_default_result_but_not_past_the_global_timeout() -> Result<()> {
    let aws = Aws::start().await?;
    let hook = HookSpec::launch().heartbeat_timeout(Duration::from_secs(3)).global_timeout(Duration::from_secs(5));
    aws.create_group(GroupSpec::bare(GROUP).hook(hook).without_replacement())?;
    let (neglected, tended) = (aws.launch(GROUP)?, aws.launch(GROUP)?);

    let action = format!("Action=RecordLifecycleActionHeartbeat&AutoScalingGroupName={GROUP}");
    let heartbeat = format!("{action}&LifecycleHookName=muster-launch&{}", by_id(&tended));
    eventually("a heartbeat is refused", async || Ok(auto_scaling(&aws, &heartbeat).await?.0 == 400)).await?;

    let end = |instance: &Instance| instance.hook_end(HookKind::Launch).map(|end| (end.by, end.verdict));
    assert_eq!(end(&neglected), Some((EndedBy::HeartbeatTimeout, Verdict::Abandon)));
    assert_eq!(end(&tended), Some((EndedBy::GlobalTimeout, Verdict::Abandon)));
    assert_eq!(aws.instances(GROUP).len(), 2);
    Ok(())
}

#[tokio::test]
async fn there_is_nothing_to_answer_while_a_load_balancer_lets_go() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::pool(GROUP).balancer_delay(Duration::from_hours(1)))?;
    let instance = aws.launch_with(GROUP, Launch::long_ago())?;
    aws.terminate([&instance])?;

    let refusal = complete(&aws, "muster-terminate", &by_id(&instance), "CONTINUE").await?;
    assert_eq!(refusal, Some(format!("No active Lifecycle Action found with instance ID {}", instance.id())));
    assert_eq!(instance.lifecycle_state(), Some("Terminating"));
    assert!(aws.events().emitted().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_crash_fires_no_hook_and_a_termination_through_ec2_fires_one_too_late() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::pool(GROUP).without_replacement())?;
    let crashed = aws.launch_with(GROUP, Launch::long_ago())?;
    let terminated = aws.launch_with(GROUP, Launch::long_ago())?;

    crashed.crash().await?;
    terminated.terminate_through_ec2().await?;
    assert!(crashed.is_terminated() && terminated.is_terminated());
    assert_eq!((crashed.lifecycle_state(), crashed.hooks().len()), (None, 0));
    assert_eq!(terminated.lifecycle_state(), Some("Terminating:Wait"));
    Ok(())
}

#[tokio::test]
async fn a_warm_instance_is_listed_by_its_pool_alone_and_its_hooks_say_where_it_goes() -> Result<()> {
    let aws = Aws::start().await?;
    aws.create_group(GroupSpec::pool(GROUP).warm_pool(WarmPool { state: WarmState::Stopped, reuses: true }))?;
    let instance = aws.warm(GROUP)?;
    let passes = async |hook, journey: [&str; 2], [waits_in, ends_in]: [&str; 2]| {
        let event = aws.events().emitted().pop().context("no event")?.payload;
        assert_eq!([&event["detail"]["Origin"], &event["detail"]["Destination"]], journey);
        assert_eq!(instance.lifecycle_state(), Some(waits_in));
        assert_eq!(complete(&aws, hook, &by_id(&instance), "CONTINUE").await?, None);
        eventually(ends_in, async || Ok(instance.lifecycle_state() == Some(ends_in))).await
    };
    let lists = async |form: &str| anyhow::Ok(auto_scaling(&aws, form).await?.1.contains(instance.name()));

    passes("muster-launch", ["EC2", "WarmPool"], ["Warmed:Pending:Wait", "Warmed:Stopped"]).await?;
    assert!(instance.is_stopped() && !lists("Action=DescribeAutoScalingGroups").await?);
    assert!(lists(&format!("Action=DescribeWarmPool&AutoScalingGroupName={GROUP}")).await?);
    aws.launch(GROUP)?;
    passes("muster-launch", ["WarmPool", "AutoScalingGroup"], ["Pending:Wait", "InService"]).await?;
    assert!(!instance.is_stopped() && lists("Action=DescribeAutoScalingGroups").await?);
    aws.terminate([&instance])?;
    passes("muster-terminate", ["AutoScalingGroup", "WarmPool"], ["Warmed:Pending:Wait", "Warmed:Stopped"]).await
}
