//! The scenarios that every orchestrator must pass.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_planner::{
    Cause,
    HookKind::{Launch, Terminate},
    Member, Phase, RemainingTasks, Verdict, Wait,
};
use muster_sandbox::{EventKind, GroupSpec, HookSpec, Instance, Sandbox, SandboxBuilder, When};

use crate::{
    expect::{answered, held, idle, phases, released_empty, waiting},
    job::JobSpec,
    platform::Platform,
};

pub const GROUP: &str = "workers";

/// Makes each scenario a test of one platform.
macro_rules! scenarios {
    ($platform:ty $(, $attribute:meta)?) => {
        $crate::everywhere::scenarios!(@each $platform, [$($attribute)?],
            a_launch_is_held_until_its_node_is_ready,
            an_instance_is_released_when_its_work_has_ended_and_removed_when_it_is_gone,
            two_that_leave_at_once_hand_no_work_to_each_other,
            a_spot_warning_empties_its_node_with_no_hook_and_no_schedule,
            the_schedule_makes_up_for_lost_events,
            a_task_past_the_deadline_is_told_to_stop_given_its_grace_and_named
        );
    };
    (@each $platform:ty, $attributes:tt, $($name:ident),*) => {
        $($crate::everywhere::scenarios!(@one $platform, $attributes, $name);)*
    };
    (@one $platform:ty, [$($attribute:meta)?], $name:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $name() -> anyhow::Result<()> {
            $crate::everywhere::$name::<$platform>().await
        }
    };
}
pub(crate) use scenarios;

mod nomad {
    scenarios!(muster_sandbox::Cluster);
}

mod kubernetes {
    scenarios!(muster_sandbox::Kubernetes);
}

pub async fn start<P: Platform>(builder: SandboxBuilder, group: GroupSpec) -> Result<Sandbox<P>> {
    let sandbox = P::start(builder).await?;
    P::create_workers(&sandbox, GROUP, group).await?;
    Ok(sandbox)
}

/// Waits until the record is finished, by when the orchestrator may not know the instance.
pub async fn removed<P: Platform>(sandbox: &Sandbox<P>, instance: &Instance) -> Result<Member> {
    let member = sandbox.await_phase(instance, Phase::CleanedUp).await?;
    ensure!(instance.is_terminated(), "{instance:?} was cleaned up alive");
    ensure!(P::takes_work(sandbox, instance).await?.is_none(), "{} still has a node", instance.id());
    Ok(member)
}

pub async fn a_launch_is_held_until_its_node_is_ready<P: Platform>() -> Result<()> {
    let sandbox = start::<P>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let instance =
        sandbox.aws.launch_with(GROUP, muster_sandbox::Launch { ssm_agent: When::Told, ..Default::default() })?;
    held(&instance, Launch).await?;
    assert_eq!(P::takes_work(&sandbox, &instance).await?, None);

    instance.register_ssm_agent();
    answered(&sandbox, &instance, Launch, Verdict::Continue).await?;
    assert_eq!(P::takes_work(&sandbox, &instance).await?, Some(true));
    let member = sandbox.member(instance.id())?;
    assert_eq!(phases(&member), [Phase::WaitingForAgent, Phase::Bootstrapping, Phase::Joining, Phase::InService]);
    assert_eq!((member.nodes.len(), member.history[3].cause.clone()), (1, Cause::Joined));
    Ok(())
}

pub async fn an_instance_is_released_when_its_work_has_ended_and_removed_when_it_is_gone<P: Platform>() -> Result<()> {
    let sandbox = start::<P>(Sandbox::builder(), GroupSpec::pool(GROUP).shutdown_delay(Duration::from_mins(5))).await?;
    let [leaving] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").lingering().run_on(&sandbox, &[&leaving]).await?;
    let [staying] = sandbox.launch_in_service(GROUP).await?;

    sandbox.aws.terminate([&leaving])?;
    web.await_stop_signal(&sandbox, &leaving).await?;
    waiting(&sandbox, &leaving, |wait| matches!(wait, Wait::TasksRunning(tasks) if tasks.names[0].contains("web")))
        .await?;
    held(&leaving, Terminate).await?;

    web.let_stop()?;
    released_empty(&sandbox, &leaving).await?;
    sandbox.eventually("the work has moved", async || Ok(web.runs_on(&staying))).await?;
    waiting(&sandbox, &leaving, |wait| *wait == Wait::NotYetGone).await?;
    assert_eq!(P::takes_work(&sandbox, &leaving).await?, Some(false), "its node stays, closed, while it lives");

    leaving.crash().await?;
    assert_eq!(removed(&sandbox, &leaving).await?.left, None);
    assert_eq!(P::takes_work(&sandbox, &staying).await?, Some(true));
    Ok(())
}

pub async fn two_that_leave_at_once_hand_no_work_to_each_other<P: Platform>() -> Result<()> {
    let sandbox = start::<P>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    let [a] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").run_on(&sandbox, &[&a]).await?;
    let [b] = sandbox.launch_in_service(GROUP).await?;

    // Muster hears of A alone, and B is the only place for its work to go.
    idle(&sandbox).await?;
    sandbox.aws.events().drop_all();
    sandbox.aws.terminate([&a, &b])?;
    sandbox.aws.events().replay(&sandbox.aws.events().find(a.id(), EventKind::Hook(Terminate)).context("no event")?);
    released_empty(&sandbox, &a).await?;
    released_empty(&sandbox, &b).await?;

    sandbox.aws.events().resume();
    let [c] = sandbox.launch_in_service(GROUP).await?;
    sandbox.eventually("C has the work", async || Ok(web.runs_on(&c))).await?;
    assert!(web.was_told_to_stop(&a) && !web.has_started_on(&b));
    Ok(())
}

pub async fn a_spot_warning_empties_its_node_with_no_hook_and_no_schedule<P: Platform>() -> Result<()> {
    let sandbox = start::<P>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    let [warned] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").run_on(&sandbox, &[&warned]).await?;
    let [other] = sandbox.launch_in_service(GROUP).await?;

    sandbox.aws.events().warn_of_interruption(warned.id(), Duration::ZERO);
    let member = sandbox.await_phase(&warned, Phase::Drained).await?;
    assert!(warned.is_in_service() && warned.host().tasks().is_empty() && web.was_told_to_stop(&warned));
    assert!(member.history.iter().any(|step| step.cause == Cause::Interrupted));
    sandbox.eventually("the work has moved", async || Ok(web.runs_on(&other))).await
}

pub async fn the_schedule_makes_up_for_lost_events<P: Platform>() -> Result<()> {
    let sandbox = start::<P>(Sandbox::builder().schedule(Duration::from_secs(3)), GroupSpec::pool(GROUP)).await?;
    sandbox.aws.events().drop_all();
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    released_empty(&sandbox, &instance).await?;
    assert!(web.was_told_to_stop(&instance));
    removed(&sandbox, &instance).await.map(drop)
}

pub async fn a_task_past_the_deadline_is_told_to_stop_given_its_grace_and_named<P: Platform>() -> Result<()> {
    let (deadline, grace) = (Duration::from_secs(3), Duration::from_secs(15));
    let hook = HookSpec::terminate().heartbeat_timeout(Duration::from_secs(12));
    let group = GroupSpec::pool(GROUP).tag("muster:drain-deadline", "3s").hook(hook);
    let sandbox = start::<P>(Sandbox::builder().setting("MUSTER_STOP_GRACE", "15s"), group).await?;
    let [instance] = sandbox.launch_in_service(GROUP).await?;
    let obedient = JobSpec::service("obedient").run_on(&sandbox, &[&instance]).await?;
    let stubborn = JobSpec::service("stubborn").lingering().run_on(&sandbox, &[&instance]).await?;

    sandbox.aws.terminate([&instance])?;
    let end = answered(&sandbox, &instance, Terminate, Verdict::Continue).await?;
    assert!(obedient.was_told_to_stop(&instance) && stubborn.was_told_to_stop(&instance));
    assert_eq!(end.tasks.iter().map(|task| &task.job).collect::<Vec<_>>(), ["stubborn"]);
    assert!(end.at >= instance.hook(Terminate).context("no hook")?.began + deadline + grace);

    let Some(RemainingTasks::Tasks(left)) = sandbox.member(instance.id())?.left else {
        bail!("nothing is named as left")
    };
    assert!(left.count == 1 && left.names[0].contains("stubborn"), "{left}");
    Ok(())
}
