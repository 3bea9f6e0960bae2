//! Servers whose group does not say that they are servers.

use anyhow::{Context, Result, ensure};
use muster_planner::{HookKind::Terminate, Phase, Wait};
use muster_sandbox::{ClusterOptions, GroupSpec, Sandbox, SandboxBuilder};
use serde_json::json;

use super::{A_DEPARTURE, GROUP, is_released};
use crate::expect::held;

async fn two_of_three_are_never_both_released(builder: SandboxBuilder) -> Result<()> {
    let sandbox = builder.cluster(ClusterOptions { servers: 3, consul: false, ..Default::default() }).start().await?;
    let servers = sandbox.aws.create_server_group(GroupSpec::adopted(GROUP))?;
    sandbox.aws.set_tag(GROUP, "muster:role", None)?;
    sandbox.aws.set_tag(GROUP, "muster:roles", Some("nomad-server"))?;
    sandbox.tick().await?;
    for server in &servers {
        sandbox.await_phase(server, Phase::InService).await?;
    }

    // The function's address is the first server's.
    let leaving = &servers[1..];
    sandbox.aws.terminate(leaving)?;
    let is_needed = |server| anyhow::Ok(matches!(sandbox.member(server)?.reason, Some(Wait::Quorum(_))));
    let is_settled = async || {
        let kept = leaving.iter().find(|server| !is_released(server));
        let is_one_gone = leaving.iter().any(|server| server.is_terminated());
        kept.map_or(Ok(true), |kept| is_needed(kept.id()).map(|is_needed| is_needed && is_one_gone))
    };
    sandbox.eventually_within(A_DEPARTURE, "one is gone, and the quorum needs the other", is_settled).await?;
    ensure!(!leaving.iter().all(is_released), "both were released\n{}", sandbox.report());
    sandbox.cli().ok(&["release", "--all", "--yes"]).await?;
    held(leaving.iter().find(|server| !is_released(server)).context("both were released")?, Terminate).await?;

    let write = async || sandbox.cluster.nomad().put("/v1/var/proof", json!({ "Items": { "a": "b" } })).await.map(Some);
    sandbox.eventually("Nomad takes a write", write).await.map(drop)
}

#[tokio::test]
async fn a_mistyped_role_key_costs_no_quorum_of_servers_named_by_instance_id() -> Result<()> {
    two_of_three_are_never_both_released(Sandbox::builder().servers_named_by_id()).await
}

#[tokio::test]
async fn a_mistyped_role_key_costs_no_quorum_of_servers_known_only_by_address() -> Result<()> {
    two_of_three_are_never_both_released(Sandbox::builder()).await
}
