//! What a read of every job costs in a large cluster, and that a drain does not pay for it.

use anyhow::Result;
use axum::{Json, http::StatusCode, response::IntoResponse};
use muster_planner::workload::WorkloadScope;
use muster_reconciler::ports::orchestrator::WorkControl;
use serde_json::{Value, json};

use crate::connection::StandIn;

/// Each job has one copy, and a volume of its own name. `job-0` runs on the node `leaving`. The volume `job-1` cannot be read.
async fn nomad_with(jobs: usize) -> Result<StandIn> {
    let allocation = |number: usize| {
        json!({
            "ID": number.to_string(), "Name": "job.main[0]", "Namespace": "default", "JobID": format!("job-{number}"),
            "JobVersion": 0, "TaskGroup": "main", "NodeID": if number == 0 { "leaving" } else { "staying" },
            "DesiredStatus": "run", "ClientStatus": "running", "CreateTime": 0, "ModifyTime": 0,
        })
    };
    StandIn::start(move |call, _| match Vec::from_iter(call.uri.path().split('/').skip(2))[..] {
        ["acl", ..] => (StatusCode::BAD_REQUEST, "ACL support disabled").into_response(),
        ["allocations"] => Json(Value::from_iter((0..jobs).map(allocation))).into_response(),
        ["job", name] => {
            let group = json!({ "Name": "main", "Count": 1, "Volumes": { "a": { "Type": "csi", "Source": name } } });
            Json(json!({ "Type": "service", "Version": 0, "JobModifyIndex": 1, "TaskGroups": [group] })).into_response()
        }
        ["volume", "csi", "job-1"] => (StatusCode::INTERNAL_SERVER_ERROR, "broken").into_response(),
        ["volume", ..] => Json(json!({ "PluginID": "ebs" })).into_response(),
        _ => Json(json!([])).into_response(),
    })
    .await
}

fn scope() -> WorkloadScope {
    WorkloadScope { nodes: ["leaving".into()].into(), everything: true, ..WorkloadScope::default() }
}

fn take_reads(server: &StandIn, prefix: &str) -> Vec<String> {
    let calls = server.take_calls();
    let mut names =
        Vec::from_iter(calls.iter().filter_map(|call| Some(call.uri.path().strip_prefix(prefix)?.to_owned())));
    names.sort();
    names.dedup();
    names
}

#[tokio::test]
async fn only_a_leaving_nodes_volumes_are_read_each_time_or_can_fail_the_read() -> Result<()> {
    let server = nomad_with(3).await?;
    let nomad = server.as_nomad().nomad()?;
    nomad.workload(&scope()).await?;
    assert_eq!(take_reads(&server, "/v1/volume/csi/"), ["job-0", "job-1", "job-2"]);
    nomad.workload(&scope()).await?;
    assert_eq!(take_reads(&server, "/v1/volume/csi/"), ["job-0", "job-1"]);

    let both = WorkloadScope { nodes: ["leaving".into(), "staying".into()].into(), ..scope() };
    assert!(nomad.workload(&both).await.is_err());
    Ok(())
}

#[tokio::test]
async fn jobs_that_do_not_fit_in_memory_are_left_out_but_for_a_leaving_nodes() -> Result<()> {
    let server = nomad_with(300).await?;
    let workload = server.as_nomad().nomad()?.with_memory_limit(26).workload(&scope()).await?;
    assert_eq!((take_reads(&server, "/v1/job/"), workload.on(&"leaving".into()).count()), (vec!["job-0".into()], 1));
    Ok(())
}
