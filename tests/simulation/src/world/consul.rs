//! Consul's member list.

use jiff::Timestamp;
use muster_planner::{AgentId, Author, Service, Traffic};

use super::{World, trace};
use crate::{secs, time::History};

pub struct Agent {
    pub id: AgentId,
    pub name: String,
    pub instance: usize,
    /// Whether it looks alive, or `None` while it is not listed.
    pub status: History<Option<bool>>,
    pub maintenance: History<bool>,
    disk: usize,
}

impl World {
    pub(super) fn advance_agent(&mut self, index: usize) {
        let (now, instance) = (self.now, &self.instances[index]);
        let own = self.agents.iter_mut().find(|agent| agent.instance == index && agent.disk == instance.disk);
        match own {
            // An agent that was pruned while alive joins again.
            Some(agent) if instance.is_connected(now) => drop(agent.status.set(Some(true), now)),
            Some(agent) => {
                let is_missed = instance.disconnected_since(now).is_some_and(|since| now >= since + secs(25));
                if is_missed && agent.status.get() == Some(true) {
                    agent.status.set(Some(false), now);
                }
            }
            None if self.has_consul && instance.is_connected(now) => self.join_consul(index),
            None => {}
        }
    }

    /// A name passes to a new agent only once its old one has failed.
    fn join_consul(&mut self, index: usize) {
        let name = self.instances[index].agent_name(self.group_of(index).anonymous);
        for same_name in self.agents.iter_mut().filter(|agent| agent.name == name) {
            if same_name.status.get() == Some(true) {
                return;
            }
            same_name.status.set(None, self.now);
        }
        trace!(self, "{} joins Consul as {name}", self.instances[index].id);
        let mut status = History::new(None);
        status.set(Some(true), self.now);
        let (disk, maintenance) = (self.instances[index].disk, History::new(false));
        self.agents.push(Agent {
            id: format!("agent-{index}-{disk}").into(),
            name,
            instance: index,
            status,
            maintenance,
            disk,
        });
    }

    pub(crate) fn agent_of(&self, index: usize) -> Option<&Agent> {
        self.agents.iter().rfind(|agent| agent.instance == index)
    }

    /// Whether the instance's agent is in maintenance. The agent of an earlier root volume does not count.
    pub fn is_in_maintenance(&self, index: usize) -> bool {
        self.agent_of(index).is_some_and(|agent| agent.maintenance.get() && agent.disk == self.instances[index].disk)
    }

    pub(crate) fn traffic(&mut self, name: &str) -> Traffic {
        let as_of = self.weather.as_of(Service::Consul, self.now, &mut self.rng);
        let agent = self.agents.iter().rfind(|agent| agent.name == name && agent.status.at(as_of).is_some());
        agent.map_or_else(Traffic::default, |agent| Traffic {
            has_services: self.group_of(agent.instance).has_services,
            maintenance: agent.maintenance.at(as_of).then_some(Author::Muster),
        })
    }

    /// Returns whether the agent was reached.
    pub(crate) fn maintain(&mut self, index: usize, enable: bool, sent: Timestamp) -> bool {
        self.check_maintenance(index, enable, sent);
        let agent = self.agents.iter_mut().rfind(|agent| agent.instance == index);
        let agent = agent.filter(|_| self.instances[index].is_connected(self.now));
        agent.map(|agent| agent.maintenance.set(enable, self.now)).is_some()
    }

    pub(crate) fn list_agents(&mut self) -> Vec<muster_planner::Agent> {
        let as_of = self.weather.as_of(Service::Consul, self.now, &mut self.rng);
        let list = |agent: &Agent| {
            let (alive, address) = (agent.status.at(as_of)?, self.instances[agent.instance].host.address);
            Some(muster_planner::Agent { id: agent.id.clone(), name: agent.name.clone(), address, alive })
        };
        self.agents.iter().filter_map(list).collect()
    }

    /// Returns whether the agent is off the member list. A live agent stays on it.
    pub(crate) fn prune(&mut self, id: &AgentId) -> bool {
        let Some(agent_index) = self.agents.iter().position(|agent| agent.id == *id) else { return true };
        self.check_removal(self.agents[agent_index].instance);
        let status = &mut self.agents[agent_index].status;
        if status.get() != Some(true) {
            status.set(None, self.now);
        }
        status.get().is_none()
    }
}
