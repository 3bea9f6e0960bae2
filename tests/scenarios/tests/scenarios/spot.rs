//! A Spot warning empties its node without waiting for anything.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{Cause, Phase, Wait};
use muster_sandbox::{GroupSpec, Sandbox};
use serde_json::json;

use crate::{
    expect::{idle, released_empty, waiting},
    job::JobSpec,
};

const GROUP: &str = "workers";
/// A warning this old leaves work a few seconds to move.
const NEARLY_DUE: Duration = Duration::from_secs(40);

#[tokio::test]
async fn a_warning_empties_its_node_with_no_hook_and_no_schedule() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().without_schedule().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let batch = JobSpec::batch("render").lingering().run_on(&sandbox, &[&instance]).await?;
    let logs = JobSpec::system("logs").run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.events().warn_of_interruption(instance.id(), NEARLY_DUE);
    batch.await_stop_signal(&sandbox, &instance).await?;
    assert!(!logs.was_told_to_stop(&instance));
    batch.let_stop()?;
    let member = sandbox.await_phase(&instance, Phase::Drained).await?;
    assert!(instance.is_in_service() && instance.host().tasks().is_empty());
    assert!(member.history.iter().any(|step| step.cause == Cause::Interrupted));
    Ok(())
}

#[tokio::test]
async fn a_warning_shortens_a_drain_under_way() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).tag("muster:drain-deadline", "1h"))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let batch = JobSpec::batch("render").run_on(&sandbox, &[&instance]).await?;
    sandbox.aws.terminate([&instance])?;
    waiting(&sandbox, &instance, |wait| matches!(wait, Wait::TasksRunning(_))).await?;
    assert!(!batch.was_told_to_stop(&instance));

    sandbox.aws.events().warn_of_interruption(instance.id(), NEARLY_DUE);
    released_empty(&sandbox, &instance).await.map(drop)
}

#[tokio::test]
async fn a_warning_needs_no_lease() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().without_schedule().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;
    idle(&sandbox).await?;
    sandbox.aws.table().put("lease", &json!({ "epoch": 99, "holder": "frozen", "until": "2100-01-01T00:00:00Z" }))?;

    sandbox.aws.events().warn_of_interruption(instance.id(), Duration::ZERO);
    web.await_stop_signal(&sandbox, &instance).await?;
    assert_eq!(sandbox.member(instance.id())?.phase, Phase::InService, "a plan was made after all");
    Ok(())
}

#[tokio::test]
async fn a_warned_instance_leaves_its_target_groups_while_it_still_drains() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().without_schedule().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).target_group("public").target_group("internal"))?;
    let [warned, other] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").pinned().lingering().run_on(&sandbox, &[&warned]).await?;

    sandbox.aws.events().warn_of_interruption(warned.id(), Duration::ZERO);
    sandbox.eventually("it is in no target group", async || Ok(warned.target_groups() == 0)).await?;
    web.await_stop_signal(&sandbox, &warned).await?;
    assert!(web.runs_on(&warned) && warned.is_in_service());
    assert_eq!(other.target_groups(), 2);
    Ok(())
}
