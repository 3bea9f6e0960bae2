//! What needs the earlier release's `lifecycle` binary, at the path in `MUSTER_PREVIOUS_LIFECYCLE`.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use muster_planner::{HookKind, Phase, Pool, SCALE_IN_AFTER_TAG, SCALING_TAG, Wait};
use muster_sandbox::{
    BatchJob, CustomResource, Flaw, Function, FunctionOptions, GroupSpec, HookSpec, Launch, Load, START_AGENTS,
    Sandbox, ServiceSpec, When, built_binary,
};
use serde_json::{Value, json};

use super::sort_key;
use crate::{
    expect::{cleaned_up, idle, released_empty, waiting},
    job::JobSpec,
    node,
};

const GROUP: &str = "workers";

fn binary() -> Result<PathBuf> {
    let path = env::var_os("MUSTER_PREVIOUS_LIFECYCLE").context("set MUSTER_PREVIOUS_LIFECYCLE")?;
    fs::canonicalize(&path).with_context(|| format!("looking for {}", path.display()))
}

fn has_tasks(wait: &Wait) -> bool {
    matches!(wait, Wait::TasksRunning(_))
}

#[tokio::test]
#[ignore = "needs `make test-upgrade`"]
async fn an_upgrade_and_a_rollback_in_mid_drain_lose_nothing() -> Result<()> {
    let sandbox = Sandbox::builder().schedule(Duration::from_secs(3)).start().await?;
    sandbox.lifecycle.update_code(binary()?);
    // The services are pinned, so they have no room elsewhere.
    let group = GroupSpec::pool(GROUP).tag("muster:no-room", "drain");
    sandbox.create_pool(group.hook(HookSpec::terminate().heartbeat_timeout(Duration::from_secs(15))))?;
    let [early, first, second] = sandbox.launch_in_service(GROUP).await?;
    let db = JobSpec::service("db").pinned().lingering().run_on(&sandbox, &[&early]).await?;
    let web = JobSpec::service("web").pinned().lingering().run_on(&sandbox, &[&first]).await?;
    let api = JobSpec::service("api").pinned().lingering().run_on(&sandbox, &[&second]).await?;
    let deploy = async |binary| {
        sandbox.lifecycle.update_code(binary);
        sandbox.lifecycle.kill();
        let beats = || first.hook(HookKind::Terminate).map_or(0, |hook| hook.heartbeats.len());
        let before = beats();
        sandbox.eventually("it keeps the hook alive", async || Ok(beats() > before + 1)).await
    };
    sandbox.aws.terminate([&early, &first])?;
    waiting(&sandbox, &early, has_tasks).await?;
    waiting(&sandbox, &first, has_tasks).await?;

    // This release finishes one drain that the earlier one began, carries on another, and begins a third.
    deploy(built_binary("lifecycle")?).await?;
    assert!(db.runs_on(&early));
    db.let_stop()?;
    released_empty(&sandbox, &early).await?;
    cleaned_up(&sandbox, &early).await?;
    sandbox.aws.terminate([&second])?;
    api.await_stop_signal(&sandbox, &second).await?;
    let [third] = sandbox.launch_in_service(GROUP).await?;

    deploy(binary()?).await?;
    assert!(web.runs_on(&first) && api.runs_on(&second));
    web.let_stop()?;
    api.let_stop()?;
    sandbox.aws.terminate([&third])?;
    for instance in [&early, &first, &second, &third] {
        released_empty(&sandbox, instance).await?;
        let member = cleaned_up(&sandbox, instance).await?;
        assert_eq!(member.history.iter().filter(|step| step.phase == Phase::Draining).count(), 1, "{member:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs `make test-upgrade`"]
async fn a_rollback_in_mid_surge_finishes_the_drain_and_the_next_upgrade_restores_the_count() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().schedule(Duration::from_secs(3)).start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [old] = sandbox.launch_in_service(GROUP).await?;
    let web = ServiceSpec { more: ServiceSpec::SURGE, ..ServiceSpec::new("web") }.run(&sandbox.cluster).await?;
    sandbox.launch_in_service::<1>(GROUP).await?;
    web.spoil(Flaw::Hangs)?;
    sandbox.aws.terminate([&old])?;
    let has_count = async |count| Ok(web.count(&sandbox.cluster).await? == count);
    sandbox.eventually("the count is raised", async || has_count(2).await).await?;

    sandbox.lifecycle.update_code(binary()?);
    sandbox.lifecycle.kill();
    web.mend(Flaw::Hangs)?;
    released_empty(&sandbox, &old).await?;
    assert!(has_count(2).await?);

    sandbox.lifecycle.update_code(built_binary("lifecycle")?);
    sandbox.lifecycle.kill();
    sandbox.eventually("the count is restored", async || has_count(1).await).await
}

#[tokio::test]
#[ignore = "needs `make test-upgrade`"]
async fn a_rollback_in_mid_scale_in_keeps_the_node_and_the_next_upgrade_removes_it() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().schedule(Duration::from_secs(3)).start().await?;
    let (aws, cluster) = (&sandbox.aws, &sandbox.cluster);
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [lingering] = sandbox.launch_in_service(GROUP).await?;
    let batch = BatchJob::run(cluster, "render", "").await?;
    let [roomy] = sandbox.launch_in_service(GROUP).await?;
    roomy.protect();
    Load { memory: 8000, ..Load::nodes("huge", 1) }.submit(cluster).await?;
    aws.set_tag(GROUP, SCALE_IN_AFTER_TAG, Some("1s"))?;
    aws.set_tag(GROUP, SCALING_TAG, Some("on"))?;
    node::cordoned(&sandbox, &lingering).await?;
    let capacity_items = || {
        let items = aws.table().items()?.into_iter();
        anyhow::Ok(Vec::from_iter(items.filter(|item| sort_key(item).starts_with("capacity#"))))
    };
    sandbox.eventually("there is one item of each kind", async || Ok(capacity_items()?.len() == 3)).await?;

    // The earlier release launches and drains as ever, and leaves the items that it does not know as they are.
    sandbox.lifecycle.update_code(binary()?);
    sandbox.lifecycle.kill();
    let [passing] = sandbox.launch_in_service(GROUP).await?;
    let items = capacity_items()?;
    node::opened(&sandbox, &lingering).await?;
    aws.terminate([&passing])?;
    released_empty(&sandbox, &passing).await?;
    assert_eq!((capacity_items()?, aws.desired(GROUP)?), (items, 2));

    sandbox.lifecycle.update_code(built_binary("lifecycle")?);
    sandbox.lifecycle.kill();
    node::cordoned(&sandbox, &lingering).await?;
    batch.let_finish()?;
    released_empty(&sandbox, &lingering).await?;
    assert_eq!((batch.starts(), batch.finishes(), aws.desired(GROUP)?), (1, 1, 1));
    Ok(())
}

/// Makes the fixtures of a release, in the directory that `MUSTER_CAPTURE` names. Pools are stored by the `cluster`
/// binary of this tree.
#[tokio::test]
#[ignore = "needs MUSTER_PREVIOUS_LIFECYCLE and MUSTER_CAPTURE"]
async fn capture_fixtures() -> Result<()> {
    let directory = PathBuf::from(env::var_os("MUSTER_CAPTURE").context("set MUSTER_CAPTURE")?);
    let sandbox = Sandbox::builder().setting("MUSTER_REGISTRATION_GRACE", "1s").without_schedule().start().await?;
    sandbox.lifecycle.update_code(binary()?);
    let aws = &sandbox.aws;
    let save = |name: &str, key: &str| {
        let item = aws.table().items()?.into_iter().find(|item| sort_key(item).starts_with(key));
        let item: Value = item.with_context(|| format!("there is no {key}"))?;
        anyhow::Ok(fs::write(directory.join(format!("{name}.json")), format!("{item:#}\n"))?)
    };

    let cluster = Function::deploy(aws, "cluster", FunctionOptions::for_cluster())?;
    for (kind, name, properties) in [
        ("script", "broken", json!({ "Name": "broken", "Script": "echo no route to host; exit 1" })),
        (
            "built-in",
            "stock",
            json!({ "Name": "stock", "NomadVersion": "1.11.3", "NomadServers": "10.0.0.5", "ConsulGossipKey": "ssm:/gossip" }),
        ),
    ] {
        CustomResource::new(aws, &cluster, "Custom::MusterPool", name).set(properties).await?;
        save(&format!("pool-{kind}"), &format!("pool#{name}"))?;
    }
    aws.table().put_pool(&Pool::new("slow".into(), "sleep 600"))?;
    aws.table().put_pool(&Pool::new("lingering".into(), START_AGENTS))?;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    for group in ["broken", "slow", "lingering"] {
        aws.create_group(GroupSpec::pool(group).shutdown_delay(Duration::from_hours(1)))?;
    }
    aws.create_group(GroupSpec::adopted("adopted"))?;

    let [serving, draining, gone] = sandbox.launch_in_service(GROUP).await?;
    let [released] = sandbox.launch_in_service("lingering").await?;
    JobSpec::service("web").pinned().lingering().run_on(&sandbox, &[&draining]).await?;
    aws.terminate([&draining, &gone, &released])?;
    let mute = aws.launch_with("slow", Launch { ssm_agent: When::Told, ..Launch::default() })?;
    let joining = aws.launch_with("adopted", Launch { user_data: When::Told, ..Launch::default() })?;
    let (slow, _) = (aws.launch("slow")?, aws.launch("broken")?);
    let held = async || Ok(sandbox.members()?.into_iter().find(|one| one.reason == Some(Wait::BreakerOpen)));
    let failed = sandbox.eventually("the breaker is open", held).await?;
    waiting(&sandbox, &draining, has_tasks).await?;
    cleaned_up(&sandbox, &gone).await?;
    let ids = [&mute, &slow, &joining, &serving, &draining, &released, &gone].map(|instance| instance.id());
    for id in ids.into_iter().chain([&failed.instance]) {
        save(&format!("member-{}", sandbox.member(id)?.phase).replace(' ', "-"), &format!("member#{id}"))?;
    }
    save("breaker", "breaker#broken")?;
    save("lease", "lease")?;
    save("wake", "wake")?;

    // Notices last only while nobody can take the lease.
    aws.table().put("lease", &json!({ "epoch": 9999, "holder": "frozen", "until": "2100-01-01T00:00:00Z" }))?;
    idle(&sandbox).await?;
    aws.events().warn_of_interruption(serving.id(), Duration::ZERO);
    aws.terminate([&serving])?;
    slow.crash().await?;
    idle(&sandbox).await?;
    save("notice-interrupted", &format!("notice#{}#interrupted", serving.id()))?;
    save("notice-hook", &format!("notice#{}#muster-terminate", serving.id()))?;
    save("notice-ended", &format!("notice#{}#ended", slow.id()))
}
