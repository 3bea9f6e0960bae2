//! A stand-in for the reads of a large cluster that never changes, and the processes that are measured against it.
//!
//! Each is a process of its own, with Muster's Nomad client, so that its processor time and memory are only that.

use std::{fs, net::IpAddr, rc::Rc, sync::Arc};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    routing::get,
};
use muster_http::{Secrets, Servers};
use muster_nomad::Nomad;
use muster_planner::{Fault, FaultKind, Service, StoredSecret};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, task::JoinSet};

use crate::{
    report::{Figure, MEBIBYTE, Row},
    stand_in::{Samples, merged},
};

/// Set, to a [`Task`] as JSON, for the process that is measured.
pub const CHILD: &str = "MUSTER_BENCH_TASK";
pub const CLASSES: usize = 4;
const ALLOCATIONS_PER_NODE: usize = 20;
pub const COPIES_PER_JOB: usize = 10;
const RUNS: usize = 5;
/// With twenty copies, these fill a node's 4096 MB to 87% on average. So some find room, and others none.
const SIZES: [u64; 7] = [32, 64, 96, 128, 160, 256, 512];

/// What a measured process does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    Place { nodes: usize },
    Decide { nodes: usize, waiting_jobs: usize, copies_per_job: usize },
}

/// What a process has used.
#[derive(Serialize, Deserialize)]
pub struct Cost {
    seconds: f64,
    mebibytes: f64,
}

impl Cost {
    pub fn so_far() -> Result<Self> {
        let first_number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
        let threads =
            fs::read_dir("/proc/self/task")?.map(|thread| fs::read_to_string(thread?.path().join("schedstat")));
        let nanoseconds: f64 = threads.flatten().filter_map(|times| first_number(&times)).sum();
        let status = fs::read_to_string("/proc/self/status")?;
        let kibibytes =
            status.split_once("VmHWM:").and_then(|(_, rest)| first_number(rest)).context("no peak memory")?;
        Ok(Self { seconds: nanoseconds / 1e9, mebibytes: kibibytes * 1024.0 / MEBIBYTE })
    }
}

/// Measures a task, and the same at ten times the size. The first may take so many `seconds`.
pub async fn compare(samples: &Samples, tasks: [(String, Task); 2], seconds: f64) -> Result<Vec<Row>> {
    let [(small_name, small), (large_name, large)] = tasks;
    let (small, large) = (costs(samples, small).await?, costs(samples, large).await?);
    let rows = |what: &str, unit, limit, of: fn(&Cost) -> f64| {
        let [small, large] = [&small, &large].map(|runs| Figure::from_iter(runs.iter().map(of)));
        [
            Row::new(format!("{small_name}: {what}"), unit, small).at_most(limit, "the budget"),
            Row::new(format!("{large_name}: {what}"), unit, large).at_most(12.0 * small.median, "12 times that"),
        ]
    };
    let time = rows("processor time", "s", seconds, |cost| cost.seconds);
    Ok(time.into_iter().chain(rows("peak memory", "MiB", 128.0, |cost| cost.mebibytes)).collect())
}

/// Measures a task that has no target.
pub async fn describe(samples: &Samples, name: &str, task: Task) -> Result<[Row; 2]> {
    let runs = costs(samples, task).await?;
    let row = |what: &str, unit, of: fn(&Cost) -> f64| {
        Row::new(format!("{name}: {what}"), unit, Figure::from_iter(runs.iter().map(of)))
    };
    Ok([row("processor time", "s", |cost| cost.seconds), row("peak memory", "MiB", |cost| cost.mebibytes)])
}

async fn costs(samples: &Samples, task: Task) -> Result<Vec<Cost>> {
    let router = match task {
        Task::Place { nodes } => router(samples, nodes, 0, COPIES_PER_JOB),
        Task::Decide { nodes, waiting_jobs, copies_per_job } => router(samples, nodes, waiting_jobs, copies_per_job),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (url, mut serving) = (format!("http://{}", listener.local_addr()?), JoinSet::new());
    serving.spawn(axum::serve(listener, router).into_future());
    let mut costs = Vec::new();
    for _ in 0..RUNS {
        let mut child = Command::new(std::env::current_exe()?);
        let output = child.env_clear().env(CHILD, json!(task).to_string()).env("NOMAD_ADDR", &url).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        costs.push(serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?);
    }
    Ok(costs)
}

/// The measured process's client.
pub fn connect() -> Result<Nomad> {
    Ok(Nomad::new(&|name| std::env::var(name).ok(), Rc::new(NoAws), Rc::new(NoAws))?)
}

pub fn node_id(node: usize) -> String {
    format!("{node:08x}-0000-4000-8000-000000000000")
}

pub fn instance_id(node: usize) -> String {
    format!("i-{node:017x}")
}

pub fn class_of(node: usize) -> usize {
    node / 10 % CLASSES
}

fn job_id(job: usize) -> String {
    format!("job-{job}")
}

/// Copies of a real node, allocation and job. There are four classes of node. Of the jobs, a third keep to some classes,
/// a fifth want distinct hosts, and all have a dynamic port. The jobs that wait are four times as large as the others.
fn router(samples: &Samples, nodes: usize, waiting_jobs: usize, copies_per_job: usize) -> Router {
    let jobs = nodes * ALLOCATIONS_PER_NODE / copies_per_job;
    let list = |items: &mut dyn Iterator<Item = Value>| {
        Bytes::from(format!("[{}]", Vec::from_iter(items.map(|one| one.to_string())).join(",")))
    };
    let stubs = list(
        &mut (0..nodes).map(|node| merged(&samples.stub, &json!({ "ID": node_id(node), "Name": instance_id(node) }))),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let mut homes = Vec::from_iter((0..nodes * ALLOCATIONS_PER_NODE).map(|number| number % nodes));
    rng.shuffle(&mut homes);
    let allocations = list(&mut homes.into_iter().enumerate().map(|(number, node)| {
        let (job, index) = (number % jobs, number / jobs);
        let own = json!({
            "ID": node_id(number), "NodeID": node_id(node), "JobID": job_id(job), "Name": format!("{}.main[{index}]", job_id(job)),
            "DeploymentStatus": { "Healthy": true },
        });
        let mut allocation = merged(&samples.allocation_stub, &own);
        let resources = &mut allocation["AllocatedResources"];
        resources["Tasks"]["main"]["Memory"]["MemoryMB"] = json!(SIZES[job % SIZES.len()]);
        resources["Shared"]["Ports"] = json!([{ "HostIP": "127.0.0.1", "Label": "http", "Value": 20000 + number % 12000 }]);
        allocation
    }));

    let blocked = list(&mut (jobs..jobs + waiting_jobs).map(|job| {
        json!({
            "ID": node_id(job), "Namespace": "default", "JobID": job_id(job), "Type": "service", "Status": "blocked",
            "CreateIndex": job,
        })
    }));
    let summary = json!({ "Summary": { "main": { "Queued": copies_per_job } } }).to_string();

    let node = async |State(samples): State<Arc<Samples>>, Path(id): Path<String>| {
        let number = usize::from_str_radix(id.split('-').next().unwrap_or_default(), 16).unwrap_or_default();
        merged(
            &samples.node,
            &json!({ "ID": id, "Name": instance_id(number), "NodeClass": format!("class-{}", class_of(number)) }),
        )
        .to_string()
    };
    let job = async move |State(samples): State<Arc<Samples>>, Path(id): Path<String>| {
        let number: usize = id.trim_start_matches("job-").parse().unwrap_or_default();
        let constraints = [
            (3, json!({ "LTarget": "${node.class}", "Operand": "regexp", "RTarget": "^class-[01]$" })),
            (5, json!({ "Operand": "distinct_hosts" })),
            (1, json!({ "LTarget": "${attr.nomad.version}", "Operand": "semver", "RTarget": ">= 1.3" })),
        ];
        let constraints =
            constraints.into_iter().filter(|(every, _)| number.is_multiple_of(*every)).map(|(_, one)| one);
        let mut job = merged(&samples.job, &json!({ "ID": id, "Constraints": Vec::from_iter(constraints) }));
        let group = &mut job["TaskGroups"][0];
        (group["Count"], group["Networks"]) =
            (json!(copies_per_job), json!([{ "DynamicPorts": [{ "Label": "http" }] }]));
        let times = if number < jobs { 1 } else { 4 };
        group["Tasks"][0]["Resources"]["MemoryMB"] = json!(times * SIZES[number % SIZES.len()]);
        job.to_string()
    };
    Router::new()
        .route("/v1/acl/token/self", get(Samples::TOKEN))
        .route("/v1/nodes", get(stubs))
        .route("/v1/allocations", get(allocations))
        .route("/v1/node/{id}", get(node))
        .route("/v1/job/{id}", get(job))
        .route("/v1/job/{id}/summary", get(summary))
        .route("/v1/evaluations", get(blocked))
        .with_state(Arc::new(samples.clone()))
}

/// The stand-in's address is given, and it needs no secret.
struct NoAws;

#[async_trait(?Send)]
impl Secrets for NoAws {
    async fn read(&self, reference: &StoredSecret) -> Result<SecretString, Fault> {
        Err(Fault::new(Service::Ssm, FaultKind::Invalid, format!("{reference} is not available here")))
    }
}

#[async_trait(?Send)]
impl Servers for NoAws {
    async fn find(&self) -> Result<Vec<IpAddr>, Fault> {
        Ok(Vec::new())
    }
}
