//! What a cordoned member waits for before its drain begins.

use std::collections::BTreeMap;

use super::no_node;
use crate::{
    Cause, DepartureReason, GroupName, LifecycleState, Limit, Member, Node, NodeStatus, Phase, Scope, Wait,
    actions::{cordon, late_calls},
    checks::{
        barrier::Barrier,
        capacity::{self, Capacity},
        deadlines,
        tasks::{self, NodeTask},
    },
    identity::roles,
    pass::{Blocked, DrainClock, DrainWait, Leave, Next, Pass, Step},
    timing::{ANY_AGE, MAX_LAG, REPLACEMENT_JOIN_TIMEOUTS},
};

/// The gates of one plan, with what has been counted for each group.
pub struct DrainGates<'b> {
    pub barrier: &'b Barrier,
    capacities: BTreeMap<GroupName, Capacity>,
    /// How many of each group's `muster:max-drains` slots are in use.
    slots_in_use: BTreeMap<GroupName, usize>,
}

impl<'b> DrainGates<'b> {
    pub fn new(barrier: &'b Barrier) -> Self {
        Self { barrier, capacities: BTreeMap::new(), slots_in_use: BTreeMap::new() }
    }

    /// Passes the gates in order. The first that blocks gives the member its reason.
    ///
    /// Every optional gate must let a member pass that [is short of time](deadlines::is_short_of_time). A member that is
    /// still blocked here near its hook's timeout is released without a drain.
    pub fn await_all(&mut self, pass: &Pass<'_>, member: &mut Member, wait: &mut DrainWait) -> Step<Next> {
        // Asked for first, so that the listing is read while the cordon is on its way.
        let listing = self.barrier.await_listing(pass, member);
        roles::await_node_check(pass, member)?;
        let own = cordon::await_applied(pass, member)?;
        // If someone else is draining the node already, there is no service left to preserve.
        if own.iter().all(|node| node.drain.is_none()) {
            self.await_replacement(pass, member)?;
        }
        if own.is_empty() {
            return no_node::step(pass, member, wait);
        }
        wait.ends_by = deadlines::latest(pass, member, Scope::Work);
        listing?;
        if !deadlines::is_short_of_time(pass, member) {
            late_calls::await_uncordons(pass, member)?;
        }
        self.barrier.await_cordons(pass, member)?;
        self.acquire_slot(pass, member, &own, wait.was_queued)?;
        Ok(Next::leave(Leave::Draining(DrainClock::new(pass, member)), Cause::AllCordoned))
    }

    /// A member that Muster is replacing keeps its work until its group is back at its desired capacity.
    fn await_replacement(&mut self, pass: &Pass<'_>, member: &Member) -> Step {
        let Some((is_accepted, group)) = capacity::replacement(pass, member).zip(pass.group(member)) else {
            return Ok(());
        };
        if member.departure_reason() != Some(DepartureReason::Terminated) {
            return Ok(());
        }
        let capacity = self.capacities.entry(group.name.clone()).or_insert_with(|| Capacity::of(pass, group));
        // A scale-in may have taken the instance before Muster could, and then no replacement comes. So unless the
        // termination is known to be Muster's, capacity that is away for another reason is no reason to wait.
        let expected = capacity.serving + if is_accepted { 0 } else { capacity.away };
        let is_whole = pass.listed_as(member) != Some(LifecycleState::InService) && expected >= group.size();
        // While a launch is under way there is no timeout: a pause, an outage or the breaker may have held it up.
        let timeout = member.leaving_since() + pass.settings.join_timeout * REPLACEMENT_JOIN_TIMEOUTS;
        let none_is_coming = pass.has_reached(timeout) && capacity.launching == 0;
        if is_whole || deadlines::is_short_of_time(pass, member) || none_is_coming {
            return Ok(());
        }
        Err(Wait::Replacement.into())
    }

    /// Takes one of the group's `muster:max-drains` slots. A member that arrives with no work to move needs none.
    fn acquire_slot<'a>(&mut self, pass: &Pass<'a>, member: &Member, own: &[&'a Node], was_queued: bool) -> Step {
        let Some(group) = pass.group(member).filter(|group| group.max_drains != Limit::None) else { return Ok(()) };
        let slots = group.max_drains.of(group.size());
        let cannot_wait = own.iter().any(|node| node.drain.is_some()) || deadlines::is_short_of_time(pass, member);
        let count_in_use = || {
            // A record that cannot be read may be of a drain that has begun.
            let unreadable = pass.cluster.unreadable().keys().filter_map(|id| group.instances.get(id));
            let unknown =
                unreadable.filter(|state| state.is_leaving() || state.is_away()).filter(|state| !state.is_parked());
            unknown.count() + pass.cluster.members_of(&group.name).filter(|other| uses_slot(pass, other)).count()
        };
        let in_use = self.slots_in_use.entry(group.name.clone()).or_insert_with(count_in_use);
        if *in_use < slots || cannot_wait {
            let needs_slot = cannot_wait || has_work_to_move(pass, own)?;
            *in_use += usize::from(needs_slot);
            return Ok(());
        }
        // A queued member is assumed to still have its work, which saves a watch for each node of a long queue. That does
        // not hold if someone else has drained it since it was cordoned, give or take the lag of a read.
        let was_drained =
            own.iter().any(|node| node.foreign_drain.is_some_and(|began| began >= member.since - MAX_LAG));
        let needs_slot = (was_queued && !was_drained) || has_work_to_move(pass, own)?;
        if needs_slot { Err(Wait::Queued(slots).into()) } else { Ok(()) }
    }
}

fn uses_slot(pass: &Pass<'_>, member: &Member) -> bool {
    member.phase == Phase::Draining
        && pass.nodes(ANY_AGE).map_or(true, |all| {
            let own: Vec<_> = member.nodes.iter().filter_map(|id| all.get(id)).collect();
            has_work_to_move(pass, &own) != Ok(false)
        })
}

/// Tasks that cannot be read count as work. A silent node's work has been placed elsewhere already.
fn has_work_to_move<'a>(pass: &Pass<'a>, nodes: &[&'a Node]) -> Step<bool> {
    let moves = |(node, task): &NodeTask<'_>| node.status != NodeStatus::Silent && !task.system && !task.stays_put;
    match tasks::on(pass, nodes) {
        Ok(all) => Ok(all.iter().any(moves)),
        Err(Blocked::On(_)) => Ok(true),
        Err(Blocked::Briefly) => Err(Blocked::Briefly),
    }
}
