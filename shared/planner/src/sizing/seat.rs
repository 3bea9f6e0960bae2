//! An instance that counts towards its group's desired capacity, and what its node is good for.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    Cause, DepartureReason, Group, InstanceId, LifecycleState, Location, Member, Node, NodeStatus, Nodes, Phase,
    Removal, RemovalReason, Stay,
    actions::cordon,
    pass::Pass,
    timing::NODE_WARM_UP,
    workload::{NodeSpec, Usage, Workload},
};

pub struct Seat<'p> {
    pub instance: &'p InstanceId,
    pub member: Option<&'p Member>,
    pub location: Location,
    pub weight: usize,
    /// Its node, if that is ready.
    pub node: Option<&'p (Arc<NodeSpec>, Usage)>,
    pub standing: Standing,
    /// When it was launched, or came back.
    pub arrived: Timestamp,
    /// Whether its node's drivers, devices and plugins may yet come up.
    pub is_warming_up: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// Its node will take work soon.
    Coming,
    /// It is in service, and its node takes work.
    Open,
    /// Its node takes work, or will as soon as some needs it, but is no place to move work to for good.
    Provisional,
    /// Muster has cordoned it for scale-in, and can take that back.
    Removing,
    /// It entered service without a node, and has had its time to register one.
    NeverJoined,
    /// It gives no room.
    Closed(Stay),
}

impl<'p> Seat<'p> {
    /// `None` if the instance no longer counts, whatever a lagging listing says.
    pub fn of(
        pass: &'p Pass<'p>,
        group: &'p Group,
        instance: &'p InstanceId,
        workload: &'p Workload,
        nodes: &'p Nodes,
    ) -> Option<Self> {
        let (state, member) = (*group.instances.get(instance)?, pass.cluster.member(instance));
        let removal = pass.cluster.groups.removal(&group.name, instance);
        // An instance with a Spot warning keeps its place in the group, and gets no replacement, until it dies.
        let has_left = |member: &Member| {
            member.reclaim.is_none() && member.departure_reason().is_some_and(|why| why != DepartureReason::Wiped)
        };
        if !state.is_counted() || member.is_some_and(has_left) || removal.is_some_and(Removal::is_sent) {
            return None;
        }
        let named = nodes.on(instance).iter().filter_map(|id| nodes.get(id));
        let listed = member.into_iter().flat_map(|member| nodes.of(member)).chain(named).find(|node| is_ready(node));
        let registered = listed.and_then(|node| node.registered);
        let joined = member.and_then(|member| member.last_transition(&Cause::Joined)).max(registered);
        let seat = Self {
            instance,
            member,
            location: group.layout.instances.get(instance).cloned().unwrap_or_default(),
            weight: group.weight(instance),
            node: listed.and_then(|node| workload.node(&node.id)),
            standing: Standing::Coming,
            arrived: member
                .and_then(Member::arrived)
                .or(registered)
                .or(member.map(|one| one.since))
                .unwrap_or(pass.now),
            is_warming_up: state.is_launching() || joined.is_some_and(|at| pass.now < at + NODE_WARM_UP),
        };
        let is_removing = removal.is_some_and(|removal| removal.reason == RemovalReason::ScaleIn);
        Some(Self { standing: seat.find_standing(pass, state, listed, is_removing), ..seat })
    }

    fn find_standing(
        &self,
        pass: &Pass<'_>,
        state: LifecycleState,
        listed: Option<&Node>,
        is_removing: bool,
    ) -> Standing {
        let takes_work = self.node.is_some_and(|(node, _)| node.takes_work);
        let arriving = if takes_work { Standing::Provisional } else { Standing::Coming };
        let Some(member) = self.member else {
            // Its record is about to be made, or cannot be read.
            return if takes_work || state.is_launching() { arriving } else { Standing::Closed(Stay::NoNode) };
        };
        match (member.phase, listed.filter(|_| self.node.is_some())) {
            _ if member.reclaim.is_some() => Standing::Closed(Stay::NotInService),
            _ if member.has_departed() => Standing::Coming,
            (Phase::WaitingForAgent | Phase::Bootstrapping | Phase::Joining, _) => arriving,
            (Phase::Updating | Phase::Failed | Phase::Unknown, _) if takes_work => Standing::Provisional,
            (Phase::InService, Some(node)) => in_service(pass, member, node, takes_work, is_removing),
            (Phase::InService, None) if member.down_since().is_some() => Standing::Closed(Stay::NoNode),
            // Its node is starting, or has yet to register in a group with no launch hook.
            (Phase::InService, None) if pass.now < self.arrived + pass.settings.join_timeout => Standing::Coming,
            (Phase::InService, None) if member.nodes.is_empty() => Standing::NeverJoined,
            _ => Standing::Closed(Stay::NotInService),
        }
    }
}

fn is_ready(node: &Node) -> bool {
    node.status == NodeStatus::Ready
}

fn in_service(pass: &Pass<'_>, member: &Member, node: &Node, takes_work: bool, is_removing: bool) -> Standing {
    let is_own_cordon = member.managed && member.cordoned.contains(&node.id);
    if member.is_being_disrupted() {
        Standing::Closed(Stay::Requested)
    } else if node.cordoned && !is_own_cordon {
        Standing::Closed(Stay::Cordoned)
    } else if is_removing {
        Standing::Removing
    } else if member.shielded.is_some() || cordon::is_needless(pass, member) || !takes_work {
        // The last is a node that was uncordoned after the workload was read.
        Standing::Provisional
    } else {
        Standing::Open
    }
}
