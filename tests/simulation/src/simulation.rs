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

type Happening = Box<dyn FnOnce(&mut World)>;

/// What the driver and every invocation share.
pub(crate) struct Stage {
    pub timers: Timers,
    world: RefCell<World>,
    ahead: RefCell<Vec<(Timestamp, Happening)>>,
}

impl Stage {
    pub fn world(&self) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
        world.now = self.timers.now();
        world
    }

    pub fn later(&self, delay: SignedDuration, happening: impl FnOnce(&mut World) + 'static) {
        self.ahead.borrow_mut().push((self.timers.now() + delay, Box::new(happening)));
    }
}

/// A world, with Muster deployed in it.
pub struct Simulation {
    stage: Rc<Stage>,
    lambda: RefCell<Lambda>,
    next_tick: RefCell<Timestamp>,
}

impl Simulation {
    /// An empty world with no faults. With `traced`, it keeps an account of all that happens.
    pub fn new(seed: u64, traced: bool) -> Self {
        let (world, ahead) = (RefCell::new(World::new(seed, traced)), RefCell::default());
        let stage = Rc::new(Stage { timers: Timers::new(), world, ahead });
        Self { lambda: RefCell::new(Lambda::new(stage.clone())), stage, next_tick: RefCell::new(START) }
    }

    /// The world, to look at or to change.
    pub fn world(&self) -> RefMut<'_, World> {
        self.stage.world()
    }

    /// Has something happen after a delay.
    pub fn later(&self, delay: SignedDuration, happening: impl FnOnce(&mut World) + 'static) {
        self.stage.later(delay, happening);
    }

    /// Sends events through a queue.
    pub fn use_queue(&self) {
        self.lambda.borrow_mut().has_queue = true;
    }

    /// Whether no invocation runs.
    pub fn is_idle(&self) -> bool {
        self.lambda.borrow().is_idle()
    }

    /// Whether every fault has played out: no spell lasts, and no event or call is still on its way.
    pub(crate) fn is_calm(&self, world: &World) -> bool {
        let spells_are_over = world.weather.spells.iter().all(|(_, span)| span.end <= world.now);
        spells_are_over && self.stage.ahead.borrow().is_empty() && !self.lambda.borrow().has_events_in_transit()
    }

    /// Runs for `longest`, or until `done` holds at a whole second, and says whether it did.
    pub fn run_until(&self, longest: SignedDuration, done: impl Fn(&World) -> bool) -> Result<bool, Violation> {
        let end = self.stage.timers.now() + longest;
        while self.stage.timers.now() < end {
            self.lambda.borrow_mut().run();
            if self.step() {
                self.lambda.borrow_mut().tick();
                let world = self.world();
                world.judge.verdict()?;
                if done(&world) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Ports for a test to call by itself. The judge does not watch them.
    pub fn link(&self) -> Link {
        Link::new(self.stage.clone(), "the test".into(), SignedDuration::ZERO, false, Vec::new())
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

    /// What has happened, if it is traced.
    pub fn trace(&self) -> String {
        self.world().trace.0.iter().flatten().map(|line| format!("{line}\n")).collect()
    }

    /// Moves to the next moment at which anything happens, and says whether that is a whole second.
    fn step(&self) -> bool {
        let mut next_tick = self.next_tick.borrow_mut();
        let ahead = || self.stage.ahead.borrow_mut();
        let limit = ahead().iter().map(|(at, _)| *at).fold(*next_tick, Timestamp::min);
        self.stage.timers.advance(limit);
        let now = self.stage.timers.now();
        if now < limit {
            return false;
        }
        let due: Vec<_> = ahead().extract_if(.., |(at, _)| *at <= now).collect();
        due.into_iter().for_each(|(_, happening)| happening(&mut self.world()));
        let is_tick = now >= *next_tick;
        if is_tick {
            *next_tick += secs(1);
            self.world().tick();
        }
        is_tick
    }
}
