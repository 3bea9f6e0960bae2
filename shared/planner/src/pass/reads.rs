//! Looking at the world. Each method takes `as_of`, the earliest time at which the read may have begun.

use jiff::{SignedDuration, Timestamp};

use super::{
    blocked::{Blocked, Step},
    context::Pass,
};
use crate::{
    Agents, Fault, Group, GroupName, Groups, HookKind, HookSpec, InstanceId, LifecycleState, Machine, Member, Mode,
    NodeId, Nodes, POOL_TAG, Peer, Pool, RaftGroup, Read, Rollout, Seen, Task, Wait,
    timing::{ANY_AGE, GROUPS_POLL, IDLE_POLL, RUN_COMMAND_POLL, SETTINGS_POLL, WATCH_MAX_AGE},
};

impl<'a> Pass<'a> {
    /// Asks for a read that begins at `due` or later.
    pub fn request(&self, read: Read, due: Timestamp) {
        let reads = &mut self.requests.borrow_mut().reads;
        reads.entry(read).and_modify(|earliest| *earliest = due.min(*earliest)).or_insert(due);
    }

    /// The answer to a read that began at `as_of` or later. A failed read hides all earlier answers.
    pub fn read<T>(&self, read: Read, seen: Option<&'a Seen<T>>, as_of: Timestamp) -> Step<&'a T> {
        match seen {
            Some(Seen { fault: Some(fault), .. }) => {
                self.request(read, ANY_AGE);
                Err(Wait::Unreadable(fault.clone()).into())
            }
            Some(Seen { last: Some((value, asked)), .. }) if *asked >= as_of => Ok(value),
            _ => {
                self.request(read, as_of);
                Err(Blocked::Briefly)
            }
        }
    }

    /// Like [`Self::read`], and repeats the read at an interval.
    pub fn poll<T>(
        &self,
        read: Read,
        seen: Option<&'a Seen<T>>,
        as_of: Timestamp,
        interval: SignedDuration,
    ) -> Step<&'a T> {
        if let Some(asked) = seen.and_then(Seen::asked) {
            self.request(read.clone(), asked + interval);
        }
        self.read(read, seen, as_of)
    }

    /// Like [`Self::read`], and keeps the answer current with a blocking query.
    pub fn watch<T>(&self, read: Read, seen: Option<&'a Seen<T>>, as_of: Timestamp) -> Step<&'a T> {
        self.requests.borrow_mut().watches.insert(read.clone());
        self.read(read, seen, as_of.max(self.now - WATCH_MAX_AGE))
    }

    pub fn groups(&self, as_of: Timestamp) -> Step<&'a Groups> {
        self.poll(Read::Groups, Some(&self.observed.groups), as_of, GROUPS_POLL)
    }

    /// The groups in the last listing that succeeded. It stays in use while later reads fail.
    pub fn listed_groups(&self) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.observed.groups.value().into_iter().flat_map(Groups::iter)
    }

    /// When that listing began.
    pub fn listed_at(&self) -> Timestamp {
        self.observed.groups.asked().unwrap_or(ANY_AGE)
    }

    /// The member's group, if it is still one of this cluster's.
    pub fn group(&self, member: &Member) -> Option<&'a Group> {
        self.observed.groups.value()?.get(&member.group)
    }

    /// Blocks while the member's group is no longer listed, or is halted.
    pub fn await_managed(&self, member: &Member) -> Step {
        let group = self.group(member).ok_or(Wait::Unlisted)?;
        if group.mode == Mode::Halted { Err(group.halt_reason().into()) } else { Ok(()) }
    }

    /// Why the member's group may have instances that its listing lacks.
    pub fn listing_fault(&self, member: &Member) -> Option<&'a Fault> {
        self.group(member)?.incomplete.as_ref()
    }

    /// The lifecycle state in which the member's group lists it.
    pub fn listed_as(&self, member: &Member) -> Option<LifecycleState> {
        self.group(member)?.instances.get(&member.instance).copied()
    }

    /// A group's hooks, other people's too.
    pub fn hook_specs(&self, group: &Group) -> Step<&'a Vec<HookSpec>> {
        self.poll(Read::Hooks(group.name.clone()), self.observed.hooks.get(&group.name), ANY_AGE, SETTINGS_POLL)
    }

    /// Muster's hooks of one kind on a group. Until they have been read there are none, and the lease is kept.
    pub fn our_hook_specs(&self, group: &Group, kind: HookKind) -> impl Iterator<Item = &'a HookSpec> + use<'a> {
        if self.hook_specs(group).is_err() {
            self.keep_lease();
        }
        let specs = self.observed.hooks.get(&group.name).and_then(Seen::value).into_iter().flatten();
        specs.filter(move |spec| spec.kind == kind && spec.name.is_ours())
    }

    /// The instance refresh or rolling update that is under way in a group.
    pub fn rollout(&self, group: &Group, as_of: Timestamp) -> Step<Option<&'a Rollout>> {
        let seen = self.observed.rollouts.get(&group.name);
        self.poll(Read::Rollout(group.name.clone()), seen, as_of, IDLE_POLL).map(Option::as_ref)
    }

    /// The settings of a pool, or `None` for an adopted group.
    pub fn pool(&self, group: &GroupName, as_of: Timestamp) -> Step<Option<&'a Pool>> {
        let pools = self.poll(Read::Pools, Some(&self.observed.pools), as_of, SETTINGS_POLL)?;
        let tagged = self.observed.groups.value().and_then(|groups| groups.get(group)?.pool.as_ref());
        let why = match (pools.get(tagged.unwrap_or(&group.as_str().into())), tagged) {
            (Some(Ok(pool)), _) => return Ok(Some(pool)),
            (None, None) => return Ok(None),
            (Some(Err(why)), _) => why.clone(),
            (None, Some(name)) => format!("{}: the table has no pool {name:?}", POOL_TAG),
        };
        Err(Wait::BadSettings(why).into())
    }

    /// What EC2 says of an instance, or `None` if it does not list it.
    pub fn machine(&self, id: &InstanceId, as_of: Timestamp, interval: SignedDuration) -> Step<Option<&'a Machine>> {
        self.poll(Read::Machine(id.clone()), self.observed.machines.get(id), as_of, interval).map(Option::as_ref)
    }

    pub fn is_ssm_agent_online(&self, id: &InstanceId, as_of: Timestamp) -> Step<bool> {
        self.poll(Read::Online(id.clone()), self.observed.online.get(id), as_of, RUN_COMMAND_POLL).copied()
    }

    pub fn nodes(&self, as_of: Timestamp) -> Step<&'a Nodes> {
        self.watch(Read::Nodes, Some(&self.observed.nodes), as_of)
    }

    pub fn tasks(&self, node: &NodeId) -> Step<&'a [Task]> {
        self.watch(Read::Tasks(node.clone()), self.observed.tasks.get(node), ANY_AGE).map(Vec::as_slice)
    }

    /// Consul's agents, or `None` in a cluster without Consul.
    pub fn agents(&self, as_of: Timestamp) -> Step<Option<&'a Agents>> {
        self.read(Read::Agents, Some(&self.observed.agents), as_of).map(Option::as_ref)
    }

    /// Reads Consul's agents again when `interval` has passed since the last time.
    pub fn poll_agents(&self, interval: SignedDuration) {
        self.request(Read::Agents, self.observed.agents.asked().map_or(ANY_AGE, |asked| asked + interval));
    }

    /// The servers that gossip knows. Unlike [`Self::peers`], this needs no leader, and says nothing of their health.
    pub fn servers(&self, raft_group: RaftGroup, as_of: Timestamp) -> Step<&'a [Peer]> {
        self.read(Read::Servers(raft_group), self.observed.servers.get(&raft_group), as_of).map(Vec::as_slice)
    }

    pub fn peers(&self, raft_group: RaftGroup, as_of: Timestamp, interval: SignedDuration) -> Step<&'a [Peer]> {
        self.poll(Read::Peers(raft_group), self.observed.peers.get(&raft_group), as_of, interval).map(Vec::as_slice)
    }
}
