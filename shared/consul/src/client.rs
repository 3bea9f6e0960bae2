//! The calls that make up the port.

use std::rc::Rc;

use async_trait::async_trait;
use muster_http::{CONSUL, Connection, Raft, Request, Secrets, Servers, SettingsError};
use muster_planner::{Agent, Fault, FaultKind, Peer, PeerId, Service, Traffic};
use muster_reconciler::ports::{Quorum, Registry, Result};
use serde::Deserialize;
use serde_json::json;

use crate::{
    maintenance::Maintenance,
    members::{self, agent_id},
    traffic,
};

pub(crate) const OPERATOR_WRITE: &str = r#"operator = "write""#;
pub(crate) const NODE_WRITE: &str = r#"node_prefix "" { policy = "write" }"#;

/// A Consul datacenter, or the lack of one.
pub struct Consul {
    pub(crate) connection: Connection,
    maintenance: Maintenance,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CatalogEntry {
    node: Option<CatalogNode>,
}

#[derive(Deserialize)]
struct CatalogNode {
    #[serde(rename = "ID", default)]
    id: String,
}

impl Consul {
    /// Reads `CONSUL_HTTP_ADDR` and its kin through `env`. Nothing is fetched until the first call.
    pub fn new(
        env: &dyn Fn(&str) -> Option<String>,
        secrets: Rc<dyn Secrets>,
        servers: Rc<dyn Servers>,
    ) -> std::result::Result<Self, SettingsError> {
        let connection = Connection::new(&CONSUL, env, secrets.clone(), servers)?;
        Ok(Self { connection, maintenance: Maintenance::new(env, secrets)? })
    }

    async fn force_leave(&self, agent: &Agent) -> Result<()> {
        let request = Request::put(&["agent", "force-leave", &agent.name]).query("prune", true).needs(OPERATOR_WRITE);
        self.connection.send_unless(request, &["No node found"]).await.map(drop)
    }

    async fn deregister(&self, agent: &Agent) -> Result<()> {
        let lookup = Request::get(&["catalog", "node", &agent.name]).needs(NODE_WRITE);
        let entry: Option<CatalogEntry> = self.connection.send(lookup).await?.json()?;
        if entry.and_then(|entry| entry.node).is_some_and(|node| agent_id(&node.id, &agent.name) == agent.id) {
            let request = Request::put(&["catalog", "deregister"]).body(|| json!({ "Node": agent.name }));
            self.connection.send(request.needs(NODE_WRITE)).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Registry for Consul {
    async fn agents(&self) -> Result<Option<Vec<Agent>>> {
        if self.connection.is_absent().await? {
            return Ok(None);
        }
        members::all(&self.connection).await.map(Some)
    }

    async fn version(&self) -> Result<String> {
        members::version(&self.connection).await
    }

    async fn traffic(&self, name: &str) -> Result<Traffic> {
        traffic::read(&self.connection, name).await
    }

    async fn maintain(&self, agent: &Agent, enable: bool) -> Result<()> {
        self.maintenance.set(agent, enable).await
    }

    async fn remove(&self, agent: &Agent) -> Result<()> {
        let Some(agents) = self.agents().await? else { return Ok(()) };
        match agents.iter().find(|member| member.name == agent.name) {
            Some(member) if member.id != agent.id => return Ok(()),
            // Pruning a member that still counts as alive makes Consul hold its member list locked for 8 s.
            Some(member) if member.alive => {
                let detail = format!("{} is not removed yet, since gossip still counts it as alive", agent.name);
                return Err(Fault::new(Service::Consul, FaultKind::Unavailable, detail));
            }
            // Gossip first, or the leader would put the node back into the catalog.
            Some(_) => self.force_leave(agent).await?,
            None => {}
        }
        self.deregister(agent).await
    }
}

#[async_trait(?Send)]
impl Quorum for Consul {
    async fn peers(&self) -> Result<Vec<Peer>> {
        Raft(&self.connection).peers().await
    }

    async fn servers(&self) -> Result<Vec<Peer>> {
        if self.connection.is_absent().await? {
            return Ok(Vec::new());
        }
        members::servers(&self.connection).await
    }

    async fn hand_over(&self, to: &PeerId) -> Result<bool> {
        Raft(&self.connection).hand_over(Request::post(&["operator", "raft", "transfer-leader"]), to).await
    }

    async fn remove_peer(&self, peer: &PeerId) -> Result<bool> {
        Raft(&self.connection).remove(peer).await
    }
}
