//! Stopping the traffic that the orchestrator's own load balancers send through a node. A cordon does not do that.

use jiff::SignedDuration;

use crate::{
    Balancing, Effect, Member, Node, Wait,
    identity::nodes,
    pass::{Blocked, Pass, Step},
    timing::{BALANCER_EXCLUSION_TIMEOUT, MAX_LAG},
};

/// Excludes a draining member's nodes, and blocks until its group's maintenance delay has passed since.
pub fn exclude(pass: &mut Pass<'_>, member: &mut Member, nodes: &[&Node]) -> Step {
    let delay = pass.group(member).map_or(SignedDuration::ZERO, |group| group.maintenance_delay);
    let timeout = member.since + BALANCER_EXCLUSION_TIMEOUT;
    let mut step = Ok(());
    for node in nodes {
        let is_waiting = match node.balancing {
            Balancing::Unmanaged => continue,
            Balancing::Included => {
                let has_failed = pass.perform(Effect::Exclude(node.id.clone(), true)) != Blocked::Briefly;
                !(has_failed && pass.has_reached(timeout))
            }
            // Anyone can edit the time on the node, so a time in the future counts only up to a point.
            Balancing::ExcludedSince(since) => !pass.has_reached(since.min(timeout + MAX_LAG) + delay),
        };
        member.excluded = true;
        if is_waiting {
            step = Err(Wait::LoadBalancers.into());
        }
    }
    step
}

/// Undoes the exclusion of a member that is back, and blocks until a read shows that.
pub fn include(pass: &mut Pass<'_>, member: &mut Member) -> Step {
    if !member.excluded || !member.managed {
        return Ok(());
    }
    let own = nodes::bind_current(pass, member, member.since)?;
    let excluded = own.iter().filter(|node| matches!(node.balancing, Balancing::ExcludedSince(_)));
    pass.perform_all(excluded.map(|node| Effect::Exclude(node.id.clone(), false)))?;
    // The record keeps the flag while a late call may still exclude the node again.
    member.excluded = !member.closing.has_landed_by(pass.observed.nodes.asked());
    Ok(())
}
