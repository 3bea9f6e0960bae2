//! The cluster's records, as a plan sees them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::Timestamp;

use super::blocked::Blocked;
use crate::{AgentId, Breaker, Change, GroupName, InstanceId, Member, NodeId, PeerId, Records};

pub struct Cluster<'a> {
    stored: &'a Records,
    copies: BTreeMap<InstanceId, (Member, Option<Blocked>)>,
    order: Vec<InstanceId>,
    breakers: BTreeMap<GroupName, Breaker>,
    node_owners: OnceCell<HashMap<&'a NodeId, Vec<&'a Member>>>,
    agents: OnceCell<BTreeSet<&'a AgentId>>,
    peers: OnceCell<BTreeSet<&'a PeerId>>,
}

impl<'a> Cluster<'a> {
    pub fn new(stored: &'a Records) -> Self {
        let (copies, order, breakers, node_owners, agents, peers) = Default::default();
        Self { stored, copies, order, breakers, node_owners, agents, peers }
    }

    pub fn member(&self, instance: &InstanceId) -> Option<&Member> {
        self.stored.members.get(instance)
    }

    /// Every member, in the order of their instance ids.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.stored.members.values()
    }

    pub fn members_of(&self, group: &GroupName) -> impl Iterator<Item = &Member> {
        self.members().filter(move |member| member.group == *group)
    }

    /// The members that have the node on record. There are several only if an image carries a node id.
    pub fn node_owners(&self, node: &NodeId) -> impl Iterator<Item = &Member> {
        let owners = self.node_owners.get_or_init(|| {
            self.stored.members.values().fold(HashMap::new(), |mut owners, member| {
                member.nodes.iter().for_each(|node| owners.entry(node).or_insert_with(Vec::new).push(member));
                owners
            })
        });
        owners.get(node).into_iter().flatten().copied()
    }

    pub fn is_agent_bound(&self, agent: &AgentId) -> bool {
        self.agents
            .get_or_init(|| self.stored.members.values().flat_map(|member| &member.agents).collect())
            .contains(agent)
    }

    /// A finished member does not count, since a server's disk, and so its Raft id, may pass to its successor.
    pub fn is_peer_bound(&self, peer: &PeerId) -> bool {
        let living = || self.stored.members.values().filter(|member| !member.phase.is_finished());
        self.peers.get_or_init(|| living().flat_map(|member| &member.peers).collect()).contains(peer)
    }

    /// The instances whose record cannot be read, with the reason.
    pub fn unreadable(&self) -> &'a BTreeMap<InstanceId, String> {
        &self.stored.unreadable
    }

    /// Why a group's breaker cannot be read, if so.
    pub fn breaker_fault(&self, group: &GroupName) -> Option<&'a String> {
        self.stored.unreadable_breakers.get(group)
    }

    /// A group's breaker. One that cannot be read is open, and forbids rollout cordons.
    pub fn breaker(&self, group: &GroupName) -> Breaker {
        let closed = || Breaker { group: group.clone(), ..Breaker::default() };
        if self.breaker_fault(group).is_some() {
            return Breaker { abandoned: Breaker::OPENS_AT, starved: Some(Timestamp::MAX), ..closed() };
        }
        self.breakers.get(group).or_else(|| self.stored.breakers.get(group)).cloned().unwrap_or_else(closed)
    }

    /// Changes a group's breaker, unless that would overwrite one that cannot be read.
    pub fn change_breaker(&mut self, group: &GroupName, change: impl FnOnce(&mut Breaker)) {
        let mut breaker = self.breaker(group);
        change(&mut breaker);
        if breaker != self.breaker(group) && self.breaker_fault(group).is_none() {
            self.breakers.insert(group.clone(), breaker);
        }
    }

    /// The writes. Breakers go first, so that a commit that stops half way cannot leave an abandoned launch uncounted.
    pub fn into_changes(self) -> impl Iterator<Item = Change> {
        let members = self.copies.into_values().map(|(member, blocked)| match blocked {
            Some(Blocked::Briefly) => member,
            Some(Blocked::On(wait)) => Member { reason: Some(wait), ..member },
            None => Member { reason: None, ..member },
        });
        let changed = members.filter(|member| self.stored.members.get(&member.instance) != Some(member));
        self.breakers.into_values().map(Change::Breaker).chain(changed.map(Box::new).map(Change::Member))
    }

    /// The members that this plan works on, with its changes.
    pub fn awake(&self) -> impl Iterator<Item = &Member> {
        self.order.iter().filter_map(|instance| self.latest(instance))
    }

    /// A member with this plan's changes.
    pub fn latest(&self, instance: &InstanceId) -> Option<&Member> {
        self.copies.get(instance).map(|(member, _)| member).or_else(|| self.member(instance))
    }

    /// Whether an earlier step of this plan has left the member waiting.
    pub fn is_blocked(&self, instance: &InstanceId) -> bool {
        self.copies.get(instance).is_some_and(|(_, blocked)| blocked.is_some())
    }

    pub fn put(&mut self, member: Member, has_moved: bool, blocked: Option<Blocked>) {
        let earlier = self.copies.remove(&member.instance);
        self.order.extend(earlier.is_none().then(|| member.instance.clone()));
        let earlier = earlier.and_then(|(_, blocked)| blocked).filter(|_| !has_moved);
        self.copies.insert(member.instance.clone(), (member, earlier.or(blocked)));
    }
}
