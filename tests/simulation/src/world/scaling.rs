//! Auto Scaling.

use jiff::SignedDuration;
use muster_planner::{
    Action, DRAIN_DEADLINE_TAG, Fault, FaultKind, Group, HookDestination, HookKind, LifecycleState, MAX_DRAINS_TAG,
    MODE_TAG, MachineState, Notice, Pool, REBALANCE_TAG, ROLE_TAG, Service, Verdict,
};
use muster_reconciler::Event;

use super::{Capacity, EndedBy, GroupSpec, HookRun, Nature, Owner, World, trace};
use crate::{
    mins,
    time::{History, LONG_AGO},
};

impl World {
    /// Adds a group, and returns its place.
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

    /// Raises a group's capacity, launches an instance for that, and returns its place.
    pub fn launch(&mut self, group: usize, nature: Nature) -> usize {
        self.scale_out(group);
        self.start(group, nature)
    }

    pub(super) fn start(&mut self, group: usize, nature: Nature) -> usize {
        let (now, place) = (self.now, self.add_instance(group, nature, SignedDuration::ZERO));
        self.instances[place].due = now + self.dice.secs(0..=5);
        self.instances[place].joins = self.groups[group].pool.is_none().then(|| now + nature.joins_after);
        self.set_state(place, Some(LifecycleState::Pending));
        self.set_power(place, MachineState::Running);
        place
    }

    /// Adds an instance that entered service a day ago, before Muster.
    pub fn add_veteran(&mut self, group: usize, nature: Nature) -> usize {
        let place = self.add_instance(group, nature, mins(24 * 60));
        let capacity = &mut self.capacities[group];
        capacity.largest += 1;
        capacity.desired = History::new(capacity.desired.get() + 1);
        let instance = &mut self.instances[place];
        instance.state = History::new(Some(LifecycleState::InService));
        instance.power = History::new(Some(MachineState::Running));
        instance.joins = (nature.joins_after != Nature::NEVER).then_some(LONG_AGO);
        place
    }

    /// Lowers the capacity of the instance's group, which chooses it to leave.
    pub fn terminate(&mut self, place: usize) {
        self.scale_in(place);
        self.retire(place);
    }

    /// Has the instance's group terminate it, and keep its capacity.
    pub(super) fn retire(&mut self, place: usize) {
        self.withdraw(place, HookDestination::Usual, LifecycleState::Terminating);
    }

    pub(super) fn withdraw(&mut self, place: usize, course: HookDestination, state: LifecycleState) {
        self.cancel_hooks(place);
        let due = self.now + self.group_of(place).balancer_delay;
        let instance = &mut self.instances[place];
        (instance.course, instance.due) = (course, due);
        instance.chosen.get_or_insert(self.now);
        self.set_state(place, Some(state));
    }

    /// Terminates an instance at Muster's call, and says whether that was possible.
    pub(crate) fn replace(&mut self, place: usize) -> bool {
        match self.instances[place].state.get() {
            Some(LifecycleState::Retained) => self.proceed(place),
            Some(LifecycleState::InService) => {
                self.retire(place);
                self.instances[place].replaced = Some(self.now);
            }
            _ => return false,
        }
        true
    }

    fn proceed(&mut self, place: usize) {
        if self.instances[place].is_alive() && self.instances[place].power.get() != Some(MachineState::Stopped) {
            self.set_power(place, MachineState::Changing);
        }
        self.instances[place].due = self.now + self.dice.secs(1..=40);
        self.set_state(place, Some(LifecycleState::TerminatingProceed));
    }

    pub(super) fn advance_lifecycle(&mut self, place: usize) {
        use LifecycleState::*;
        if self.instances[place].is_alive() && self.instances[place].reclaim.is_some_and(|reclaim| self.now >= reclaim)
        {
            self.judge_reclaim(place);
            self.kill(place, true);
        }
        if self.instances[place].doomed.take_if(|at| self.now >= *at).is_some() && self.instances[place].is_staying() {
            self.terminate(place);
        }
        let state = self.instances[place].state.get();
        let is_held = state.is_some_and(LifecycleState::is_waiting) && self.advance_hooks(place);
        let instance = &self.instances[place];
        let is_due = self.now >= instance.due;
        match state {
            Some(Pending) if is_due => self.begin_hooks(place, HookKind::Launch, PendingWait),
            Some(PendingWait | WarmingWait) if self.is_abandoned(place) => {
                self.lose(place);
                self.retire(place);
            }
            Some(PendingWait) if !is_held => self.set_state(place, Some(PendingProceed)),
            Some(PendingProceed) => self.set_state(place, Some(InService)),
            Some(Terminating) if is_due => self.begin_hooks(place, HookKind::Terminate, TerminatingWait),
            Some(TerminatingWait) if !is_held && self.is_retained(place) => self.set_state(place, Some(Retained)),
            Some(TerminatingWait) if !is_held => self.proceed(place),
            Some(TerminatingProceed) if is_due => self.kill(place, false),
            Some(state) if is_due && !is_held => self.advance_visit(place, state),
            _ => {}
        }
    }

    /// Ends the hooks whose time has come, and says whether any still waits.
    fn advance_hooks(&mut self, place: usize) -> bool {
        for index in 0..self.instances[place].hooks.len() {
            let hook = &self.instances[place].hooks[index];
            if !hook.is_pending() {
                continue;
            }
            if hook.others_answer.is_some_and(|at| self.now >= at) {
                self.end_hook(place, index, EndedBy::Other);
            } else if self.now >= hook.global_end().min(hook.refreshed + hook.spec.heartbeat_timeout) {
                self.judge_lapse(place, index);
                self.end_hook(place, index, EndedBy::Lapse);
            }
        }
        self.instances[place].hooks.iter().any(HookRun::is_pending)
    }

    fn is_retained(&self, place: usize) -> bool {
        let end = self.instances[place].hook(HookKind::Terminate).and_then(|hook| hook.end);
        self.group_of(place).retains && matches!(end, Some((_, EndedBy::Lapse)))
    }

    /// A pool's launch hook defaults to ABANDON, and every other to CONTINUE.
    fn is_abandoned(&self, place: usize) -> bool {
        let instance = &self.instances[place];
        match instance
            .hook(HookKind::Launch)
            .filter(|hook| hook.began >= instance.state.since())
            .and_then(|hook| hook.end)
        {
            Some((_, EndedBy::Muster(verdict))) => verdict == Verdict::Abandon,
            Some((_, EndedBy::Lapse)) => self.group_of(place).pool.is_some(),
            _ => false,
        }
    }

    pub(super) fn begin_hooks(&mut self, place: usize, kind: HookKind, waiting: LifecycleState) {
        let (now, instance) = (self.now, &mut self.instances[place]);
        let group = &self.groups[instance.group];
        for spec in group.hooks.iter().filter(|spec| spec.kind == kind) {
            let token = format!("{}/{}", instance.id, instance.hooks.len());
            let is_musters = group.owner == Owner::Muster && spec.name.is_ours();
            instance.hooks.push(HookRun {
                spec: spec.clone(),
                token: token.as_str().into(),
                course: instance.course,
                began: now,
                refreshed: now,
                end: None,
                others_answer: (!is_musters).then(|| now + self.dice.secs(1..=120)),
            });
            let course = instance.course;
            let (instance, group, hook) = (instance.id.clone(), group.name.clone(), spec.name.clone());
            let action = Action { instance, group, hook, token: Some(token.into()) };
            self.outbox.push(Event::Notice(Notice::Hook { action, kind, course, at: now }));
        }
        self.set_state(place, Some(waiting));
    }

    pub(super) fn cancel_hooks(&mut self, place: usize) {
        while let Some(index) = self.instances[place].hooks.iter().position(HookRun::is_pending) {
            self.end_hook(place, index, EndedBy::Cancellation);
        }
    }

    pub(crate) fn end_hook(&mut self, place: usize, index: usize, by: EndedBy) {
        let instance = &mut self.instances[place];
        instance.hooks[index].end = Some((self.now, by));
        trace!(self, "{} of {} ends: {by:?}", instance.hooks[index].spec.name, instance.id);
    }

    /// The instance and the hook of a pending action.
    pub(crate) fn pending(&self, action: &Action) -> Option<(usize, usize)> {
        let place = self.find(&action.instance).filter(|&place| self.group_of(place).name == action.group)?;
        let fits = |hook: &HookRun| {
            hook.is_pending()
                && hook.spec.name == action.hook
                && action.token.as_ref().is_none_or(|token| *token == hook.token)
        };
        Some((place, self.instances[place].hooks.iter().position(fits)?))
    }

    pub(super) fn set_state(&mut self, place: usize, state: Option<LifecycleState>) {
        if self.instances[place].state.set(state, self.now) {
            trace!(self, "its group has {} as {state:?}", self.instances[place].id);
        }
    }

    /// The cluster's groups, as Auto Scaling lists them.
    pub(crate) fn list_groups(&mut self) -> Vec<Group> {
        let as_of = self.weather.as_of(Service::AutoScaling, self.now, &mut self.dice);
        let ours = self.groups.iter().enumerate().filter(|(_, group)| group.owner != Owner::Stranger);
        let list = |(index, group): (usize, &GroupSpec)| {
            let own = self.instances.iter().filter(|instance| instance.group == index);
            let listed = own.filter_map(|instance| Some((instance.id.clone(), instance.state.at(as_of)?)));
            let listed = listed.filter(|(_, state)| !(group.hides_warm_pool && state.is_warm()));
            let incomplete =
                group.hides_warm_pool.then(|| Fault::new(Service::AutoScaling, FaultKind::Denied, "DescribeWarmPool"));
            let deadline = format!("{}s", group.drain_deadline.as_secs());
            let max_drains = group
                .max_drains
                .map(|limit| limit.to_string())
                .or(group.max_drains_percent.map(|share| format!("{share}%")));
            let tag = |key: &str| match key {
                DRAIN_DEADLINE_TAG => Some(deadline.as_str()),
                MODE_TAG => (group.owner == Owner::Observed).then_some("observe"),
                ROLE_TAG => group.role_tag(),
                MAX_DRAINS_TAG => max_drains.as_deref(),
                REBALANCE_TAG => Some(group.on_rebalance),
                "aws:cloudformation:stack-id" | "aws:cloudformation:logical-id" => Some("stack"),
                _ => None,
            };
            let (desired, target_groups) = (Some(self.capacities[index].desired.at(as_of)), vec!["targets".into()]);
            Group { desired, target_groups, incomplete, ..Group::new(group.name.clone(), tag, listed.collect()) }
        };
        ours.map(list).collect()
    }
}
