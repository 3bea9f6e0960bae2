//! The calls that make up the port.

use std::{num::NonZeroU32, rc::Rc};

use async_trait::async_trait;
use jiff::Timestamp;
use muster_http::{Connection, NOMAD, Request, Response, Secrets, Servers, SettingsError};
use muster_planner::{Drain, Fault, FaultKind, Gate, Node, NodeId, Service, Task};
use muster_reconciler::ports::{Cursor, Orchestrator, Result, WATCH_WAIT};
use serde_json::json;

use crate::{
    NO_SUCH_NODE,
    access::Access,
    allocation::Allocation,
    drain, health,
    node::{Details, NODE_READ, Stub},
    servers,
};

const NODE_WRITE: &str = r#"node { policy = "write" }"#;
const DEFAULT_PAGE_SIZE: u32 = 500;
const MAX_PAGES: usize = 200;
/// One read to learn the token's rights, one to use them, and one in case they change just then.
const MAX_TASK_READS: usize = 3;

/// A Nomad region. Keep it between invocations: it remembers which instance each node runs on.
pub struct Nomad {
    connection: Connection,
    details: Details,
    access: Access,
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

    /// Sets how many nodes are listed per request.
    pub fn with_page_size(self, nodes: NonZeroU32) -> Self {
        Self { page_size: nodes.get(), ..self }
    }

    async fn read(&self, request: Request<'_>, after: Option<Cursor>) -> Result<Response> {
        let request = request.needs(NODE_READ);
        match after {
            Some(Cursor(index)) => self.connection.watch(request, index, WATCH_WAIT.unsigned_abs()).await,
            None => self.connection.send(request).await,
        }
    }

    async fn write(&self, request: Request<'_>) -> Result<()> {
        self.connection.send_unless(request.needs(NODE_WRITE), NO_SUCH_NODE).await.map(drop)
    }

    async fn stubs(&self, after: Option<Cursor>) -> Result<(Vec<Stub>, Cursor)> {
        let list = || Request::get(&["nodes"]).query("per_page", self.page_size);
        let mut page = self.read(list(), after).await?;
        // The first page's, so that the next watch sees whatever changes while we read the others.
        let cursor = Cursor(page.index());
        let mut stubs = Vec::new();
        for _ in 0..MAX_PAGES {
            stubs.extend(page.json::<Vec<Stub>>()?);
            let Some(next) = page.header("x-nomad-nexttoken") else { return Ok((stubs, cursor)) };
            page = self.read(list().query("next_token", next), None).await?;
        }
        let detail = format!("{}: the list did not end within {MAX_PAGES} pages", list());
        Err(Fault::new(Service::Nomad, FaultKind::Invalid, detail))
    }
}

#[async_trait(?Send)]
impl Orchestrator for Nomad {
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        let (stubs, cursor) = self.stubs(after).await?;
        Ok((self.details.complete(&self.connection, stubs).await?, cursor))
    }

    async fn tasks(&self, node: &NodeId, mut after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        let allocations = || Request::get(&["node", node.as_str(), "allocations"]);
        for _ in 0..MAX_TASK_READS {
            let proof_before = self.access.last_proof();
            let (tasks, cursor) = {
                let response = self.read(allocations(), after.take()).await?;
                let listed = response.json::<Vec<Allocation>>()?;
                (listed.iter().filter_map(Allocation::task).collect::<Vec<_>>(), Cursor(response.index()))
            };
            // Rights widened after the read began prove nothing about it, so they must be the same on both sides.
            if tasks.iter().any(Task::is_unmoved_work)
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
