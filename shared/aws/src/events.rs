//! EventBridge: the events that Muster sends.

use async_trait::async_trait;
use aws_sdk_eventbridge::types::{PutEventsRequestEntry, PutEventsResultEntry};
use muster_planner::{FaultKind, Service, WorkCutShort, WorkOutcome};
use muster_reconciler::ports::{Announcer, Result};
use serde_json::{Value, json};

use crate::{Aws, call::Call};

const SOURCE: &str = "muster";
const WORK_CUT_SHORT: &str = "Work Cut Short";
/// EventBridge takes 256 KB for an entry.
const MAX_DETAIL_BYTES: usize = 200 * 1024;

/// One cluster's events, on the account's default bus.
pub struct EventBus {
    aws: Aws,
    cluster: String,
}

impl EventBus {
    /// Sends the events of `cluster`.
    pub fn new(aws: &Aws, cluster: &str) -> Self {
        Self { aws: aws.clone(), cluster: cluster.to_owned() }
    }

    /// Tests the way and the right, with an entry that EventBridge accepts from the caller and then rejects as malformed.
    pub async fn probe(&self) -> Result<()> {
        self.put("not an event".to_owned()).await.map(drop)
    }

    async fn put(&self, detail: String) -> Result<Vec<PutEventsResultEntry>> {
        let entry = PutEventsRequestEntry::builder().source(SOURCE).detail_type(WORK_CUT_SHORT).detail(detail).build();
        let answer = self.aws.eventbridge().put_events().entries(entry).send().await;
        Ok(answer.map_err(|error| call().failed(error))?.entries.unwrap_or_default())
    }
}

fn call() -> Call {
    Call::new(Service::EventBridge, "PutEvents")
}

#[async_trait(?Send)]
impl Announcer for EventBus {
    async fn work_cut_short(&self, event: &WorkCutShort) -> Result<bool> {
        match self.put(detail(&self.cluster, event).to_string()).await {
            Err(fault) if fault.kind == FaultKind::Denied => Ok(false),
            // The call succeeds even if its entry does not.
            entries => match entries?.into_iter().find_map(|entry| entry.error_code) {
                Some(code) => Err(call().fault(FaultKind::Unavailable, code)),
                None => Ok(true),
            },
        }
    }
}

fn detail(cluster: &str, WorkCutShort { instance, group, outcome, left }: &WorkCutShort) -> Value {
    let describe = |one: &WorkOutcome| json!({ "job": one.job, "allocation": one.allocation, "fate": json!(one.fate)["code"], "text": one.to_string() });
    let mut work = Vec::from_iter(&outcome.work);
    work.sort_by_key(|one| !one.fate.is_cut_short());
    let mut bytes = 0;
    let fits = |entry: &Value| {
        bytes += entry.to_string().len();
        bytes <= MAX_DETAIL_BYTES
    };
    let work = Vec::from_iter(work.into_iter().map(describe).take_while(fits));
    json!({
        "cluster": cluster,
        "group": group,
        "instance": instance,
        "since": outcome.since,
        "cause": outcome.cause.to_string(),
        "overdue": outcome.overdue.as_ref().map(|tasks| &tasks.names),
        "left": left.as_ref().map(ToString::to_string),
        "complete": outcome.closed && !outcome.unverified && !outcome.truncated && work.len() == outcome.work.len(),
        "work": work,
    })
}
