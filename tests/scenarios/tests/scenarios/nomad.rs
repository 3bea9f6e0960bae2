//! The Nomad client against real agents, and against a stand-in for what they cannot be made to do.

mod disks;
mod history;
mod nodes;
mod poststop;
mod servers;
mod volumes;
mod whole_workload;

use std::{
    num::NonZeroU32,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{Json, http::StatusCode, response::IntoResponse};
use futures::future::{select_all, try_join_all};
use jiff::{SignedDuration, Timestamp};
use muster_nomad::Nomad;
use muster_planner::{Drain, FaultKind, Node, NodeId, NodeStatus, Scope, Task};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{Cluster, ClusterOptions, PATIENCE, Tls};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::connection::{Setup, StandIn, assert_fault};
pub use crate::policies::NOMAD as POLICY;

pub const NOMAD_ALONE: ClusterOptions = ClusterOptions { servers: 1, consul: false, acls: false, tls: Tls::Off };
const INSTANCE: &str = "i-0123456789abcdef0";
const UNKNOWN_NODE: &str = "00000000-0000-4000-8000-000000000000";

/// A job whose one task runs until it is stopped.
pub fn job(name: &str, kind: &str, namespace: &str) -> String {
    format!(
        r#"
job "{name}" {{
  type      = "{kind}"
  namespace = "{namespace}"
  group "main" {{
    task "sleep" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sleep"
        args    = ["600"]
      }}
    }}
  }}
}}"#
    )
}

async fn run(cluster: &Cluster, name: &str, kind: &str, namespace: &str) -> Result<()> {
    cluster.run_job(&job(name, kind, namespace)).await?;
    cluster.eventually(&format!("{name} runs"), async || Ok(!cluster.running_on(name).await?.is_empty())).await
}

async fn only_node(nomad: &Nomad) -> Result<Node> {
    nomad.nodes(None).await?.0.pop().context("there is no node")
}

/// The job of each task on a node, sorted, with a mark on those that are system tasks or stopping.
async fn jobs_on(nomad: &Nomad, node: &NodeId) -> Result<Vec<String>> {
    let (tasks, _) = nomad.tasks(node, None).await?;
    let describe = |task: &Task| {
        let job = task.name.split('.').next().unwrap_or_default();
        format!("{job}{}{}", if task.system { " system" } else { "" }, if task.stopping { " stopping" } else { "" })
    };
    let mut jobs: Vec<_> = tasks.iter().map(describe).collect();
    jobs.sort();
    Ok(jobs)
}

fn drain_in(seconds: i64, scope: Scope) -> Drain {
    Drain { deadline: Timestamp::now() + SignedDuration::from_secs(seconds), scope }
}

#[tokio::test]
async fn nodes_are_paged_watched_cordoned_and_removed() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    let (host, _, _) =
        futures::try_join!(cluster.start_client(INSTANCE), cluster.start_client("web"), cluster.start_client("web"))?;
    let nomad = Setup::of(&cluster).nomad()?.with_page_size(NonZeroU32::MIN);

    let (nodes, cursor) = nomad.nodes(None).await?;
    assert_eq!(nodes.len(), 3);
    assert!(nodes.iter().all(|node| node.status == NodeStatus::Ready && !node.cordoned && node.drain.is_none()));
    let named: Vec<_> = nodes.iter().filter(|node| node.instance.is_some()).collect();
    assert_eq!((named.len(), &named[0].instance), (1, &Some(INSTANCE.parse()?)));
    let id = &named[0].id;

    // The last node is not on the page that is watched.
    let watch_for_cordon = async {
        let mut cursor = cursor;
        loop {
            let (nodes, next) = nomad.nodes(Some(cursor)).await?;
            assert_ne!(next, cursor, "the watch ended without a change");
            if nodes[2].cordoned {
                return Ok(nodes.iter().filter(|node| node.cordoned).count());
            }
            cursor = next;
        }
    };
    assert_eq!(futures::try_join!(watch_for_cordon, nomad.cordon(&nodes[2].id))?.0, 1);
    nomad.cordon(&nodes[2].id).await?;

    host.power_off().await?;
    for node in [id, id, &UNKNOWN_NODE.into()] {
        nomad.remove(node).await?;
        nomad.cordon(node).await?;
        nomad.drain(node, drain_in(60, Scope::Work)).await?;
        assert_eq!(nomad.tasks(node, None).await?.0, []);
    }
    assert_eq!(nomad.nodes(None).await?.0.iter().map(|node| &node.name).collect::<Vec<_>>(), ["web", "web"]);

    let abroad = Setup::of(&cluster).with("NOMAD_REGION", "mars").nomad()?;
    assert_fault(abroad.nodes(None).await, FaultKind::Unavailable, "check NOMAD_REGION");
    Ok(())
}

#[tokio::test]
async fn a_drain_shows_as_it_was_sent_and_stops_what_its_scope_says() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    let host = cluster.start_client(INSTANCE).await?;
    let kinds = ["batch", "service", "sysbatch", "system"];
    try_join_all(kinds.map(|kind| run(&cluster, kind, kind, "default"))).await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let id = only_node(&nomad).await?.id;
    let jobs = async || jobs_on(&nomad, &id).await;
    assert_eq!(jobs().await?, ["default/batch", "default/service", "default/sysbatch", "default/system system"]);
    let allocation = cluster.allocations("service").await?[0]["ID"].as_str().context("no id")?[..8].to_owned();
    let name = format!("default/service.main[0] ({allocation})");
    assert!(nomad.tasks(&id, None).await?.0.iter().any(|task| task.name == name));

    let staying = nomad.tasks(&id, None).await?.0.into_iter().filter(|task| task.stays_put);
    assert_eq!(staying.map(|task| task.name.contains("batch")).collect::<Vec<_>>(), [true, true]);

    // The batch jobs keep each of these drains open.
    let endless = Drain { deadline: Timestamp::MAX, scope: Scope::Work };
    for drain in [drain_in(3600, Scope::Everything), endless, drain_in(1800, Scope::Work)] {
        nomad.drain(&id, drain).await?;
        let node = only_node(&nomad).await?;
        assert_eq!((node.drain, node.cordoned), (Some(drain), true));
        assert_eq!(only_node(&Setup::of(&cluster).nomad()?).await?.drain, Some(drain), "as a cold start sees it");
    }

    // An operator's update leaves our mark in place.
    let path = format!("/v1/node/{id}");
    cluster
        .nomad()
        .post(&format!("{path}/drain"), json!({ "DrainSpec": { "Deadline": 7_200_000_000_000_i64 } }))
        .await?;
    let updated = cluster.nomad().get(&path).await?;
    assert!(updated["LastDrain"]["Meta"]["muster_deadline"].is_string());
    let deadline = serde_json::from_value(updated["DrainStrategy"]["ForceDeadline"].clone())?;
    assert_eq!(only_node(&nomad).await?.drain, Some(Drain { deadline, scope: Scope::Everything }));

    cluster.eventually("the service has stopped", async || Ok(jobs().await?.len() == 3)).await?;
    assert_eq!(jobs().await?, ["default/batch", "default/sysbatch", "default/system system"]);

    nomad.drain(&id, drain_in(-1, Scope::Work)).await?;
    cluster.eventually("only the system job is left", async || Ok(jobs().await? == ["default/system system"])).await?;
    cluster.eventually("the drain is over", async || Ok(only_node(&nomad).await?.drain.is_none())).await?;
    assert_eq!(host.tasks().iter().map(|task| &task.job).collect::<Vec<_>>(), ["system"]);

    nomad.drain(&id, drain_in(3600, Scope::Everything)).await?;
    cluster.eventually("nothing is left", async || Ok(jobs().await?.is_empty())).await?;
    assert_eq!(host.tasks(), []);
    Ok(())
}

#[tokio::test]
async fn a_drain_is_foreign_if_someone_else_began_or_changed_it() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..NOMAD_ALONE }).await?;
    cluster.start_client(INSTANCE).await?;
    run(&cluster, "work", "batch", "default").await?;
    let nomad = Setup::of(&cluster).with("NOMAD_TOKEN", &cluster.nomad_token(POLICY).await?).nomad()?;
    let id = only_node(&nomad).await?.id;
    let path = format!("/v1/node/{id}");
    let operator_drains = async |nanos: i64| {
        cluster.nomad().post(&format!("{path}/drain"), json!({ "DrainSpec": { "Deadline": nanos } })).await?;
        let began = cluster.nomad().get(&path).await?["LastDrain"]["StartedAt"].take();
        anyhow::Ok(Some(serde_json::from_value::<Timestamp>(began)?))
    };
    let foreign = async || {
        let listed = only_node(&nomad).await?;
        assert_eq!(nomad.nodes_by_id(&[id.clone()].into()).await?, std::slice::from_ref(&listed));
        anyhow::Ok(listed.foreign_drain)
    };
    let await_end = async || cluster.eventually("it ends", async || Ok(only_node(&nomad).await?.drain.is_none())).await;
    assert_eq!(foreign().await?, None);

    nomad.drain(&id, drain_in(3600, Scope::Work)).await?;
    assert_eq!(foreign().await?, None);
    assert_eq!(operator_drains(7_200_000_000_000).await?, foreign().await?);
    nomad.drain(&id, drain_in(-1, Scope::Work)).await?;
    await_end().await?;
    assert_eq!(foreign().await?, None);

    let began = operator_drains(1).await?;
    await_end().await?;
    assert_eq!(foreign().await?, began);
    Ok(())
}

#[tokio::test]
async fn work_without_room_is_found_in_any_namespace_until_it_is_placed() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..NOMAD_ALONE }).await?;
    cluster.nomad().post("/v1/namespace/payments", json!({ "Name": "payments" })).await?;
    let with_rules =
        async |rules: &str| Setup::of(&cluster).with("NOMAD_TOKEN", &cluster.nomad_token(rules).await?).nomad();
    let nomad = with_rules(POLICY).await?.with_page_size(NonZeroU32::MIN);
    assert_eq!(nomad.unplaced().await?, None);

    for namespace in ["default", "payments"] {
        let submitted = Some(Timestamp::now());
        cluster.run_job(&job(namespace, "service", namespace)).await?;
        cluster.eventually("it is blocked", async || Ok(nomad.unplaced().await? > submitted)).await?;
    }
    let narrow = with_rules(&POLICY.replace('*', "default")).await?;
    assert_fault(narrow.unplaced().await, FaultKind::Filtered, "lacks read-job");

    cluster.start_client(INSTANCE).await?;
    cluster.eventually("all is placed", async || Ok(nomad.unplaced().await?.is_none())).await
}

#[tokio::test]
async fn an_old_server_that_lists_every_evaluation_is_not_taken_at_its_word() -> Result<()> {
    let server = StandIn::start(|call, _| match call.uri.path() {
        "/v1/evaluations" => {
            Json(json!([{ "Status": "blocked", "CreateTime": 1 }, { "Status": "complete", "CreateTime": 2 }]))
                .into_response()
        }
        _ => (StatusCode::BAD_REQUEST, "ACL support disabled").into_response(),
    })
    .await?;
    assert_eq!(server.as_nomad().nomad()?.unplaced().await?, Some(Timestamp::constant(0, 1)));
    Ok(())
}

#[tokio::test]
async fn a_deadline_that_has_passed_forces_while_other_nodes_have_later_ones() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    try_join_all(["a", "b", "c"].map(|name| cluster.start_client(name))).await?;
    cluster.run_job(&job("work", "sysbatch", "default")).await?;
    cluster.eventually("it runs on all", async || Ok(cluster.running_on("work").await?.len() == 3)).await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let (nodes, _) = nomad.nodes(None).await?;

    try_join_all(nodes.iter().map(|node| nomad.drain(&node.id, drain_in(3600, Scope::Work)))).await?;
    for node in &nodes {
        nomad.drain(&node.id, drain_in(-1, Scope::Work)).await?;
        cluster.eventually("its work has stopped", async || Ok(jobs_on(&nomad, &node.id).await?.is_empty())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_silent_nodes_tasks_count_until_it_reports_their_end() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    let host = cluster.start_client(INSTANCE).await?;
    run(&cluster, "web", "service", "default").await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let id = only_node(&nomad).await?.id;
    let original = format!("/v1/allocation/{}", host.tasks()[0].allocation);

    host.nomad().freeze();
    cluster
        .eventually("it is lost", async || Ok(cluster.nomad().get(&original).await?["ClientStatus"] == "lost"))
        .await?;
    assert_eq!(only_node(&nomad).await?.status, NodeStatus::Silent);
    assert_eq!(jobs_on(&nomad, &id).await?, ["default/web stopping"]);
    assert_eq!(host.tasks().len(), 1);

    nomad.cordon(&id).await?;
    host.nomad().thaw();
    cluster.eventually("its end is reported", async || Ok(jobs_on(&nomad, &id).await?.is_empty())).await?;
    assert_eq!(host.tasks(), []);
    Ok(())
}

#[tokio::test]
async fn hundreds_of_watches_kept_or_dropped_leave_room_for_other_calls() -> Result<()> {
    let cluster = Cluster::start_with(NOMAD_ALONE).await?;
    cluster.start_client(INSTANCE).await?;
    let nomad = Setup::of(&cluster).nomad()?;
    let id = only_node(&nomad).await?.id;
    let (_, cursor) = nomad.tasks(&id, None).await?;
    let watch = || nomad.tasks(&id, Some(cursor));

    for _ in 0..5 {
        let outcome = timeout(Duration::from_millis(300), select_all((0..200).map(|_| watch()))).await;
        assert_eq!(outcome.ok().map(|(first, ..)| first), None, "nothing changed, yet a watch ended");
    }
    let other_calls = async {
        try_join_all((0..50).map(|_| nomad.nodes(None))).await?;
        nomad.cordon(&UNKNOWN_NODE.into()).await?;
        cluster.run_job(&job("web", "service", "default")).await
    };
    let see_the_job = async || {
        while watch().await?.0.is_empty() {}
        anyhow::Ok(())
    };
    let watches = try_join_all((0..200).map(|_| see_the_job()));
    timeout(PATIENCE, async { futures::try_join!(watches, other_calls) }).await??;
    Ok(())
}

#[tokio::test]
async fn an_empty_node_is_reported_only_to_a_token_that_sees_everything() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..NOMAD_ALONE }).await?;
    let (api, setup) = (cluster.nomad(), Setup::of(&cluster));
    api.post("/v1/namespace/payments", json!({ "Name": "payments" })).await?;
    cluster.start_client(INSTANCE).await?;
    let id = only_node(&setup.nomad()?).await?.id;
    let with_rules = async |rules: &str| setup.with("NOMAD_TOKEN", &cluster.nomad_token(rules).await?).nomad();
    let put_policy = async |name: &str, rules: &str| {
        api.post(&format!("/v1/acl/policy/{name}"), json!({ "Name": name, "Rules": rules })).await
    };

    assert_eq!(setup.nomad()?.tasks(&id, None).await?.0, []);
    assert_eq!(with_rules(POLICY).await?.tasks(&id, None).await?.0, []);
    let shorthand = "node { policy = \"read\" }\nnamespace \"*\" { policy = \"read\" }";
    assert_eq!(with_rules(shorthand).await?.tasks(&id, None).await?.0, []);
    assert_fault(with_rules(shorthand).await?.cordon(&id).await, FaultKind::Denied, r#"node { policy = "write" }"#);

    put_policy("muster", POLICY).await?;
    put_policy("deleted", POLICY).await?;
    let mut links = json!({ "Type": "client", "Policies": ["deleted", "muster"] });
    let mut deleted = vec!["/v1/acl/policy/deleted".to_owned()];
    // Roles came with 1.4.
    if cluster.nomad_is_at_least(1, 4).await? {
        let role = |name| json!({ "Name": name, "Policies": [{ "Name": "muster" }] });
        api.post("/v1/acl/role", role("kept")).await?;
        let deleted_role = api.post("/v1/acl/role", role("deleted")).await?;
        deleted.push(format!("/v1/acl/role/{}", deleted_role["ID"].as_str().context("no id")?));
        (links["Policies"], links["Roles"]) = (json!(["deleted"]), json!([{ "Name": "kept" }, { "Name": "deleted" }]));
    }
    let token = api.post("/v1/acl/token", links).await?;
    try_join_all(deleted.iter().map(|path| api.delete(path))).await?;
    let by_role = setup.with("NOMAD_TOKEN", token["SecretID"].as_str().context("no secret")?).nomad()?;
    assert_eq!(by_role.tasks(&id, None).await?.0, []);

    let anonymous = setup.without(&["NOMAD_TOKEN"]).nomad()?;
    assert_fault(anonymous.tasks(&id, None).await, FaultKind::Denied, "set NOMAD_TOKEN");
    put_policy("anonymous", POLICY).await?;
    assert_eq!(anonymous.tasks(&id, None).await?.0, []);

    run(&cluster, "ledger", "service", "payments").await?;
    run(&cluster, "logs", "system", "default").await?;
    // Batch work that the token can see does not excuse it from the proof.
    run(&cluster, "report", "batch", "default").await?;
    assert_eq!(jobs_on(&by_role, &id).await?, ["default/logs system", "default/report", "payments/ledger"]);
    let narrower = |rule: &str| format!("{POLICY}{rule}");
    for (rules, blind_spot) in [
        (POLICY.replace('*', "default"), r#""*""#),
        (narrower(r#"namespace "payments" { policy = "deny" }"#), r#""payments""#),
        (narrower(r#"namespace "pay*" { capabilities = ["list-jobs"] }"#), r#""pay*""#),
    ] {
        let words = format!("lacks read-job in namespace {blind_spot}");
        assert_fault(with_rules(&rules).await?.tasks(&id, None).await, FaultKind::Filtered, &words);
        put_policy("muster", &rules).await?;
        assert_fault(by_role.tasks(&id, None).await, FaultKind::Filtered, &words);
    }
    Ok(())
}

#[tokio::test]
async fn a_rotated_token_is_read_again_and_a_revoked_one_is_a_fault() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, ..NOMAD_ALONE }).await?;
    let setup = Setup::of(&cluster).with("NOMAD_TOKEN", "ssm:token");
    let (old, new) = (cluster.nomad_token(POLICY).await?, cluster.nomad_token(POLICY).await?);
    let node = UNKNOWN_NODE.into();

    setup.cloud.store("token", &cluster.nomad_token(r#"node { policy = "write" }"#).await?);
    let once_narrow = setup.nomad()?;
    once_narrow.nodes(None).await?;
    setup.cloud.store("token", &old);
    once_narrow.tasks(&node, None).await?;

    let nomad = setup.nomad()?;
    nomad.nodes(None).await?;
    setup.cloud.store("token", &new);
    cluster.revoke_nomad_token(&old).await?;
    nomad.cordon(&node).await?;
    nomad.drain(&node, drain_in(60, Scope::Work)).await?;
    nomad.remove(&node).await?;

    cluster.revoke_nomad_token(&new).await?;
    assert_fault(nomad.nodes(None).await, FaultKind::Denied, "set NOMAD_TOKEN");
    assert_fault(nomad.tasks(&node, None).await, FaultKind::Denied, "set NOMAD_TOKEN");
    assert_fault(nomad.remove(&node).await, FaultKind::Denied, "set NOMAD_TOKEN");
    Ok(())
}

// A real agent has the attribute only on EC2.
#[tokio::test]
async fn a_nodes_instance_is_read_once_for_each_change_and_outranks_its_name() -> Result<()> {
    let stub = |id: &str, name: &str, status: &str, index: u64| {
        json!({
            "ID": id, "Name": name, "Status": status, "SchedulingEligibility": "eligible", "Drain": false,
            "ModifyIndex": index,
        })
    };
    let list = |index| {
        json!([
            stub("a", "i-aaaaaaaa", "initializing", index),
            stub("b", "i-bbbbbbbb", "disconnected", index),
            stub("purged", "web", "ready", index),
        ])
    };
    let listed = Arc::new(Mutex::new(Value::Null));
    let served = listed.clone();
    let server = StandIn::start(move |call, _| match call.uri.path() {
        "/v1/nodes" => Json(served.lock().unwrap().clone()).into_response(),
        "/v1/node/a" => Json(json!({ "Attributes": { "unique.platform.aws.instance-id": INSTANCE } })).into_response(),
        "/v1/node/b" => Json(json!({ "Attributes": null })).into_response(),
        _ => (StatusCode::NOT_FOUND, "node not found").into_response(),
    })
    .await?;
    let nomad = server.as_nomad().nomad()?;
    let details_read_for = async |list: Value| {
        *listed.lock().unwrap() = list;
        nomad.nodes(None).await?;
        let calls = server.take_calls();
        let mut ids: Vec<_> = calls.iter().filter_map(|call| call.uri.path().strip_prefix("/v1/node/")).collect();
        ids.sort();
        anyhow::Ok(ids.join(" "))
    };

    assert_eq!(details_read_for(list(1)).await?, "a b purged");
    assert_eq!(details_read_for(list(1)).await?, "purged");
    assert_eq!(details_read_for(list(2)).await?, "a b purged");
    assert_eq!(details_read_for(json!([])).await?, "");
    assert_eq!(details_read_for(list(2)).await?, "a b purged");

    let seen: Vec<_> = nomad.nodes(None).await?.0.into_iter().map(|node| (node.instance, node.status)).collect();
    assert_eq!(
        seen,
        [(Some(INSTANCE.parse()?), NodeStatus::Starting), (Some("i-bbbbbbbb".parse()?), NodeStatus::Silent)]
    );
    Ok(())
}

#[tokio::test]
async fn a_drain_that_is_sent_again_asks_for_less_time() -> Result<()> {
    let server = StandIn::start(|_, earlier| match earlier {
        0 => (StatusCode::INTERNAL_SERVER_ERROR, "No cluster leader").into_response(),
        _ => "{}".into_response(),
    })
    .await?;
    server.as_nomad().nomad()?.drain(&"a".into(), drain_in(60, Scope::Work)).await?;
    let asked = |body: &str| serde_json::from_str::<Value>(body).unwrap()["DrainSpec"]["Deadline"].as_i64().unwrap();
    let calls = server.take_calls();
    assert!(asked(&calls[1].body) < asked(&calls[0].body));
    Ok(())
}

#[tokio::test]
async fn an_answer_read_before_the_token_was_widened_is_read_again() -> Result<()> {
    let hidden = json!([{
        "ID": "1a2b3c4d-0", "Namespace": "payments", "Name": "ledger.main[0]", "DesiredStatus": "run",
        "ClientStatus": "running",
    }]);
    let token = |index: u64| Json(json!({ "AccessorID": "a", "Type": "management", "ModifyIndex": index }));
    let server = StandIn::start(move |call, earlier| match (call.uri.path(), earlier) {
        ("/v1/acl/token/self", ..4) => token(1).into_response(),
        ("/v1/acl/token/self", _) => token(2).into_response(),
        (_, ..=4) => "[]".into_response(),
        _ => Json(hidden.clone()).into_response(),
    })
    .await?;
    let nomad = server.as_nomad().nomad()?;
    assert_eq!(jobs_on(&nomad, &"a".into()).await?, [""; 0]);
    assert_eq!(jobs_on(&nomad, &"a".into()).await?, ["payments/ledger"]);
    Ok(())
}
