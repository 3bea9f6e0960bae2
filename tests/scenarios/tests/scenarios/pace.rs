//! Drains take turns, and those of other tools are respected.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{HookKind::Terminate, Wait};
use muster_sandbox::{GroupSpec, HookSpec, Sandbox, throughout};

use crate::{
    expect::{A_WHILE, outlives_its_timeout, released_empty, waiting},
    job::JobSpec,
    node,
};

const GROUP: &str = "workers";
const AN_HOUR: Duration = Duration::from_hours(1);

#[tokio::test]
async fn a_queued_node_stays_cordoned_with_its_hook_alive_and_batch_work_holds_no_slot() -> Result<()> {
    let timeout = Duration::from_secs(12);
    let sandbox = Sandbox::builder().without_consul().start().await?;
    let group = GroupSpec::pool(GROUP).hook(HookSpec::terminate().heartbeat_timeout(timeout));
    // The services are pinned, so they have no room elsewhere.
    sandbox.create_pool(group.tag("muster:max-drains", "1").tag("muster:no-room", "drain"))?;
    let [batch, first, queued] = sandbox.launch_in_service(GROUP).await?;
    let render = JobSpec::batch("render").pinned().run_on(&sandbox, &[&batch]).await?;
    let web = JobSpec::service("web").pinned().lingering().run_on(&sandbox, &[&first]).await?;
    let api = JobSpec::service("api").pinned().run_on(&sandbox, &[&queued]).await?;

    sandbox.aws.terminate([&batch])?;
    sandbox
        .eventually("it drains", async || Ok(node::read(&sandbox, &batch).await?["DrainStrategy"].is_object()))
        .await?;
    sandbox.aws.terminate([&first])?;
    web.await_stop_signal(&sandbox, &first).await?;
    sandbox.aws.terminate([&queued])?;
    waiting(&sandbox, &queued, |wait| *wait == Wait::Queued(1)).await?;
    outlives_its_timeout(&sandbox, &queued, timeout).await?;
    assert!(node::is_cordoned(&sandbox, &queued).await? && !api.was_told_to_stop(&queued));

    web.let_stop()?;
    released_empty(&sandbox, &first).await?;
    released_empty(&sandbox, &queued).await?;
    assert!(!render.was_told_to_stop(&batch) && batch.hook_end(Terminate).is_none());
    Ok(())
}

#[tokio::test]
async fn an_operators_drain_is_kept_and_shortened_only_for_spot() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().setting("MUSTER_STOP_GRACE", "2s").start().await?;
    let group = GroupSpec::pool(GROUP).shutdown_delay(AN_HOUR);
    sandbox.create_pool(group.tag("muster:drain-deadline", "1s"))?;
    let [finished, under_way] = sandbox.launch_in_service(GROUP).await?;
    let render = JobSpec::batch("render").pinned().run_on(&sandbox, &[&under_way]).await?;
    for instance in [&finished, &under_way] {
        node::drain(&sandbox, instance, AN_HOUR).await?;
    }
    let last_drain = async || anyhow::Ok(node::read(&sandbox, &finished).await?["LastDrain"].take());
    let strategy = async || anyhow::Ok(node::read(&sandbox, &under_way).await?["DrainStrategy"].take());
    sandbox.eventually("one drain is over", async || Ok(last_drain().await?["Status"] == "complete")).await?;
    let (over, running) = (last_drain().await?, strategy().await?);

    sandbox.aws.terminate([&finished, &under_way])?;
    released_empty(&sandbox, &finished).await?;
    assert_eq!(last_drain().await?, over);
    // Longer than the group's deadline and both graces.
    throughout(3 * A_WHILE, "the operator's drain is kept", async || {
        Ok(strategy().await? == running
            && !render.was_told_to_stop(&under_way)
            && under_way.hook_end(Terminate).is_none())
    })
    .await?;

    sandbox.aws.events().warn_of_interruption(under_way.id(), Duration::from_secs(40));
    released_empty(&sandbox, &under_way).await.map(drop)
}

#[tokio::test]
async fn an_operators_drain_is_shortened_to_fit_the_hooks_global_timeout() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().setting("MUSTER_STOP_GRACE", "10s").start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).hook(HookSpec::terminate().global_timeout(Duration::from_secs(30))))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let render = JobSpec::batch("render").run_on(&sandbox, &[&instance]).await?;
    node::drain(&sandbox, &instance, AN_HOUR).await?;

    sandbox.aws.terminate([&instance])?;
    released_empty(&sandbox, &instance).await?;
    assert!(render.was_told_to_stop(&instance));
    Ok(())
}
