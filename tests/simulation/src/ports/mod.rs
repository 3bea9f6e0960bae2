//! One invocation's link to the world: a skewed clock, and calls that may be slow, fail, or crash the invocation.

mod aws;
mod cluster;
mod resizing;
mod store;
mod work;

use std::{
    cell::{Cell, RefCell, RefMut},
    fmt,
    future::{pending, poll_fn},
    ops::Deref,
    rc::Rc,
    task::Poll,
};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use muster_planner::{Fault, FaultKind, InstanceId, Metric, RaftGroup, Service};
use muster_reconciler::ports::{Clock, Metrics, PortSet, Result};

use self::cluster::Servers;
use crate::{
    Outage,
    checker::Reading,
    secs,
    simulation::Shared,
    world::{World, trace},
};

/// An invocation that makes this many zero-length sleeps at one instant is in a busy loop.
const MAX_ZERO_SLEEPS: u32 = 10_000;
/// Without faults, an invocation sends a Spot warning's first drain within this time of its start.
const FIRST_DRAIN_TIME: SignedDuration = secs(5);

/// Whether an invocation is running, or has been halted by a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProcessState {
    Running,
    FrozenUntil(Timestamp),
    Crashed,
}

/// How one call goes.
enum CallOutcome {
    Answered,
    Refused(FaultKind),
    /// The first try's answer is lost, and the client tries again by itself.
    Retried,
    /// The caller sees a failure or never waits for the answer, and the call is still applied after this delay.
    Delayed(SignedDuration),
}

/// The in-memory ports.
pub struct Link {
    state: Rc<LinkState>,
    pub(crate) nomad: Servers,
    pub(crate) consul: Servers,
}

impl Deref for Link {
    type Target = LinkState;

    fn deref(&self) -> &LinkState {
        &self.state
    }
}

/// What an invocation's ports share.
pub struct LinkState {
    shared: Rc<Shared>,
    name: String,
    skew: SignedDuration,
    pub(crate) process_state: Cell<ProcessState>,
    /// Whether the checker sees this link's calls.
    checked: bool,
    zero_sleeps: Cell<(Timestamp, u32)>,
    /// The instances whose Spot warnings the invocation was called with.
    warnings: Vec<InstanceId>,
    began: Timestamp,
    /// The truth behind the last workload that this invocation was given.
    reading: RefCell<Option<Reading>>,
    /// When it last asked for a single group.
    group_asked: Cell<Timestamp>,
}

impl Link {
    pub(crate) fn new(
        shared: Rc<Shared>,
        name: String,
        skew: SignedDuration,
        checked: bool,
        warnings: Vec<InstanceId>,
    ) -> Self {
        let (process_state, zero_sleeps, began) =
            (Cell::new(ProcessState::Running), Cell::default(), shared.timers.now());
        let state = Rc::new(LinkState {
            shared,
            name,
            skew,
            process_state,
            checked,
            zero_sleeps,
            warnings,
            began,
            reading: RefCell::default(),
            group_asked: Cell::new(began),
        });
        let servers = |raft_group| Servers { state: state.clone(), raft_group };
        Self { nomad: servers(RaftGroup::Orchestrator), consul: servers(RaftGroup::Registry), state }
    }

    /// The ports to run the reconciler with.
    pub fn port_set(&self) -> PortSet<'_> {
        PortSet {
            clock: self,
            metrics: self,
            store: self,
            scaling: self,
            compute: self,
            commands: self,
            stacks: self,
            balancers: self,
            announcer: Some(self),
            orchestrator: Ok(&self.nomad),
            registry: Ok(&self.consul),
        }
    }
}

impl LinkState {
    fn world(&self) -> RefMut<'_, World> {
        self.shared.world()
    }

    fn note_uncordon(&self, index: impl FnOnce(&World) -> Option<usize>) {
        let world = &mut *self.world();
        if let Some(index) = index(world) {
            world.checker.last_uncordon_sent.insert(index, world.now);
        }
    }

    /// Notes a fault that may have kept a Spot warning's first drain from being sent.
    fn note_hindrance(&self, world: &mut World) {
        if world.now < self.began + FIRST_DRAIN_TIME {
            world.checker.warnings_hindered.extend(self.warnings.iter().cloned());
        }
    }

    async fn read<T>(&self, service: Service, read: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let kind = match self.draw_outcome(service).await {
            CallOutcome::Answered | CallOutcome::Retried => return self.round_trip(read).await,
            CallOutcome::Refused(kind) => kind,
            CallOutcome::Delayed(_) => FaultKind::Unavailable,
        };
        self.fail(service, kind, &"a read").await
    }

    /// `apply` is given the time at which the call was sent. `what` goes into the trace.
    async fn write<T>(
        &self,
        service: Service,
        what: Option<&dyn fmt::Display>,
        apply: impl Fn(&mut World, Timestamp) -> Result<T> + 'static,
    ) -> Result<T> {
        self.send(service, what, true, apply).await
    }

    /// Like [`Self::write`], for a client that may be set not to try again by itself.
    async fn send<T>(
        &self,
        service: Service,
        what: Option<&dyn fmt::Display>,
        client_retries: bool,
        apply: impl Fn(&mut World, Timestamp) -> Result<T> + 'static,
    ) -> Result<T> {
        let (sent, checked) = (self.shared.timers.now(), self.checked);
        let apply = move |world: &mut World| {
            world.checker.is_watching = checked;
            apply(world, sent)
        };
        let mut outcome = match self.draw_outcome(service).await {
            CallOutcome::Retried if !client_retries => CallOutcome::Delayed(SignedDuration::ZERO),
            outcome => outcome,
        };
        if let Some(what) = what {
            let world = &mut *self.world();
            trace!(world, "  {} sends: {what}", self.name);
            if let Some((_, delay)) = world.weather.late_call.take_if(|(start, _)| what.to_string().starts_with(*start))
            {
                outcome = CallOutcome::Delayed(delay);
            }
        }
        let kind = match outcome {
            CallOutcome::Answered => return self.round_trip(apply).await,
            CallOutcome::Retried => return self.round_trip(|world| apply(world).and_then(|_| apply(world))).await,
            CallOutcome::Refused(kind) => kind,
            CallOutcome::Delayed(delay) => {
                self.shared.later(delay, move |world| drop(apply(world)));
                FaultKind::Unavailable
            }
        };
        self.fail(service, kind, what.unwrap_or(&"a write")).await
    }

    /// Waits for a call's latency. The server acts either at the start of the round trip or at its end.
    async fn round_trip<T>(&self, serve: impl FnOnce(&mut World) -> T) -> T {
        let (latency, is_early) = {
            let World { rng, latency, .. } = &mut *self.world();
            let random = if rng.chance(0.01) { rng.millis(100..=1500) } else { rng.millis(2..=60) };
            (latency.unwrap_or(random), rng.chance(0.5))
        };
        if !is_early {
            self.shared.timers.sleep(latency).await;
        }
        let answer = serve(&mut self.world());
        if is_early {
            self.shared.timers.sleep(latency).await;
        }
        answer
    }

    async fn fail<T>(&self, service: Service, kind: FaultKind, what: &dyn fmt::Display) -> Result<T> {
        let wait = {
            let world = &mut *self.world();
            trace!(world, "  {}: {what} fails, {service} is {kind:?}", self.name);
            world.checker.last_failure.insert(service, world.now);
            if matches!(service, Service::Table | Service::Nomad | Service::AutoScaling) {
                self.note_hindrance(world);
            }
            let times_out = kind == FaultKind::Unavailable && world.rng.chance(0.5);
            if times_out { secs(4) } else { world.rng.millis(2..=60) }
        };
        self.shared.timers.sleep(wait).await;
        Err(Fault::new(service, kind, "a simulated fault"))
    }

    async fn draw_outcome(&self, service: Service) -> CallOutcome {
        // A crashed invocation sends nothing more, and a frozen one sends nothing until it resumes.
        match self.process_state.get() {
            ProcessState::Running => {}
            ProcessState::FrozenUntil(resumes) => {
                self.shared.timers.sleep(resumes.duration_since(self.shared.timers.now())).await
            }
            ProcessState::Crashed => pending().await,
        }
        let world = &mut *self.world();
        let (now, odds) = (world.now, world.weather.odds);
        world.calls.push((service, now));
        if world.weather.has(Outage::Down(service), now) {
            return CallOutcome::Refused(FaultKind::Unavailable);
        }
        if !world.admit(service) {
            return CallOutcome::Refused(FaultKind::Throttled);
        }
        // The table is read five times a second. Without a lower weight, nearly every crash and freeze would hit that
        // poll.
        let weight = if service == Service::Table { 0.2 } else { 1.0 };
        let delay = if world.rng.chance(odds.crash * weight) {
            self.halt(world, ProcessState::Crashed);
            SignedDuration::ZERO
        } else if world.rng.chance(odds.freeze * weight) {
            let longest = world.rng.one_of([9, 30, 150]);
            let length = world.rng.secs(1..=longest);
            self.halt(world, ProcessState::FrozenUntil(now + length));
            length
        } else if world.rng.chance(odds.call_fails) {
            world.rng.secs(0..=15)
        } else {
            return CallOutcome::Answered;
        };
        match world.rng.count(0..=3) {
            0 => CallOutcome::Refused(FaultKind::Unavailable),
            1 => CallOutcome::Retried,
            2 => CallOutcome::Delayed(SignedDuration::ZERO),
            _ => CallOutcome::Delayed(delay),
        }
    }

    fn halt(&self, world: &mut World, process_state: ProcessState) {
        trace!(world, "  {} is {process_state:?}", self.name);
        world.checker.note_halt(if let ProcessState::FrozenUntil(resumes) = process_state {
            resumes
        } else {
            world.now
        });
        self.note_hindrance(world);
        self.process_state.set(process_state);
    }

    /// Waits until `changed` holds, or for `longest`.
    async fn watch(&self, longest: SignedDuration, changed: impl Fn(&World) -> bool) {
        let change = poll_fn(|context| {
            let mut world = self.world();
            if changed(&world) {
                return Poll::Ready(());
            }
            world.nomad.watchers.push(context.waker().clone());
            Poll::Pending
        });
        futures::future::select(std::pin::pin!(change), std::pin::pin!(self.shared.timers.sleep(longest))).await;
    }
}

#[async_trait(?Send)]
impl Clock for Link {
    fn now(&self) -> Timestamp {
        self.shared.timers.now() + self.skew
    }

    async fn sleep(&self, duration: SignedDuration) {
        if duration <= SignedDuration::ZERO {
            let (now, (then, zero_sleeps)) = (self.now(), self.zero_sleeps.get());
            assert!(zero_sleeps < MAX_ZERO_SLEEPS, "{} spins without waiting", self.name);
            self.zero_sleeps.set((now, if then == now { zero_sleeps + 1 } else { 0 }));
        }
        self.shared.timers.sleep(duration).await;
    }
}

impl Metrics for Link {
    fn record(&self, values: &[(Metric, f64)]) {
        self.world().figures.extend(values);
    }
}
