//! Stopping the traffic that the orchestrator's own load balancers send through a node. A cordon does not do that.

use jiff::SignedDuration;

use crate::{
    Balancing, Effect, Member, Node, Wait,
    identity::nodes,
    pass::{Blocked, Pass, Step},
    timing::{BALANCER_EXCLUSION_TIMEOUT, MAX_LAG},
};

/// Excludes a draining member's nodes, and holds until its group's maintenance delay has passed since.
pub fn exclude(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node]) -> Step {
    let delay = pass.group(member).map_or(SignedDuration::ZERO, |group| group.maintenance_delay);
    let mut step = Ok(());
    for node in nodes {
        let is_waiting = match node.balancing {
            Balancing::Unmanaged => continue,
            Balancing::Included => {
                let has_failed = pass.perform(Effect::Exclude(node.id.clone(), true)) != Blocked::Briefly;
                !(has_failed && pass.has_reached(member.since + BALANCER_EXCLUSION_TIMEOUT))
            }
            // Anyone can edit the time on the node, so one in the future counts only up to a point.
            Balancing::ExcludedSince(since) => {
                !pass.has_reached(since.min(member.since + BALANCER_EXCLUSION_TIMEOUT + MAX_LAG) + delay)
            }
        };
        member.excluded = true;
        if is_waiting {
            step = Err(Wait::LoadBalancers.into());
        }
    }
    step
}

/// Undoes that for a member that is back, and holds until it is seen to be undone.
pub fn include(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if !member.excluded || !member.managed {
        return Ok(());
    }
    let nodes = nodes::bind_current(pass, member, member.since)?;
    let excluded = nodes.iter().filter(|node| matches!(node.balancing, Balancing::ExcludedSince(_)));
    pass.perform_all(excluded.map(|node| Effect::Exclude(node.id.clone(), false)))?;
    member.excluded = !member.closing.has_landed_by(pass.observed.nodes.asked());
    Ok(())
}
