//! The work that waits for room.
//!
//! A blocked evaluation says which job waits. Its own figures go stale, so the counts come from the job's summary.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_http::{Connection, Fold, Request};
use muster_planner::{
    JobId, stable_hash,
    workload::{Job, JobKind},
};
use muster_reconciler::ports::{Cursor, Result};
use serde::Deserialize;

use super::jobs::{self, NO_SUCH_JOB};
use crate::{Nomad, READ_JOB, evaluation::BLOCKED, node::READS_AT_ONCE};

/// Each takes two reads. The others get their turn as these are placed.
const MAX_JOBS: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Evaluation {
    #[serde(rename = "ID")]
    id: String,
    namespace: Arc<str>,
    #[serde(rename = "JobID")]
    job: Arc<str>,
    r#type: String,
    status: String,
    create_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Summary {
    #[serde(default, deserialize_with = "crate::or_empty")]
    summary: BTreeMap<String, GroupSummary>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GroupSummary {
    queued: i64,
}

impl Nomad {
    /// The blocked evaluations of services and batch jobs. More nodes help no other kind.
    async fn blocked(&self, after: Option<Cursor>) -> Result<(Vec<Evaluation>, Cursor)> {
        // Older servers list every evaluation, whatever was asked for.
        let page = Fold::new(|kept: &mut Vec<Evaluation>, one: Evaluation| {
            if one.status == BLOCKED && matches!(one.r#type.as_str(), "service" | "batch") {
                kept.push(one);
            }
        });
        let list = || Request::get(&["evaluations"]).query("namespace", "*").query("status", BLOCKED).needs(READ_JOB);
        self.all_pages(|| list().fold(&page), |_| Ok(page.take()), after).await
    }

    pub(super) async fn waiting_jobs(&self) -> Result<BTreeSet<JobId>> {
        Ok(choose(self.blocked(None).await?.0))
    }

    /// A job that is changed while it waits gets a new evaluation, so their ids tell one demand from another.
    pub(super) async fn demand_digest(&self, after: Option<Cursor>) -> Result<(u64, Cursor)> {
        let (blocked, cursor) = self.blocked(after).await?;
        Ok((blocked.iter().fold(0, |digest, one| digest ^ stable_hash(&one.id)), cursor))
    }
}

/// The jobs that have waited longest. The children of periodic and dispatched jobs take turns, so that one job whose
/// children never find room cannot hide all later work.
fn choose(mut blocked: Vec<Evaluation>) -> BTreeSet<JobId> {
    blocked.sort_by_key(|one| one.create_index);
    let mut children = HashMap::<_, usize>::new();
    let mut turns = Vec::from_iter(blocked.iter().map(|one| {
        let parent = ["/periodic-", "/dispatch-"].iter().filter_map(|mark| one.job.find(mark)).min();
        let turn = children.entry((&one.namespace, &one.job[..parent.unwrap_or(one.job.len())])).or_default();
        *turn += 1;
        (*turn, one)
    }));
    turns.sort_by_key(|(turn, _)| *turn);
    let id = |(_, one): (_, &Evaluation)| JobId { namespace: one.namespace.clone(), name: one.job.clone() };
    turns.into_iter().take(MAX_JOBS).map(id).collect()
}

/// Fills in how many copies of these jobs wait.
pub async fn count(connection: &Connection, jobs: impl Iterator<Item = &mut Job>) -> Result<()> {
    let placed_anywhere = jobs.filter(|job| matches!(job.kind, JobKind::Service | JobKind::Batch));
    let reads = stream::iter(placed_anywhere).map(async |job| {
        let request = jobs::request(&job.id, Some("summary"));
        let Some(response) = connection.send_unless(request, NO_SUCH_JOB).await? else { return Ok(()) };
        let Summary { summary } = response.json()?;
        for (name, group) in &mut job.groups {
            group.queued = summary.get(name).and_then(|own| own.queued.try_into().ok()).unwrap_or_default();
        }
        Ok(())
    });
    reads.buffer_unordered(READS_AT_ONCE).try_collect().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_children_of_one_job_leave_room_for_later_jobs() {
        let names = (0..MAX_JOBS * 2).map(|at| format!("report/periodic-{at}")).chain(["web".into()]);
        let blocked = names.zip(0..).map(|(name, create_index)| {
            let (id, r#type, status) = Default::default();
            Evaluation { id, namespace: "default".into(), job: name.into(), r#type, status, create_index }
        });
        let chosen = choose(blocked.collect());
        let has = |name: &str| chosen.iter().any(|job| &*job.name == name);
        assert_eq!((chosen.len(), has("web"), has("report/periodic-0")), (MAX_JOBS, true, true));
    }
}
