//! Whether a swarm exists yet. Founding a second one would split the cluster, so any sign of a first forbids that.

use crate::{Group, InstanceId, LifecycleState, Member, Phase, Pool, Recipe, pass::Pass, timing::ANY_AGE};

/// Whether no trace of a cluster exists, so that a new server may start one.
pub fn may_found(pass: &Pass<'_>) -> bool {
    // A server that has been sent its script may have joined without being seen.
    let has_run_script = |other: &Member| other.bootstrap.as_ref().is_some_and(|sent| sent.command.is_some());
    let may_have_founded = |other: &Member| other.founder || (other.is_server() && has_run_script(other));
    has_never_served(pass) && !living(pass).any(may_have_founded)
}

/// Whether the member was to join a cluster that has never answered. No read will ever show that it runs nothing, and
/// until it has gone, it keeps any other server from founding the cluster.
pub fn cluster_never_formed(pass: &Pass<'_>, member: &Member) -> bool {
    pass.observed.nodes.fault.is_some()
        && member.nodes.is_empty()
        && has_never_served(pass)
        && matches!(pass.pool(&member.group, ANY_AGE), Ok(Some(Pool { recipe: Recipe::Join(_), .. })))
}

fn living<'p>(pass: &'p Pass<'_>) -> impl Iterator<Item = &'p Member> {
    let is_gone = |one: &Member| one.phase.is_finished() || (one.phase == Phase::Released && one.unlisted.is_some());
    pass.cluster.members().filter(move |one| !is_gone(one))
}

/// Whether no instance has a node or was ever in service. The listing counts too, since the table may be newer than
/// the groups.
fn has_never_served(pass: &Pass<'_>) -> bool {
    let is_new = |(id, state): (&InstanceId, &LifecycleState)| match pass.cluster.member(id) {
        // A history that no longer starts at 0 has lost entries, which may have been in service.
        Some(one) => {
            one.history.iter().zip(0..).all(|(step, number)| step.number == number && step.phase != Phase::InService)
        }
        None => state.is_launching() || state.is_warm(),
    };
    // A group whose roles cannot be read may be anything.
    let may_have_nodes = |group: &&Group| group.roles.is_empty() || group.roles.iter().any(|role| role.takes_work());
    pass.cluster.unreadable().is_empty()
        && living(pass).all(|one| one.nodes.is_empty())
        && pass.listed_groups().filter(may_have_nodes).flat_map(|group| &group.instances).all(is_new)
}
