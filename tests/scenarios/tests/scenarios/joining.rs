//! A launch continues only once its instance has joined.

use anyhow::Result;
use jiff::SignedDuration;
use muster_planner::{
    Failure, HookKind, Phase, Pool,
    Verdict::{Abandon, Continue},
    Wait,
};
use muster_sandbox::{GroupSpec, Launch, START_AGENTS, Sandbox, When};

use crate::expect::{answered, cleaned_up, held, phases, waiting};

const GROUP: &str = "workers";
const SOON: SignedDuration = SignedDuration::from_secs(3);

async fn with_pool(pool: Pool) -> Result<Sandbox> {
    let sandbox = Sandbox::builder().setting("MUSTER_REGISTRATION_GRACE", "1s").start().await?;
    sandbox.aws.table().put_pool(&pool)?;
    sandbox.aws.create_group(GroupSpec::pool(GROUP).without_replacement())?;
    Ok(sandbox)
}

fn pool(script: &str) -> Pool {
    Pool::new(GROUP.into(), script)
}

#[tokio::test]
async fn a_late_ssm_agent_is_awaited_and_bootstrapped_once() -> Result<()> {
    let sandbox = with_pool(pool(&format!("echo ran >>runs\n{START_AGENTS}"))).await?;
    let instance = sandbox.aws.launch_with(GROUP, Launch { ssm_agent: When::Told, ..Launch::default() })?;
    waiting(&sandbox, &instance, |wait| *wait == Wait::AgentOffline).await?;
    held(&instance, HookKind::Launch).await?;

    instance.register_ssm_agent();
    answered(&sandbox, &instance, HookKind::Launch, Continue).await?;
    assert_eq!(sandbox.cluster.node(instance.name()).await?.unwrap()["Status"], "ready");
    assert_eq!(sandbox.cluster.consul_member(instance.name()).await?.unwrap()["Status"], 1);
    assert_eq!(std::fs::read_to_string(instance.host().directory().join("runs"))?, "ran\n");
    assert_eq!(instance.commands(), 1);
    Ok(())
}

#[tokio::test]
async fn an_ssm_agent_that_never_comes_ends_in_abandon() -> Result<()> {
    let sandbox = with_pool(Pool { agent_timeout: SOON, ..pool(START_AGENTS) }).await?;
    let instance = sandbox.aws.launch_with(GROUP, Launch { ssm_agent: When::Told, ..Launch::default() })?;
    let end = answered(&sandbox, &instance, HookKind::Launch, Abandon).await?;
    assert!(end.at >= instance.hooks()[0].began + SOON);
    answered(&sandbox, &instance, HookKind::Terminate, Continue).await?;
    assert_eq!(cleaned_up(&sandbox, &instance).await?.failure, Some(Failure::AgentNeverCame));
    Ok(())
}

#[tokio::test]
async fn a_failed_script_ends_in_abandon_with_the_end_of_its_output() -> Result<()> {
    let sandbox = with_pool(pool("seq 100000; echo 'no such package' >&2; exit 3")).await?;
    let instance = sandbox.aws.launch(GROUP)?;
    answered(&sandbox, &instance, HookKind::Launch, Abandon).await?;
    let Some(Failure::ScriptFailed(report)) = sandbox.member(instance.id())?.failure else { panic!("no report") };
    assert_eq!(report.ending, "exit status 3");
    assert!(report.output.trim_end().ends_with("100000\nno such package"), "{}", report.output);
    Ok(())
}

#[tokio::test]
async fn a_script_that_hangs_ends_in_abandon_with_what_it_had_said() -> Result<()> {
    let sandbox = with_pool(Pool { script_timeout: SOON, ..pool("echo downloading; sleep 600") }).await?;
    let instance = sandbox.aws.launch(GROUP)?;
    answered(&sandbox, &instance, HookKind::Launch, Abandon).await?;
    let Some(Failure::ScriptFailed(report)) = sandbox.member(instance.id())?.failure else { panic!("no report") };
    assert_eq!((report.ending.as_str(), report.output.trim()), ("timed out after 3s", "downloading"));
    Ok(())
}

#[tokio::test]
async fn instances_whose_agents_are_online_together_share_a_command() -> Result<()> {
    let sandbox = with_pool(Pool { join_timeout: SOON, ..pool("true") }).await?;
    sandbox.aws.events().hold();
    let instances = sandbox.aws.scale(GROUP, 3)?;
    sandbox.aws.events().resume();
    for instance in &instances {
        answered(&sandbox, instance, HookKind::Launch, Abandon).await?;
        assert_eq!(sandbox.member(instance.id())?.failure, Some(Failure::NeverJoined(Wait::NodeMissing)));
    }
    assert_eq!(sandbox.aws.calls_to("SendCommand").len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_adopted_launch_is_gated_on_both_nomad_and_consul_and_gets_no_command() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP))?;
    let instance = sandbox.aws.launch_with(GROUP, Launch { user_data: When::Told, ..Launch::default() })?;
    waiting(&sandbox, &instance, |wait| *wait == Wait::NodeMissing).await?;

    instance.host().nomad().start()?;
    waiting(&sandbox, &instance, |wait| *wait == Wait::AgentNotAlive).await?;
    held(&instance, HookKind::Launch).await?;

    instance.host().consul().start()?;
    answered(&sandbox, &instance, HookKind::Launch, Continue).await?;
    assert_eq!(phases(&sandbox.member(instance.id())?), [Phase::Joining, Phase::InService]);
    assert!(sandbox.aws.calls().iter().all(|call| call.service != muster_sandbox::Service::Ssm));
    Ok(())
}

#[tokio::test]
async fn an_adopted_launch_is_abandoned_only_once_a_read_shows_that_it_failed() -> Result<()> {
    let sandbox =
        Sandbox::builder().setting("MUSTER_JOIN_TIMEOUT", "1s").setting("NOMAD_REGION", "nowhere").start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP).without_replacement())?;
    let instance = sandbox.aws.launch_with(GROUP, Launch { user_data: When::Told, ..Launch::default() })?;
    waiting(&sandbox, &instance, |wait| matches!(wait, Wait::Unreadable(_))).await?;
    held(&instance, HookKind::Launch).await?;

    sandbox.lifecycle.configure("NOMAD_REGION", None);
    answered(&sandbox, &instance, HookKind::Launch, Abandon).await?;
    assert_eq!(sandbox.member(instance.id())?.failure, Some(Failure::NeverJoined(Wait::NodeMissing)));
    Ok(())
}

#[tokio::test]
async fn an_instance_that_ec2_does_not_show_yet_joins_like_any_other() -> Result<()> {
    let sandbox = with_pool(pool(START_AGENTS)).await?;
    let hidden = sandbox.aws.launch_with(GROUP, Launch { shown_by_ec2: When::Told, ..Launch::default() })?;
    let shown = sandbox.aws.launch(GROUP)?;
    for instance in [&hidden, &shown] {
        answered(&sandbox, instance, HookKind::Launch, Continue).await?;
    }
    waiting(&sandbox, &hidden, |wait| *wait == Wait::NotDescribed).await?;

    // The same read of EC2 says that one is gone, and nothing of the other.
    shown.crash().await?;
    cleaned_up(&sandbox, &shown).await?;
    assert_eq!(sandbox.member(hidden.id())?.phase, Phase::InService);
    assert!(sandbox.cluster.has_joined(hidden.host()).await?);

    hidden.show_in_ec2();
    sandbox.eventually("its host is on record", async || Ok(sandbox.member(hidden.id())?.host)).await.map(drop)
}
