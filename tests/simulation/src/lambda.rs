//! Lambda and its event sources: events are lost, late or repeated, failed ones are retried, and invocations run
//! concurrently.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures::{FutureExt, future::LocalBoxFuture};
use jiff::{SignedDuration, Timestamp};
use muster_planner::Notice;
use muster_reconciler::{
    Event, Invocation,
    ports::{Clock, Result},
};

use crate::{
    Link, Outage, mins,
    ports::ProcessState,
    secs,
    simulation::Shared,
    time::START,
    world::{World, trace},
};

const TIMEOUT: SignedDuration = secs(300);
const RETRIES: i64 = 2;

/// Whether a task has been woken.
#[derive(Default)]
pub struct Woken(pub AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Delivery {
    at: Timestamp,
    event: Event,
    failures: i64,
}

struct Process {
    link: Rc<Link>,
    deliveries: Vec<Delivery>,
    future: LocalBoxFuture<'static, Vec<Result<()>>>,
    woken: Arc<Woken>,
    waker: Waker,
    deadline: Timestamp,
}

pub struct Lambda {
    shared: Rc<Shared>,
    /// Whether events come in batches, through a queue.
    pub has_queue: bool,
    waiting: Vec<Delivery>,
    running: Vec<Process>,
    next_minute: Timestamp,
    invocations: usize,
}

impl Lambda {
    pub fn new(shared: Rc<Shared>) -> Self {
        Self { shared, has_queue: false, waiting: Vec::new(), running: Vec::new(), next_minute: START, invocations: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has_events_in_transit(&self) -> bool {
        self.waiting.iter().any(|delivery| delivery.event != Event::Tick)
    }

    /// Takes the world's new events, and delivers those that are due.
    pub fn tick(&mut self) {
        let shared = self.shared.clone();
        let world = &mut *shared.world();
        for event in std::mem::take(&mut world.outbox) {
            self.post(world, event);
        }
        if world.now >= self.next_minute {
            self.next_minute += mins(1);
            if !world.weather.has(Outage::NoSchedule, world.now) {
                for _ in 0..if world.rng.chance(world.weather.odds.event_repeated) { 2 } else { 1 } {
                    self.waiting.push(Delivery {
                        at: world.now + world.rng.secs(0..=9),
                        event: Event::Tick,
                        failures: 0,
                    });
                }
            }
        }
        let now = world.now;
        let due: Vec<_> = self.waiting.extract_if(.., |delivery| delivery.at <= now).collect();
        let (batch, single) = due.into_iter().partition::<Vec<_>, _>(|one| self.has_queue && one.event != Event::Tick);
        single.into_iter().for_each(|delivery| self.invoke(world, vec![delivery], false));
        if !batch.is_empty() {
            self.invoke(world, batch, true);
        }
    }

    fn post(&mut self, world: &mut World, event: Event) {
        let odds = world.weather.odds;
        let (is_lost, is_late) = (world.rng.chance(odds.event_lost), world.rng.chance(odds.event_late));
        if let Event::Notice(Notice::Interrupted { instance, .. }) = &event
            && (is_lost || is_late)
        {
            world.checker.warnings_lost_or_late.insert(instance.clone());
        }
        if is_lost {
            return trace!(world, "  lost: {event:?}");
        }
        let longest = if is_late { 300 } else { 1 };
        self.waiting.push(Delivery { at: world.now + world.rng.secs(0..=longest), event: event.clone(), failures: 0 });
        if world.rng.chance(odds.event_repeated) {
            self.waiting.push(Delivery { at: world.now + world.rng.secs(0..=300), event, failures: 0 });
        }
    }

    fn invoke(&mut self, world: &mut World, deliveries: Vec<Delivery>, from_queue: bool) {
        self.invocations += 1;
        let (id, events) = (format!("#{}", self.invocations), deliveries.iter().map(|one| one.event.clone()).collect());
        let most = world.weather.skew.as_secs();
        let skew = world.rng.secs(-most..=most);
        trace!(world, "  {id} begins, its clock off by {skew:#}, with {events:?}");

        let warnings = deliveries.iter().filter_map(|delivery| match &delivery.event {
            Event::Notice(Notice::Interrupted { instance, .. }) => Some(instance.clone()),
            _ => None,
        });
        let link = Rc::new(Link::new(self.shared.clone(), id.clone(), skew, true, warnings.collect()));
        let invocation = Invocation { id, deadline: link.now() + TIMEOUT, from_queue, events };
        let (own, settings) = (link.clone(), world.settings);
        let future = async move { muster_reconciler::run(own.port_set(), settings, invocation).await }.boxed_local();
        let woken = Arc::new(Woken(true.into()));
        let (waker, deadline) = (woken.clone().into(), world.now + TIMEOUT);
        self.running.push(Process { link, deliveries, future, woken, waker, deadline });
    }

    /// Runs the invocations until all of them wait.
    pub fn run(&mut self) {
        let now = self.shared.timers.now();
        let mut index = 0;
        while let Some(process) = self.running.get_mut(index) {
            if matches!(process.link.process_state.get(), ProcessState::FrozenUntil(resumes) if resumes <= now) {
                process.link.process_state.set(ProcessState::Running);
            }
            let results = match process.link.process_state.get() {
                ProcessState::Crashed => Vec::new(),
                _ if now >= process.deadline => Vec::new(),
                ProcessState::Running if process.woken.0.swap(false, Relaxed) => {
                    // Polling this invocation may wake any other, so the scan starts again from the first.
                    let polled = std::mem::take(&mut index);
                    let Poll::Ready(results) = process.future.poll_unpin(&mut Context::from_waker(&process.waker))
                    else {
                        continue;
                    };
                    index = polled;
                    results
                }
                _ => {
                    index += 1;
                    continue;
                }
            };
            let deliveries = self.running.remove(std::mem::take(&mut index)).deliveries;
            self.retry(deliveries, &results, now);
        }
    }

    /// Schedules the failed events again. An invocation that died has no results, so all its events count as failed.
    fn retry(&mut self, deliveries: Vec<Delivery>, results: &[Result<()>], now: Timestamp) {
        for (index, Delivery { event, failures, .. }) in deliveries.into_iter().enumerate() {
            if results.get(index).is_none_or(Result::is_err) && failures < RETRIES {
                self.waiting.push(Delivery { at: now + mins(failures + 1), event, failures: failures + 1 });
            }
        }
    }
}
