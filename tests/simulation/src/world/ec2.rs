//! EC2, and the events that it sends.

use std::net::{IpAddr, Ipv4Addr};

use jiff::SignedDuration;
use muster_planner::{DisruptionReason, HookDestination, Host, InstanceId, Machine, MachineState, Notice, Service};
use muster_reconciler::Event;

use super::{BootProfile, Instance, MachineType, World, instance::Retirement, trace};
use crate::{Outage, mins, secs, time::History};

impl World {
    /// Sends a rebalance recommendation for a Spot instance.
    pub fn recommend_rebalance(&mut self, index: usize) {
        // A repeat renews a recommendation that is still in force, and makes no new one.
        let in_force = self.instances[index].rebalanced.filter(|at| self.now < *at + self.settings.rebalance_hold);
        self.instances[index].rebalanced = in_force.or(Some(self.now));
        self.send_disruption_request(index, DisruptionReason::Rebalance);
    }

    /// Announces that an instance will be retired in two weeks.
    pub fn schedule_retirement(&mut self, index: usize) {
        self.schedule_retirement_in(index, mins(14 * 24 * 60));
    }

    /// Announces that an instance will be retired after `notice`. This moves any date that was announced before.
    pub fn schedule_retirement_in(&mut self, index: usize, notice: SignedDuration) {
        let new = Retirement { announced: self.now, due: self.now + notice, is_cancelled: false };
        let retirement = self.instances[index].retirement.get_or_insert(new);
        if !retirement.is_cancelled {
            retirement.due = new.due;
            let reason = retirement.reason();
            self.send_disruption_request(index, reason);
        }
    }

    /// Calls an instance's retirement off.
    pub fn cancel_retirement(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        let Some(retirement) = &mut instance.retirement else { return };
        retirement.is_cancelled = true;
        trace!(self, "the retirement of {} is cancelled", instance.id);
        self.outbox.push(Event::Notices(vec![retirement.cancellation(&instance.id, self.now)]));
    }

    fn send_disruption_request(&mut self, index: usize, reason: DisruptionReason) {
        let instance = self.instances[index].id.clone();
        trace!(self, "{instance} is at risk: {reason:?}");
        self.outbox.push(Event::Notices(vec![Notice::Advised { instance, at: self.now, risk: reason }]));
    }

    /// Sends a Spot warning, and reclaims the instance two minutes later.
    pub fn interrupt(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        trace!(self, "{} gets a Spot warning", instance.id);
        instance.reclaim = Some(self.now + mins(2));
        self.outbox.push(Event::Notice(Notice::Interrupted {
            instance: instance.id.clone(),
            at: self.now,
            hibernates: false,
        }));
    }

    /// Terminates an instance without going through its group. With `hook`, the group notices and runs its terminate
    /// hooks.
    pub fn kill(&mut self, index: usize, hook: bool) {
        self.set_power(index, MachineState::Terminated);
        self.lose(index);
        if !hook {
            self.cancel_hooks(index);
            self.set_state(index, None);
        } else if !self.instances[index].state.get().is_some_and(|state| state.is_leaving()) {
            self.begin_termination(index);
        }
    }

    /// Keeps an instance from reaching the cluster for a while. Its tasks keep running.
    pub fn cut_off(&mut self, index: usize, duration: SignedDuration) {
        trace!(self, "{} is cut off for {duration:#}", self.instances[index].id);
        // Agents that were back for less than a second have not been heard.
        let since = self.instances[index].disconnected_since(self.now - secs(1)).unwrap_or(self.now);
        self.instances[index].cut_off = Some((since, self.now + duration));
    }

    /// Takes the lowest free address, so that addresses and host names are soon reused.
    pub(super) fn add_instance(&mut self, group: usize, profile: BootProfile, age: SignedDuration) -> usize {
        let address = |last| Some(IpAddr::from(Ipv4Addr::new(10, 0, 0, last)));
        let is_free =
            |last: &u8| !self.instances.iter().any(|one| one.is_alive() && one.host.address == address(*last));
        let last = (1..=u8::MAX).find(is_free).unwrap_or_default();
        let Ok(id) = format!("i-{:08}", self.instances.len()).parse::<InstanceId>() else { unreachable!() };
        trace!(self, "{id} of {} is at 10.0.0.{last}: {profile:?}", self.groups[group].name);
        let spec = &self.groups[group].capacity;
        let machine_type = self.rng.pick(&spec.types).copied().unwrap_or(MachineType::USUAL);
        let zone = (0..spec.zones).min_by_key(|zone| self.zone_units(group, *zone)).unwrap_or_default();
        self.instances.push(Instance {
            id,
            hooks: Vec::new(),
            chosen: None,
            reclaim: None,
            signal: None,
            deregistered: false,
            doomed: None,
            destination: HookDestination::Usual,
            parked_for: BootProfile::NEVER,
            returned: None,
            disk: 0,
            downtime: None,
            rebalanced: None,
            retirement: None,
            replacement_requested: None,
            replaced: None,
            removed: None,
            machine_type,
            zone,
            image: self.capacities[group].image,
            cordoned_by_operator: false,
            got_stale_answer: false,
            refuses_cordon: false,
            group,
            host: Host { launched: self.now - age, address: address(last), name: Some(format!("ip-10-0-0-{last}")) },
            profile,
            state: History::new(None),
            power: History::new(None),
            due: self.now,
            scripts: Vec::new(),
            joins: None,
            cut_off: None,
        });
        self.instances.len() - 1
    }

    pub(super) fn set_power(&mut self, index: usize, power: MachineState) {
        if self.instances[index].power.set(Some(power), self.now) {
            let instance = self.instances[index].id.clone();
            trace!(self, "EC2 has {instance} as {power:?}");
            self.outbox.push(match power {
                MachineState::Terminated => Event::Notice(Notice::Ended { instance, at: self.now }),
                _ => Event::Hint(vec![instance]),
            });
        }
    }

    /// An instance, as EC2 describes it.
    pub(crate) fn describe(&mut self, id: &InstanceId) -> Option<Machine> {
        let as_of = self.weather.as_of(Service::Ec2, self.now, &mut self.rng);
        let is_left_out = self.weather.has(Outage::Stale(Service::Ec2), self.now) && self.rng.chance(0.3);
        let instance = &self.instances[self.find(id)?];
        let (mut host, state) = (instance.host.clone(), instance.power.at(as_of)?);
        let is_forgotten = !instance.is_alive() && as_of >= instance.power.since() + instance.profile.forgotten_after;
        if state == MachineState::Terminated {
            (host.address, host.name) = (None, None);
        }
        let is_shown = as_of >= host.launched + instance.profile.shown_after && !is_forgotten && !is_left_out;
        is_shown.then(|| Machine { id: id.clone(), state, host })
    }
}
