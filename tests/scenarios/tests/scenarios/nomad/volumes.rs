//! CSI volumes. No plugin runs in the sandbox, so their claims come from a stand-in.

use std::time::{Duration, Instant};

use anyhow::Result;
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{FaultKind, Task};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{Cluster, ClusterOptions};
use serde_json::{Value, json};

use super::{NOMAD_ALONE, POLICY, job};
use crate::connection::{Call, StandIn, assert_fault};

fn allocation(id: &str, group: &str, status: &str, age_seconds: i64) -> Value {
    let volume = |kind, source, per_alloc| json!({ "Type": kind, "Source": source, "PerAlloc": per_alloc });
    let changed = Timestamp::now() - SignedDuration::from_secs(age_seconds);
    json!({
        "ID": id, "Namespace": "payments", "Name": format!("db.{group}[2]"), "TaskGroup": group,
        "DesiredStatus": "stop", "ClientStatus": status, "ModifyTime": changed.as_nanosecond(),
        "Job": { "Type": "service", "TaskGroups": [
            { "Name": "own", "Volumes": { "a": volume("csi", "data", true), "b": volume("host", "logs", false) } },
            { "Name": "shared", "Volumes": { "a": volume("csi", "assets", false) } },
            { "Name": "plain", "Volumes": null },
        ] },
    })
}

/// A Nomad without ACLs, with one node.
async fn nomad_with(
    allocations: Value,
    volume: impl Fn(&Call, usize) -> Response + Clone + Send + Sync + 'static,
) -> Result<StandIn> {
    StandIn::start(move |call, earlier| match call.uri.path() {
        "/v1/node/a/allocations" => ([("x-nomad-index", "7")], Json(allocations.clone())).into_response(),
        "/v1/acl/token/self" => (StatusCode::BAD_REQUEST, "ACL support disabled").into_response(),
        _ => volume(call, earlier),
    })
    .await
}

async fn names(server: &StandIn) -> Result<Vec<String>> {
    Ok(server.as_nomad().nomad()?.tasks(&"a".into(), None).await?.0.into_iter().map(|task| task.name).collect())
}

#[tokio::test]
async fn a_volume_is_listed_while_an_ended_allocation_of_this_node_holds_it() -> Result<()> {
    let ended = |id, group| allocation(id, group, "complete", 3600);
    let volume = |call: &Call, _| match call.uri.to_string().as_str() {
        "/v1/volume/csi/data[2]?namespace=payments" => {
            Json(json!({ "ReadAllocs": null, "WriteAllocs": { "writer": null } })).into_response()
        }
        "/v1/volume/csi/assets?namespace=payments" => {
            Json(json!({ "ReadAllocs": { "reader": null, "twin": null }, "WriteAllocs": {} })).into_response()
        }
        _ => StatusCode::BAD_REQUEST.into_response(),
    };
    let holders = json!([ended("writer", "own"), ended("reader", "shared"), ended("twin", "shared")]);
    assert_eq!(
        names(&nomad_with(holders, volume).await?).await?,
        ["volume payments/assets", "volume payments/data[2]"]
    );
    let former = json!([ended("moved", "own"), ended("gone", "shared")]);
    assert_eq!(names(&nomad_with(former, volume).await?).await?, [""; 0]);

    let server = nomad_with(json!([ended("x", "plain"), allocation("writer", "own", "running", 0)]), volume).await?;
    assert_eq!(names(&server).await?, ["payments/db.own[2] (writer)"]);
    assert!(!server.take_calls().iter().any(|call| call.uri.path().contains("volume")));
    Ok(())
}

#[tokio::test]
async fn a_watch_polls_while_a_volume_is_held_and_blocks_again_afterwards() -> Result<()> {
    // A first read takes six calls: it is made twice, around the proof of the token's rights.
    let server = nomad_with(json!([allocation("writer", "own", "complete", 0)]), |_, earlier| match earlier {
        ..6 => Json(json!({ "WriteAllocs": { "writer": null } })).into_response(),
        _ => Json(json!({ "WriteAllocs": {} })).into_response(),
    })
    .await?;
    let (nomad, node) = (server.as_nomad().nomad()?, "a".into());
    let (tasks, cursor) = nomad.tasks(&node, None).await?;
    assert_eq!(
        tasks,
        [Task {
            name: "volume payments/data[2]".into(),
            system: false,
            stays_put: true,
            stopping: true,
            needs_prompting: false
        }]
    );

    let began = Instant::now();
    let (tasks, cursor) = nomad.tasks(&node, Some(cursor)).await?;
    assert!(tasks.is_empty() && began.elapsed() >= Duration::from_millis(500), "{tasks:?}");
    assert!(!server.take_calls().iter().any(|call| call.uri.to_string().contains("index=")));
    nomad.tasks(&node, Some(cursor)).await?;
    assert!(server.take_calls()[0].uri.to_string().contains("index=7"));
    Ok(())
}

#[tokio::test]
async fn a_volume_that_cannot_be_read_is_never_taken_for_free_at_once() -> Result<()> {
    let answering = async |status, text: &'static str, age| {
        nomad_with(json!([allocation("a", "shared", "failed", age)]), move |_, _| (status, text).into_response()).await
    };
    let denied = async |age| names(&answering(StatusCode::FORBIDDEN, "Permission denied", age).await?).await;
    assert_eq!(denied(5).await?, ["volume payments/assets (perhaps; give NOMAD_TOKEN csi-read-volume to know)"]);
    assert_eq!(denied(61).await?, [""; 0]);
    assert_eq!(names(&answering(StatusCode::NOT_FOUND, "volume not found", 0).await?).await?, [""; 0]);

    let broken = answering(StatusCode::INTERNAL_SERVER_ERROR, "No cluster leader", 3600).await?;
    assert_fault(
        broken.as_nomad().nomad()?.tasks(&"a".into(), None).await,
        FaultKind::Unavailable,
        "volume/csi/assets",
    );
    Ok(())
}

#[tokio::test]
async fn a_real_server_agrees_with_the_stand_in_and_lets_the_usual_policy_read_volumes() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..NOMAD_ALONE }).await?;
    let volume = r#"volume "a" {
      type            = "csi"
      source          = "data"
      per_alloc       = true
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    task "#;
    cluster.run_job(&job("db", "service", "default").replace("task ", volume)).await?;
    let api = cluster.nomad().with_token(&cluster.nomad_token(POLICY).await?);

    let (real, imitated) = (api.get("/v1/job/db").await?, allocation("a", "own", "complete", 0)["Job"].take());
    for field in ["Type", "Source", "PerAlloc"] {
        assert_eq!(real["TaskGroups"][0]["Volumes"]["a"][field], imitated["TaskGroups"][0]["Volumes"]["a"][field]);
    }
    let refusal = api.get("/v1/volume/csi/data[2]?namespace=default").await.unwrap_err().to_string();
    assert!(refusal.contains("volume not found"), "{refusal}");
    Ok(())
}
