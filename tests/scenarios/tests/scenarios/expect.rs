//! What many scenarios expect, judged by the sandbox's truth and not by Muster's records.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_planner::{HookKind, Member, Phase, Verdict, Wait};
use muster_sandbox::{HookEnd, HookRun, Instance, Sandbox, throughout};

/// Long enough for many plans, so that a step which is going to be taken too soon is taken.
pub const A_WHILE: Duration = Duration::from_secs(3);

/// Waits for a hook to end, which it must do by this answer.
pub async fn answered<C>(
    sandbox: &Sandbox<C>,
    instance: &Instance,
    kind: HookKind,
    verdict: Verdict,
) -> Result<HookEnd> {
    let what = format!("the {kind:?} hook of {} has ended", instance.id());
    let end = sandbox.eventually(&what, async || Ok(instance.hook_end(kind))).await?;
    ensure!(end.answer() == Some(verdict), "expected {verdict}, not {end:?}\n{}", sandbox.report());
    Ok(end)
}

/// Waits for the terminate hook's answer, which must come with no task left.
pub async fn released_empty<C>(sandbox: &Sandbox<C>, instance: &Instance) -> Result<HookEnd> {
    let end = answered(sandbox, instance, HookKind::Terminate, Verdict::Continue).await?;
    ensure!(end.tasks.is_empty(), "released while {:?} ran\n{}", end.tasks, sandbox.report());
    Ok(end)
}

/// Checks that a hook holds the instance for [`A_WHILE`].
pub async fn held(instance: &Instance, kind: HookKind) -> Result<()> {
    let is_pending = async || Ok(instance.hook(kind).is_some_and(|hook| hook.is_pending()));
    throughout(A_WHILE, &format!("the {kind:?} hook holds {}", instance.id()), is_pending).await
}

/// Waits until the terminate hook has been pending for longer than it could be without heartbeats.
pub async fn outlives_its_timeout<C>(sandbox: &Sandbox<C>, instance: &Instance, timeout: Duration) -> Result<()> {
    let is_old = |hook: &HookRun| hook.heartbeats.iter().any(|beat| *beat > hook.began + timeout);
    let outcome = async || Ok(instance.hook(HookKind::Terminate).filter(|hook| is_old(hook) || !hook.is_pending()));
    let hook = sandbox.eventually("its hook has outlived its timeout", outcome).await?;
    ensure!(hook.is_pending(), "the hook has ended: {:?}\n{}", hook.end, sandbox.report());
    Ok(())
}

/// Waits until the record gives a reason that `fits`.
pub async fn waiting<C>(sandbox: &Sandbox<C>, instance: &Instance, fits: impl Fn(&Wait) -> bool) -> Result<Member> {
    let record = async || Ok(Some(sandbox.member(instance.id())?).filter(|one| one.reason.as_ref().is_some_and(&fits)));
    sandbox.eventually(&format!("{} waits for the right reason", instance.id()), record).await
}

/// Waits until Auto Scaling has the instance in this state.
pub async fn in_state<C>(sandbox: &Sandbox<C>, instance: &Instance, state: &str) -> Result<()> {
    sandbox
        .eventually(&format!("{} is {state}", instance.id()), async || Ok(instance.lifecycle_state() == Some(state)))
        .await
}

/// Waits until the record is finished, by when neither Nomad nor Consul may know the instance.
pub async fn cleaned_up(sandbox: &Sandbox, instance: &Instance) -> Result<Member> {
    let member = sandbox.await_phase(instance, Phase::CleanedUp).await?;
    ensure!(instance.is_terminated(), "{instance:?} was cleaned up alive");
    ensure!(sandbox.cluster.node(instance.name()).await?.is_none(), "Nomad still knows {}", instance.id());
    ensure!(sandbox.cluster.consul_member(instance.name()).await?.is_none(), "Consul still knows {}", instance.id());
    Ok(member)
}

/// Waits until no invocation runs.
pub async fn idle<C>(sandbox: &Sandbox<C>) -> Result<()> {
    sandbox.eventually("the function is idle", async || Ok(sandbox.lifecycle.is_idle())).await
}

/// The phases that a record has been through.
pub fn phases(member: &Member) -> Vec<Phase> {
    member.history.iter().map(|transition| transition.phase).collect()
}

/// Checks that a custom resource answered FAILED, with these words in its reason.
#[track_caller]
pub fn failed(result: Result<serde_json::Value>, words: &str) {
    let fits = result
        .as_ref()
        .is_err_and(|error| error.to_string().starts_with("FAILED") && error.to_string().contains(words));
    assert!(fits, "expected FAILED with {words:?}, but got {result:?}");
}
