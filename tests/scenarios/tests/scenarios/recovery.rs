//! The schedule makes good what events did not bring, and repeats change nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_planner::{DryRunAction, HookKind, Phase, Pool, Verdict, Wait};
use muster_sandbox::{CLUSTER, EndedBy, EventKind, GroupSpec, HookSpec, Launch, START_AGENTS, Sandbox};
use serde_json::json;

use crate::{
    expect::{answered, cleaned_up, held, idle, outlives_its_timeout, released_empty, waiting},
    job::JobSpec,
};

const GROUP: &str = "workers";

#[tokio::test]
async fn a_schedule_with_its_own_input_does_it_all_when_no_event_comes() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.aws.events().drop_all();
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let instance = sandbox.aws.launch(GROUP)?;
    sandbox.lifecycle.invoke(json!({ "reason": "every minute" })).await?;
    assert_eq!(answered(&sandbox, &instance, HookKind::Launch, Verdict::Continue).await?.by, EndedBy::InstanceId);

    JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;
    sandbox.aws.terminate([&instance])?;
    sandbox.lifecycle.invoke(json!({})).await?;
    assert_eq!(released_empty(&sandbox, &instance).await?.by, EndedBy::InstanceId);
    Ok(())
}

#[tokio::test]
async fn earlier_instances_are_enrolled_and_a_strangers_dead_node_is_left() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.events().drop_all();
    sandbox.aws.create_group(GroupSpec::adopted(GROUP).without_replacement())?;
    sandbox.aws.create_group(GroupSpec::bare("strangers").user_data(START_AGENTS).without_replacement())?;
    let (ours, stranger) = (
        sandbox.aws.launch_with(GROUP, Launch::long_ago())?,
        sandbox.aws.launch_with("strangers", Launch::long_ago())?,
    );
    sandbox.eventually("the stranger has joined", async || sandbox.cluster.has_joined(stranger.host()).await).await?;
    sandbox.eventually("ours has joined", async || sandbox.cluster.has_joined(ours.host()).await).await?;
    sandbox.await_phase(&ours, Phase::InService).await?;

    stranger.crash().await?;
    ours.crash().await?;
    cleaned_up(&sandbox, &ours).await?;
    assert!(sandbox.cluster.node(stranger.name()).await?.is_some());
    assert!(sandbox.cluster.consul_member(stranger.name()).await?.is_some());
    assert_eq!(sandbox.members()?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_instance_from_before_the_tag_and_the_hooks_is_recorded_and_drained() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().without_schedule().start().await?;
    sandbox.aws.create_group(GroupSpec::bare(GROUP).user_data(START_AGENTS))?;
    let instance = sandbox.aws.launch_with(GROUP, Launch::long_ago())?;
    let job = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.set_tag(GROUP, "muster:cluster", Some(CLUSTER))?;
    sandbox.aws.put_hook(GROUP, HookSpec::terminate())?;
    sandbox.tick().await?;
    assert_eq!(sandbox.member(instance.id())?.phase, Phase::InService);

    sandbox.aws.terminate([&instance])?;
    released_empty(&sandbox, &instance).await?;
    assert!(job.was_told_to_stop(&instance));
    Ok(())
}

#[tokio::test]
async fn an_instance_is_drained_before_its_hook_fires() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).balancer_delay(Duration::from_hours(1)))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let job = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    waiting(&sandbox, &instance, |wait| *wait == Wait::HookNotFired).await?;
    assert!(job.was_told_to_stop(&instance) && !job.runs_on(&instance));
    assert_eq!(instance.lifecycle_state(), Some("Terminating"));

    sandbox.aws.end_balancer_delay(GROUP)?;
    released_empty(&sandbox, &instance).await.map(drop)
}

#[tokio::test]
async fn events_that_come_again_after_the_clean_up_change_nothing() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().without_consul().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    sandbox.aws.terminate([&instance])?;
    sandbox.await_phase(&instance, Phase::CleanedUp).await?;
    idle(&sandbox).await?;

    let (items, calls) = (sandbox.aws.table().items()?, sandbox.aws.calls().len());
    for kind in
        [EventKind::State("terminated"), EventKind::Hook(HookKind::Terminate), EventKind::Hook(HookKind::Launch)]
    {
        sandbox.lifecycle.invoke(sandbox.aws.events().find(instance.id(), kind).context("no event")?.payload).await?;
    }
    assert_eq!(sandbox.aws.table().items()?, items);
    let is_read = |action: &str| action.starts_with("Describe") || action == "GetItem";
    assert!(sandbox.aws.calls()[calls..].iter().all(|call| is_read(&call.action)));
    Ok(())
}

#[tokio::test]
async fn a_drain_outlasts_many_invocations() -> Result<()> {
    let sandbox = Sandbox::builder().timeout(Duration::from_secs(8)).schedule(Duration::from_secs(4)).start().await?;
    sandbox
        .create_pool(GroupSpec::pool(GROUP).hook(HookSpec::terminate().heartbeat_timeout(Duration::from_secs(15))))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let job = JobSpec::service("web").lingering().run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    outlives_its_timeout(&sandbox, &instance, Duration::from_secs(15)).await?;
    job.let_stop()?;
    released_empty(&sandbox, &instance).await?;
    assert!(sandbox.lifecycle.invocations().iter().all(|invocation| !matches!(invocation.result, Some(Err(_)))));
    Ok(())
}

#[tokio::test]
async fn the_breaker_holds_launches_until_the_script_is_mended() -> Result<()> {
    let sandbox = Sandbox::builder().setting("MUSTER_REGISTRATION_GRACE", "0s").start().await?;
    sandbox.aws.table().put_pool(&Pool::new(GROUP.into(), "exit 1"))?;
    sandbox.aws.create_group(GroupSpec::pool(GROUP))?;
    sandbox.aws.scale(GROUP, 1)?;
    let fourth =
        sandbox.eventually("a fourth is launched", async || Ok(sandbox.aws.instances(GROUP).get(3).cloned())).await?;
    waiting(&sandbox, &fourth, |wait| *wait == Wait::BreakerOpen).await?;
    sandbox.lifecycle.kill();
    held(&fourth, HookKind::Launch).await?;
    assert!(sandbox.lifecycle.logs().iter().any(|line| line["level"] == "ERROR" && line["group"] == GROUP));

    sandbox.aws.table().put_pool(&Pool::new(GROUP.into(), START_AGENTS))?;
    sandbox.launch_in_service::<1>(GROUP).await?;
    answered(&sandbox, &fourth, HookKind::Launch, Verdict::Abandon).await.map(drop)
}

#[tokio::test]
async fn an_observed_group_is_recorded_and_not_touched() -> Result<()> {
    let sandbox = Sandbox::builder().schedule(Duration::from_secs(2)).start().await?;
    let group = GroupSpec::adopted(GROUP).without_hooks().hook(HookSpec::terminate().named("drain-script"));
    sandbox.aws.create_group(group.tag("muster:mode", "observe"))?;
    let instance = sandbox.aws.launch_with(GROUP, Launch::long_ago())?;
    let job = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    let rehearsed = async || Ok(sandbox.member(instance.id())?.rehearsals.pop());
    let rehearsal = sandbox.eventually("a drain is rehearsed", rehearsed).await?;
    assert!(matches!(&rehearsal, DryRunAction::Drain(tasks) if tasks.names[0].contains("web")), "{rehearsal}");
    assert!(!job.was_told_to_stop(&instance));

    instance.crash().await?;
    let member = sandbox.await_phase(&instance, Phase::CleanedUp).await?;
    assert!(matches!(member.rehearsals.last(), Some(DryRunAction::Remove(names)) if names.count == 2));
    assert_eq!(sandbox.cluster.node(instance.name()).await?.context("purged")?["SchedulingEligibility"], "eligible");
    assert!(sandbox.aws.calls().iter().all(|call| !call.action.contains("LifecycleAction")));
    Ok(())
}
