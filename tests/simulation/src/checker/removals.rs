//! Promise 13: what Muster removes by choice stays within the budget and the window, and stops when replacements fail.
//! A scale-in kills no batch work, and leaves no service without a copy.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{HookKind, Service, workload::Desired};

use super::{Excuse, MAX_CALL_DELAY, Reading, hooks::TIME_TO_ACT};
use crate::{
    mins, secs,
    world::{Allocation, Amount, Place, World},
};

/// Muster may go by a group's images, and by the operators' orders, for this long after it has read them.
const MAX_IMAGES_AGE: SignedDuration = mins(3);
/// The same for the workload and the nodes.
const MAX_READ_AGE: SignedDuration = secs(45);
const MAX_FREEZE: SignedDuration = secs(150);

/// What the checker remembers of a group whose image has changed, or whose roll an operator has ordered.
#[derive(Default)]
pub(super) struct Rolling {
    is_ordered: bool,
    /// When something last happened that may have started the roll afresh.
    restarted: Option<Timestamp>,
    /// When its first instance was replaced.
    began: Option<Timestamp>,
}

impl World {
    /// After a second image or order, the next replacements may still belong to the roll before.
    pub(crate) fn note_roll_change(&mut self, group: usize) {
        let has_rolled =
            self.instances.iter().any(|one| one.group == group && one.image + 1 < self.capacities[group].image);
        let rolling = self.checker.rollings.entry(group).or_default();
        if has_rolled || rolling.is_ordered || rolling.began.is_some() {
            (rolling.restarted, rolling.began) = (Some(self.now), None);
        }
    }

    pub(crate) fn note_roll_order(&mut self, group: usize) {
        self.note_roll_change(group);
        self.checker.rollings.entry(group).or_default().is_ordered = true;
    }

    /// Whether the group has been asked to replace outdated instances, and has had any.
    pub(crate) fn may_roll(&self, group: usize) -> bool {
        let is_asked = |rolling: &Rolling| rolling.is_ordered || self.groups[group].capacity.replaces_drift;
        self.capacities[group].image > 0 && self.checker.rollings.get(&group).is_some_and(is_asked)
    }

    /// Whether its node has been down for its group's `muster:repair-after`, as far as a recent read could tell.
    pub(super) fn may_need_repair(&self, index: usize, sent: Timestamp) -> bool {
        let after = self.group_of(index).capacity.repair_after;
        let blind = self.last_outage(&[Service::Nomad], sent).max(self.checker.last_halt());
        after.zip(self.instances[index].cut_off).is_some_and(|(after, (since, until))| {
            (since + after - self.clock_margin()..=until.max(blind) + MAX_READ_AGE).contains(&sent)
        })
    }

    /// The budget at the largest size that the group has had.
    pub(super) fn budget_of(&self, group: usize) -> usize {
        let (spec, size) = (&self.groups[group].capacity, self.capacities[group].largest.max(1));
        match spec.budget {
            Some(Amount::Nodes(nodes)) => nodes,
            Some(Amount::Percent(percent)) => (size * percent).div_ceil(100),
            None if spec.tags().is_empty() => (size / 10).max(1),
            None => size.div_ceil(10),
        }
    }

    /// For any termination by choice.
    pub(super) fn check_budget(&mut self, index: usize, sent: Timestamp) {
        let group = self.instances[index].group;
        let holds_share = |other: &usize| {
            let one = &self.instances[*other];
            let is_released =
                one.hook(HookKind::Terminate).is_some_and(|hook| !hook.is_pending() && Some(hook.began) >= one.chosen);
            // A node that is down takes a whole drain, so its share is free once its group is whole again.
            let is_repaired = one.cut_off.is_some() && Some(self.capacities[group].last_full) > one.replaced;
            self.checker.chosen_by_muster.contains(other)
                && one.group == group
                && one.is_alive()
                && !one.counts()
                && one.reclaim.is_none()
                && !is_released
                && !is_repaired
        };
        let is_over = (0..self.instances.len()).filter(holds_share).count() >= self.budget_of(group);
        let window = self.groups[group].capacity.window.as_ref();
        let is_early = window.is_some_and(|window| sent + self.clock_margin() < window.start);
        self.check(13, index, is_over.then_some("was removed beyond its group's budget"), &[self.is_late(sent)]);
        self.check(13, index, is_early.then_some("was removed before its group's window"), &[]);
        self.checker.chosen_by_muster.insert(index);
    }

    /// For a repair or a roll, which begin with the termination.
    fn check_window_is_open(&mut self, index: usize, sent: Timestamp) {
        let Some(closed) = self.group_of(index).capacity.window.as_ref().map(|window| window.end) else { return };
        let is_after = sent > closed.max(self.checker.last_halt()) + MAX_CALL_DELAY + self.clock_margin();
        self.check(13, index, is_after.then_some("was replaced after its group's window"), &[]);
    }

    pub(super) fn check_repair(&mut self, index: usize, sent: Timestamp) {
        let group = self.instances[index].group;
        let serving = || {
            (0..self.instances.len()).filter(|&one| self.instances[one].group == group && self.instances[one].counts())
        };
        let is_known_down = |&one: &usize| {
            self.checker.bindable_by_name.contains_key(&one)
                && self.instances[one].is_in_service()
                && self.instances[one].disconnected_since(self.now).is_some_and(|since| since + TIME_TO_ACT < sent)
        };
        let are_many = serving().filter(is_known_down).count() > serving().count().div_ceil(5);
        let excuses = [(Excuse::NoChance, self.fault_free_since(index) + MAX_READ_AGE > sent)];
        self.check(13, index, are_many.then_some("was repaired while much of its group was down"), &excuses);
        self.check_window_is_open(index, sent);
    }

    pub(super) fn check_roll(&mut self, index: usize, sent: Timestamp) {
        let (group, halted) = (self.instances[index].group, self.checker.last_halt());
        self.check_window_is_open(index, sent);
        // A sender that was frozen has an older reading than it would otherwise.
        let age = if halted + MAX_READ_AGE >= sent { MAX_READ_AGE + MAX_FREEZE } else { MAX_READ_AGE };
        self.check_unprotected(index, sent - age, sent);
        let rolling = self.checker.rollings.entry(group).or_default();
        if rolling.restarted.is_some_and(|at| sent < at.max(halted) + MAX_IMAGES_AGE) {
            return;
        }
        let Some(began) = rolling.began else {
            rolling.began = Some(sent);
            return;
        };
        let own = || (0..self.instances.len()).filter(|&one| self.instances[one].group == group);
        let is_proof = |one: usize| !self.is_outdated(one) && self.node_of(one).is_some();
        let has_failed = |one: usize| {
            let launch =
                self.instances[one].hook(HookKind::Launch).filter(|hook| hook.was_abandoned() && hook.began > began);
            self.instances[one].reclaim.is_none()
                && launch.and_then(|hook| hook.end).is_some_and(|(at, _)| at.max(halted) + MAX_CALL_DELAY < sent)
        };
        let broken = if own().any(has_failed) {
            Some("was rolled after a launch had failed")
        } else {
            (!own().any(is_proof)).then_some("was rolled before the new image had given a node")
        };
        self.check(13, index, broken, &[]);
    }

    /// `read` is the earliest that Muster can have looked at the node's work.
    fn check_unprotected(&mut self, index: usize, read: Timestamp, sent: Timestamp) {
        let protected = self.running_on(index).filter(|one| self.is_protected(one, self.clock_margin()));
        let since = protected.map(|one| one.created).min();
        let excuses = [(Excuse::RecentChange, since >= Some(read)), self.is_late(sent)];
        self.check(13, index, since.map(|_| "was disrupted against muster_do_not_disrupt"), &excuses);
    }

    /// Whether `muster_do_not_disrupt` covers the copy for at least `margin` more.
    pub(super) fn is_protected(&self, one: &Allocation, margin: SignedDuration) -> bool {
        let lasts = self.nomad.jobs[one.job].options.do_not_disrupt;
        one.desired == Desired::Run
            && one.holds_room()
            && lasts.is_some_and(|lasts| self.now.duration_since(one.created) + margin < lasts)
    }

    /// A copy is stopped on a node that nobody but Muster wants gone.
    pub(super) fn check_emptying(&mut self, place: Place, reading: Option<&Reading>, sent: Timestamp) {
        let (one, index) = (self.allocation(place), self.nomad.nodes[place.0].instance);
        let (job, read) = (&self.nomad.jobs[one.job], reading.map_or(sent, |reading| reading.at));
        if !job.is_service() {
            return self.check(13, index, Some("had batch work killed for a scale-in"), &[]);
        }
        let is_last = one.is_healthy(self.now) && self.healthy_copies(one.job) == 1;
        let excuses = [(Excuse::RecentChange, job.disturbed >= read), self.is_late(sent)];
        self.check(13, index, is_last.then_some("had a service's last copy stopped for a scale-in"), &excuses);
        self.check_unprotected(index, read, sent);
    }

    pub(crate) fn check_scale_in(&mut self, index: usize, sent: Timestamp) {
        if !self.check_ownership(index, "was terminated") {
            return;
        }
        self.check_decrement(index, sent);
        if self.instances[index].is_staying() {
            let work = self.running_on(index).find(|one| !self.is_system(one) && one.ordered.is_none());
            let work = work.map(|one| format!("was scaled in while {} ran", one.name));
            // A node that the servers forget comes back without its cordon.
            let has_lost_cordon =
                self.node_of(index).is_some_and(|node| node.was_collected && node.appeared + MAX_READ_AGE >= sent);
            self.check(13, index, work, &[(Excuse::SilentNode, has_lost_cordon)]);
            let is_operators = self.instances[index].cordoned_by_operator;
            self.check(5, index, is_operators.then_some("was scaled in under an operator's cordon"), &[]);
            self.check_budget(index, sent);
        }
    }
}
