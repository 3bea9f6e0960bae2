//! The ports of Nomad and Consul.

use std::{collections::BTreeSet, ops::Deref, rc::Rc};

use async_trait::async_trait;
use jiff::Timestamp;
use muster_planner::{
    Agent, Drain, Effect, Fault, FaultKind, Gate, Node, NodeId, Peer, PeerId, RaftGroup,
    Service::{self, Consul, Ec2, Nomad},
    Task, Traffic,
};
use muster_reconciler::ports::{
    Cursor, Quorum, Registry, Result, WATCH_WAIT,
    orchestrator::{OrchestratorCore, ServerVersion, WorkControl},
};

use super::LinkState;
use crate::{Outage, secs, world::World};

/// Nomad's servers, or Consul's.
pub struct Servers {
    pub state: Rc<LinkState>,
    pub raft_group: RaftGroup,
}

impl Deref for Servers {
    type Target = LinkState;

    fn deref(&self) -> &LinkState {
        &self.state
    }
}

#[async_trait(?Send)]
impl Quorum for Servers {
    async fn peers(&self) -> Result<Vec<Peer>> {
        let no_leader = || Fault::new(self.service(), FaultKind::Unavailable, "No cluster leader");
        self.read(self.service(), |world| world.list_peers(self.raft_group).ok_or_else(no_leader)).await
    }

    async fn servers(&self) -> Result<Vec<Peer>> {
        if self.raft_group == RaftGroup::Registry && !self.world().has_consul {
            return self.read(Ec2, |_| Ok(Vec::new())).await;
        }
        self.read(self.service(), |world| match world.weather.has(Outage::Filtered(Consul), world.now) {
            true if self.raft_group == RaftGroup::Registry => Err(filtered(Consul)),
            _ => Ok(world.list_servers(self.raft_group)),
        })
        .await
    }

    async fn hand_over(&self, to: &PeerId) -> Result<bool> {
        let (raft_group, to) = (self.raft_group, to.clone());
        let what = Effect::HandOver(raft_group, to.clone());
        self.write(self.service(), Some(&what), move |world, _| Ok(world.hand_over(raft_group, &to))).await
    }

    async fn remove_peer(&self, peer: &PeerId) -> Result<bool> {
        let (raft_group, peer) = (self.raft_group, peer.clone());
        let what = Effect::RemovePeer(raft_group, peer.clone());
        self.write(self.service(), Some(&what), move |world, _| Ok(world.remove_peer(raft_group, &peer))).await
    }
}

pub fn filtered(service: Service) -> Fault {
    Fault::new(service, FaultKind::Filtered, "the token cannot see everything")
}

#[async_trait(?Send)]
impl OrchestratorCore for Servers {
    fn service(&self) -> Service {
        if self.raft_group == RaftGroup::Orchestrator { Nomad } else { Consul }
    }

    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        let cursor = |world: &World| Cursor(world.nomad.modify_index);
        self.watch(WATCH_WAIT, |world| after != Some(cursor(world))).await;
        self.read(Nomad, |world| {
            let known = world.nomad.nodes.iter().filter(|node| !node.purged);
            Ok((known.map(|node| node.listed.clone()).collect(), cursor(world)))
        })
        .await
    }

    async fn nodes_by_id(&self, ids: &BTreeSet<NodeId>) -> Result<Vec<Node>> {
        self.read(Nomad, |world| Ok(ids.iter().filter_map(|id| Some(world.known_node(id)?.listed.clone())).collect()))
            .await
    }

    async fn unplaced(&self) -> Result<Option<Timestamp>> {
        self.read(Nomad, |world| Ok(world.nomad.unplaced)).await
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        let cursor = |world: &World| Cursor(world.known_node(node).map_or(0, |node| node.modify_index));
        self.watch(WATCH_WAIT, |world| after != Some(cursor(world))).await;
        self.read(Nomad, |world| {
            let is_filtered = world.weather.has(Outage::Filtered(Nomad), world.now);
            let visible = world.list_tasks(node).filter(|(_, hidden)| !(is_filtered && *hidden));
            let tasks: Vec<_> = visible.map(|(task, _)| task).collect();
            if is_filtered && !tasks.iter().any(|task| task.is_unmoved_work() && !task.stays_put) {
                return Err(filtered(Nomad));
            }
            Ok((tasks, cursor(world)))
        })
        .await
    }

    /// Every driver and plugin is healthy, and a system job is named `job-<its index>`.
    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        self.read(Nomad, |world| {
            let runs = |job: &str| {
                world.list_tasks(node).any(|(task, _)| task.name.starts_with(&format!("{job}@")) && !task.stopping)
            };
            Ok(gate.system_jobs.iter().filter(|job| !runs(job)).map(|job| format!("job {job}")).collect())
        })
        .await
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        let (node, index) = (node.clone(), self.world().known_node(node).map(|node| node.instance));
        let what = Effect::Cordon(node.clone());
        let call = self.write(Nomad, Some(&what), move |world, sent| {
            if index.is_some_and(|index| world.instances[index].refuses_cordon) {
                return Err(Fault::new(Nomad, FaultKind::Unavailable, "timed out"));
            }
            world.check_cordon(&node, sent);
            world.cordon(&node);
            Ok(())
        });
        let result = call.await;
        if index.is_some_and(|index| self.world().instances[index].refuses_cordon) {
            self.shared.timers.sleep(secs(10)).await;
        }
        if let Some(index) = index {
            let mut world = self.world();
            let count = world.checker.failed_cordons.entry(index).or_default();
            *count = if result.is_ok() { 0 } else { *count + 1 };
        }
        result
    }

    async fn uncordon(&self, node: &NodeId) -> Result<()> {
        let node = node.clone();
        self.note_uncordon(|world| Some(world.known_node(&node)?.instance));
        self.write(Nomad, Some(&Effect::Restore(node.clone())), move |world, sent| {
            world.check_uncordon(&node, sent);
            world.uncordon(&node);
            Ok(())
        })
        .await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        let (node, remaining) = (node.clone(), drain.deadline.duration_since(self.shared.timers.now() + self.skew));
        let reading = self.reading.borrow().clone();
        self.write(Nomad, Some(&Effect::Drain(node.clone(), drain)), move |world, sent| {
            world.check_drain(&node, drain.scope, remaining, reading.as_ref(), sent);
            world.drain(&node, drain, remaining, None);
            Ok(())
        })
        .await
    }

    async fn cancel_drain(&self, node: &NodeId) -> Result<()> {
        let node = node.clone();
        self.note_uncordon(|world| Some(world.known_node(&node)?.instance));
        self.write(Nomad, Some(&Effect::CancelDrain(node.clone())), move |world, sent| {
            world.check_cancelled_drain(&node, sent);
            world.cancel_drain(&node);
            Ok(())
        })
        .await
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        let node = node.clone();
        self.write(Nomad, Some(&Effect::RemoveNode(node.clone())), move |world, _| {
            let is_current = |known: &&crate::world::Node| known.disk == world.instances[known.instance].disk;
            if let Some(index) = world.known_node(&node).filter(is_current).map(|node| node.instance) {
                world.check_removal(index);
            }
            world.purge(&node);
            Ok(())
        })
        .await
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
impl ServerVersion for Servers {
    async fn version(&self) -> Result<String> {
        self.read(Nomad, |_| Ok("1.11.3".into())).await
    }
}

#[async_trait(?Send)]
impl Registry for Servers {
    async fn agents(&self) -> Result<Option<Vec<Agent>>> {
        // Only a search of EC2 for its servers shows that there is no Consul.
        if !self.world().has_consul {
            return self.read(Ec2, |_| Ok(None)).await;
        }
        self.read(Consul, |world| match world.weather.has(Outage::Filtered(Consul), world.now) {
            true => Err(filtered(Consul)),
            false => Ok(Some(world.list_agents())),
        })
        .await
    }

    async fn version(&self) -> Result<String> {
        self.read(Consul, |_| Ok("1.7.3".into())).await
    }

    async fn traffic(&self, name: &str) -> Result<Traffic> {
        self.read(Consul, |world| Ok(world.traffic(name))).await
    }

    async fn maintain(&self, agent: &Agent, enable: bool) -> Result<()> {
        let (what, id) = (format!("maintenance of {} is to be {enable}", agent.id), agent.id.clone());
        self.note_uncordon(|world| Some(world.agents.iter().find(|agent| agent.id == id && !enable)?.instance));
        self.write(Consul, Some(&what), move |world, sent| {
            let index = world.agents.iter().find(|agent| agent.id == id).map(|agent| agent.instance);
            let was_reached = index.is_some_and(|index| world.maintain(index, enable, sent));
            was_reached
                .then_some(())
                .ok_or_else(|| Fault::new(Consul, FaultKind::Unavailable, "no answer from the agent"))
        })
        .await
    }

    async fn remove(&self, agent: &Agent) -> Result<()> {
        let id = agent.id.clone();
        self.write(Consul, Some(&Effect::RemoveAgent(agent.clone())), move |world, _| match world.prune(&id) {
            true => Ok(()),
            false => Err(Fault::new(Consul, FaultKind::Unavailable, "the agent still looks alive")),
        })
        .await
    }
}
