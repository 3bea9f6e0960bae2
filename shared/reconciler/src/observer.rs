//! Makes the reads that a plan asks for. Sources are read concurrently and paced separately, so a slow one delays no
//! other.

use std::{
    collections::BTreeMap,
    iter::{once, repeat},
};

use futures::FutureExt;
use jiff::Timestamp;
use muster_planner::{Metric, Plan, Read, timing::SCRIPT_READ_SPACING};

use crate::{
    calls::{CancelOnDrop, CancellableCalls},
    context::Context,
    log,
    pacer::Lane,
    ports::call::Cursor,
    reads::{Answer, Source},
};

/// After this many failures in a row, a read no longer keeps the holder running, and is left to the next invocation. It
/// is still retried while the holder stays for another reason.
const TRIES_WHEN_IDLE: u32 = 3;

pub struct Observer<'a> {
    cx: &'a Context<'a>,
    states: BTreeMap<Source, SourceState>,
    in_flight: CancellableCalls<'a, (Source, Answer)>,
    /// When the next of the reads that follow bootstraps may begin.
    next_script_read: Timestamp,
}

/// What the observer has still to do for a plan.
#[derive(Default)]
pub struct ReadSchedule {
    /// Whether a read that is due has yet to be answered.
    pub outstanding: bool,
    /// When the next read can begin.
    pub next_start: Option<Timestamp>,
}

/// The state of one source, which has at most one read in flight.
#[derive(Default)]
struct SourceState {
    running: Option<RunningRead>,
    not_before: Timestamp,
    failures: u32,
    cursor: Option<Cursor>,
}

struct RunningRead {
    is_watch: bool,
    _call: CancelOnDrop,
}

impl<'a> Observer<'a> {
    pub fn new(cx: &'a Context<'a>) -> Self {
        Self { cx, states: BTreeMap::new(), in_flight: CancellableCalls::new(), next_script_read: Timestamp::MIN }
    }

    /// Starts the reads that are due, renews the watches, and forgets what is no longer watched.
    pub fn schedule_reads(&mut self, plan: &Plan) -> ReadSchedule {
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
        self.states.retain(|source, _| wanted.contains_key(source) || !source.forget(&mut observed.borrow_mut()));

        let now = self.cx.now();
        let mut schedule = ReadSchedule::default();
        let dues = || wanted.iter().map(|(source, (due, _))| (source, *due));
        let mut turns = self.turns_at_auto_scaling(self.in_line(dues(), Source::calls_auto_scaling), now);
        turns.extend(self.turns_at_scripts(self.in_line(dues(), Source::follows_script), now));
        for (source, (due, batch)) in wanted {
            let state = self.states.entry(source.clone()).or_default();
            let is_due = due.is_some_and(|due| due <= now);
            schedule.outstanding |= is_due && state.failures < TRIES_WHEN_IDLE;

            // A watch may block for a long time, so a read that is due cancels it and takes its place.
            let may_start = state.running.as_ref().is_none_or(|running| running.is_watch && is_due);
            let after = state.cursor.filter(|_| !is_due);
            let starts_now = may_start && (is_due || after.is_some());
            let not_before = turns.get(&source).map_or(state.not_before, |turn| state.not_before.max(*turn));
            let next_start = match starts_now {
                true if now < not_before => Some(not_before),
                true => {
                    if source.follows_script() {
                        self.next_script_read = now + SCRIPT_READ_SPACING;
                    }
                    let read = source.read(self.cx, &batch, after);
                    state.not_before = now + source.pace();
                    let call = self.in_flight.push(read.map(|answer| (source, answer)));
                    state.running = Some(RunningRead { is_watch: after.is_some(), _call: call });
                    due.filter(|_| !is_due)
                }
                false => due.filter(|_| !is_due),
            };
            schedule.next_start = schedule.next_start.into_iter().chain(next_start).min();
        }
        schedule
    }

    /// The reads of one kind that are not running, each with the time from which it is ready. The one that has been
    /// ready longest comes first, so that none is starved.
    fn in_line<'s>(
        &self,
        wanted: impl Iterator<Item = (&'s Source, Option<Timestamp>)>,
        is_of_kind: fn(&Source) -> bool,
    ) -> Vec<(Timestamp, Source)> {
        let ready =
            wanted.filter(|(source, _)| is_of_kind(source)).filter_map(|(source, due)| match self.states.get(source) {
                Some(state) if state.running.is_some() => None,
                Some(state) => Some((due?.max(state.not_before), source.clone())),
                None => Some((due?, source.clone())),
            });
        let mut line = Vec::from_iter(ready);
        line.sort();
        line
    }

    /// Takes a turn at Auto Scaling for each read that is ready. Returns those that got none, and when to ask again.
    fn turns_at_auto_scaling(&self, mut line: Vec<(Timestamp, Source)>, now: Timestamp) -> BTreeMap<Source, Timestamp> {
        // There may be a probe for each instance, and every instance waits for the other reads.
        line.sort_by_key(|(_, source)| matches!(source, Source::Pending(_)));
        let ready = line.into_iter().filter(|(ready, _)| *ready <= now);
        ready.filter_map(|(_, source)| Some((source, self.cx.scaling.take_turn(Lane::Reads).err()?))).collect()
    }

    /// The earliest start of each read that follows a bootstrap. Only the first in line may begin.
    fn turns_at_scripts(&self, line: Vec<(Timestamp, Source)>, now: Timestamp) -> BTreeMap<Source, Timestamp> {
        let turns = once(self.next_script_read).chain(repeat(now + SCRIPT_READ_SPACING));
        line.into_iter().map(|(_, source)| source).zip(turns).collect()
    }

    /// Runs the reads until it is dropped, and records no answer.
    pub async fn run<Never>(&mut self) -> Never {
        self.in_flight.run().await
    }

    /// Waits for one read to end, and records its answer. Never returns while no read is in flight.
    pub async fn next(&mut self) {
        loop {
            let (source, answer) = self.in_flight.next().await;
            let Some(state) = self.states.get_mut(&source) else { continue };
            state.running = None;
            state.cursor = answer.cursor;
            match &answer.fault {
                Some(fault) => {
                    log::fault(fault);
                    self.cx.ports.metrics.record(&[(Metric::FailedReads, 1.0)]);
                    state.not_before = state.not_before.max(self.cx.now() + self.cx.backoff(state.failures));
                    state.failures += 1;
                }
                None => state.failures = 0,
            }
            return (answer.record)(&mut self.cx.observed.borrow_mut());
        }
    }
}
