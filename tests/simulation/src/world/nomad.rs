//! Nomad's clients and its drainer, and the tasks that really run.

use std::task::Waker;

use jiff::{SignedDuration, Timestamp};
use muster_planner::{Drain, NodeId, NodeStatus, Scope, Task, workload::Desired};

use super::{
    World,
    jobs::{Allocation, Job, JobKind, JobSpec, Mover},
    trace,
};
use crate::{secs, time::LONG_AGO};

/// A missed heartbeat, and its grace.
const DOWN_AFTER: SignedDuration = secs(20);
/// A client kills a task that its server has forgotten within its `max_kill_timeout`.
const MAX_KILL_TIMEOUT: SignedDuration = secs(30);

/// A Nomad client.
#[derive(Debug, Clone)]
pub struct Node {
    /// What the server says of it.
    pub listed: muster_planner::Node,
    /// When its present cordon began.
    pub cordoned: Option<Timestamp>,
    /// Whether the server has forgotten it.
    pub purged: bool,
    /// What has been placed on it.
    pub allocations: Vec<Allocation>,
    /// How many copies it has ever been given.
    pub(super) placed: usize,
    pub(crate) instance: usize,
    /// When an operator cordoned it.
    pub(crate) operator_cordon_at: Option<Timestamp>,
    /// Whether its events show a cordon as the last change to its eligibility or drain.
    has_explicit_cordon: bool,
    /// Which of its instance's root volumes it registered from.
    pub(crate) disk: usize,
    pub(crate) registered: Timestamp,
    /// When it last registered: for the first time, or after the server had forgotten it.
    pub(crate) appeared: Timestamp,
    /// Whether the server has ever collected it or its lost tasks.
    pub(crate) was_collected: bool,
    /// Whether the node itself was garbage-collected before Muster could see it.
    pub(crate) collected_unseen: bool,
    /// When it is first ready.
    pub(crate) ready: Timestamp,
    /// When its drain is forced, by the server's clock.
    forced: Timestamp,
    /// Rises with every change to its allocations.
    pub(crate) modify_index: u64,
}

#[derive(Default)]
pub(crate) struct Nomad {
    pub nodes: Vec<Node>,
    /// The index of each instance's latest node, by the instance's index.
    latest_nodes: Vec<Option<usize>>,
    pub jobs: Vec<Job>,
    /// Rises with every change to a node.
    pub modify_index: u64,
    /// Since when work has found no room.
    pub unplaced: Option<Timestamp>,
    /// The jobs of which some work has no room, each with its version.
    pub blocked: Vec<(usize, u64)>,
    /// When room was last lost or taken, other than by a service that Muster moved.
    pub room_shrank: Timestamp,
    pub watchers: Vec<Waker>,
}

impl Node {
    pub(crate) fn is_eligible(&self) -> bool {
        !self.purged && !self.listed.cordoned && self.listed.status == NodeStatus::Ready
    }

    pub(super) fn copies(&self, job: usize) -> usize {
        self.allocations.iter().filter(|one| one.job == job && one.ordered.is_none()).count()
    }

    /// Gives up on the copies that have not ended, as the server does when their node is down.
    fn lose_allocations(&mut self, jobs: &mut [Job], now: Timestamp) {
        for one in self.allocations.iter_mut().filter(|one| matches!(one.desired, Desired::Run | Desired::Move)) {
            one.stop(Desired::Stopped, now);
            (one.is_lost, jobs[one.job].disturbed) = (!one.has_failed, now);
            self.modify_index += 1;
        }
    }
}

impl World {
    /// An instance's node, once it has registered.
    pub fn node_of(&self, index: usize) -> Option<&Node> {
        let latest = &self.nomad.nodes[(*self.nomad.latest_nodes.get(index)?)?];
        (latest.disk == self.instances[index].disk).then_some(latest)
    }

    /// The allocations that have a live process, or an attached volume, on an instance.
    pub fn running_on(&self, index: usize) -> impl Iterator<Item = &Allocation> {
        let instance = &self.instances[index];
        let node = self
            .node_of(index)
            .filter(|_| instance.is_alive() && instance.downtime.is_none_or(|(_, until)| until <= self.now));
        node.into_iter().flat_map(|node| &node.allocations).filter(|one| one.ends.is_none_or(|ends| self.now < ends))
    }

    pub(super) fn end_processes(&mut self, index: usize) {
        let own = self.nomad.nodes.iter_mut().filter(|node| node.instance == index);
        for node in own {
            node.lose_allocations(&mut self.nomad.jobs, self.now);
            for allocation in &mut node.allocations {
                allocation.ends = Some(allocation.ends.map_or(self.now, |ends| ends.min(self.now)));
            }
        }
    }

    /// Whether it is a copy of a service whose process has not ended.
    pub(crate) fn is_serving(&self, allocation: &Allocation) -> bool {
        matches!(self.nomad.jobs[allocation.job].spec.kind, JobKind::Service(_))
            && allocation.ends.is_none_or(|ends| self.now + self.detach_takes < ends)
    }

    pub(crate) fn is_system(&self, allocation: &Allocation) -> bool {
        self.nomad.jobs[allocation.job].spec.kind == JobKind::System
    }

    pub(crate) fn advance_nomad(&mut self) {
        let version =
            |nomad: &Nomad| nomad.modify_index + nomad.nodes.iter().map(|node| node.modify_index).sum::<u64>();
        let before = version(&self.nomad);
        self.remembered().into_iter().for_each(|index| self.register(index));
        for node in 0..self.nomad.nodes.len() {
            if !self.is_forgotten(self.nomad.nodes[node].instance) {
                self.exchange_heartbeat(node);
                self.advance_drain(node);
            }
        }
        let unplaced = Vec::from_iter((0..self.nomad.jobs.len()).filter(|&job| !self.schedule_job(job)));
        let blocked = Vec::from_iter(unplaced.into_iter().map(|job| (job, self.nomad.jobs[job].version)));
        self.nomad.unplaced = (!blocked.is_empty()).then(|| self.nomad.unplaced.unwrap_or(self.now));
        if std::mem::replace(&mut self.nomad.blocked, blocked) != self.nomad.blocked || version(&self.nomad) != before {
            self.nomad.watchers.drain(..).for_each(Waker::wake);
        }
    }

    fn register(&mut self, index: usize) {
        let (instance, group) = (&self.instances[index], self.group_of(index));
        if !group.takes_work || !instance.is_connected(self.now) || self.node_of(index).is_some() {
            return;
        }
        let is_custom = group.anonymous && group.has_custom_names;
        let name = if is_custom { format!("render-{index}") } else { instance.agent_name(group.anonymous) };
        let listed = muster_planner::Node {
            instance: (!group.anonymous).then(|| instance.id.clone()),
            // Every second node advertises a host name instead of an address.
            address: instance.host.address.filter(|_| index.is_multiple_of(2)),
            interface_address: instance.host.address,
            registered: Some(self.now),
            ..muster_planner::Node::new(format!("node-{index}-{}", instance.disk).into(), name, NodeStatus::Starting)
        };
        trace!(self, "{} registers as {}", listed.id, listed.name);
        self.nomad.modify_index += 1;
        self.nomad.latest_nodes.resize(self.instances.len(), None);
        self.nomad.latest_nodes[index] = Some(self.nomad.nodes.len());
        self.nomad.nodes.push(Node {
            listed,
            cordoned: None,
            purged: false,
            allocations: Vec::new(),
            placed: 0,
            instance: index,
            operator_cordon_at: None,
            has_explicit_cordon: false,
            disk: instance.disk,
            registered: self.now,
            appeared: self.now,
            was_collected: false,
            collected_unseen: false,
            ready: self.now + self.rng.secs(1..=5),
            forced: self.now,
            modify_index: 1,
        });
    }

    /// Passes stop orders to the node and its reports to the server, but only while the node is connected.
    fn exchange_heartbeat(&mut self, node: usize) {
        let (now, Nomad { nodes, jobs, modify_index, .. }) = (self.now, &mut self.nomad);
        let node = &mut nodes[node];
        let instance = &self.instances[node.instance];
        let status = match if node.disk == instance.disk { instance.disconnected_since(now) } else { Some(LONG_AGO) } {
            Some(since) if now >= since + DOWN_AFTER => {
                node.lose_allocations(jobs, now);
                NodeStatus::Silent
            }
            Some(_) => return,
            None if now < node.ready => return,
            None => {
                for allocation in node.allocations.iter_mut().filter(|one| one.ordered.is_some() && !one.reported) {
                    let JobSpec { kind, stops_in, .. } = jobs[allocation.job].spec;
                    let lingers = match kind {
                        JobKind::Service(_) => self.detach_takes,
                        JobKind::Batch(_) => self.poststop_takes,
                        JobKind::System => secs(0),
                    };
                    let takes = if allocation.collected { stops_in.min(MAX_KILL_TIMEOUT) } else { stops_in + lingers };
                    let ends = allocation.ends.map_or(now + takes, |ends| ends.min(now + takes));
                    allocation.reported = now >= *allocation.ends.insert(ends);
                    node.modify_index += u64::from(allocation.reported);
                }
                if node.listed.status == NodeStatus::Silent {
                    node.listed.reconnected = Some(now);
                }
                if std::mem::take(&mut node.purged) {
                    (node.listed.registered, node.listed.reconnected) = (Some(now), None);
                    (node.listed.cordoned, node.listed.drain, *modify_index) = (false, None, *modify_index + 1);
                    (node.cordoned, node.operator_cordon_at, node.appeared) = (None, None, now);
                }
                NodeStatus::Ready
            }
        };
        if std::mem::replace(&mut node.listed.status, status) != status {
            trace!(self, "{} is {status:?}", node.listed.id);
            *modify_index += 1;
            self.nomad.room_shrank = now;
        }
    }

    /// Services move while their groups have enough copies with a verdict, good or bad. The drain is over as soon as the
    /// last tasks have been asked to stop.
    fn advance_drain(&mut self, at: usize) {
        let (now, node) = (self.now, &self.nomad.nodes[at]);
        let Some(drain) = node.listed.drain else { return };
        let mover = if node.listed.foreign_drain.is_some() { Mover::ForeignDrain } else { Mover::OwnDrain };
        let is_over = now >= node.forced || node.allocations.iter().all(|one| one.reported || self.is_system(one));
        for place in (0..node.allocations.len()).map(|own| (at, own)) {
            let one = self.allocation(place);
            let (job, own) = (one.job, &self.nomad.jobs[one.job]);
            let is_judged =
                |one: &Allocation| one.desired == Desired::Run && one.holds_room() && one.verdict(now).is_some();
            let can_spare =
                || self.copies_of(job).filter(|(_, one)| is_judged(one)).count() + own.options.max_parallel > own.count;
            let desired = match own.spec.kind {
                _ if one.desired != Desired::Run || one.has_failed => continue,
                JobKind::Service(_) if is_over || can_spare() => Desired::Move,
                JobKind::Batch(_) if is_over => Desired::Dropped,
                JobKind::System if is_over && drain.scope == Scope::Everything => Desired::Stopped,
                _ => continue,
            };
            self.nomad.jobs[job].disturbed = now;
            self.change_allocation(place, |one| {
                one.stop(desired, now);
                one.mover = Some(mover);
            });
        }
        if is_over {
            (self.nomad.nodes[at].listed.drain, self.nomad.modify_index) = (None, self.nomad.modify_index + 1);
            trace!(self, "Nomad calls the drain of {} complete", self.nomad.nodes[at].listed.id);
        }
    }

    pub(crate) fn known_node(&self, id: &NodeId) -> Option<&Node> {
        self.nomad.nodes.iter().find(|node| node.listed.id == *id && !node.purged)
    }

    /// The tasks that the server lists on a node, each with whether a filtered token misses it.
    pub(crate) fn list_tasks(&self, id: &NodeId) -> impl Iterator<Item = (Task, bool)> {
        let allocations = self.known_node(id).into_iter().flat_map(|node| &node.allocations);
        allocations.filter(|one| !one.reported && !one.collected).map(|one| {
            let (system, stopping) = (self.is_system(one), one.ordered.is_some());
            let task = Task {
                name: one.name.clone(),
                system,
                stays_put: !system && !self.is_serving(one),
                stopping,
                needs_prompting: false,
            };
            (task, self.nomad.jobs[one.job].spec.hidden)
        })
    }

    pub(crate) fn cordon(&mut self, id: &NodeId) {
        let now = self.now;
        if self.known_node(id).is_some_and(Node::is_eligible) {
            self.nomad.room_shrank = now;
        }
        self.change_node(id, |node| {
            if !std::mem::replace(&mut node.listed.cordoned, true) {
                (node.has_explicit_cordon, node.listed.drained_itself) = (true, false);
            }
            node.cordoned.get_or_insert(now);
        });
    }

    /// Nomad counts `remaining` from now, and gathers deadlines in windows of 5 s.
    pub(crate) fn drain(
        &mut self,
        id: &NodeId,
        drain: Drain,
        remaining: SignedDuration,
        began_elsewhere: Option<Timestamp>,
    ) {
        let forced = self.now.checked_add(remaining + self.rng.secs(0..=4)).unwrap_or(Timestamp::MAX);
        self.cordon(id);
        self.change_node(id, |node| {
            (node.listed.drain, node.listed.foreign_drain, node.forced) = (Some(drain), began_elsewhere, forced);
            (node.has_explicit_cordon, node.listed.drained_itself) = (false, false);
        });
    }

    pub(crate) fn uncordon(&mut self, id: &NodeId) {
        self.change_node(id, |node| (node.listed.cordoned, node.listed.drain, node.cordoned) = (false, None, None));
    }

    pub(crate) fn cancel_drain(&mut self, id: &NodeId) {
        self.change_node(id, |node| node.listed.drain = None);
    }

    /// Has the server collect the lost tasks of the nodes that are down, and with `nodes_too` those nodes.
    pub fn collect_garbage(&mut self, nodes_too: bool) {
        trace!(self, "Nomad collects its garbage, with nodes: {nodes_too}");
        for node in self.nomad.nodes.iter_mut().filter(|node| node.listed.status == NodeStatus::Silent) {
            node.allocations.iter_mut().for_each(|one| one.collected = true);
            node.collected_unseen |= nodes_too && !self.checker.bindable.contains(&node.instance);
            (node.purged, node.was_collected, node.modify_index) =
                (node.purged || nodes_too, true, node.modify_index + 1);
        }
        self.nomad.modify_index += 1;
        self.nomad.watchers.drain(..).for_each(Waker::wake);
    }

    /// Has the main task of the batch work on an instance exit by itself. Its poststop task then runs.
    pub fn fail_batch_work(&mut self, index: usize) {
        let Some(id) = self.node_of(index).map(|node| node.listed.id.clone()) else { return };
        let batch: Vec<_> = self.nomad.jobs.iter().map(|job| matches!(job.spec.kind, JobKind::Batch(_))).collect();
        let (now, poststop_takes) = (self.now, self.poststop_takes);
        self.change_node(&id, |node| {
            for one in node.allocations.iter_mut().filter(|one| batch[one.job] && one.desired == Desired::Run) {
                one.stop(Desired::Stopped, now);
                one.ends = Some(now + poststop_takes);
                node.modify_index += 1;
            }
        });
    }

    /// A client that is set to do so drains itself as it stops, which leaves its node cordoned.
    pub(super) fn drain_on_shutdown(&mut self, index: usize) {
        let drains = self.group_of(index).drains_on_shutdown && self.instances[index].is_connected(self.now);
        let Some(id) = self.node_of(index).filter(|_| drains).map(|node| node.listed.id.clone()) else { return };
        let was_cordoned = self.known_node(&id).is_some_and(|node| node.listed.cordoned && node.has_explicit_cordon);
        self.cordon(&id);
        self.change_node(&id, |node| {
            (node.has_explicit_cordon, node.listed.drained_itself, node.listed.foreign_drain) =
                (false, !was_cordoned, None);
        });
    }

    pub(crate) fn purge(&mut self, id: &NodeId) {
        self.change_node(id, |node| (node.purged, node.modify_index) = (true, node.modify_index + 1));
    }

    pub(super) fn change_node(&mut self, id: &NodeId, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.nomad.nodes.iter_mut().find(|node| node.listed.id == *id && !node.purged) {
            change(node);
            self.nomad.modify_index += 1;
            self.nomad.watchers.drain(..).for_each(Waker::wake);
            self.advance_nomad();
        }
    }
}
