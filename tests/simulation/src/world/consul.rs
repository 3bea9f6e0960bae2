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
    pub(super) fn advance_agent(&mut self, place: usize) {
        let (now, instance) = (self.now, &self.instances[place]);
        let own = self.agents.iter_mut().find(|agent| agent.instance == place && agent.disk == instance.disk);
        match own {
            // One that was pruned alive comes back.
            Some(agent) if instance.is_heard(now) => drop(agent.status.set(Some(true), now)),
            Some(agent) => {
                let is_missed = instance.unheard_since(now).is_some_and(|since| now >= since + secs(25));
                if is_missed && agent.status.get() == Some(true) {
                    agent.status.set(Some(false), now);
                }
            }
            None if self.has_consul && instance.is_heard(now) => self.join_consul(place),
            None => {}
        }
    }

    /// A name passes to a new agent only once its old one has failed.
    fn join_consul(&mut self, place: usize) {
        let name = self.instances[place].agent_name(self.group_of(place).anonymous);
        for namesake in self.agents.iter_mut().filter(|agent| agent.name == name) {
            if namesake.status.get() == Some(true) {
                return;
            }
            namesake.status.set(None, self.now);
        }
        trace!(self, "{} joins Consul as {name}", self.instances[place].id);
        let mut status = History::new(None);
        status.set(Some(true), self.now);
        let (disk, maintenance) = (self.instances[place].disk, History::new(false));
        self.agents.push(Agent {
            id: format!("agent-{place}-{disk}").into(),
            name,
            instance: place,
            status,
            maintenance,
            disk,
        });
    }

    pub(crate) fn agent_of(&self, place: usize) -> Option<&Agent> {
        self.agents.iter().rfind(|agent| agent.instance == place)
    }

    /// Whether the instance's agent is in maintenance. That of a former disk is dead, and not its own.
    pub fn is_in_maintenance(&self, place: usize) -> bool {
        self.agent_of(place).is_some_and(|agent| agent.maintenance.get() && agent.disk == self.instances[place].disk)
    }

    pub(crate) fn traffic(&mut self, name: &str) -> Traffic {
        let as_of = self.weather.as_of(Service::Consul, self.now, &mut self.dice);
        let agent = self.agents.iter().rfind(|agent| agent.name == name && agent.status.at(as_of).is_some());
        agent.map_or_else(Traffic::default, |agent| Traffic {
            has_services: self.group_of(agent.instance).has_services,
            maintenance: agent.maintenance.at(as_of).then_some(Author::Muster),
        })
    }

    /// Says whether the agent was reached.
    pub(crate) fn maintain(&mut self, place: usize, enable: bool, sent: Timestamp) -> bool {
        self.judge_maintenance(place, enable, sent);
        let agent = self.agents.iter_mut().rfind(|agent| agent.instance == place);
        let agent = agent.filter(|_| self.instances[place].is_heard(self.now));
        agent.map(|agent| agent.maintenance.set(enable, self.now)).is_some()
    }

    pub(crate) fn list_agents(&mut self) -> Vec<muster_planner::Agent> {
        let as_of = self.weather.as_of(Service::Consul, self.now, &mut self.dice);
        let list = |agent: &Agent| {
            let (alive, address) = (agent.status.at(as_of)?, self.instances[agent.instance].host.address);
            Some(muster_planner::Agent { id: agent.id.clone(), name: agent.name.clone(), address, alive })
        };
        self.agents.iter().filter_map(list).collect()
    }

    /// Says whether the agent is off the list, which a live one will not be.
    pub(crate) fn prune(&mut self, id: &AgentId) -> bool {
        let Some(index) = self.agents.iter().position(|agent| agent.id == *id) else { return true };
        self.judge_removal(self.agents[index].instance);
        let status = &mut self.agents[index].status;
        if status.get() != Some(true) {
            status.set(None, self.now);
        }
        status.get().is_none()
    }
}
