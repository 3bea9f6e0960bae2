//! Auto Scaling.

use jiff::SignedDuration;
use muster_planner::{
    Action, DRAIN_DEADLINE_TAG, Fault, FaultKind, Group, HookDestination, HookKind, LifecycleState, MAX_DRAINS_TAG,
    MODE_TAG, MachineState, NO_ROOM_TAG, Notice, Pool, REBALANCE_TAG, ROLE_TAG, Service, Verdict,
};
use muster_reconciler::Event;

use super::{BootProfile, Capacity, EndedBy, GroupSpec, HookRun, Owner, World, trace};
use crate::{
    mins,
    time::{History, LONG_AGO},
};

impl World {
    /// Adds a group, and returns its index.
    pub fn create_group(&mut self, group: GroupSpec) -> usize {
        trace!(self, "there is {group:?}");
        self.table.pools.extend(group.pool.clone().map(|pool| (pool.name.clone(), Ok(pool))));
        self.capacities.push(Capacity::new());
        self.groups.push(group);
        self.groups.len() - 1
    }

    /// Gives a pool another script.
    pub fn change_recipe(&mut self, group: usize) {
        let Some(pool) = &mut self.groups[group].pool else { return };
        let changed = Pool::new(pool.name.clone(), self.now.to_string());
        (pool.recipe, pool.fingerprint) = (changed.recipe, changed.fingerprint);
        trace!(self, "{} has a new recipe", pool.name);
        self.table.pools.insert(pool.name.clone(), Ok(pool.clone()));
    }

    /// Raises a group's desired capacity, launches an instance for that, and returns the instance's index.
    pub fn launch(&mut self, group: usize, profile: BootProfile) -> usize {
        let index = self.start(group, profile);
        self.scale_out(index);
        index
    }

    pub(super) fn start(&mut self, group: usize, profile: BootProfile) -> usize {
        let (now, index) = (self.now, self.add_instance(group, profile, SignedDuration::ZERO));
        self.instances[index].due = now + self.rng.secs(0..=5);
        self.instances[index].joins = self.groups[group].pool.is_none().then(|| now + profile.joins_after);
        self.set_state(index, Some(LifecycleState::Pending));
        self.set_power(index, MachineState::Running);
        index
    }

    /// Adds an instance that entered service a day ago, before Muster was deployed, and returns its index.
    pub fn add_existing_instance(&mut self, group: usize, profile: BootProfile) -> usize {
        let index = self.add_instance(group, profile, mins(24 * 60));
        let capacity = &mut self.capacities[group];
        capacity.desired = History::new(capacity.desired.get() + self.instances[index].machine_type.weight);
        capacity.largest = capacity.largest.max(capacity.desired.get());
        let instance = &mut self.instances[index];
        instance.state = History::new(Some(LifecycleState::InService));
        instance.power = History::new(Some(MachineState::Running));
        instance.joins = (profile.joins_after != BootProfile::NEVER).then_some(LONG_AGO);
        index
    }

    /// Scales the instance's group in, and has it choose this instance.
    pub fn terminate(&mut self, index: usize) {
        self.scale_in(index);
        self.begin_termination(index);
    }

    /// Has the instance's group terminate it, and keep its capacity.
    pub(super) fn begin_termination(&mut self, index: usize) {
        self.begin_leaving(index, HookDestination::Usual, LifecycleState::Terminating);
    }

    pub(super) fn begin_leaving(&mut self, index: usize, destination: HookDestination, state: LifecycleState) {
        self.cancel_hooks(index);
        let due = self.now + self.group_of(index).balancer_delay;
        let instance = &mut self.instances[index];
        (instance.destination, instance.due) = (destination, due);
        instance.chosen.get_or_insert(self.now);
        self.set_state(index, Some(state));
    }

    /// Terminates an instance at Muster's call, and returns whether that was possible.
    pub(crate) fn replace(&mut self, index: usize) -> bool {
        match self.instances[index].state.get() {
            Some(LifecycleState::Retained) => self.proceed(index),
            Some(LifecycleState::InService) => {
                self.begin_termination(index);
                self.instances[index].replaced = Some(self.now);
            }
            _ => return false,
        }
        true
    }

    fn proceed(&mut self, index: usize) {
        if self.instances[index].is_alive() && self.instances[index].power.get() != Some(MachineState::Stopped) {
            self.set_power(index, MachineState::Changing);
        }
        self.instances[index].due = self.now + self.rng.secs(1..=40);
        self.set_state(index, Some(LifecycleState::TerminatingProceed));
    }

    pub(super) fn advance_lifecycle(&mut self, index: usize) {
        use LifecycleState::*;
        if self.instances[index].is_alive() && self.instances[index].reclaim.is_some_and(|reclaim| self.now >= reclaim)
        {
            self.check_reclaim(index);
            self.kill(index, true);
        }
        if self.instances[index].doomed.take_if(|at| self.now >= *at).is_some() && self.instances[index].is_staying() {
            self.terminate(index);
        }
        let state = self.instances[index].state.get();
        let is_held = state.is_some_and(LifecycleState::is_waiting) && self.advance_hooks(index);
        let instance = &self.instances[index];
        let is_due = self.now >= instance.due;
        match state {
            Some(Pending) if is_due => self.begin_hooks(index, HookKind::Launch, PendingWait),
            Some(PendingWait | WarmingWait) if self.is_abandoned(index) => {
                self.lose(index);
                self.begin_termination(index);
            }
            Some(PendingWait) if !is_held => self.set_state(index, Some(PendingProceed)),
            Some(PendingProceed) => self.set_state(index, Some(InService)),
            Some(Terminating) if is_due => self.begin_hooks(index, HookKind::Terminate, TerminatingWait),
            Some(TerminatingWait) if !is_held && self.is_retained(index) => self.set_state(index, Some(Retained)),
            Some(TerminatingWait) if !is_held => self.proceed(index),
            Some(TerminatingProceed) if is_due => self.kill(index, false),
            Some(state) if is_due && !is_held => self.advance_out_of_service(index, state),
            _ => {}
        }
    }

    /// Ends the hooks that have timed out or that someone else answers now, and returns whether any is still pending.
    fn advance_hooks(&mut self, index: usize) -> bool {
        for hook_index in 0..self.instances[index].hooks.len() {
            let hook = &self.instances[index].hooks[hook_index];
            if !hook.is_pending() {
                continue;
            }
            if hook.others_answer.is_some_and(|at| self.now >= at) {
                self.end_hook(index, hook_index, EndedBy::Other);
            } else if self.now >= hook.global_end().min(hook.refreshed + hook.spec.heartbeat_timeout) {
                self.check_hook_timeout(index, hook_index);
                self.end_hook(index, hook_index, EndedBy::Lapse);
            }
        }
        self.instances[index].hooks.iter().any(HookRun::is_pending)
    }

    fn is_retained(&self, index: usize) -> bool {
        let end = self.instances[index].hook(HookKind::Terminate).and_then(|hook| hook.end);
        self.group_of(index).retains && matches!(end, Some((_, EndedBy::Lapse)))
    }

    /// A pool's launch hook defaults to ABANDON, and every other to CONTINUE.
    fn is_abandoned(&self, index: usize) -> bool {
        let instance = &self.instances[index];
        match instance
            .hook(HookKind::Launch)
            .filter(|hook| hook.began >= instance.state.since())
            .and_then(|hook| hook.end)
        {
            Some((_, EndedBy::Muster(verdict))) => verdict == Verdict::Abandon,
            Some((_, EndedBy::Lapse)) => self.group_of(index).pool.is_some(),
            _ => false,
        }
    }

    pub(super) fn begin_hooks(&mut self, index: usize, kind: HookKind, waiting: LifecycleState) {
        let (now, instance) = (self.now, &mut self.instances[index]);
        let group = &self.groups[instance.group];
        for spec in group.hooks.iter().filter(|spec| spec.kind == kind) {
            let token = format!("{}/{}", instance.id, instance.hooks.len());
            let is_musters = group.owner == Owner::Muster && spec.name.is_ours();
            instance.hooks.push(HookRun {
                spec: spec.clone(),
                token: token.as_str().into(),
                course: instance.destination,
                began: now,
                refreshed: now,
                end: None,
                others_answer: (!is_musters).then(|| now + self.rng.secs(1..=120)),
            });
            let course = instance.destination;
            let (instance, group, hook) = (instance.id.clone(), group.name.clone(), spec.name.clone());
            let action = Action { instance, group, hook, token: Some(token.into()) };
            self.outbox.push(Event::Notice(Notice::Hook { action, kind, course, at: now }));
        }
        self.set_state(index, Some(waiting));
    }

    pub(super) fn cancel_hooks(&mut self, index: usize) {
        while let Some(hook_index) = self.instances[index].hooks.iter().position(HookRun::is_pending) {
            self.end_hook(index, hook_index, EndedBy::Cancellation);
        }
    }

    pub(crate) fn end_hook(&mut self, index: usize, hook_index: usize, by: EndedBy) {
        let instance = &mut self.instances[index];
        instance.hooks[hook_index].end = Some((self.now, by));
        trace!(self, "{} of {} ends: {by:?}", instance.hooks[hook_index].spec.name, instance.id);
    }

    /// The indexes of a pending action's instance and hook.
    pub(crate) fn pending(&self, action: &Action) -> Option<(usize, usize)> {
        let index = self.find(&action.instance).filter(|&index| self.group_of(index).name == action.group)?;
        let fits = |hook: &HookRun| {
            hook.is_pending()
                && hook.spec.name == action.hook
                && action.token.as_ref().is_none_or(|token| *token == hook.token)
        };
        Some((index, self.instances[index].hooks.iter().position(fits)?))
    }

    pub(super) fn set_state(&mut self, index: usize, state: Option<LifecycleState>) {
        if self.instances[index].state.set(state, self.now) {
            trace!(self, "its group has {} as {state:?}", self.instances[index].id);
        }
    }

    /// The cluster's groups, as Auto Scaling lists them.
    pub(crate) fn list_groups(&mut self) -> Vec<Group> {
        let as_of = self.weather.as_of(Service::AutoScaling, self.now, &mut self.rng);
        let ours = self.groups.iter().enumerate().filter(|(_, group)| group.owner != Owner::Stranger);
        let list = |(group_index, group): (usize, &GroupSpec)| {
            let own = self.instances.iter().filter(|instance| instance.group == group_index);
            let listed = own.filter_map(|instance| Some((instance.id.clone(), instance.state.at(as_of)?)));
            let listed = listed.filter(|(_, state)| !(group.hides_warm_pool && state.is_warm()));
            let incomplete =
                group.hides_warm_pool.then(|| Fault::new(Service::AutoScaling, FaultKind::Denied, "DescribeWarmPool"));
            let deadline = format!("{}s", group.drain_deadline.as_secs());
            let max_drains = group
                .max_drains
                .map(|limit| limit.to_string())
                .or(group.max_drains_percent.map(|share| format!("{share}%")));
            let capacity_tags = group.capacity.tags();
            let tag = |key: &str| match key {
                DRAIN_DEADLINE_TAG => Some(deadline.as_str()),
                MODE_TAG => (group.owner == Owner::Observed).then_some("observe"),
                ROLE_TAG => group.role_tag(),
                MAX_DRAINS_TAG => max_drains.as_deref(),
                REBALANCE_TAG => Some(group.on_rebalance),
                NO_ROOM_TAG => (!group.waits_for_room).then_some("drain"),
                "aws:cloudformation:stack-id" | "aws:cloudformation:logical-id" => Some("stack"),
                _ => capacity_tags.iter().find(|(own, _)| *own == key).map(|(_, value)| value.as_str()),
            };
            let (desired, target_groups) =
                (Some(self.capacities[group_index].desired.at(as_of)), vec!["targets".into()]);
            let tagged = Group::new(group.name.clone(), tag, listed.collect());
            self.with_layout(group_index, Group { desired, target_groups, incomplete, ..tagged })
        };
        ours.map(list).collect()
    }
}
