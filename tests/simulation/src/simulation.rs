//! Drives the world and the function through virtual time.

use std::{
    cell::{RefCell, RefMut},
    pin::pin,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    Link, Violation,
    lambda::{Lambda, Woken},
    secs,
    time::{START, Timers},
    world::World,
};

type WorldChange = Box<dyn FnOnce(&mut World)>;

/// What the driver and every invocation share.
pub(crate) struct Shared {
    pub timers: Timers,
    world: RefCell<World>,
    scheduled: RefCell<Vec<(Timestamp, WorldChange)>>,
}

impl Shared {
    pub fn world(&self) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
        world.now = self.timers.now();
        world
    }

    pub fn later(&self, delay: SignedDuration, change: impl FnOnce(&mut World) + 'static) {
        self.scheduled.borrow_mut().push((self.timers.now() + delay, Box::new(change)));
    }
}

/// A world, with Muster deployed in it.
pub struct Simulation {
    shared: Rc<Shared>,
    lambda: RefCell<Lambda>,
    next_tick: RefCell<Timestamp>,
}

impl Simulation {
    /// An empty world with no faults. With `traced`, it records everything that happens.
    pub fn new(seed: u64, traced: bool) -> Self {
        let (world, scheduled) = (RefCell::new(World::new(seed, traced)), RefCell::default());
        let shared = Rc::new(Shared { timers: Timers::new(), world, scheduled });
        Self { lambda: RefCell::new(Lambda::new(shared.clone())), shared, next_tick: RefCell::new(START) }
    }

    /// The world, to look at or to change.
    pub fn world(&self) -> RefMut<'_, World> {
        self.shared.world()
    }

    /// Schedules a change to the world after a delay.
    pub fn later(&self, delay: SignedDuration, change: impl FnOnce(&mut World) + 'static) {
        self.shared.later(delay, change);
    }

    /// Delivers events in batches through SQS from now on.
    pub fn use_queue(&self) {
        self.lambda.borrow_mut().has_queue = true;
    }

    /// Whether no invocation runs.
    pub fn is_idle(&self) -> bool {
        self.lambda.borrow().is_idle()
    }

    /// Whether every outage has ended, and no event or call is still in flight.
    pub(crate) fn faults_are_over(&self, world: &World) -> bool {
        let outages_are_over = world.weather.spells.iter().all(|(_, span)| span.end <= world.now);
        outages_are_over && self.shared.scheduled.borrow().is_empty() && !self.lambda.borrow().has_events_in_transit()
    }

    /// Runs until `done` holds, which is tested each second, or for `longest`. Returns whether `done` held.
    pub fn run_until(&self, longest: SignedDuration, done: impl Fn(&World) -> bool) -> Result<bool, Violation> {
        let end = self.shared.timers.now() + longest;
        while self.shared.timers.now() < end {
            self.lambda.borrow_mut().run();
            if self.step() {
                self.lambda.borrow_mut().tick();
                let world = self.world();
                world.checker.result()?;
                if done(&world) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Ports for a test to call directly. The checker ignores these calls.
    pub fn link(&self) -> Link {
        Link::new(self.shared.clone(), "the test".into(), SignedDuration::ZERO, false, Vec::new())
    }

    /// Runs a future that calls a [`Link`]. The world moves, but the function is not invoked.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, woken) = (pin!(future), Arc::new(Woken(true.into())));
        let waker = Waker::from(woken.clone());
        loop {
            if !woken.0.swap(false, Relaxed) {
                self.step();
            } else if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return value;
            }
        }
    }

    /// The trace so far, which is empty unless the simulation is traced.
    pub fn trace(&self) -> String {
        self.world().trace.0.iter().flatten().map(|line| format!("{line}\n")).collect()
    }

    /// Moves to the next moment at which anything happens, and returns whether that is a whole second.
    fn step(&self) -> bool {
        let mut next_tick = self.next_tick.borrow_mut();
        let scheduled = || self.shared.scheduled.borrow_mut();
        let limit = scheduled().iter().map(|(at, _)| *at).fold(*next_tick, Timestamp::min);
        self.shared.timers.advance(limit);
        let now = self.shared.timers.now();
        if now < limit {
            return false;
        }
        let due: Vec<_> = scheduled().extract_if(.., |(at, _)| *at <= now).collect();
        due.into_iter().for_each(|(_, change)| change(&mut self.world()));
        let is_tick = now >= *next_tick;
        if is_tick {
            *next_tick += secs(1);
            self.world().tick();
        }
        is_tick
    }
}
