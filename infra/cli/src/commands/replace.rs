//! `muster replace`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use muster_planner::{DisruptionReason, HookKind, InstanceId, Notice, OperatorCommand, Phase};
use muster_reconciler::ports::{Scaling, Store};

use crate::{console::Consent, session::Session};

#[derive(clap::Args)]
pub struct Args {
    /// The instance's id
    instance: InstanceId,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(session: &Session, Args { instance, consent }: Args) -> Result<()> {
    let (member, table) = (session.member(&instance).await?, session.table().await?);
    let (group, phase) = (&member.group, member.phase);
    ensure!(
        matches!(phase, Phase::InService | Phase::Updating),
        "{instance} is {phase}; only an instance in service can be replaced"
    );
    let hooks = session.scaling().await?.hooks(group).await?;
    ensure!(
        member.managed && hooks.iter().any(|hook| hook.name.is_ours() && hook.kind == HookKind::Terminate),
        "Muster could not drain {instance}, since it does not hold the terminations of {group}; run `muster adopt`"
    );
    if table.paused().await?.is_some() {
        session.console.warn("Muster is paused, so this waits for `muster resume`");
    }
    let listed = session.group(group).await?.group;
    if listed.disruption_budget() == 0 {
        session.console.warn(&format!("this waits while the muster:disruption-budget of {group} is 0"));
    }
    if let Some(window) = listed.capacity.closed_window(Timestamp::now()) {
        session.console.warn(&format!("this waits for the disruption window of {group}: {window}"));
    }
    let plan = [
        format!("have {group} terminate {instance} and launch another, with its desired capacity kept"),
        format!("cordon {instance} and hold it until the new instance is in service"),
        format!("drain {instance}, and release it"),
    ];
    let work = async || {
        session.sign(OperatorCommand::Replace, [instance.clone()]).await;
        table
            .add_notice(&Notice::Advised {
                instance: instance.clone(),
                at: Timestamp::now(),
                risk: DisruptionReason::Operator,
            })
            .await?;
        table.bump().await?;
        session.wake().await;
        session.console.progress(&format!("Follow it with `muster status --watch` or `muster explain {instance}`."));
        Ok(())
    };
    session.console.carry_out(&plan, consent, work).await
}
