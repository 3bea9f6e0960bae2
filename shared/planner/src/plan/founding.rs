//! Choosing the server that starts a cluster. A second one would split it, so any sign of a first forbids that.

use super::pass::Pass;
use crate::{InstanceId, LifecycleState, Member, Phase, Pool};

/// Makes the member the founder if the cluster has no trace of another, and says whether it is to found it now.
pub fn choose(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) -> bool {
    if !pool.may_found() || !member.phase.is_launching() || !member.nodes.is_empty() {
        return false;
    }
    if !member.founder && !pass.has_founder && is_blank(pass) {
        (member.founder, pass.has_founder) = (true, true);
    }
    member.founder
}

/// The groups are asked as well as the records, since the table may be newer than the cluster.
fn is_blank(pass: &Pass<'_>) -> bool {
    let records = pass.facts.records;
    let is_gone =
        |other: &Member| other.phase.is_finished() || (other.phase == Phase::Released && other.unlisted.is_some());
    let is_trace = |other: &Member| (other.founder || !other.nodes.is_empty()) && !is_gone(other);
    let never_served = |(id, state): (&InstanceId, &LifecycleState)| {
        state.is_launching() || records.members.get(id).is_some_and(|other| other.failure.is_some())
    };
    let groups = pass.facts.observed.groups.value().into_iter().flat_map(|groups| groups.iter());
    // A group whose roles cannot be read may be anything.
    let nodes = groups.filter(|group| group.roles.is_empty() || group.roles.iter().any(|role| role.takes_work()));
    records.unreadable.is_empty()
        && !records.members.values().any(is_trace)
        && nodes.flat_map(|group| &group.instances).all(never_served)
}
