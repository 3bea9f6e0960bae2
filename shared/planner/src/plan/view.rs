//! The world as a pass sees it: one method for each thing that can be read.

use jiff::{SignedDuration, Timestamp};

use super::pass::{Pass, Step};
use crate::{
    Agents, Fault, Group, GroupName, Groups, InstanceId, LifecycleState, Machine, Member, NodeId, Nodes, POOL_TAG,
    Peer, Pool, RaftGroup, Read, Task, Wait,
    timing::{ANY_AGE, GROUPS_POLL, SETTINGS_POLL},
};

impl<'a> Pass<'a> {
    pub fn groups(&mut self, as_of: Timestamp) -> Step<&'a Groups> {
        self.poll(Read::Groups, Some(&self.facts.observed.groups), as_of, GROUPS_POLL)
    }

    /// When the groups were last read. That answer stays in use while later reads fail.
    pub fn listed_at(&self) -> Timestamp {
        self.facts.observed.groups.asked().unwrap_or(ANY_AGE)
    }

    /// The member's group, if it is still one of this cluster's.
    pub fn group(&self, member: &Member) -> Option<&'a Group> {
        self.facts.observed.groups.value()?.get(&member.group)
    }

    /// Why the member's group may have instances that its listing lacks.
    pub fn incomplete(&self, member: &Member) -> Option<&'a Fault> {
        self.group(member)?.incomplete.as_ref()
    }

    /// The state that the member's group gives it.
    pub fn state(&self, member: &Member) -> Option<LifecycleState> {
        self.group(member)?.instances.get(&member.instance).copied()
    }

    /// The settings of a pool, or `None` for an adopted group.
    pub fn pool(&mut self, group: &GroupName, as_of: Timestamp) -> Step<Option<&'a Pool>> {
        let pools = self.poll(Read::Pools, Some(&self.facts.observed.pools), as_of, SETTINGS_POLL)?;
        let tagged = self.facts.observed.groups.value().and_then(|groups| groups.get(group)?.pool.as_ref());
        let why = match (pools.get(tagged.unwrap_or(&group.as_str().into())), tagged) {
            (Some(Ok(pool)), _) => return Ok(Some(pool)),
            (None, None) => return Ok(None),
            (Some(Err(why)), _) => why.clone(),
            (None, Some(name)) => format!("{POOL_TAG}: the table has no pool {name:?}"),
        };
        Err(Wait::BadSettings(why).into())
    }

    pub fn machine(&mut self, id: &InstanceId, as_of: Timestamp, every: SignedDuration) -> Step<Option<&'a Machine>> {
        self.poll(Read::Machine(id.clone()), self.facts.observed.machines.get(id), as_of, every).map(Option::as_ref)
    }

    pub fn nodes(&mut self, as_of: Timestamp) -> Step<&'a Nodes> {
        self.watch(Read::Nodes, Some(&self.facts.observed.nodes), as_of)
    }

    pub fn tasks(&mut self, node: &NodeId) -> Step<&'a [Task]> {
        self.watch(Read::Tasks(node.clone()), self.facts.observed.tasks.get(node), ANY_AGE).map(Vec::as_slice)
    }

    /// The registry's agents, or `None` in a cluster without one.
    pub fn agents(&mut self, as_of: Timestamp) -> Step<Option<&'a Agents>> {
        self.look(Read::Agents, Some(&self.facts.observed.agents), as_of).map(Option::as_ref)
    }

    /// Reads the agents again `after` the last time.
    pub fn poll_agents(&mut self, after: SignedDuration) {
        self.want(Read::Agents, self.facts.observed.agents.asked().map_or(ANY_AGE, |asked| asked + after));
    }

    pub fn servers(&mut self, raft_group: RaftGroup, as_of: Timestamp) -> Step<&'a [Peer]> {
        self.look(Read::Servers(raft_group), self.facts.observed.servers.get(&raft_group), as_of).map(Vec::as_slice)
    }

    pub fn peers(&mut self, raft_group: RaftGroup, as_of: Timestamp, every: SignedDuration) -> Step<&'a [Peer]> {
        self.poll(Read::Peers(raft_group), self.facts.observed.peers.get(&raft_group), as_of, every).map(Vec::as_slice)
    }
}
