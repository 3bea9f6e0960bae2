//! The gossip pool's members: all of them, or a fault.
//!
//! Consul leaves out the members that a token may not read, and says so only from 1.11 and only to a real token. So the
//! list is held against the agent's own count of members, which no ACL filters.

use std::cmp::Ordering;

use muster_http::{Connection, Request, Response, lowest_version};
use muster_planner::{Agent, AgentId, Fault, FaultKind, Peer, Service};
use muster_reconciler::ports::Result;
use serde::Deserialize;

pub(crate) const NODE_READ: &str = r#"node_prefix "" { policy = "read" }"#;
pub(crate) const AGENT_READ: &str = r#"agent_prefix "" { policy = "read" }"#;
const MAX_READS: usize = 3;
const ALIVE: u8 = 1;
const LEFT: u8 = 3;
const SERVER_ROLE: &str = "consul";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    name: String,
    addr: String,
    tags: Option<Tags>,
    status: u8,
}

#[derive(Default, Deserialize)]
struct Tags {
    #[serde(default)]
    id: String,
    #[serde(default)]
    role: String,
    #[serde(default)]
    build: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AgentSelf {
    debug_config: Option<DebugConfig>,
    stats: Stats,
}

#[derive(Deserialize)]
struct DebugConfig {
    #[serde(rename = "ACLsEnabled")]
    acls_enabled: Option<bool>,
}

#[derive(Deserialize)]
struct Stats {
    serf_lan: SerfStats,
}

#[derive(Deserialize)]
struct SerfStats {
    /// A number, as text.
    members: String,
}

/// An agent that has no id goes by its name.
pub(crate) fn agent_id(id: &str, name: &str) -> AgentId {
    if id.is_empty() { name.into() } else { id.into() }
}

pub(crate) async fn all(connection: &Connection) -> Result<Vec<Agent>> {
    let mut agents: Vec<_> = whole(connection).await?.into_iter().map(Member::into_agent).collect();
    agents.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(agents)
}

/// The servers, less any that has left. The LAN pool admits no member of another datacenter.
pub(crate) async fn servers(connection: &Connection) -> Result<Vec<Peer>> {
    let members = whole(connection).await?.into_iter().filter(|member| member.is_server() && member.status != LEFT);
    let mut servers: Vec<_> = members.map(Member::into_peer).collect();
    servers.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(servers)
}

async fn whole(connection: &Connection) -> Result<Vec<Member>> {
    match counted(connection).await {
        Err(fault) if fault.kind == FaultKind::Filtered && connection.renew_credentials().await => {
            counted(connection).await
        }
        verdict => verdict,
    }
}

async fn counted(connection: &Connection) -> Result<Vec<Member>> {
    let mut before = count(connection).await?;
    for _ in 0..MAX_READS {
        let members = list(connection).await?;
        if before.is_none() {
            return Ok(members);
        }
        // Counted on both sides, since one who comes or goes meanwhile could make up for one who is hidden.
        let after = count(connection).await?;
        match (before == after, Some(members.len()).cmp(&after)) {
            (true, Ordering::Equal) => return Ok(members),
            (true, Ordering::Less) => return Err(filtered()),
            _ => before = after,
        }
    }
    let detail = "GET /v1/agent/members: members kept coming and going while they were counted";
    Err(Fault::new(Service::Consul, FaultKind::Unavailable, detail))
}

pub(crate) async fn version(connection: &Connection) -> Result<String> {
    let response = connection.send(Request::get(&["agent", "members"]).needs(NODE_READ)).await?;
    let members = response.json::<Option<Vec<Member>>>()?.unwrap_or_default();
    let alive = members.iter().filter(|member| member.status == ALIVE).filter_map(|member| member.tags.as_ref());
    lowest_version(alive.filter(|tags| tags.role == SERVER_ROLE).map(|tags| tags.build.as_str()))
        .ok_or_else(|| Fault::new(Service::Consul, FaultKind::Invalid, "no server says its version; set ConsulVersion"))
}

async fn list(connection: &Connection) -> Result<Vec<Member>> {
    let response = connection.send(Request::get(&["agent", "members"]).needs(NODE_READ)).await?;
    if is_filtered(&response) {
        return Err(filtered());
    }
    Ok(response.json::<Option<Vec<Member>>>()?.unwrap_or_default())
}

/// How many members the agent knows, or `None` if it has no ACLs to hide any with.
async fn count(connection: &Connection) -> Result<Option<usize>> {
    let agent: AgentSelf = connection.send(Request::get(&["agent", "self"]).needs(AGENT_READ)).await?.json()?;
    if agent.debug_config.and_then(|config| config.acls_enabled) == Some(false) {
        return Ok(None);
    }
    let no_count =
        |_| Fault::new(Service::Consul, FaultKind::Invalid, "GET /v1/agent/self: the member count is no number");
    agent.stats.serf_lan.members.parse().map(Some).map_err(no_count)
}

pub(crate) fn is_filtered(response: &Response) -> bool {
    response.header("x-consul-results-filtered-by-acls") == Some("true")
}

fn filtered() -> Fault {
    let detail = format!("GET /v1/agent/members: ACLs hide some members; give CONSUL_HTTP_TOKEN `{NODE_READ}`");
    Fault::new(Service::Consul, FaultKind::Filtered, detail)
}

impl Member {
    fn is_server(&self) -> bool {
        self.tags.as_ref().is_some_and(|tags| tags.role == SERVER_ROLE)
    }

    /// A server's node id is its id in Raft too.
    fn into_peer(self) -> Peer {
        let Agent { id, name, address, alive } = self.into_agent();
        Peer {
            id: id.as_str().into(),
            name,
            address,
            alive,
            healthy: false,
            voter: false,
            leader: false,
            resigns: false,
        }
    }

    fn into_agent(self) -> Agent {
        Agent {
            id: agent_id(&self.tags.unwrap_or_default().id, &self.name),
            address: self.addr.parse().ok(),
            alive: self.status == ALIVE,
            name: self.name,
        }
    }
}
