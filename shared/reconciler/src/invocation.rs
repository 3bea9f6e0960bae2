//! One invocation, from its events to letting go.

use std::cell::RefCell;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Fault, FaultKind, Service, Settings,
    timing::{HANDOVER_TIME, MAX_SCHEDULE_GAP, QUEUE_INVOCATION_LIMIT},
};

use crate::{
    Event,
    context::{Context, first},
    holder, intake,
    lease::Tenure,
    log,
    ports::{call::Result, set::PortSet},
};

const EVENTS_AT_ONCE: usize = 16;

/// One call of the function.
#[derive(Debug, Clone)]
pub struct Invocation {
    /// Unique to this call, also among the retries of one event.
    pub id: String,
    /// When it will be killed.
    pub deadline: Timestamp,
    /// Whether the events are an SQS batch.
    pub from_queue: bool,
    /// What it was called with.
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
        let tenure = begin(&cx, &invocation.events, &results, end.min(start + MAX_SCHEDULE_GAP)).await;
        let held = match &tenure {
            Some(tenure) => cx.until(end, holder::hold(&cx, tenure)).await.is_none().then_some(tenure),
            None if cx.now() < end.min(start + MAX_SCHEDULE_GAP) => return,
            None => None,
        };
        let hand_over = async {
            let let_go = async { Some(held?.let_go(&cx, None).await.inspect_err(log::fault)) };
            futures::join!(cx.heart.beat_before_gap(&cx), let_go)
        };
        cx.until(end + handover / 2, hand_over).await;
    };
    first(work, cx.heart.keep_beating(&cx)).await;
    results.into_inner()
}

/// Takes in the events and, if they call for it, the lease.
async fn begin(
    cx: &Context<'_>,
    events: &[Event],
    results: &RefCell<Vec<Result<()>>>,
    give_up: Timestamp,
) -> Option<Tenure> {
    let report = |index: usize, result: Result<()>| {
        if let Some(slot) = results.borrow_mut().get_mut(index) {
            *slot = result.inspect_err(log::fault);
        }
    };
    let scheduled = events.contains(&Event::Tick);
    if scheduled {
        cx.heart.cover_cluster();
        cx.owes_tick.set(true);
    }
    let admit = async |(index, event)| {
        let wakes = cx.persist(|| intake::admit(cx, event), |fault| report(index, Err(fault))).await;
        // All that a tick asks for is a pass, so it has not succeeded until the lease is taken.
        if *event != Event::Tick {
            report(index, Ok(()));
        }
        wakes
    };
    let report_ticks = |result: Result<()>| {
        let ticks = events.iter().enumerate().filter(|(_, event)| **event == Event::Tick);
        ticks.for_each(|(index, _)| report(index, result.clone()));
    };
    let begin = async {
        let admitted = stream::iter(events.iter().enumerate()).map(admit).buffer_unordered(EVENTS_AT_ONCE);
        if !admitted.fold(false, async |any, wakes| any || wakes).await {
            return None;
        }
        let tenure = cx.persist(|| Tenure::take(cx, scheduled), |fault| report_ticks(Err(fault))).await;
        report_ticks(Ok(()));
        tenure
    };
    cx.until(give_up, begin).await.flatten()
}
