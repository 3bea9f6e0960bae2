//! One invocation's link to the world: its own clock, and calls that are slow, fail, or are its last.

mod aws;
mod cluster;
mod store;

use std::{
    cell::{Cell, RefMut},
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
    Trouble, secs,
    simulation::Stage,
    world::{World, trace},
};

/// More sleeps of no length in one moment than any honest loop makes.
const SPINNING: u32 = 10_000;
/// An invocation has sent a Spot warning's own drain by then, unless something went wrong.
const INTAKE: SignedDuration = secs(5);

/// What has befallen an invocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Well,
    FrozenUntil(Timestamp),
    Crashed,
}

/// How one call goes.
enum Luck {
    Answered,
    Refused(FaultKind),
    /// The first try's answer is lost, and the client tries again by itself.
    Retried,
    /// It fails or is never waited for, and arrives this much later all the same.
    Astray(SignedDuration),
}

/// The in-memory ports.
pub struct Link {
    line: Rc<Line>,
    pub(crate) nomad: Servers,
    pub(crate) consul: Servers,
}

impl Deref for Link {
    type Target = Line;

    fn deref(&self) -> &Line {
        &self.line
    }
}

/// What an invocation's ports share.
pub struct Line {
    stage: Rc<Stage>,
    name: String,
    skew: SignedDuration,
    pub(crate) health: Cell<Health>,
    /// Whether the judge sees what it does.
    judged: bool,
    spins: Cell<(Timestamp, u32)>,
    /// The instances whose Spot warnings it was invoked with, and when.
    warnings: Vec<InstanceId>,
    began: Timestamp,
}

impl Link {
    pub(crate) fn new(
        stage: Rc<Stage>,
        name: String,
        skew: SignedDuration,
        judged: bool,
        warnings: Vec<InstanceId>,
    ) -> Self {
        let (health, spins, began) = (Cell::new(Health::Well), Cell::default(), stage.timers.now());
        let line = Rc::new(Line { stage, name, skew, health, judged, spins, warnings, began });
        let servers = |council| Servers { line: line.clone(), council };
        Self { nomad: servers(RaftGroup::Orchestrator), consul: servers(RaftGroup::Registry), line }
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
            orchestrator: Ok(&self.nomad),
            registry: Ok(&self.consul),
        }
    }
}

impl Line {
    fn world(&self) -> RefMut<'_, World> {
        self.stage.world()
    }

    fn note_opening(&self, place: impl FnOnce(&World) -> Option<usize>) {
        let world = &mut *self.world();
        if let Some(place) = place(world) {
            world.judge.last_opening.insert(place, world.now);
        }
    }

    /// Something has gone wrong, which may have kept a Spot warning's drain from being sent.
    fn note_hindrance(&self, world: &mut World) {
        if world.now < self.began + INTAKE {
            world.judge.warnings_hindered.extend(self.warnings.iter().cloned());
        }
    }

    async fn read<T>(&self, service: Service, read: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let kind = match self.luck(service).await {
            Luck::Answered | Luck::Retried => return self.travel(read).await,
            Luck::Refused(kind) => kind,
            Luck::Astray(_) => FaultKind::Unavailable,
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
        let (sent, judged) = (self.stage.timers.now(), self.judged);
        let apply = move |world: &mut World| {
            world.judge.is_watching = judged;
            apply(world, sent)
        };
        let mut luck = self.luck(service).await;
        if let Some(what) = what {
            let world = &mut *self.world();
            trace!(world, "  {} sends: {what}", self.name);
            if let Some((_, delay)) = world.weather.late_call.take_if(|(start, _)| what.to_string().starts_with(*start))
            {
                luck = Luck::Astray(delay);
            }
        }
        let kind = match luck {
            Luck::Answered => return self.travel(apply).await,
            Luck::Retried => return self.travel(|world| apply(world).and_then(|_| apply(world))).await,
            Luck::Refused(kind) => kind,
            Luck::Astray(delay) => {
                self.stage.later(delay, move |world| drop(apply(world)));
                FaultKind::Unavailable
            }
        };
        self.fail(service, kind, what.unwrap_or(&"a write")).await
    }

    /// The server acts at one end or the other of the round trip.
    async fn travel<T>(&self, serve: impl FnOnce(&mut World) -> T) -> T {
        let (latency, is_early) = {
            let dice = &mut self.world().dice;
            (if dice.chance(0.01) { dice.millis(100..=1500) } else { dice.millis(2..=60) }, dice.chance(0.5))
        };
        if !is_early {
            self.stage.timers.sleep(latency).await;
        }
        let answer = serve(&mut self.world());
        if is_early {
            self.stage.timers.sleep(latency).await;
        }
        answer
    }

    async fn fail<T>(&self, service: Service, kind: FaultKind, what: &dyn fmt::Display) -> Result<T> {
        let wait = {
            let world = &mut *self.world();
            trace!(world, "  {}: {what} fails, {service} is {kind:?}", self.name);
            world.judge.last_failure.insert(service, world.now);
            if matches!(service, Service::Table | Service::Nomad | Service::AutoScaling) {
                self.note_hindrance(world);
            }
            let times_out = kind == FaultKind::Unavailable && world.dice.chance(0.5);
            if times_out { secs(4) } else { world.dice.millis(2..=60) }
        };
        self.stage.timers.sleep(wait).await;
        Err(Fault::new(service, kind, "a simulated fault"))
    }

    async fn luck(&self, service: Service) -> Luck {
        // Once it has halted, nothing more leaves it. The host polls it again when it thaws.
        match self.health.get() {
            Health::Well => {}
            Health::FrozenUntil(thaw) => self.stage.timers.sleep(thaw.duration_since(self.stage.timers.now())).await,
            Health::Crashed => pending().await,
        }
        let world = &mut *self.world();
        let (now, odds) = (world.now, world.weather.odds);
        world.calls.push((service, now));
        if world.weather.has(Trouble::Down(service), now) {
            return Luck::Refused(FaultKind::Unavailable);
        }
        if world.weather.has(Trouble::Throttled(service), now) && world.dice.chance(0.5) {
            return Luck::Refused(FaultKind::Throttled);
        }
        // The table is read five times a second, which would draw nearly every halt to the dullest call.
        let weight = if service == Service::Table { 0.2 } else { 1.0 };
        let delay = if world.dice.chance(odds.crash * weight) {
            self.halt(world, Health::Crashed);
            SignedDuration::ZERO
        } else if world.dice.chance(odds.freeze * weight) {
            let longest = world.dice.one_of([9, 30, 150]);
            let length = world.dice.secs(1..=longest);
            self.halt(world, Health::FrozenUntil(now + length));
            length
        } else if world.dice.chance(odds.call_fails) {
            world.dice.secs(0..=15)
        } else {
            return Luck::Answered;
        };
        match world.dice.count(0..=3) {
            0 => Luck::Refused(FaultKind::Unavailable),
            1 => Luck::Retried,
            2 => Luck::Astray(SignedDuration::ZERO),
            _ => Luck::Astray(delay),
        }
    }

    fn halt(&self, world: &mut World, health: Health) {
        trace!(world, "  {} is {health:?}", self.name);
        world.judge.note_halt(if let Health::FrozenUntil(thaw) = health { thaw } else { world.now });
        self.note_hindrance(world);
        self.health.set(health);
    }

    /// Waits until the world says `changed`, or for `longest`.
    async fn watch(&self, longest: SignedDuration, changed: impl Fn(&World) -> bool) {
        let change = poll_fn(|context| {
            let mut world = self.world();
            if changed(&world) {
                return Poll::Ready(());
            }
            world.nomad.watchers.push(context.waker().clone());
            Poll::Pending
        });
        futures::future::select(std::pin::pin!(change), std::pin::pin!(self.stage.timers.sleep(longest))).await;
    }
}

#[async_trait(?Send)]
impl Clock for Link {
    fn now(&self) -> Timestamp {
        self.stage.timers.now() + self.skew
    }

    async fn sleep(&self, duration: SignedDuration) {
        if duration <= SignedDuration::ZERO {
            let (now, (then, spins)) = (self.now(), self.spins.get());
            assert!(spins < SPINNING, "{} spins without waiting", self.name);
            self.spins.set((now, if then == now { spins + 1 } else { 0 }));
        }
        self.stage.timers.sleep(duration).await;
    }
}

impl Metrics for Link {
    fn record(&self, figures: &[(Metric, f64)]) {
        self.world().figures.extend(figures);
    }
}
