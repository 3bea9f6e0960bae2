//! One invocation, from taking in its events to releasing the lease.

use std::cell::RefCell;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Fault, FaultKind, Service, Settings,
    timing::{HANDOVER_TIME, MAX_SCHEDULE_GAP, QUEUE_INVOCATION_LIMIT},
};

use crate::{
    context::{Context, first},
    event::Event,
    heartbeater, holder, intake,
    lease::LeaseGuard,
    log,
    ports::{call::Result, set::PortSet},
};

const EVENTS_AT_ONCE: usize = 16;

/// One call of the Lambda function.
#[derive(Debug, Clone)]
pub struct Invocation {
    /// Unique to this call, also among the retries of one event.
    pub id: String,
    /// When Lambda will kill the invocation.
    pub deadline: Timestamp,
    /// Whether the events are an SQS batch, which limits how long the invocation reconciles.
    pub from_queue: bool,
    /// The events in the payload.
    pub events: Vec<Event>,
}

/// Stores what the events know, then reconciles the cluster if nobody else does.
///
/// Returns a result for each event. A failed one should be delivered again; any other is safe with Muster.
pub async fn run(ports: PortSet<'_>, settings: Settings, invocation: Invocation) -> Vec<Result<()>> {
    let cx = Context::new(ports, settings, &invocation.id);
    let start = cx.now();
    let left = invocation.deadline.duration_since(start).max(SignedDuration::ZERO);
    let budget = if invocation.from_queue { left.min(QUEUE_INVOCATION_LIMIT) } else { left };
    let handover = HANDOVER_TIME.min(budget / 5);
    let end = start + budget - handover;

    let unhandled = Fault::new(Service::Table, FaultKind::Unavailable, "the invocation ran out of time");
    let results = RefCell::new(vec![Err(unhandled); invocation.events.len()]);
    let work = async {
        ports.orchestrator.iter().for_each(|orchestrator| orchestrator.keep_to_one_connection(true));
        let guard = begin(&cx, &invocation.events, &results, end.min(start + MAX_SCHEDULE_GAP)).await;
        ports.orchestrator.iter().for_each(|orchestrator| orchestrator.keep_to_one_connection(false));
        let held = match &guard {
            Some(guard) => cx.until(end, holder::hold(&cx, guard)).await.is_none().then_some(guard),
            None if cx.now() < end.min(start + MAX_SCHEDULE_GAP) => return,
            None => None,
        };
        let hand_over = async {
            let release = async { Some(held?.release(&cx, None).await.inspect_err(log::fault)) };
            futures::join!(heartbeater::send_before_exit(&cx), release)
        };
        cx.until(end + handover / 2, hand_over).await;
    };
    first(work, heartbeater::run(&cx)).await;
    let mut results = results.into_inner();
    // Lambda retries a failed tick twice. While the table is down, each retry would repeat the heartbeats of the next
    // tick, and throttle them. The fault is in the log, and the missing pass raises its own alarm.
    if heartbeater::has_many_hooks(&cx) {
        report_ticks(&invocation.events, &mut results, &Ok(()));
    }
    results
}

fn report_ticks(events: &[Event], results: &mut [Result<()>], result: &Result<()>) {
    let ticks = results.iter_mut().zip(events).filter(|(_, event)| **event == Event::Tick);
    ticks.for_each(|(slot, _)| slot.clone_from(result));
}

/// Takes in the events, and tries to acquire the lease if any of them needs reconciling.
async fn begin(
    cx: &Context<'_>,
    events: &[Event],
    results: &RefCell<Vec<Result<()>>>,
    give_up: Timestamp,
) -> Option<LeaseGuard> {
    let report = |index: usize, result: Result<()>| {
        if let Some(slot) = results.borrow_mut().get_mut(index) {
            *slot = result.inspect_err(log::fault);
        }
    };
    let scheduled = events.contains(&Event::Tick);
    if scheduled {
        cx.hooks.cover_cluster();
        cx.unreported_tick.set(true);
    }
    let ingest = async |(index, event)| {
        let wakes = cx.retry_forever(|| intake::ingest(cx, event), |fault| report(index, Err(fault))).await;
        // A tick asks only for a pass, so its result is reported below, after the attempt to acquire the lease.
        if *event != Event::Tick {
            report(index, Ok(()));
        }
        wakes
    };
    let report_lease = |result: Result<()>| {
        report_ticks(events, &mut results.borrow_mut(), &result.inspect_err(log::fault));
    };
    let begin = async {
        let ingested = stream::iter(events.iter().enumerate()).map(ingest).buffer_unordered(EVENTS_AT_ONCE);
        if !ingested.fold(false, async |any, wakes| any || wakes).await {
            return None;
        }
        let guard = cx.retry_forever(|| LeaseGuard::acquire(cx, scheduled), |fault| report_lease(Err(fault))).await;
        report_lease(Ok(()));
        guard
    };
    cx.until(give_up, begin).await.flatten()
}
