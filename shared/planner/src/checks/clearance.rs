//! What Muster reads just before it changes a group, or removes a node, by its own choice.

use crate::{
    Group, Member, Read, Wait,
    pass::{Pass, Step},
    timing::{ANY_AGE, CLEARANCE_MAX_AGE},
    workload::Workload,
};

/// Blocks while an instance refresh or a rolling update is under way.
pub fn await_no_rollout(pass: &Pass<'_>, group: &Group) -> Step {
    match pass.rollout(group, pass.now - CLEARANCE_MAX_AGE)? {
        Some(_) => Err(Wait::RolloutRunning.into()),
        None => Ok(()),
    }
}

/// Whether the function may raise the group. Any controller may lower one, but must not without a way back up.
pub fn may_resize(pass: &Pass<'_>, group: &Group) -> Step<bool> {
    pass.read(Read::MayResize(group.name.clone()), pass.observed.may_resize.get(&group.name), ANY_AGE).copied()
}

/// Blocks while the member's node has work with `muster_do_not_disrupt`. The node must be in the workload's scope.
pub fn await_unprotected(pass: &Pass<'_>, member: &Member, workload: Option<&Workload>) -> Step {
    let mut work = workload.into_iter().flat_map(|workload| member.nodes.iter().flat_map(|node| workload.on(node)));
    match work.find(|(copies, one)| copies.protects(one, pass.now)) {
        Some((copies, _)) => Err(Wait::DoNotDisrupt(copies.label()).into()),
        None => Ok(()),
    }
}
