//! Every limit on what Muster does by choice.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    candidate::{Candidate, Disruption, RolloutRoom},
    roll,
};
use crate::{
    DisruptionReason, DisruptionRequest, Group, GroupName, HookKind, InstanceId, LifecycleState, Member, Phase, Pool,
    Read, Removal, RemovalReason, Wait,
    actions::{cordon, removal::MAX_REMOVALS},
    checks::{capacity::Capacity, clearance, conditions, quorum},
    identity::{roles, servers},
    pass::{Blocked, Pass, Step},
    timing::{ANY_AGE, IMMINENT_MAINTENANCE, PLACEMENT_CLOCK_SKEW, UNPLACED_POLL},
};

/// What may still be disrupted in this plan.
pub struct Budget {
    groups: BTreeMap<GroupName, Usage>,
    /// The one server that may be disrupted, once it has been chosen.
    server: Option<InstanceId>,
    /// The kinds of removal of which a group gets no more in this plan.
    exhausted: BTreeSet<(GroupName, RemovalReason)>,
}

/// What a group has used of its budget. It grows with each grant.
#[derive(Clone, Copy, Default)]
struct Usage {
    disrupted: usize,
    /// The members whose work is moving, or about to.
    moving: usize,
    updating: usize,
    is_at_full_strength: bool,
    has_many_down: bool,
    /// Whether the work that its roll has moved is known to be well. Every instance may be a candidate, so that is kept.
    is_roll_sound: bool,
}

impl Budget {
    /// Counts what the candidates' groups have used so far.
    pub fn new(pass: &Pass<'_>, candidates: &[Candidate<'_>]) -> Self {
        let mut budget = Self { groups: BTreeMap::new(), server: None, exhausted: BTreeSet::new() };
        let groups = candidates.iter().filter_map(|candidate| pass.group(pass.cluster.member(&candidate.instance)?));
        for group in BTreeMap::from_iter(groups.map(|group| (&group.name, group))).into_values() {
            let usage = budget.usage_mut(group);
            usage.is_at_full_strength = Capacity::of(pass, group).serving >= group.size();
            usage.has_many_down = conditions::are_many_down(pass, group);
            // A record that cannot be read may be of a member that is being disrupted.
            usage.disrupted = pass.cluster.unreadable().keys().filter(|id| group.instances.contains_key(id)).count();
            for member in pass.cluster.members_of(&group.name) {
                let is_removed = pass.cluster.groups.removal_of(member).is_some_and(Removal::holds_share);
                usage.disrupted += usize::from(member.is_being_disrupted() || is_removed);
                usage.moving += usize::from(member.phase == Phase::Draining || pass.cluster.groups.is_emptying(member));
                usage.updating += usize::from(member.phase == Phase::Updating);
            }
        }
        budget
    }

    /// Rules out cheaply what [`Self::grant`] would refuse without a word. A pool may have thousands of candidates.
    pub fn is_worth_asking(&self, pass: &Pass<'_>, instance: &InstanceId, disruption: Disruption<'_>) -> bool {
        let Some(member) = pass.cluster.member(instance).filter(|member| member.phase == Phase::InService) else {
            return false;
        };
        let removal = pass.cluster.groups.removal_of(member);
        match disruption {
            Disruption::RolloutCordon(_) => true,
            // A scale-in makes way for a request, if it still can.
            Disruption::Replace(_) | Disruption::Cordon(_) => !removal.is_some_and(Removal::holds_share),
            Disruption::Remove(reason) => {
                !removal.is_some_and(Removal::holds_share)
                    && !member.is_being_disrupted()
                    && !self.exhausted.contains(&(member.group.clone(), reason))
            }
            // An update would interrupt whatever else is being done to the member.
            Disruption::LiveUpdate(pool) => {
                pass.group(member).is_some_and(|group| self.has_batch_room(group, pool))
                    && !pass.cluster.is_blocked(instance)
                    && removal.is_none()
                    && !cordon::is_undo_pending(pass, member)
            }
        }
    }

    /// Takes the disruption out of the budget. Returns false if there is no room for it and nothing to tell the operator.
    pub fn grant(&mut self, pass: &mut Pass<'_>, member: &mut Member, disruption: Disruption<'_>) -> Step<bool> {
        let group = pass.group(member).ok_or(Wait::Unlisted)?;
        match disruption {
            // Auto Scaling has yet to put it into service, or has other plans for it.
            Disruption::Replace(_) | Disruption::Remove(_)
                if pass.listed_as(member) != Some(LifecycleState::InService) =>
            {
                return Err(Blocked::Briefly);
            }
            Disruption::Replace(request) => {
                let allowed = self.await_replaceable(pass, member, group, request);
                if let Err(Blocked::On(wait)) = allowed {
                    return Err(wait.into());
                }
                // Also while a read is under way, or a less urgent request that needs no read would get the share.
                allowed.and(self.take_share(pass, group, request))?;
                self.choose_if_server(member);
            }
            Disruption::Cordon(request) => self.take_share(pass, group, request)?,
            Disruption::Remove(reason) => return self.grant_removal(pass, member, group, reason),
            Disruption::LiveUpdate(pool) if !self.has_batch_room(group, pool) => return Ok(false),
            Disruption::LiveUpdate(_) => {
                // The script may restart a server's agents.
                self.await_stable_servers(pass, member, member.since)?;
                self.usage_mut(group).updating += 1;
                self.choose_if_server(member);
            }
            Disruption::RolloutCordon(room) => return claim_room(pass, group, room),
        }
        Ok(true)
    }

    /// What a replacement needs besides its share of the group.
    fn await_replaceable(
        &self,
        pass: &Pass<'_>,
        member: &mut Member,
        group: &Group,
        request: DisruptionRequest,
    ) -> Step {
        await_hook(pass, group, HookKind::Terminate)?;
        if is_imminent(pass, request) {
            return self.await_stable_servers(pass, member, request.since);
        }
        self.await_healthy_group(pass, group, request.has_begun())?;
        if !request.has_begun() {
            await_window(pass, group)?;
        }
        let servers = self.await_stable_servers(pass, member, request.since);
        // An operator's request is no choice of Muster's. The read is costly, so it comes last.
        let has_turn = request.begun.is_some() || self.has_share(pass, group);
        if request.has_begun() || request.risk == DisruptionReason::Operator || !has_turn || !member.takes_work() {
            return servers;
        }
        servers?;
        match clearance::await_unprotected(pass, member, |nodes| pass.workload_with(nodes)) {
            Err(Blocked::On(Wait::Unreadable(fault))) if !fault.is_transient() => Ok(()),
            step => step,
        }
    }

    fn grant_removal(
        &mut self,
        pass: &Pass<'_>,
        member: &mut Member,
        group: &Group,
        reason: RemovalReason,
    ) -> Step<bool> {
        // Each instance that is to be repaired says why it waits.
        if let Err(blocked) = self.await_removals(pass, group, reason) {
            self.exhausted.extend((reason != RemovalReason::Repair).then(|| (group.name.clone(), reason)));
            return Err(blocked);
        }
        roles::await_server_check(pass, member, member.since)?;
        if member.may_be_server() {
            return Ok(false);
        }
        if reason == RemovalReason::Drift {
            clearance::await_unprotected(pass, member, |_| pass.whole_workload())?;
            let roll = pass.cluster.groups.record(&group.name).and_then(|record| record.roll.as_ref());
            self.exhausted.extend(roll.filter(|roll| !roll.is_proven).map(|_| (group.name.clone(), reason)));
        }
        let usage = self.usage_mut(group);
        (usage.disrupted, usage.moving) = (usage.disrupted + 1, usage.moving + 1);
        Ok(true)
    }

    /// Blocks while the group can have no further removal of this kind.
    fn await_removals(&mut self, pass: &Pass<'_>, group: &Group, reason: RemovalReason) -> Step {
        await_window(pass, group)?;
        if self.usage(group).has_many_down {
            return Err(Wait::ManyDown.into());
        }
        if group.layout.is_launch_suspended {
            return Err(Wait::BadSettings("nothing would replace it; resume the Launch process".into()).into());
        }
        // A scale-in has made sure of its group's size already, by a count that allows for a lagging listing.
        self.await_healthy_group(pass, group, reason == RemovalReason::ScaleIn)?;
        let removals = pass.cluster.groups.record(&group.name).map_or(0, |record| record.removals.len());
        if !self.has_share(pass, group) || removals >= MAX_REMOVALS {
            return Err(Wait::Deferred.into());
        }
        let slots = group.max_drains.of(group.size());
        if reason == RemovalReason::ScaleIn && self.usage(group).moving >= slots {
            return Err(Wait::Queued(slots).into());
        }
        let rollout = clearance::await_no_rollout(pass, group);
        await_hook(pass, group, HookKind::Terminate)?;
        if reason == RemovalReason::Drift && !self.usage(group).is_roll_sound {
            await_hook(pass, group, HookKind::Launch)?;
            pass.whole_workload()?.map_or(Ok(()), |workload| roll::await_moved_work(pass, group, workload))?;
            self.usage_mut(group).is_roll_sound = true;
        }
        rollout
    }

    fn usage(&self, group: &Group) -> Usage {
        self.groups.get(&group.name).copied().unwrap_or_default()
    }

    fn usage_mut(&mut self, group: &Group) -> &mut Usage {
        self.groups.entry(group.name.clone()).or_default()
    }

    /// Whether the group's `muster:disruption-budget` has room for one more member.
    fn has_share(&self, pass: &Pass<'_>, group: &Group) -> bool {
        self.usage(group).disrupted < group.disruption_budget() && !pass.cluster.groups.is_unreadable(&group.name)
    }

    /// Takes one member's share of the budget, unless the member has it already.
    fn take_share(&mut self, pass: &Pass<'_>, group: &Group, request: DisruptionRequest) -> Step {
        if request.begun.is_none() {
            if !self.has_share(pass, group) && !is_imminent(pass, request) {
                return Err(Wait::Deferred.into());
            }
            self.usage_mut(group).disrupted += 1;
        }
        Ok(())
    }

    fn has_batch_room(&self, group: &Group, pool: &Pool) -> bool {
        pool.live_batch.is_some_and(|batch| self.usage(group).updating < batch.get() as usize)
    }

    /// A termination cannot be undone, so a healthy instance is replaced only while its group can launch another. Once
    /// its replacement has been granted, the group may be short of the others that were granted with it.
    fn await_healthy_group(&self, pass: &Pass<'_>, group: &Group, may_be_short: bool) -> Step {
        if pass.cluster.breaker(&group.name).is_open() {
            return Err(Wait::LaunchesFailing.into());
        }
        if may_be_short || self.usage(group).is_at_full_strength { Ok(()) } else { Err(Wait::GroupShort.into()) }
    }

    /// If the member is a server, by a read that began at `as_of` or later, blocks while anything happens to another.
    fn await_stable_servers(&self, pass: &Pass<'_>, member: &mut Member, as_of: Timestamp) -> Step {
        roles::await_server_check(pass, member, as_of)?;
        if !member.is_server() {
            return Ok(());
        }
        // Two servers that both hold a share must not wait for each other. Of those, the one chosen here goes first.
        let goes_first = |other: &&Member| {
            (other.phase.is_leaving() && !other.unseated)
                || (other.is_being_disrupted() && !member.is_being_disrupted())
        };
        let first = servers::others(pass, member).find(goes_first).map(|other| &other.instance);
        if let Some(other) = first.or(self.server.as_ref().filter(|chosen| **chosen != member.instance)) {
            return Err(Wait::ServerLeaving(other.clone()).into());
        }
        quorum::await_launches(pass, member)?;
        quorum::await_can_spare(pass, member)
    }

    fn choose_if_server(&mut self, member: &Member) {
        if member.is_server() {
            self.server = Some(member.instance.clone());
        }
    }
}

fn await_hook(pass: &Pass<'_>, group: &Group, kind: HookKind) -> Step {
    pass.hook_specs(group)?;
    let why = match kind {
        _ if pass.our_hook_specs(group, kind).next().is_some() => return Ok(()),
        HookKind::Terminate => "it cannot be replaced without losing work; add the hook muster-terminate",
        HookKind::Launch => "nothing would show that its replacement works; add the hook muster-launch",
    };
    Err(Wait::BadSettings(why.into()).into())
}

fn await_window(pass: &Pass<'_>, group: &Group) -> Step {
    let closed = group.capacity.closed_window(pass.now);
    closed.map_or(Ok(()), |window| Err(Wait::OutsideWindow(window.to_string()).into()))
}

/// Whether AWS will act so soon that the request skips the breaker, the group's strength, its budget and its window.
fn is_imminent(pass: &Pass<'_>, request: DisruptionRequest) -> bool {
    request.due().is_some_and(|due| due <= pass.now + IMMINENT_MAINTENANCE)
}

/// Says whether the rollout's new nodes can take the work that is moving. Once the scheduler or a drain has
/// found no room, that is stored in the breaker, which keeps rollout cordons off until these departures are over.
fn claim_room(pass: &mut Pass<'_>, group: &Group, room: RolloutRoom) -> Step<bool> {
    if room.new < room.leaving {
        return Ok(false);
    }
    let now = pass.now;
    let unplaced = pass.poll(Read::Unplaced, Some(&pass.observed.unplaced), ANY_AGE, UNPLACED_POLL)?;
    // The scheduler never hears of work that a drain holds back.
    let is_full = unplaced.is_some_and(|since| since >= room.cordoned_since.unwrap_or(now) - PLACEMENT_CLOCK_SKEW)
        || pass.cluster.members().any(|member| matches!(member.reason, Some(Wait::NoRoom(_))));
    if is_full {
        pass.cluster.change_breaker(&group.name, |breaker| breaker.starved = Some(now));
    }
    Ok(!is_full)
}
