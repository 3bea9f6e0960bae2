//! Builds the facts of one plan. Whatever an example does not mention has just been read, and is in order.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use muster_planner::{LifecycleState as Listed, *};

use crate::render::render;

/// 2027-01-15, 12:00:00.
pub const NOW: Timestamp = Timestamp::constant(1_800_014_400, 0);

pub fn ago(seconds: i64) -> Timestamp {
    NOW - SignedDuration::from_secs(seconds)
}

pub fn ahead(seconds: i64) -> Timestamp {
    ago(-seconds)
}

/// Instance `n`, which a snapshot shows as `i-n`.
pub fn id(n: u8) -> InstanceId {
    InstanceId::try_from(format!("i-{n:08}")).unwrap_or_else(|error| unreachable!("{error}"))
}

pub fn seen<T>(value: T) -> Seen<T> {
    Seen { last: Some((value, NOW)), fault: None }
}

pub fn failed<T>(service: Service) -> Seen<T> {
    Seen { last: None, fault: Some(Fault::new(service, FaultKind::Unavailable, "timed out")) }
}

/// A cluster whose instances are in one group, `web`.
pub struct Example {
    pub group: Group,
    pub other_groups: Vec<Group>,
    pub records: Records,
    pub notices: Vec<Notice>,
    pub nodes: BTreeMap<u8, Node>,
    pub peers: Vec<Peer>,
    /// The other answers. One that is set to have failed stays so.
    pub observed: Observed,
}

impl Example {
    /// Nomad clients 1 to `size`, in service for an hour, each with an empty node.
    pub fn clients(size: u8) -> Self {
        Self::of(Role::NomadClient, size)
    }

    /// Healthy Nomad servers 1 to `size`, of which the last leads.
    pub fn servers(size: u8) -> Self {
        Self::of(Role::NomadServer, size)
    }

    fn of(role: Role, size: u8) -> Self {
        let group = Group::new("web".into(), |key| (key == ROLE_TAG).then_some(role.as_str()), [].into());
        let (other_groups, records, notices, nodes, peers, observed) = Default::default();
        let group = Group { desired: Some(size.into()), ..group };
        let mut example = Self { group, other_groups, records, notices, nodes, peers, observed };
        let hooks = [HookKind::Launch, HookKind::Terminate].map(|kind| HookSpec {
            name: hook_name(kind),
            kind,
            heartbeat_timeout: SignedDuration::from_mins(5),
            global_timeout: SignedDuration::from_hours(8),
        });
        example.observed.hooks.insert("web".into(), seen(hooks.into()));
        example.observed.rollouts.insert("web".into(), seen(None));
        example.observed.servers.insert(RaftGroup::Registry, seen(Vec::new()));
        (example.observed.agents, example.observed.unplaced) = (seen(None), seen(None));
        example.observed.roll_orders = seen(Vec::new());
        (example.observed.pools, example.observed.workload) = (seen(Pools::new()), seen(None));
        for n in 1..=size {
            example.add_instance(n, Listed::InService, Phase::InService, ago(3600));
            if role.takes_work() {
                example.register_node(n);
                example.member(n).nodes.insert(node_id(n));
            } else {
                example.add_peer(n, n == size);
            }
        }
        example
    }

    pub fn add_instance(&mut self, n: u8, state: Listed, phase: Phase, launched: Timestamp) {
        let host = Host { launched, address: Some([10, 0, 0, n].into()), name: None };
        let machine = Machine { id: id(n), state: MachineState::Running, host: host.clone() };
        self.observed.machines.insert(id(n), seen(Some(machine)));
        self.list(n, state);
        let member = Member::new(id(n), "web".into(), phase, Cause::Found, launched);
        let member = Member { roles: self.group.roles.clone(), managed: true, host: Some(host), ..member };
        self.records.members.insert(id(n), member);
    }

    fn add_peer(&mut self, n: u8, leader: bool) {
        let (peer, name) = (PeerId::from(format!("peer-{n}")), id(n).to_string());
        self.member(n).peers.insert(peer.clone());
        let (alive, healthy, voter) = (true, true, true);
        self.peers.push(Peer {
            id: peer,
            name,
            address: None,
            alive,
            healthy,
            voter,
            leader,
            resigns: false,
            non_voter: None,
        });
    }

    /// Instance `n` registers with Nomad.
    pub fn register_node(&mut self, n: u8) {
        let node = Node::new(node_id(n), format!("host-{n}"), NodeStatus::Ready);
        self.nodes.insert(n, Node { instance: Some(id(n)), ..node });
        self.observed.tasks.insert(node_id(n), seen(Vec::new()));
    }

    pub fn member(&mut self, n: u8) -> &mut Member {
        self.records.members.get_mut(&id(n)).unwrap_or_else(|| unreachable!("instance {n} has no record"))
    }

    pub fn node(&mut self, n: u8) -> &mut Node {
        self.nodes.get_mut(&n).unwrap_or_else(|| unreachable!("instance {n} has no node"))
    }

    pub fn list(&mut self, n: u8, state: Listed) {
        self.group.instances.insert(id(n), state);
    }

    /// Makes the group a pool, whose instances Muster bootstraps.
    pub fn use_pool(&mut self, pool: Pool) {
        self.observed.pools = seen([("web".into(), Ok(pool))].into());
    }

    /// The event of a hook has just come.
    pub fn fire_hook(&mut self, n: u8, kind: HookKind) {
        self.list(n, if kind == HookKind::Launch { Listed::PendingWait } else { Listed::TerminatingWait });
        let action = Action { instance: id(n), group: "web".into(), hook: hook_name(kind), token: Some("t".into()) };
        self.notices.push(Notice::Hook { action, kind, course: HookDestination::Usual, at: NOW });
    }

    /// A new instance `n` has been in a phase of its launch for a minute.
    pub fn launching(&mut self, n: u8, phase: Phase) {
        self.add_instance(n, Listed::PendingWait, phase, ago(60));
        self.hold(n, HookKind::Launch);
    }

    /// Instance `n` has been terminating for a minute, and has reached `phase`. Muster has cordoned its node.
    pub fn leaving(&mut self, n: u8, phase: Phase) {
        self.list(n, Listed::TerminatingWait);
        self.hold(n, HookKind::Terminate);
        self.member(n).depart(DepartureReason::Terminated, phase, Cause::Terminating, ago(60));
        self.cordon(n);
    }

    /// Instance `n` is leaving, and the drain of its work is in force.
    pub fn draining(&mut self, n: u8, deadline: Timestamp) {
        self.leaving(n, Phase::Draining);
        self.member(n).deadline = Some(deadline);
        self.member(n).evacuation = Some(DrainProgress { scope: Scope::Work, paused: None });
        self.node(n).drain = Some(Drain { deadline, scope: Scope::Work });
    }

    /// Muster has cordoned the node of instance `n`, if it has one.
    pub fn cordon(&mut self, n: u8) {
        if let Some(node) = self.nodes.get_mut(&n) {
            node.cordoned = true;
            self.member(n).cordoned.insert(node_id(n));
        }
    }

    /// Instance `n` was released, its group has dropped it, and EC2 says that it is terminated.
    pub fn terminated(&mut self, n: u8) {
        self.member(n).depart(DepartureReason::Terminated, Phase::Released, Cause::HooksEnded, ago(60));
        self.member(n).unlisted = Some(ago(30));
        self.group.instances.remove(&id(n));
        self.cordon(n);
        let host = Host { launched: ago(3600), address: None, name: None };
        let machine = Machine { id: id(n), state: MachineState::Terminated, host };
        self.observed.machines.insert(id(n), seen(Some(machine)));
    }

    fn hold(&mut self, n: u8, kind: HookKind) {
        let (name, course, token) = (hook_name(kind), HookDestination::Usual, Some("t".into()));
        let hook = Hook { name, kind, course, token, since: ago(60), limit: Some(ahead(7 * 3600)), end: None };
        self.member(n).hooks.push(hook);
    }

    /// These tasks run on instance `n`. A name says if one is a `system` job's, or is `stopping`.
    pub fn run(&mut self, n: u8, names: &[&str]) {
        let task = |name: &&str| Task {
            name: name.to_string(),
            system: name.contains("system"),
            stays_put: false,
            stopping: name.contains("stopping"),
            needs_prompting: false,
        };
        self.observed.tasks.insert(node_id(n), seen(names.iter().map(task).collect()));
    }

    /// A reason to disrupt instance `n` has just been announced.
    pub fn announce(&mut self, n: u8, reason: DisruptionReason) {
        self.notices.push(Notice::Advised { instance: id(n), at: NOW, risk: reason });
    }

    /// The plan, as text.
    pub fn plan(mut self) -> String {
        let plan = plan(self.facts());
        render(&self.records, &plan, NOW)
    }

    pub fn facts(&mut self) -> Facts<'_> {
        if self.observed.groups.fault.is_none() {
            self.observed.groups = seen([vec![self.group.clone()], self.other_groups.clone()].concat().into());
        }
        if self.observed.nodes.fault.is_none() {
            self.observed.nodes = seen(Vec::from_iter(self.nodes.values().cloned()).into());
        }
        self.observed.servers.insert(RaftGroup::Orchestrator, seen(self.peers.clone()));
        self.observed.peers.insert(RaftGroup::Orchestrator, seen(self.peers.clone()));
        let (records, notices, observed) = (&self.records, &self.notices[..], &self.observed);
        Facts { records, notices, observed, settings: Settings::default(), now: NOW }
    }
}

pub fn node_id(n: u8) -> NodeId {
    format!("node-{n}").into()
}

fn hook_name(kind: HookKind) -> HookName {
    if kind == HookKind::Launch { "muster-launch" } else { "muster-terminate" }.into()
}
