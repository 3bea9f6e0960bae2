//! How much of a group is down.

use crate::{Group, LifecycleState, pass::Pass};

/// Whether more than a fifth of the group, rounded up, is down. The cause is then likelier the network, the servers or
/// the image than the instances, and removing some would not help.
pub fn are_many_down(pass: &Pass<'_>, group: &Group) -> bool {
    let in_service = || group.instances.iter().filter(|(_, state)| **state == LifecycleState::InService);
    // An instance whose record cannot be read may be down too.
    let is_down = |instance| match pass.cluster.member(instance) {
        Some(member) => member.down_since().is_some(),
        None => pass.cluster.unreadable().contains_key(instance),
    };
    in_service().filter(|(instance, _)| is_down(instance)).count() > in_service().count().div_ceil(5)
}
