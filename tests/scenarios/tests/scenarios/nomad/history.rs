//! Nodes with a long history. Nomad lists each ended allocation, with its whole job, until it is collected.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::{Json, http::StatusCode, response::IntoResponse};
use jiff::Timestamp;
use muster_planner::{FaultKind, Gate, Scope};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::Cluster;
use serde_json::{Value, json};

use super::{INSTANCE, NOMAD_ALONE, drain_in, job, jobs_on, only_node, run};
use crate::connection::{Setup, StandIn, assert_fault};

/// More than any answer that is held whole may have.
const HUGE: usize = 65 << 20;

fn allocation(id: &str, status: &str, index: u64) -> Value {
    json!({
        "ID": id, "Namespace": "default", "JobID": id, "Name": format!("{id}.main[0]"), "DesiredStatus": "run",
        "ClientStatus": status, "ModifyIndex": index,
    })
}

#[tokio::test]
async fn a_node_whose_allocations_are_too_large_to_hold_is_read_and_drained() -> Result<()> {
    const ENDED: usize = 110;
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    let host = cluster.start_client(INSTANCE).await?;
    futures::try_join!(run(&cluster, "web", "service", "default"), run(&cluster, "logs", "system", "default"))?;
    let nomad = Setup::of(&cluster).nomad()?;
    let id = only_node(&nomad).await?.id;

    // Stopped before the client sees them, so that none has to start.
    let mut bulky = cluster.nomad().get("/v1/job/web").await?;
    let group = &mut bulky["TaskGroups"][0];
    group["Count"] = json!(ENDED);
    group["Tasks"][0]["Resources"] = json!({ "CPU": 1, "MemoryMB": 10 });
    group["Tasks"][0]["LogConfig"] = json!({ "MaxFiles": 1, "MaxFileSizeMB": 1 });
    group["EphemeralDisk"]["SizeMB"] = json!(10);
    group["Tasks"][0]["Templates"] = json!([{ "DestPath": "local/a", "EmbeddedTmpl": "x".repeat(HUGE / ENDED) }]);
    (bulky["ID"], bulky["Name"]) = (json!("bulky"), json!("bulky"));
    host.nomad().freeze();
    cluster.nomad().post("/v1/jobs", json!({ "Job": bulky })).await?;
    let count = async |field: &str, value: &str| {
        anyhow::Ok(cluster.allocations("bulky").await?.iter().filter(|one| one[field] == value).count())
    };
    cluster.eventually("all are placed", async || Ok(count("DesiredStatus", "run").await? == ENDED)).await?;
    cluster.nomad().delete("/v1/job/bulky").await?;
    cluster.eventually("all are stopped", async || Ok(count("DesiredStatus", "stop").await? == ENDED)).await?;
    host.nomad().thaw();
    cluster.eventually("all have ended", async || Ok(count("ClientStatus", "complete").await? == ENDED)).await?;

    assert_eq!(jobs_on(&nomad, &id).await?, ["default/logs system", "default/web"]);
    let gate = Gate { system_jobs: ["bulky".into()].into(), ..Gate::default() };
    assert_eq!(nomad.unhealthy(&id, &gate).await?, ["job bulky"]);
    cluster.run_job(&job("late", "batch", "default")).await?;
    cluster.eventually("new work shows", async || Ok(jobs_on(&nomad, &id).await?.len() == 3)).await?;
    nomad.drain(&id, drain_in(-1, Scope::Work)).await?;
    cluster.eventually("the work has ended", async || Ok(jobs_on(&nomad, &id).await? == ["default/logs system"])).await
}

#[tokio::test]
async fn a_long_list_is_read_again_only_when_the_allocations_that_run_do_not_explain_a_change() -> Result<()> {
    // The allocations that matter, and whether the list's body may be read.
    let state = Arc::new(Mutex::new((Vec::<Value>::new(), true)));
    let served = state.clone();
    let server = StandIn::start(move |call, _| {
        let (known, is_readable) = served.lock().unwrap().clone();
        let index = known.iter().filter_map(|one| one["ModifyIndex"].as_u64()).max().unwrap_or(1);
        if let Some(id) = call.uri.path().strip_prefix("/v1/allocation/") {
            return match known.into_iter().find(|one| one["ID"] == id) {
                Some(found) => Json(found).into_response(),
                None => (StatusCode::NOT_FOUND, "alloc not found").into_response(),
            };
        }
        let all = (0..500).map(|_| allocation("old", "complete", 1)).chain(known).collect::<Value>();
        let body = if is_readable { all.to_string() } else { "not to be read".into() };
        match call.uri.path() {
            "/v1/node/a/allocations" => ([("x-nomad-index", index.to_string())], body).into_response(),
            _ => (StatusCode::BAD_REQUEST, "ACL support disabled").into_response(),
        }
    })
    .await?;
    let nomad = server.as_nomad().nomad()?;
    let jobs = async |allocations: &[(&str, &str, u64)], is_readable| {
        let allocations = allocations.iter().map(|(id, status, index)| allocation(id, status, *index));
        *state.lock().unwrap() = (allocations.collect(), is_readable);
        anyhow::Ok(jobs_on(&nomad, &"a".into()).await?.join(" ").replace("default/", ""))
    };

    assert_eq!(jobs(&[("a", "running", 2), ("b", "running", 3)], true).await?, "a b");
    assert_eq!(jobs(&[("a", "running", 2), ("b", "running", 3)], false).await?, "a b");
    assert_eq!(jobs(&[("a", "complete", 4), ("b", "running", 3)], false).await?, "b");
    assert_eq!(jobs(&[("a", "complete", 4), ("b", "running", 3), ("c", "pending", 5)], true).await?, "b c");
    // A later change hides the arrival of `d`, so the end of all known work must not be taken for an empty node.
    assert_eq!(jobs(&[("b", "complete", 7), ("c", "complete", 8), ("d", "running", 6)], true).await?, "d");
    assert_eq!(jobs(&[("d", "complete", 9)], true).await?, "");
    assert_eq!(jobs(&[("d", "complete", 9)], false).await?, "");
    Ok(())
}

#[tokio::test]
async fn an_old_servers_list_of_every_evaluation_may_have_any_size() -> Result<()> {
    let server = StandIn::start(|call, _| {
        if call.uri.path() != "/v1/evaluations" {
            return (StatusCode::BAD_REQUEST, "ACL support disabled").into_response();
        }
        let ended = json!({ "Status": "complete", "CreateTime": 2, "StatusDescription": "x".repeat(HUGE / 1000) });
        format!(r#"[{}{{"Status":"blocked","CreateTime":1}}]"#, format!("{ended},").repeat(1000)).into_response()
    })
    .await?;
    assert_eq!(server.as_nomad().nomad()?.unplaced().await?, Some(Timestamp::constant(0, 1)));
    Ok(())
}

#[tokio::test]
async fn a_list_that_is_cut_short_is_a_fault_and_never_a_shorter_list() -> Result<()> {
    let ended = allocation("a", "complete", 1);
    for body in [String::new(), "[".into(), format!("[{ended}"), format!("[{ended},"), "null".into()] {
        let server = StandIn::start(move |_, _| body.clone().into_response()).await?;
        let tasks = server.as_nomad().nomad()?.tasks(&"a".into(), None).await;
        assert_fault(tasks, FaultKind::Invalid, "node/a/allocations: the answer is not the JSON expected");
    }
    Ok(())
}
