//! Instances leave without losing work.

use std::time::Duration;

use anyhow::{Context, Result};
use muster_planner::{Cause, HookKind::Terminate, Phase, RemainingTasks, Verdict, Wait};
use muster_sandbox::{GroupSpec, HookSpec, Instance, Launch, Sandbox, When, throughout};

use crate::{
    expect::{A_WHILE, answered, cleaned_up, held, phases, released_empty, waiting},
    job::JobSpec,
    node,
};

const GROUP: &str = "workers";

#[tokio::test]
async fn the_hook_outlasts_a_drain_that_nomad_calls_complete() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let job = JobSpec::system("logs").lingering().run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    job.await_stop_signal(&sandbox, &instance).await?;
    let node = async || sandbox.cluster.node(instance.name()).await?.context("no node");
    sandbox.eventually("Nomad says complete", async || Ok(node().await?["LastDrain"]["Status"] == "complete")).await?;
    waiting(&sandbox, &instance, |wait| matches!(wait, Wait::TasksRunning(tasks) if tasks.names[0].contains("logs")))
        .await?;
    held(&instance, Terminate).await?;

    job.let_stop()?;
    released_empty(&sandbox, &instance).await?;
    let member = cleaned_up(&sandbox, &instance).await?;
    let whole_life = [
        Phase::WaitingForAgent,
        Phase::Bootstrapping,
        Phase::Joining,
        Phase::InService,
        Phase::Cordoned,
        Phase::Draining,
        Phase::Drained,
        Phase::Released,
        Phase::CleanedUp,
    ];
    assert_eq!(phases(&member), whole_life);
    assert_eq!((member.group.as_str(), member.nodes.len(), member.agents.len(), member.left), (GROUP, 1, 1, None));
    assert!(member.expires_at > Some(member.since));

    let logged = async || {
        let lines = sandbox.lifecycle.logs().into_iter();
        let own = lines.filter(|line| line["message"] == "transition" && line["instance"] == instance.name());
        Ok(own.map(|line| line["phase"].clone()).eq(whole_life.map(|phase| phase.to_string())))
    };
    sandbox.eventually("each transition has its one line", logged).await
}

#[tokio::test]
async fn nodes_that_leave_together_hand_no_work_to_each_other() -> Result<()> {
    let sandbox = Sandbox::builder().without_schedule().start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).shutdown_delay(Duration::from_mins(5)))?;
    let [a, b] = sandbox.launch_in_service(GROUP).await?;
    let job = JobSpec::service("web").copies(2).run_on(&sandbox, &[&a, &b]).await?;
    let [c] = sandbox.launch_in_service(GROUP).await?;

    // Muster hears of A alone, and has to find out that B leaves too.
    sandbox.aws.events().drop_all();
    sandbox.aws.terminate([&a, &b])?;
    let event = sandbox.aws.events().find(a.id(), muster_sandbox::EventKind::Hook(Terminate)).context("no event")?;
    sandbox.aws.events().replay(&event);

    let mut was_down = false;
    let both_released = async || {
        was_down |= ![&a, &b, &c].into_iter().any(|instance| job.runs_on(instance));
        Ok(a.hook_end(Terminate).is_some() && b.hook_end(Terminate).is_some())
    };
    sandbox.eventually("both are released", both_released).await?;
    assert!(!was_down);
    released_empty(&sandbox, &a).await?;
    released_empty(&sandbox, &b).await?;

    sandbox.eventually("C has both", async || Ok(sandbox.cluster.running_on("web").await? == [c.name(); 2])).await?;
    assert_eq!(sandbox.cluster.allocations("web").await?.len(), 4, "each copy moves once");
    let index = async |instance, words| node::index_of_event(&sandbox, instance, words).await;
    let last_cordon = index(&a, "ineligible").await?.max(index(&b, "ineligible").await?);
    assert!(last_cordon < node::index_of_placement(&sandbox, &c, "web").await?);
    Ok(())
}

#[tokio::test]
async fn system_jobs_stop_last_also_when_the_drain_is_forced() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    for (group, deadline) in [("patient", "1h"), ("forced", "0s")] {
        sandbox.create_pool(GroupSpec::pool(group).tag("muster:drain-deadline", deadline))?;
    }
    let ([patient], [forced]) =
        futures::try_join!(sandbox.launch_in_service("patient"), sandbox.launch_in_service("forced"))?;
    let both = [&patient, &forced];
    let storage = JobSpec::system("storage").run_on(&sandbox, &both).await?;
    let service = JobSpec::service("database").copies(2).lingering().run_on(&sandbox, &both).await?;

    // One after the other, since Nomad moves a job's copies one at a time unless it is forced.
    for instance in both {
        sandbox.aws.terminate([instance])?;
        service.await_stop_signal(&sandbox, instance).await?;
    }
    let is_spared = |instance: &&Instance| storage.runs_on(instance) && !storage.was_told_to_stop(instance);
    throughout(A_WHILE, "the system job is spared", async || Ok(both.iter().all(is_spared))).await?;

    service.let_stop()?;
    for instance in both {
        released_empty(&sandbox, instance).await?;
        assert!(storage.was_told_to_stop(instance));
    }
    Ok(())
}

#[tokio::test]
async fn a_task_past_the_deadline_is_told_to_stop_given_its_grace_and_named() -> Result<()> {
    let (deadline, grace) = (Duration::from_secs(3), Duration::from_secs(15));
    let sandbox = Sandbox::builder().setting("MUSTER_STOP_GRACE", "15s").start().await?;
    let hook = HookSpec::terminate().heartbeat_timeout(Duration::from_secs(12));
    sandbox.create_pool(GroupSpec::pool(GROUP).tag("muster:drain-deadline", "3s").hook(hook))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let obedient = JobSpec::batch("obedient").run_on(&sandbox, &[&instance]).await?;
    let stubborn = JobSpec::batch("stubborn").lingering().run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    let end = answered(&sandbox, &instance, Terminate, Verdict::Continue).await?;
    assert!(obedient.was_told_to_stop(&instance) && stubborn.was_told_to_stop(&instance));
    assert_eq!(end.tasks.iter().map(|task| &task.job).collect::<Vec<_>>(), ["stubborn"]);
    assert!(end.at >= instance.hook(Terminate).context("no hook")?.began + deadline + grace);

    let Some(RemainingTasks::Tasks(left)) = sandbox.member(instance.id())?.left else {
        panic!("nothing is named as left")
    };
    assert!(left.count == 1 && left.names[0].contains("stubborn"), "{left}");
    Ok(())
}

#[tokio::test]
async fn an_instance_with_no_node_waits_only_if_it_is_young() -> Result<()> {
    let sandbox = Sandbox::builder().setting("MUSTER_REGISTRATION_GRACE", "1h").start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP).tag("muster:drain-deadline", "6h"))?;
    let old = sandbox.aws.launch_with(GROUP, Launch { user_data: When::Told, ..Launch::long_ago() })?;
    let young =
        sandbox.aws.launch_with(GROUP, Launch { user_data: When::Told, skips_hooks: true, ..Launch::default() })?;

    sandbox.aws.terminate([&old, &young])?;
    released_empty(&sandbox, &old).await?;
    waiting(&sandbox, &young, |wait| *wait == Wait::NodeMayRegister).await?;
    held(&young, Terminate).await?;

    sandbox.lifecycle.configure("MUSTER_REGISTRATION_GRACE", Some("5s"));
    released_empty(&sandbox, &young).await?;
    for instance in [old, young] {
        assert!(cleaned_up(&sandbox, &instance).await?.history.iter().any(|step| step.cause == Cause::NoNode));
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_registers_after_its_terminate_event_is_drained_and_removed() -> Result<()> {
    let sandbox = Sandbox::builder().setting("MUSTER_REGISTRATION_GRACE", "1h").start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP))?;
    let instance = sandbox.aws.launch_with(GROUP, Launch { user_data: When::Told, ..Launch::default() })?;
    sandbox.aws.terminate([&instance])?;
    waiting(&sandbox, &instance, |wait| *wait == Wait::NodeMayRegister).await?;

    // Muster is kept out until the node has work, which it otherwise takes only by winning a race.
    sandbox.lifecycle.configure("NOMAD_REGION", Some("nowhere"));
    waiting(&sandbox, &instance, |wait| matches!(wait, Wait::Unreadable(_))).await?;
    instance.run_user_data();
    let job = JobSpec::system("logs").run_on(&sandbox, &[&instance]).await?;
    sandbox.lifecycle.configure("NOMAD_REGION", None);

    released_empty(&sandbox, &instance).await?;
    assert!(job.was_told_to_stop(&instance));
    assert_eq!(cleaned_up(&sandbox, &instance).await?.nodes.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_dead_instance_leaves_consul_for_good_and_a_live_ones_failed_agent_stays() -> Result<()> {
    const FAILED: u64 = 4;
    let sandbox = Sandbox::start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).without_replacement())?;
    let [dead, alive] = sandbox.launch_in_service(GROUP).await?;
    let status = async |instance: &Instance| {
        anyhow::Ok(sandbox.cluster.consul_member(instance.name()).await?.and_then(|member| member["Status"].as_u64()))
    };
    let is_in_catalog = async |instance: &Instance| {
        let nodes = sandbox.cluster.consul().list("/v1/catalog/nodes").await?;
        anyhow::Ok(nodes.iter().any(|node| node["Node"] == instance.name()))
    };

    alive.host().consul().kill().await?;
    dead.crash().await?;
    cleaned_up(&sandbox, &dead).await?;
    sandbox.eventually("the live one's agent has failed", async || Ok(status(&alive).await? == Some(FAILED))).await?;
    sandbox.tick().await?;

    // A hundred rounds of the sandbox's gossip.
    throughout(Duration::from_secs(10), "only the dead one is forgotten", async || {
        let is_forgotten = status(&dead).await?.is_none() && !is_in_catalog(&dead).await?;
        Ok(is_forgotten && status(&alive).await? == Some(FAILED) && is_in_catalog(&alive).await?)
    })
    .await
}

#[tokio::test]
async fn another_hook_is_neither_answered_nor_kept_alive() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.create_pool(GroupSpec::pool(GROUP).hook(HookSpec::terminate().named("backup")))?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;

    sandbox.aws.terminate([&instance])?;
    released_empty(&sandbox, &instance).await?;
    sandbox.tick().await?;
    assert_eq!(instance.lifecycle_state(), Some("Terminating:Wait"));
    assert!(sandbox.aws.calls().iter().all(|call| call.parameters["LifecycleHookName"] != "backup"));
    assert!(sandbox.cluster.node(instance.name()).await?.is_some(), "a live node was purged");
    Ok(())
}
