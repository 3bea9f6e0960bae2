//! Keeps what is observed as fresh as the plan wants it. Sources are read side by side, so a slow one holds up no
//! other, and each is paced on its own.

use std::{collections::BTreeMap, future::pending};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, LocalBoxFuture, abortable},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use muster_planner::{Metric, Plan, Read};

use crate::{
    context::Context,
    log,
    ports::call::Cursor,
    reads::{Answer, Source},
};

/// A source that fails this often is left to the next pass, unless a hook keeps the holder anyway.
const TRIES_WHEN_IDLE: u32 = 3;

pub struct Observer<'a> {
    cx: &'a Context<'a>,
    lanes: BTreeMap<Source, Lane>,
    flights: FuturesUnordered<Abortable<LocalBoxFuture<'a, (Source, Answer)>>>,
}

/// What the observer has still to do for a plan.
#[derive(Default)]
pub struct Progress {
    /// Whether a read that is due has yet to be answered.
    pub outstanding: bool,
    /// When the next read can begin.
    pub next_start: Option<Timestamp>,
}

/// The reads of one source, one at a time.
#[derive(Default)]
struct Lane {
    flight: Option<Flight>,
    not_before: Timestamp,
    failures: u32,
    cursor: Option<Cursor>,
}

struct Flight {
    is_watch: bool,
    abort: AbortHandle,
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

impl<'a> Observer<'a> {
    pub fn new(cx: &'a Context<'a>) -> Self {
        Self { cx, lanes: BTreeMap::new(), flights: FuturesUnordered::new() }
    }

    /// Starts the reads that are due, renews the watches, and forgets what is no longer watched.
    pub fn pursue(&mut self, plan: &Plan) -> Progress {
        let mut wanted = BTreeMap::<Source, (Option<Timestamp>, Vec<&Read>)>::new();
        for (read, &due) in &plan.reads {
            let (earliest, batch) = wanted.entry(Source::of(read)).or_default();
            *earliest = Some(earliest.map_or(due, |earliest| earliest.min(due)));
            batch.push(read);
        }
        for read in &plan.watches {
            wanted.entry(Source::of(read)).or_default();
        }
        let observed = &self.cx.observed;
        self.lanes.retain(|source, _| wanted.contains_key(source) || !source.forget(&mut observed.borrow_mut()));

        let now = self.cx.now();
        let mut progress = Progress::default();
        for (source, (due, batch)) in wanted {
            let lane = self.lanes.entry(source.clone()).or_default();
            let is_due = due.is_some_and(|due| due <= now);
            progress.outstanding |= is_due && lane.failures < TRIES_WHEN_IDLE;

            // A watch may say nothing for a long time, so a read that is due takes its place.
            let may_start = lane.flight.as_ref().is_none_or(|flight| flight.is_watch && is_due);
            let after = lane.cursor.filter(|_| !is_due);
            let starts_now = may_start && (is_due || after.is_some());
            let next_start = match starts_now {
                true if now < lane.not_before => Some(lane.not_before),
                true => {
                    let read = source.read(self.cx, &batch, after);
                    lane.not_before = now + source.pace();
                    let (flight, abort) = abortable(async move { (source, read.await) }.boxed_local());
                    lane.flight = Some(Flight { is_watch: after.is_some(), abort });
                    self.flights.push(flight);
                    due.filter(|_| !is_due)
                }
                false => due.filter(|_| !is_due),
            };
            progress.next_start = progress.next_start.into_iter().chain(next_start).min();
        }
        progress
    }

    /// Waits for a read to end, and takes in its answer.
    pub async fn next(&mut self) {
        loop {
            let Some(flight) = self.flights.next().await else { return pending().await };
            let Ok((source, answer)) = flight else { continue };
            let Some(lane) = self.lanes.get_mut(&source) else { continue };
            lane.flight = None;
            lane.cursor = answer.cursor;
            match &answer.fault {
                Some(fault) => {
                    log::fault(fault);
                    self.cx.ports.metrics.record(&[(Metric::FailedReads, 1.0)]);
                    lane.not_before = lane.not_before.max(self.cx.now() + self.cx.backoff(lane.failures));
                    lane.failures += 1;
                }
                None => lane.failures = 0,
            }
            return (answer.record)(&mut self.cx.observed.borrow_mut());
        }
    }
}
