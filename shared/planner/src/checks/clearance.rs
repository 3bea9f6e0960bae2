//! What Muster reads just before it changes a group, or removes a node, by its own choice.

use std::collections::BTreeSet;

use crate::{
    Group, Member, NodeId, Read, Wait,
    identity::nodes,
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

/// Blocks while the member's node has work with `muster_do_not_disrupt`. `workload` reads one with the given nodes in scope.
pub fn await_unprotected<'a>(
    pass: &Pass<'a>,
    member: &mut Member,
    workload: impl FnOnce(BTreeSet<NodeId>) -> Step<Option<&'a Workload>>,
) -> Step {
    // A node that may be the member's, and has not been shown to be, counts too.
    let mut own = nodes::bind_current(pass, member, ANY_AGE)?;
    if own.is_empty() {
        own = nodes::match_host(pass, member)?;
    }
    let ids = own.iter().map(|node| node.id.clone()).collect();
    let mut work = workload(ids)?.into_iter().flat_map(|all| own.iter().flat_map(|node| all.on(&node.id)));
    match work.find(|(copies, one)| copies.protects(one, pass.now)) {
        Some((copies, _)) => Err(Wait::DoNotDisrupt(copies.label()).into()),
        None => Ok(()),
    }
}
