//! The calls that make up the port.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::Timestamp;
use muster_bootstrap::swarm_script;
use muster_http::{Safe, Secrets, Servers, SettingsError};
use muster_planner::{Drain, FaultKind, Gate, JoinSettings, Node, NodeId, Peer, PeerId, Service, Task};
use muster_reconciler::ports::{
    Cursor, Quorum, Result,
    orchestrator::{Joining, OrchestratorCore},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    engine::Call,
    managers::{Managers, fault, is_unknown, refused},
    models::{self, Availability, NodeSpec, Role, TaskState},
    node,
    settings::Settings,
    task::{self, Services},
};

/// A swarm has no query that waits for a task to change, so every watch is a poll.
const POLL: Cursor = Cursor(0);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The node's own report may come between our read and our write.
const MAX_WRITES: usize = 5;

/// A swarm. Keep it between invocations: it remembers its managers, and the names of its services.
pub struct Swarm {
    pub(crate) managers: Managers,
    pub(crate) safe: Rc<dyn Safe>,
    services: Services,
}

impl Swarm {
    /// Reads `DOCKER_HOST` and the `MUSTER_SWARM_` settings through `env`. Nothing is fetched until the first call.
    pub fn new(
        env: &dyn Fn(&str) -> Option<String>,
        secrets: Rc<dyn Secrets>,
        servers: Rc<dyn Servers>,
        safe: Rc<dyn Safe>,
    ) -> std::result::Result<Self, SettingsError> {
        Ok(Self {
            managers: Managers::new(Settings::read(env)?, secrets, servers),
            safe,
            services: Services::default(),
        })
    }

    /// Drops its connections, for [`muster_http::finish_hanging_up`] to close. The next call connects again.
    pub fn hang_up(&self) {
        self.managers.hang_up();
    }

    pub(crate) async fn list_nodes(&self) -> Result<Vec<models::Node>> {
        self.managers.call("listing nodes", Call::get(&["nodes"])).await
    }

    async fn node(&self, id: &str) -> Result<Option<models::Node>> {
        let found: Option<models::Node> =
            self.managers.find(&format!("reading node {id}"), Call::get(&["nodes", id])).await?;
        // An unknown id is tried as a host name too.
        Ok(found.filter(|node| node.id.as_deref() == Some(id)))
    }

    /// An update replaces the whole of a node's spec, so it is made from the spec as it is, and on condition of that.
    async fn change(&self, id: &str, doing: &str, change: impl Fn(&mut NodeSpec)) -> Result<()> {
        let what = format!("{doing} node {id}");
        for _ in 0..MAX_WRITES {
            let Some(models::Node { spec: Some(before), version, .. }) = self.node(id).await? else { return Ok(()) };
            let mut spec = before.clone();
            change(&mut spec);
            if spec == before {
                return Ok(());
            }
            let version = version.and_then(|version| version.index).unwrap_or_default();
            let update = Call::post(&["nodes", id, "update"], json!(spec)).query("version", version);
            match self.managers.ask::<()>(&what, update).await? {
                Err(refusal) if is_unknown(&refusal) || refusal.1.contains("out of sequence") => {}
                answer => return answer.map_err(|refusal| refused(&what, refusal)),
            }
        }
        Err(fault(FaultKind::Unavailable, &what, "it kept changing"))
    }

    /// The swarm itself refuses this if it would cost the quorum. It takes effect a moment later.
    async fn demote(&self, id: &str) -> Result<()> {
        self.change(id, "demoting", |spec| spec.role = Some(Role::Worker)).await
    }

    /// What has not ended on a node, each with its service's name.
    async fn tasks_on(&self, node: &NodeId) -> Result<Vec<(models::Task, String)>> {
        let mut named = Vec::new();
        for task in task::unended(&self.managers, "node", node.as_str()).await? {
            let service = self.services.name(&self.managers, &task).await?;
            named.push((task, service));
        }
        Ok(named)
    }
}

async fn pace(after: Option<Cursor>) {
    if after.is_some() {
        sleep(POLL_INTERVAL).await;
    }
}

#[async_trait(?Send)]
impl OrchestratorCore for Swarm {
    fn service(&self) -> Service {
        Service::Swarm
    }

    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        pace(after).await;
        Ok((self.list_nodes().await?.iter().filter_map(node::read).collect(), POLL))
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        Ok(try_join_all(ids.iter().map(|id| self.node(id.as_str())))
            .await?
            .iter()
            .flatten()
            .filter_map(node::read)
            .collect())
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        Ok(task::unended(&self.managers, "desired-state", "running")
            .await?
            .iter()
            .filter_map(task::unplaced_since)
            .max())
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        pace(after).await;
        let mut tasks: Vec<_> =
            self.tasks_on(node).await?.into_iter().map(|(one, service)| task::read(&one, service)).collect();
        // The swarm's order changes from call to call, and a record is written whenever its reason does.
        tasks.sort_by(|a, b| a.name.cmp(&b.name));
        Ok((tasks, POLL))
    }

    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        let tasks = self.tasks_on(node).await?;
        let runs = |wanted: &String| {
            tasks.iter().any(|(one, service)| service == wanted && task::state(one) == Some(TaskState::Running))
        };
        let missing = gate.system_jobs.iter().filter(|wanted| !runs(wanted));
        Ok(missing.map(|name| format!("service {name}")).chain(gate.beyond_system_jobs()).collect())
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        let pause = |spec: &mut NodeSpec| {
            if spec.availability != Some(Availability::Drain) {
                node::set(spec, Availability::Pause, None);
            }
        };
        self.change(node.as_str(), "pausing", pause).await
    }

    async fn uncordon(&self, node: &NodeId) -> Result<()> {
        self.change(node.as_str(), "opening", |spec| node::set(spec, Availability::Active, None)).await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        self.change(node.as_str(), "draining", |spec| node::set(spec, Availability::Drain, Some(drain))).await
    }

    async fn cancel_drain(&self, node: &NodeId) -> Result<()> {
        let pause = |spec: &mut NodeSpec| {
            if spec.availability == Some(Availability::Drain) {
                node::set(spec, Availability::Pause, None);
            }
        };
        self.change(node.as_str(), "ending the drain of", pause).await
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        self.demote(node.as_str()).await?;
        // Its instance is gone, which the swarm may not have noticed.
        let remove = Call::delete(&["nodes", node.as_str()]).query("force", true);
        self.managers.find::<()>(&format!("removing node {node}"), remove).await.map(drop)
    }

    fn quorum(&self) -> Option<&dyn Quorum> {
        Some(self)
    }

    fn joining(&self) -> Option<&dyn Joining> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Joining for Swarm {
    async fn join_script(&self, settings: &JoinSettings, may_found: bool) -> Result<String> {
        Ok(swarm_script(settings, &self.entry(settings, may_found).await?))
    }
}

#[async_trait(?Send)]
impl Quorum for Swarm {
    async fn peers(&self) -> Result<Vec<Peer>> {
        let mut peers: Vec<_> = self.list_nodes().await?.iter().filter_map(node::peer).collect();
        if !peers.iter().any(|peer| peer.leader) {
            return Err(fault(FaultKind::Unavailable, "listing managers", "none of them leads"));
        }
        peers.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(peers)
    }

    /// There is no call for it. A leader that is demoted passes the lead on by itself.
    async fn hand_over(&self, _: &PeerId) -> Result<bool> {
        Ok(false)
    }

    async fn remove_peer(&self, peer: &PeerId) -> Result<bool> {
        self.demote(peer.as_str()).await.map(|()| true)
    }
}
