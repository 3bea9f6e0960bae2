//! The calls that make up the port.

use std::{collections::BTreeSet, num::NonZeroU32, rc::Rc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use muster_http::{Connection, Fold, NOMAD, Raft, Request, Response, Secrets, Servers, SettingsError};
use muster_planner::{Drain, Fault, FaultKind, Gate, Node, NodeId, Peer, PeerId, Service, Task};
use muster_reconciler::ports::{
    Cursor, Quorum, Result, WATCH_WAIT,
    orchestrator::{OrchestratorCore, ServerVersion, WorkControl},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    NO_SUCH_NODE, READ_JOB,
    access::Access,
    disk::Copies,
    drain,
    evaluation::{BLOCKED, Evaluation},
    health,
    node::{Details, NODE_READ},
    servers,
    tasks::Histories,
    workload::{JobCache, MemoryLimit, NodeCache, VolumeCache},
};

const NODE_WRITE: &str = r#"node { policy = "write" }"#;
const STILL_DRAINING: &str = "while it is draining";
const DEFAULT_PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 200;
/// Given while a volume or a disk is awaited, since its release wakes no query for the node's allocations. No index is 0.
pub(crate) const POLL: Cursor = Cursor(0);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A Nomad region. Keep it between invocations: it remembers which instance each node runs on.
pub struct Nomad {
    pub(crate) connection: Connection,
    details: Details,
    pub(crate) access: Access,
    pub(crate) histories: Histories,
    pub(crate) copies: Copies,
    pub(crate) node_specs: NodeCache,
    pub(crate) jobs: JobCache,
    pub(crate) volumes: VolumeCache,
    pub(crate) memory: MemoryLimit,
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
        Ok(Self {
            connection,
            details: Details::default(),
            access: Access::default(),
            histories: Histories::default(),
            copies: Copies::default(),
            node_specs: NodeCache::default(),
            jobs: JobCache::default(),
            volumes: VolumeCache::default(),
            memory: MemoryLimit::UNLIMITED,
            page_size: DEFAULT_PAGE_SIZE,
        })
    }

    /// Sets how many items are listed per request.
    pub fn with_page_size(self, items: NonZeroU32) -> Self {
        Self { page_size: items.get(), ..self }
    }

    /// Refuses to read a cluster's work if that would take the process past so many megabytes.
    pub fn with_memory_limit(self, megabytes: u32) -> Self {
        Self { memory: MemoryLimit { megabytes }, ..self }
    }

    /// Drops its connections, for [`muster_http::finish_hanging_up`] to close. The next call connects again.
    pub fn hang_up(&self) {
        self.connection.hang_up();
    }

    pub(crate) async fn read(&self, request: Request<'_>, after: Option<Cursor>) -> Result<Response> {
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

    pub(crate) async fn all_pages<'a, T>(
        &self,
        request: impl Fn() -> Request<'a>,
        items_of: impl Fn(&Response) -> Result<Vec<T>>,
        after: Option<Cursor>,
    ) -> Result<(Vec<T>, Cursor)> {
        let list = || request().query("per_page", self.page_size);
        let mut page = self.read(list(), after).await?;
        // The first page's, so that the next watch sees whatever changes while we read the others.
        let cursor = Cursor(page.index());
        let mut items = Vec::new();
        for _ in 0..MAX_PAGES {
            items.extend(items_of(&page)?);
            let Some(next) = page.header("x-nomad-nexttoken") else { return Ok((items, cursor)) };
            page = self.read(list().query("next_token", next), None).await?;
        }
        let detail = format!("{}: the list did not end within {MAX_PAGES} pages", list());
        Err(Fault::new(Service::Nomad, FaultKind::Invalid, detail))
    }
}

#[async_trait(?Send)]
impl OrchestratorCore for Nomad {
    fn service(&self) -> Service {
        Service::Nomad
    }

    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        let (stubs, cursor) =
            self.all_pages(|| Request::get(&["nodes"]).needs(NODE_READ), Response::json, after).await?;
        let nodes = self.details.complete(&self.connection, stubs).await?;
        self.histories.retain(&nodes);
        Ok((nodes, cursor))
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        self.details.by_id(&self.connection, ids).await
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        let latest =
            Fold::new(|latest: &mut Option<Timestamp>, one: Evaluation| *latest = one.blocked_since().max(*latest));
        let blocked = || {
            Request::get(&["evaluations"])
                .query("namespace", "*")
                .query("status", BLOCKED)
                .needs(READ_JOB)
                .fold(&latest)
        };
        let of_each_page = self.all_pages(blocked, |_| Ok(Vec::from_iter(latest.take())), None);
        // Evaluations are hidden as allocations are.
        let (proof, listed) = futures::join!(self.access.prove(&self.connection), of_each_page);
        proof?;
        Ok(listed?.0.into_iter().max())
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        self.read_tasks(node, after).await
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        let unhealthy = health::unhealthy(&self.connection, node, gate).await?;
        // A job that is only hidden must not fail a launch.
        if !unhealthy.is_empty() && !gate.system_jobs.is_empty() {
            self.access.prove(&self.connection).await?;
        }
        Ok(unhealthy)
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        let request = Request::put(&["node", node.as_str(), "eligibility"]);
        self.write(request.body(|| json!({ "Eligibility": "ineligible" }))).await
    }

    async fn uncordon(&self, node: &NodeId) -> Result<()> {
        self.cancel_drain(node).await?;
        // A call of its own, since before Nomad 1.11.2 only this one wakes the jobs that wait for room.
        let request =
            Request::put(&["node", node.as_str(), "eligibility"]).body(|| json!({ "Eligibility": "eligible" }));
        // Never sent again after a refusal: the other drain may be over by then, and its node must stay cordoned.
        match self
            .connection
            .send_or_phrase(request.needs(NODE_WRITE), &[NO_SUCH_NODE, &[STILL_DRAINING]].concat())
            .await?
        {
            Err(STILL_DRAINING) => {
                let detail = format!("node {node} stays cordoned, since another drain has just begun on it");
                Err(Fault::new(Service::Nomad, FaultKind::Unavailable, detail))
            }
            _ => Ok(()),
        }
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        let request = Request::put(&["node", node.as_str(), "drain"]);
        self.write(request.body(move || drain::order(drain, Timestamp::now()))).await
    }

    async fn cancel_drain(&self, node: &NodeId) -> Result<()> {
        let request = Request::put(&["node", node.as_str(), "drain"]);
        self.write(request.body(|| json!({ "DrainSpec": null, "MarkEligible": false }))).await
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        self.write(Request::put(&["node", node.as_str(), "purge"])).await
    }

    fn keep_to_one_connection(&self, is_limited: bool) {
        self.connection.keep_to_one_connection(is_limited);
    }

    fn quorum(&self) -> Option<&dyn Quorum> {
        Some(self)
    }

    fn work_control(&self) -> Option<&dyn WorkControl> {
        Some(self)
    }

    fn server_version(&self) -> Option<&dyn ServerVersion> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl ServerVersion for Nomad {
    async fn version(&self) -> Result<String> {
        servers::version(&self.connection).await
    }
}

#[async_trait(?Send)]
impl Quorum for Nomad {
    async fn peers(&self) -> Result<Vec<Peer>> {
        servers::peers(&self.connection).await
    }

    async fn servers(&self) -> Result<Vec<Peer>> {
        servers::all(&self.connection).await
    }

    async fn hand_over(&self, to: &PeerId) -> Result<bool> {
        Raft(&self.connection).hand_over(Request::put(&["operator", "raft", "transfer-leadership"]), to).await
    }

    async fn remove_peer(&self, peer: &PeerId) -> Result<bool> {
        servers::force_leave(&self.connection, peer).await?;
        Raft(&self.connection).remove(peer).await
    }
}
