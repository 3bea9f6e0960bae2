//! Virtual time: it moves only when everything waits.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    task::{Poll, Waker},
};

use jiff::{SignedDuration, Timestamp};

/// When every simulation begins.
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Before anything that matters.
pub const LONG_AGO: Timestamp = Timestamp::UNIX_EPOCH;

/// A duration in seconds.
pub const fn secs(seconds: i64) -> SignedDuration {
    SignedDuration::from_secs(seconds)
}

/// A duration in minutes.
pub const fn mins(minutes: i64) -> SignedDuration {
    SignedDuration::from_mins(minutes)
}

type TimerKey = (Timestamp, u64);

pub struct Timers {
    now: Cell<Timestamp>,
    issued: Cell<u64>,
    waiting: RefCell<BTreeMap<TimerKey, Waker>>,
}

impl Timers {
    pub fn new() -> Self {
        Self { now: Cell::new(START), issued: Cell::new(0), waiting: RefCell::default() }
    }

    pub fn now(&self) -> Timestamp {
        self.now.get()
    }

    pub async fn sleep(&self, duration: SignedDuration) {
        let timer = Timer { timers: self, key: (self.now() + duration, self.issued.replace(self.issued.get() + 1)) };
        poll_fn(|context| {
            if self.now() >= timer.key.0 {
                return Poll::Ready(());
            }
            self.waiting.borrow_mut().entry(timer.key).or_insert_with(|| context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Moves to the next timer, and no further than `limit`. All that are due then fire together, as in a real runtime.
    pub fn advance(&self, limit: Timestamp) {
        let mut waiting = self.waiting.borrow_mut();
        self.now.set(waiting.keys().next().map_or(limit, |(at, _)| limit.min(*at)));
        while let Some(timer) = waiting.first_entry().filter(|timer| timer.key().0 <= self.now()) {
            timer.remove().wake();
        }
    }
}

struct Timer<'a> {
    timers: &'a Timers,
    key: TimerKey,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.timers.waiting.borrow_mut().remove(&self.key);
    }
}

/// A value and its past, from which a stale read is served.
#[derive(Debug, Clone)]
pub struct History<T> {
    first: T,
    changes: Vec<(Timestamp, T)>,
}

impl<T: Copy + PartialEq> History<T> {
    pub fn new(first: T) -> Self {
        Self { first, changes: Vec::new() }
    }

    pub fn get(&self) -> T {
        self.changes.last().map_or(self.first, |(_, value)| *value)
    }

    pub fn at(&self, time: Timestamp) -> T {
        self.changes.iter().rfind(|(since, _)| *since <= time).map_or(self.first, |(_, value)| *value)
    }

    /// Every value that it has had from `time` on.
    pub fn values_from(&self, time: Timestamp) -> impl Iterator<Item = T> {
        let later = self.changes.iter().rev().take_while(move |(since, _)| *since > time);
        later.map(|(_, value)| *value).chain([self.at(time)])
    }

    pub fn since(&self) -> Timestamp {
        self.changes.last().map_or(LONG_AGO, |(since, _)| *since)
    }

    /// Returns whether the value changed.
    pub fn set(&mut self, value: T, now: Timestamp) -> bool {
        let is_new = value != self.get();
        if is_new {
            self.changes.push((now, value));
        }
        is_new
    }
}
