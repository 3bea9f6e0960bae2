//! The model of placement, against Nomad's own scheduler. Muster's side goes through the real adapter, with a token
//! that can only read nodes and jobs.

mod clients;
mod jobs;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use muster_planner::{
    JobId, Need,
    placement::{Demand, Fit, Room},
    workload::{Workload, WorkloadScope},
};
use muster_reconciler::ports::orchestrator::WorkControl;
use muster_sandbox::{Cluster, ClusterOptions};
use serde_json::{Value, json};

use crate::{connection::Setup, policies::NOMAD};

const JOBS: u64 = 1200;
const CALLS_AT_ONCE: usize = 4;

fn id_of(job: &Value) -> JobId {
    JobId { namespace: "default".into(), name: job["ID"].as_str().unwrap_or_default().into() }
}

/// How many more copies the real scheduler places, of so many.
async fn placed_by_nomad(cluster: &Cluster, job: &Value, more: u64) -> Result<u64> {
    let mut job = job.clone();
    job["TaskGroups"][0]["Count"] = json!(job["TaskGroups"][0]["Count"].as_u64().unwrap_or_default() + more);
    let plan = cluster.nomad().post(&format!("/v1/job/{}/plan", id_of(&job).name), json!({ "Job": job })).await?;
    Ok(more - plan["FailedTGAllocs"]["main"]["CoalescedFailures"].as_u64().map_or(0, |others| others + 1))
}

/// The model's answer for each further copy, while the earlier ones keep their room.
fn answers(workload: &Workload, job: &Value, more: u64) -> Result<Vec<Fit>> {
    let copies = workload.copies(&id_of(job), "main").context("the job was not read")?;
    let mut room = Room::new(workload, |_| false);
    Ok((0..more).map(|_| room.reserve(Demand::extra(copies))).collect())
}

#[tokio::test]
async fn the_model_never_says_yes_where_nomad_says_no_and_nearly_always_agrees() -> Result<()> {
    let cluster = Cluster::start_with(ClusterOptions { acls: true, consul: false, ..Default::default() }).await?;
    clients::start(&cluster).await?;
    let residents = jobs::residents();
    let candidates = Vec::from_iter((0..JOBS).map(jobs::seeded));
    let register = async |job: &Value| {
        cluster.nomad().post("/v1/jobs", json!({ "Job": job })).await.with_context(|| job.to_string())
    };
    for job in &residents {
        register(job).await?;
        let runs =
            async || Ok(json!(cluster.running_on(&id_of(job).name).await?.len()) == job["TaskGroups"][0]["Count"]);
        cluster.eventually("a resident job runs", runs).await?;
    }
    stream::iter(&candidates).map(register).buffer_unordered(CALLS_AT_ONCE).try_collect::<Vec<_>>().await?;

    let all = Vec::from_iter(residents.iter().chain(&candidates).zip([1, 1, 3, 8].into_iter().cycle()));
    let nomad = Setup::of(&cluster).with("NOMAD_TOKEN", &cluster.nomad_token(NOMAD).await?).nomad()?;
    let scope = WorkloadScope { jobs: all.iter().map(|(job, _)| id_of(job)).collect(), ..WorkloadScope::default() };
    let workload = nomad.workload(&scope).await?;
    let plans = stream::iter(&all).map(|(job, more)| placed_by_nomad(&cluster, job, *more)).buffered(CALLS_AT_ONCE);
    let placed: Vec<_> = plans.try_collect().await?;

    let (mut wrong_yes, mut disagreed, mut needs, mut fitting) = (Vec::new(), Vec::new(), BTreeSet::new(), 0);
    for ((job, more), placed) in all.iter().zip(placed) {
        let answers = answers(&workload, job, *more)?;
        let yes = answers.iter().filter(|fit| **fit == Fit::Yes).count() as u64;
        let case = || format!("Nomad places {placed} of {more}, and the model says {answers:?}: {job}");
        wrong_yes.extend((yes > placed).then(case));
        disagreed.extend((yes != placed || answers.iter().any(|fit| matches!(fit, Fit::Unknown(_)))).then(case));
        needs.extend(
            answers.iter().filter_map(|fit| if let Fit::No(shortage) = fit { Some(shortage.need) } else { None }),
        );
        fitting += usize::from(placed > 0);
    }
    println!(
        "{} jobs, of which {fitting} have room for a copy; the model disagrees or is unsure on {}",
        all.len(),
        disagreed.len()
    );
    assert!(wrong_yes.is_empty(), "{}", wrong_yes.join("\n"));
    assert!(disagreed.len() * 50 <= all.len(), "{}", disagreed.join("\n"));
    // Both answers are common, and every reason but the lack of any node has come up.
    assert!((all.len() / 4..all.len() * 3 / 4).contains(&fitting), "{fitting} fit");
    assert_eq!(needs.len(), Need::Distinct as usize, "{needs:?}");
    Ok(())
}
