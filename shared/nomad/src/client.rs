//! The calls that make up the port.

use std::{collections::BTreeSet, num::NonZeroU32, rc::Rc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use muster_http::{Connection, NOMAD, Raft, Request, Response, Secrets, Servers, SettingsError};
use muster_planner::{Drain, Fault, FaultKind, Gate, Node, NodeId, Peer, PeerId, Service, Task};
use muster_reconciler::ports::{Cursor, Orchestrator, Quorum, Result, WATCH_WAIT};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    NO_SUCH_NODE,
    access::Access,
    allocation::Allocation,
    drain,
    evaluation::{BLOCKED, Evaluation},
    health,
    node::{Details, NODE_READ},
    servers, volume,
};

const NODE_WRITE: &str = r#"node { policy = "write" }"#;
const READ_JOB: &str = r#"namespace "*" { capabilities = ["read-job"] }"#;
const DEFAULT_PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 200;
/// One read to learn the token's rights, one to use them, and one in case they change just then.
const MAX_TASK_READS: usize = 3;
/// Given while a volume is held, since its release wakes no query for allocations. No index is 0.
const POLL: Cursor = Cursor(0);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A Nomad region. Keep it between invocations: it remembers which instance each node runs on.
pub struct Nomad {
    pub(crate) connection: Connection,
    details: Details,
    pub(crate) access: Access,
    page_size: u32,
}

impl Nomad {
    /// Reads `NOMAD_ADDR` and its kin through `env`. Nothing is fetched until the first call.
    pub fn new(
        env: &dyn Fn(&str) -> Option<String>,
        secrets: Rc<dyn Secrets>,
        servers: Rc<dyn Servers>,
    ) -> std::result::Result<Self, SettingsError> {
        let connection = Connection::new(&NOMAD, env, secrets, servers)?;
        Ok(Self { connection, details: Details::default(), access: Access::default(), page_size: DEFAULT_PAGE_SIZE })
    }

    /// Sets how many items are listed per request.
    pub fn with_page_size(self, items: NonZeroU32) -> Self {
        Self { page_size: items.get(), ..self }
    }

    async fn read(&self, request: Request<'_>, after: Option<Cursor>) -> Result<Response> {
        match after {
            Some(POLL) => {
                sleep(POLL_INTERVAL).await;
                self.connection.send(request).await
            }
            Some(Cursor(index)) => self.connection.watch(request, index, WATCH_WAIT.unsigned_abs()).await,
            None => self.connection.send(request).await,
        }
    }

    async fn write(&self, request: Request<'_>) -> Result<()> {
        self.connection.send_unless(request.needs(NODE_WRITE), NO_SUCH_NODE).await.map(drop)
    }

    async fn all_pages<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> Request<'static>,
        after: Option<Cursor>,
    ) -> Result<(Vec<T>, Cursor)> {
        let list = || request().query("per_page", self.page_size);
        let mut page = self.read(list(), after).await?;
        // The first page's, so that the next watch sees whatever changes while we read the others.
        let cursor = Cursor(page.index());
        let mut items = Vec::new();
        for _ in 0..MAX_PAGES {
            items.extend(page.json::<Vec<T>>()?);
            let Some(next) = page.header("x-nomad-nexttoken") else { return Ok((items, cursor)) };
            page = self.read(list().query("next_token", next), None).await?;
        }
        let detail = format!("{}: the list did not end within {MAX_PAGES} pages", list());
        Err(Fault::new(Service::Nomad, FaultKind::Invalid, detail))
    }
}

#[async_trait(?Send)]
impl Orchestrator for Nomad {
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        let (stubs, cursor) = self.all_pages(|| Request::get(&["nodes"]).needs(NODE_READ), after).await?;
        Ok((self.details.complete(&self.connection, stubs).await?, cursor))
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        self.details.by_id(&self.connection, ids).await
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        let blocked =
            || Request::get(&["evaluations"]).query("namespace", "*").query("status", BLOCKED).needs(READ_JOB);
        // Evaluations are hidden as allocations are.
        let (proof, listed) = futures::join!(self.access.prove(&self.connection), self.all_pages(blocked, None));
        proof?;
        Ok(listed?.0.iter().filter_map(Evaluation::blocked_since).max())
    }

    async fn tasks(&self, node: &NodeId, mut after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        let allocations = || Request::get(&["node", node.as_str(), "allocations"]).needs(NODE_READ);
        for _ in 0..MAX_TASK_READS {
            let proof_before = self.access.last_proof();
            let (listed, index) = {
                let response = self.read(allocations(), after.take()).await?;
                (response.json::<Vec<Allocation>>()?, response.index())
            };
            let volumes = volume::held(&self.connection, listed.iter().flat_map(Allocation::claims)).await?;
            let cursor = if volumes.is_empty() { Cursor(index) } else { POLL };
            let tasks: Vec<_> = listed.iter().filter_map(Allocation::task).chain(volumes).collect();
            // Rights widened after the read began prove nothing about it, so they must be the same on both sides.
            if tasks.iter().any(|task| task.is_unmoved_work() && !task.stays_put)
                || Some(self.access.prove(&self.connection).await?) == proof_before
            {
                return Ok((tasks, cursor));
            }
        }
        let detail = format!("{}: the token's rights kept changing while it was read", allocations());
        Err(Fault::new(Service::Nomad, FaultKind::Unavailable, detail))
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        let unhealthy = health::unhealthy(&self.connection, node, gate).await?;
        // A job that is only hidden must not fail a launch.
        if !unhealthy.is_empty() && !gate.system_jobs.is_empty() {
            self.access.prove(&self.connection).await?;
        }
        Ok(unhealthy)
    }

    async fn version(&self) -> Result<String> {
        servers::version(&self.connection).await
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        let request = Request::put(&["node", node.as_str(), "eligibility"]);
        self.write(request.body(|| json!({ "Eligibility": "ineligible" }))).await
    }

    async fn restore(&self, node: &NodeId) -> Result<()> {
        let request = Request::put(&["node", node.as_str(), "drain"]);
        self.write(request.body(|| json!({ "DrainSpec": null, "MarkEligible": true }))).await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        let request = Request::put(&["node", node.as_str(), "drain"]);
        self.write(request.body(move || drain::order(drain, Timestamp::now()))).await
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        self.write(Request::put(&["node", node.as_str(), "purge"])).await
    }
}

#[async_trait(?Send)]
impl Quorum for Nomad {
    async fn peers(&self) -> Result<Vec<Peer>> {
        Raft(&self.connection).peers().await
    }

    async fn servers(&self) -> Result<Vec<Peer>> {
        servers::all(&self.connection).await
    }

    async fn hand_over(&self, to: &PeerId) -> Result<bool> {
        Raft(&self.connection).hand_over(Request::put(&["operator", "raft", "transfer-leadership"]), to).await
    }

    async fn remove_peer(&self, peer: &PeerId) -> Result<bool> {
        Raft(&self.connection).remove(peer).await
    }
}
