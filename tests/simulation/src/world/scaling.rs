//! Auto Scaling and EC2.

use std::net::{IpAddr, Ipv4Addr};

use jiff::SignedDuration;
use muster_planner::{
    Action, DRAIN_DEADLINE_TAG, Group, HookKind, Host, InstanceId, LifecycleState, MODE_TAG, Machine, MachineState,
    Notice, Pool, ROLE_TAG, Service, Verdict,
};
use muster_reconciler::Event;

use super::{EndedBy, GroupSpec, HookRun, Instance, Nature, Owner, World, trace};
use crate::{
    Trouble, mins,
    time::{History, LONG_AGO},
};

impl World {
    /// Adds a group, and returns its place.
    pub fn create_group(&mut self, group: GroupSpec) -> usize {
        trace!(self, "there is {group:?}");
        self.table.pools.extend(group.pool.clone().map(|pool| (pool.name.clone(), Ok(pool))));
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

    /// Launches an instance, and returns its place.
    pub fn launch(&mut self, group: usize, nature: Nature) -> usize {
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
        let instance = &mut self.instances[place];
        instance.state = History::new(Some(LifecycleState::InService));
        instance.power = History::new(Some(MachineState::Running));
        instance.joins = (nature.joins_after != Nature::NEVER).then_some(LONG_AGO);
        place
    }

    /// Has the instance's group choose it to leave.
    pub fn terminate(&mut self, place: usize) {
        self.cancel_hooks(place);
        self.instances[place].chosen = Some(self.now);
        self.instances[place].due = self.now + self.group_of(place).balancer_delay;
        self.set_state(place, Some(LifecycleState::Terminating));
    }

    /// Gives a Spot instance its two minutes.
    pub fn interrupt(&mut self, place: usize) {
        let instance = &mut self.instances[place];
        trace!(self, "{} gets a Spot warning", instance.id);
        instance.reclaim = Some(self.now + mins(2));
        self.outbox.push(Event::Notice(Notice::Interrupted {
            instance: instance.id.clone(),
            at: self.now,
            hibernates: false,
        }));
    }

    /// Ends an instance behind its group's back. With `hook`, the group notices and runs its terminate hooks.
    pub fn kill(&mut self, place: usize, hook: bool) {
        self.set_power(place, MachineState::Terminated);
        if !hook {
            self.cancel_hooks(place);
            self.set_state(place, None);
        } else if self.instances[place].chosen.is_none() {
            self.terminate(place);
        }
    }

    /// Keeps an instance from reaching the cluster for a while. Its tasks run on.
    pub fn cut_off(&mut self, place: usize, duration: SignedDuration) {
        trace!(self, "{} is cut off for {duration:#}", self.instances[place].id);
        let since = self.instances[place].unheard_since(self.now).unwrap_or(self.now);
        self.instances[place].cut_off = Some((since, self.now + duration));
    }

    /// Takes the lowest free address, so that addresses and host names are soon reused.
    fn add_instance(&mut self, group: usize, nature: Nature, age: SignedDuration) -> usize {
        let address = |last| Some(IpAddr::from(Ipv4Addr::new(10, 0, 0, last)));
        let is_free =
            |last: &u8| !self.instances.iter().any(|one| one.is_alive() && one.host.address == address(*last));
        let last = (1..=u8::MAX).find(is_free).unwrap_or_default();
        let Ok(id) = format!("i-{:08}", self.instances.len()).parse::<InstanceId>() else { unreachable!() };
        trace!(self, "{id} of {} is at 10.0.0.{last}: {nature:?}", self.groups[group].name);
        self.instances.push(Instance {
            id,
            hooks: Vec::new(),
            chosen: None,
            reclaim: None,
            signal: None,
            group,
            host: Host { launched: self.now - age, address: address(last), name: Some(format!("ip-10-0-0-{last}")) },
            nature,
            state: History::new(None),
            power: History::new(None),
            due: self.now,
            scripts: Vec::new(),
            joins: None,
            cut_off: None,
        });
        self.instances.len() - 1
    }

    pub(super) fn advance_lifecycle(&mut self, place: usize) {
        use LifecycleState::*;
        if self.instances[place].is_alive() && self.instances[place].reclaim.is_some_and(|reclaim| self.now >= reclaim)
        {
            self.judge_reclaim(place);
            self.kill(place, true);
        }
        let state = self.instances[place].state.get();
        let is_held = state.is_some_and(|state| state.waits_for().is_some()) && self.advance_hooks(place);
        let instance = &self.instances[place];
        let is_due = self.now >= instance.due;
        match state {
            Some(Pending) if is_due => self.begin_hooks(place, HookKind::Launch, PendingWait),
            Some(PendingWait) if self.is_abandoned(place) => self.terminate(place),
            Some(PendingWait) if !is_held => self.set_state(place, Some(PendingProceed)),
            Some(PendingProceed) => self.set_state(place, Some(InService)),
            Some(Terminating) if is_due => self.begin_hooks(place, HookKind::Terminate, TerminatingWait),
            Some(TerminatingWait) if !is_held => {
                if instance.is_alive() {
                    self.set_power(place, MachineState::Changing);
                }
                self.instances[place].due = self.now + self.dice.secs(1..=40);
                self.set_state(place, Some(TerminatingProceed));
            }
            Some(TerminatingProceed) if is_due => self.kill(place, false),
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

    /// A pool's launch hook defaults to ABANDON, and every other to CONTINUE.
    fn is_abandoned(&self, place: usize) -> bool {
        match self.instances[place].hook(HookKind::Launch).and_then(|hook| hook.end) {
            Some((_, EndedBy::Muster(verdict))) => verdict == Verdict::Abandon,
            Some((_, EndedBy::Lapse)) => self.group_of(place).pool.is_some(),
            _ => false,
        }
    }

    fn begin_hooks(&mut self, place: usize, kind: HookKind, waiting: LifecycleState) {
        let (now, instance) = (self.now, &mut self.instances[place]);
        let group = &self.groups[instance.group];
        for spec in group.hooks.iter().filter(|spec| spec.kind == kind) {
            let token = format!("{}/{}", instance.id, instance.hooks.len());
            let is_musters = group.owner == Owner::Muster && spec.name.is_ours();
            instance.hooks.push(HookRun {
                spec: spec.clone(),
                token: token.as_str().into(),
                began: now,
                refreshed: now,
                end: None,
                others_answer: (!is_musters).then(|| now + self.dice.secs(1..=120)),
            });
            let (instance, group, hook) = (instance.id.clone(), group.name.clone(), spec.name.clone());
            let action = Action { instance, group, hook, token: Some(token.into()) };
            self.outbox.push(Event::Notice(Notice::Hook { action, kind, at: now }));
        }
        self.set_state(place, Some(waiting));
    }

    fn cancel_hooks(&mut self, place: usize) {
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

    fn set_state(&mut self, place: usize, state: Option<LifecycleState>) {
        if self.instances[place].state.set(state, self.now) {
            trace!(self, "its group has {} as {state:?}", self.instances[place].id);
        }
    }

    fn set_power(&mut self, place: usize, power: MachineState) {
        if self.instances[place].power.set(Some(power), self.now) {
            let instance = self.instances[place].id.clone();
            trace!(self, "EC2 has {instance} as {power:?}");
            self.outbox.push(match power {
                MachineState::Terminated => Event::Notice(Notice::Ended { instance, at: self.now }),
                _ => Event::Hint(vec![instance]),
            });
        }
    }

    /// The cluster's groups, as Auto Scaling lists them.
    pub(crate) fn list_groups(&mut self) -> Vec<Group> {
        let as_of = self.weather.as_of(Service::AutoScaling, self.now, &mut self.dice);
        let ours = self.groups.iter().enumerate().filter(|(_, group)| group.owner != Owner::Stranger);
        let list = |(index, group): (usize, &GroupSpec)| {
            let own = self.instances.iter().filter(|instance| instance.group == index);
            let listed = own.filter_map(|instance| Some((instance.id.clone(), instance.state.at(as_of)?)));
            let deadline = format!("{}s", group.drain_deadline.as_secs());
            let tag = |key: &str| match key {
                DRAIN_DEADLINE_TAG => Some(deadline.as_str()),
                MODE_TAG => (group.owner == Owner::Observed).then_some("observe"),
                ROLE_TAG => (!group.takes_work).then_some("consul-client"),
                "aws:cloudformation:stack-id" | "aws:cloudformation:logical-id" => Some("stack"),
                _ => None,
            };
            Group::new(group.name.clone(), tag, listed.collect())
        };
        ours.map(list).collect()
    }

    /// An instance, as EC2 describes it.
    pub(crate) fn describe(&mut self, id: &InstanceId) -> Option<Machine> {
        let as_of = self.weather.as_of(Service::Ec2, self.now, &mut self.dice);
        let is_left_out = self.weather.has(Trouble::Stale(Service::Ec2), self.now) && self.dice.chance(0.3);
        let instance = &self.instances[self.find(id)?];
        let (mut host, state) = (instance.host.clone(), instance.power.at(as_of)?);
        let is_forgotten = !instance.is_alive() && as_of >= instance.power.since() + instance.nature.forgotten_after;
        if state == MachineState::Terminated {
            (host.address, host.name) = (None, None);
        }
        let is_shown = as_of >= host.launched + instance.nature.shown_after && !is_forgotten && !is_left_out;
        is_shown.then(|| Machine { id: id.clone(), state, host })
    }
}
