//! The ports of Nomad and Consul.

use async_trait::async_trait;
use muster_planner::{
    Agent, Drain, Effect, Fault, FaultKind, Gate, Node, NodeId,
    Service::{self, Consul, Nomad},
    Task,
};
use muster_reconciler::ports::{Clock, Cursor, Orchestrator, Registry, Result, WATCH_WAIT};

use super::Link;
use crate::{Trouble, world::World};

fn filtered(service: Service) -> Fault {
    Fault::new(service, FaultKind::Filtered, "the token cannot see everything")
}

#[async_trait(?Send)]
impl Orchestrator for Link {
    async fn nodes(&self, after: Option<Cursor>) -> Result<(Vec<Node>, Cursor)> {
        let cursor = |world: &World| Cursor(world.nomad.index);
        self.watch(WATCH_WAIT, |world| after != Some(cursor(world))).await;
        self.read(Nomad, |world| {
            let known = world.nomad.nodes.iter().filter(|node| !node.purged);
            Ok((known.map(|node| node.listed.clone()).collect(), cursor(world)))
        })
        .await
    }

    async fn tasks(&self, node: &NodeId, after: Option<Cursor>) -> Result<(Vec<Task>, Cursor)> {
        let cursor = |world: &World| Cursor(world.known_node(node).map_or(0, |node| node.index));
        self.watch(WATCH_WAIT, |world| after != Some(cursor(world))).await;
        self.read(Nomad, |world| {
            let is_narrow = world.weather.has(Trouble::Filtered(Nomad), world.now);
            let visible = world.list_tasks(node).filter(|(_, hidden)| !(is_narrow && *hidden));
            let tasks: Vec<_> = visible.map(|(task, _)| task).collect();
            if is_narrow && !tasks.iter().any(Task::is_unmoved_work) {
                return Err(filtered(Nomad));
            }
            Ok((tasks, cursor(world)))
        })
        .await
    }

    /// Every driver and plugin is healthy, and a system job is named `job-<its place>`.
    async fn unhealthy(&self, node: &NodeId, gate: &Gate) -> Result<Vec<String>> {
        self.read(Nomad, |world| {
            let runs = |job: &str| {
                world.list_tasks(node).any(|(task, _)| task.name.starts_with(&format!("{job}@")) && !task.stopping)
            };
            Ok(gate.system_jobs.iter().filter(|job| !runs(job)).map(|job| format!("job {job}")).collect())
        })
        .await
    }

    async fn version(&self) -> Result<String> {
        self.read(Nomad, |_| Ok("1.11.3".into())).await
    }

    async fn cordon(&self, node: &NodeId) -> Result<()> {
        let node = node.clone();
        self.write(Nomad, Some(&Effect::Cordon(node.clone())), move |world, _| {
            world.judge_cordon(&node);
            world.cordon(&node);
            Ok(())
        })
        .await
    }

    async fn restore(&self, node: &NodeId) -> Result<()> {
        let node = node.clone();
        self.write(Nomad, Some(&Effect::Restore(node.clone())), move |world, _| {
            world.judge_restore(&node);
            world.restore(&node);
            Ok(())
        })
        .await
    }

    async fn drain(&self, node: &NodeId, drain: Drain) -> Result<()> {
        let (node, remaining) = (node.clone(), drain.deadline.duration_since(self.now()));
        self.write(Nomad, Some(&Effect::Drain(node.clone(), drain)), move |world, sent| {
            world.judge_drain(&node, drain.scope, remaining, sent);
            world.drain(&node, drain, remaining);
            Ok(())
        })
        .await
    }

    async fn remove(&self, node: &NodeId) -> Result<()> {
        let node = node.clone();
        self.write(Nomad, Some(&Effect::RemoveNode(node.clone())), move |world, _| {
            if let Some(place) = world.known_node(&node).map(|node| node.instance) {
                world.judge_removal(place);
            }
            world.purge(&node);
            Ok(())
        })
        .await
    }
}

#[async_trait(?Send)]
impl Registry for Link {
    async fn agents(&self) -> Result<Option<Vec<Agent>>> {
        if !self.world().has_consul {
            return Ok(None);
        }
        self.read(Consul, |world| match world.weather.has(Trouble::Filtered(Consul), world.now) {
            true => Err(filtered(Consul)),
            false => Ok(Some(world.list_agents())),
        })
        .await
    }

    async fn version(&self) -> Result<String> {
        self.read(Consul, |_| Ok("1.7.3".into())).await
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
