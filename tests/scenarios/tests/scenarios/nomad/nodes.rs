//! What is read of a node besides its status: its address, who drained it, and when it came back.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{Json, http::StatusCode, response::IntoResponse};
use jiff::{SignedDuration, Timestamp};
use muster_nomad::Nomad;
use muster_planner::{FaultKind, Node, NodeStatus, Scope};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{Cluster, ClusterOptions};
use serde_json::{Value, json};

use super::{INSTANCE, NOMAD_ALONE, POLICY, UNKNOWN_NODE, drain_in, job, only_node, run};
use crate::connection::{Setup, StandIn, assert_fault};

/// The only node, which must be the same by either way of reading it.
async fn settled_node(cluster: &Cluster, nomad: &Nomad) -> Result<Node> {
    let agrees = async || {
        let listed = only_node(nomad).await?;
        Ok(nomad.nodes_by_id(&[listed.id.clone()].into()).await?.pop().filter(|read| *read == listed))
    };
    cluster.eventually("both reads agree", agrees).await
}

#[tokio::test]
async fn a_drain_on_shutdown_is_the_nodes_own_and_not_an_operators() -> Result<()> {
    let drains_itself = async |acls| {
        let cluster = Cluster::start_with(ClusterOptions { acls, ..NOMAD_ALONE }).await?;
        let host = cluster.add_client(INSTANCE)?;
        let path = host.directory().join("nomad.hcl");
        let draining = "leave_on_terminate = true\nclient {\n drain_on_shutdown { deadline = \"1h\" }";
        fs::write(&path, fs::read_to_string(&path)?.replace("client {", draining))?;
        host.run("setsid nomad agent -config nomad.hcl </dev/null >>nomad.log 2>&1 & echo $! >nomad.pid").await?;
        cluster.eventually("it has joined", async || cluster.has_joined(&host).await).await?;
        // Batch work keeps the drain open.
        run(&cluster, "work", "batch", "default").await?;
        let nomad = match acls {
            true => Setup::of(&cluster).with("NOMAD_TOKEN", &cluster.nomad_token(POLICY).await?).nomad()?,
            false => Setup::of(&cluster).nomad()?,
        };
        let node = settled_node(&cluster, &nomad).await?;
        assert_eq!((node.address, node.drained_itself), (Some(host.address().into()), false));

        host.run("kill $(cat nomad.pid)").await?;
        cluster.eventually("it drains", async || Ok(only_node(&nomad).await?.drain)).await?;
        host.power_off().await?;
        let authors = async || {
            settled_node(&cluster, &nomad).await.map(|node| (node.drained_itself, node.foreign_drain.is_some()))
        };
        assert_eq!(authors().await?, (true, false));
        nomad.uncordon(&node.id).await?;
        assert_eq!(authors().await?, (true, false));
        nomad.cordon(&node.id).await?;
        assert_eq!(authors().await?, (false, false));
        // Nor does the agent's drain hide a cordon from before it.
        let agents = json!({ "DrainSpec": { "Deadline": 0 }, "Meta": { "message": "shutting down" } });
        if !acls {
            cluster.nomad().post(&format!("/v1/node/{}/drain", node.id), agents).await?;
            assert_eq!(authors().await?, (false, false));
            nomad.uncordon(&node.id).await?;
        }

        // Without ACLs, Nomad does not record who asked.
        let message = if acls { "shutting down" } else { "new kernel" };
        let operators = json!({ "DrainSpec": { "Deadline": 0 }, "Meta": { "message": message } });
        cluster.nomad().post(&format!("/v1/node/{}/drain", node.id), operators).await?;
        assert_eq!(authors().await?, (false, true));
        anyhow::Ok(())
    };
    futures::try_join!(drains_itself(true), drains_itself(false)).map(drop)
}

#[tokio::test]
async fn a_return_from_down_or_disconnected_is_dated_and_a_first_registration_is_none() -> Result<()> {
    let returns_from = async |silence: &str, group: &str| {
        let cluster = Cluster::start_with(NOMAD_ALONE).await?;
        let host = cluster.start_client(INSTANCE).await?;
        cluster.run_job(&job("web", "service", "default").replace("task ", &format!("{group}\ntask "))).await?;
        cluster.eventually("it runs", async || Ok(!cluster.running_on("web").await?.is_empty())).await?;
        let nomad = Setup::of(&cluster).nomad()?;
        let id = only_node(&nomad).await?.id;
        nomad.cordon(&id).await?;
        assert_eq!(settled_node(&cluster, &nomad).await?.reconnected, None);

        host.nomad().freeze();
        let is_silent = async || Ok(cluster.node(INSTANCE).await?.context("no node")?["Status"] == silence);
        cluster.eventually(silence, is_silent).await?;
        assert_eq!(settled_node(&cluster, &nomad).await?.reconnected, None);

        // Nomad keeps whole seconds.
        let thawed = Timestamp::now() - SignedDuration::from_secs(1);
        host.nomad().thaw();
        cluster.eventually("it is back", async || Ok(only_node(&nomad).await?.status == NodeStatus::Ready)).await?;
        let reconnected = settled_node(&cluster, &nomad).await?.reconnected.context("no reconnection")?;
        assert!((thawed..=Timestamp::now()).contains(&reconnected), "{reconnected} after {thawed}");
        assert!(only_node(&Setup::of(&cluster).nomad()?).await?.reconnected >= Some(reconnected));

        let later = reconnected + SignedDuration::from_secs(2);
        cluster.eventually("a later change has a later date", async || Ok(Timestamp::now() > later)).await?;
        nomad.uncordon(&id).await?;
        nomad.cordon(&id).await?;
        assert_eq!(settled_node(&cluster, &nomad).await?.reconnected, Some(reconnected));
        anyhow::Ok(())
    };
    futures::try_join!(returns_from("down", ""), returns_from("disconnected", r#"disconnect { lost_after = "1h" }"#))
        .map(drop)
}

// A real agent has the attribute only on EC2.
#[tokio::test]
async fn a_node_that_another_host_takes_over_shows_its_new_instance_even_at_the_same_address() -> Result<()> {
    let index = Arc::new(AtomicU64::new(1));
    let served = index.clone();
    let server = StandIn::start(move |call, _| {
        let index = served.load(Ordering::Relaxed);
        let node = json!({
            "ID": "a", "Name": "web", "Status": "ready", "SchedulingEligibility": "eligible", "Drain": false,
            "Address": "172.17.0.1", "HTTPAddr": "172.17.0.1:4646", "ModifyIndex": index,
            "Attributes": { "unique.platform.aws.instance-id": format!("i-0000000{index}") },
        });
        Json(if call.uri.path() == "/v1/nodes" { json!([node]) } else { node }).into_response()
    })
    .await?;
    let nomad = server.as_nomad().nomad()?;
    assert_eq!(only_node(&nomad).await?.instance, Some("i-00000001".parse()?));
    index.store(2, Ordering::Relaxed);
    assert_eq!(only_node(&nomad).await?.instance, Some("i-00000002".parse()?));
    Ok(())
}

#[tokio::test]
async fn a_node_that_was_purged_is_dated_by_its_second_registration() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    cluster.start_client(INSTANCE).await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let node = only_node(&nomad).await?;
    let first = node.registered.context("no registration")?;
    // Nomad keeps whole seconds.
    cluster
        .eventually("a second has passed", async || Ok(Timestamp::now() > first + SignedDuration::from_secs(1)))
        .await?;

    nomad.remove(&node.id).await?;
    let second = async || Ok(nomad.nodes(None).await?.0.pop().and_then(|node| node.registered));
    assert!(cluster.eventually("it registers again", second).await? > first);
    Ok(())
}

// Before 1.11.2, Nomad wakes no blocked job if the call that cancels a drain also makes the node eligible.
#[tokio::test]
async fn a_restored_node_takes_the_work_that_was_waiting_for_room() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    cluster.start_client(INSTANCE).await?;
    // Batch work keeps the drain open.
    run(&cluster, "work", "batch", "default").await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let id = only_node(&nomad).await?.id;
    nomad.drain(&id, drain_in(3600, Scope::Work)).await?;
    cluster.run_job(&job("web", "service", "default")).await?;
    cluster.eventually("it is blocked", async || Ok(nomad.unplaced().await?)).await?;

    for node in [&id, &id, &UNKNOWN_NODE.into()] {
        nomad.uncordon(node).await?;
    }
    let node = only_node(&nomad).await?;
    assert_eq!((node.cordoned, node.drain), (false, None));
    cluster.eventually("the job runs", async || Ok(!cluster.running_on("web").await?.is_empty())).await
}

#[tokio::test]
async fn a_restore_wakes_jobs_by_the_call_that_every_version_heeds_and_yields_to_a_new_drain() -> Result<()> {
    let refusal = "can not set node's scheduling eligibility to eligible while it is draining";
    let server = StandIn::start(move |call, _| match call.uri.path() {
        "/v1/node/a/eligibility" => (StatusCode::INTERNAL_SERVER_ERROR, refusal).into_response(),
        _ => "{}".into_response(),
    })
    .await?;
    assert_fault(server.as_nomad().nomad()?.uncordon(&"a".into()).await, FaultKind::Unavailable, "another drain");
    let bodies = server.take_calls().into_iter().map(|call| serde_json::from_str::<Value>(&call.body));
    assert_eq!(
        bodies.collect::<Result<Vec<_>, _>>()?,
        [json!({ "DrainSpec": null, "MarkEligible": false }), json!({ "Eligibility": "eligible" })]
    );
    Ok(())
}
