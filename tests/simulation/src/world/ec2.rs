//! EC2, and the events that it sends.

use std::net::{IpAddr, Ipv4Addr};

use jiff::SignedDuration;
use muster_planner::{DisruptionReason, HookDestination, Host, InstanceId, Machine, MachineState, Notice, Service};
use muster_reconciler::Event;

use super::{Instance, Nature, World, instance::Retirement, trace};
use crate::{Trouble, mins, time::History};

impl World {
    /// Says that a Spot instance may soon be taken back.
    pub fn recommend_rebalance(&mut self, place: usize) {
        self.instances[place].rebalanced = Some(self.now);
        self.advise(place, DisruptionReason::Rebalance);
    }

    /// Says that an instance will be stopped in two weeks.
    pub fn schedule_retirement(&mut self, place: usize) {
        self.schedule_retirement_in(place, mins(14 * 24 * 60));
    }

    /// Says that an instance will be stopped after so long. That moves any earlier date.
    pub fn schedule_retirement_in(&mut self, place: usize, notice: SignedDuration) {
        let new = Retirement { announced: self.now, due: self.now + notice, is_cancelled: false };
        let retirement = self.instances[place].retirement.get_or_insert(new);
        if !retirement.is_cancelled {
            retirement.due = new.due;
            let risk = retirement.risk();
            self.advise(place, risk);
        }
    }

    /// Calls an instance's retirement off.
    pub fn cancel_retirement(&mut self, place: usize) {
        let instance = &mut self.instances[place];
        let Some(retirement) = &mut instance.retirement else { return };
        retirement.is_cancelled = true;
        trace!(self, "the retirement of {} is cancelled", instance.id);
        self.outbox.push(Event::Notices(vec![retirement.cancellation(&instance.id, self.now)]));
    }

    fn advise(&mut self, place: usize, risk: DisruptionReason) {
        let instance = self.instances[place].id.clone();
        trace!(self, "{instance} is at risk: {risk:?}");
        self.outbox.push(Event::Notices(vec![Notice::Advised { instance, at: self.now, risk }]));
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
        self.lose(place);
        if !hook {
            self.cancel_hooks(place);
            self.set_state(place, None);
        } else if !self.instances[place].state.get().is_some_and(|state| state.is_leaving()) {
            self.retire(place);
        }
    }

    /// Keeps an instance from reaching the cluster for a while. Its tasks run on.
    pub fn cut_off(&mut self, place: usize, duration: SignedDuration) {
        trace!(self, "{} is cut off for {duration:#}", self.instances[place].id);
        let since = self.instances[place].unheard_since(self.now).unwrap_or(self.now);
        self.instances[place].cut_off = Some((since, self.now + duration));
    }

    /// Takes the lowest free address, so that addresses and host names are soon reused.
    pub(super) fn add_instance(&mut self, group: usize, nature: Nature, age: SignedDuration) -> usize {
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
            deregistered: false,
            doomed: None,
            course: HookDestination::Usual,
            rests_for: Nature::NEVER,
            returned: None,
            disk: 0,
            asleep: None,
            rebalanced: None,
            retirement: None,
            ordered: None,
            replaced: None,
            meddled: false,
            misanswered: false,
            refuses_cordon: false,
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

    pub(super) fn set_power(&mut self, place: usize, power: MachineState) {
        if self.instances[place].power.set(Some(power), self.now) {
            let instance = self.instances[place].id.clone();
            trace!(self, "EC2 has {instance} as {power:?}");
            self.outbox.push(match power {
                MachineState::Terminated => Event::Notice(Notice::Ended { instance, at: self.now }),
                _ => Event::Hint(vec![instance]),
            });
        }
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
