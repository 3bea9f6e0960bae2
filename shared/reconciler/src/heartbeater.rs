//! Sends heartbeats to Muster's hooks. This needs only Auto Scaling, so it goes on while the table or the orchestrator is
//! down.

use std::{collections::BTreeSet, future::pending};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesUnordered},
};
use muster_planner::{
    Action, FaultKind, Group, GroupName, Seen,
    timing::{
        HEARTBEAT_LOG_DELAY, HEARTBEAT_LOG_INTERVAL, HEARTBEAT_RELIST_AGE, HEARTBEAT_RETRY_DELAY, HEARTBEAT_TICK,
        MAX_SCHEDULE_GAP, MIN_HEARTBEAT_TICK,
    },
};

use crate::{
    context::{Context, first},
    log,
    pacer::seconds,
    ports::{aws::Scaling, call::Result},
    reads::Source,
};

const HEARTBEATS_AT_ONCE: usize = 16;
/// Sending this many hooks a heartbeat too many costs little. So up to here no log is kept, and a failed tick is retried.
const FEW_HOOKS: usize = 8;

/// Keeps the tracked hooks alive until it is dropped.
pub async fn run(cx: &Context<'_>) {
    let save = async {
        // The last holder stores its log once more, when it finds that it has lost the lease.
        cx.sleep(HEARTBEAT_LOG_DELAY).await;
        loop {
            save_log(cx).await;
            // Until the earlier log has been read, heartbeats go to the wrong hooks, so that is tried more often.
            cx.sleep(if cx.hooks.has_inherited() { HEARTBEAT_LOG_INTERVAL } else { HEARTBEAT_TICK }).await;
        }
    };
    let read = async {
        loop {
            cx.sleep(HEARTBEAT_TICK).await;
            read_missing(cx).await;
        }
    };
    first(send_on_schedule(cx), first(save, read)).await
}

/// Sends a last heartbeat to the hooks that might otherwise time out before the next invocation, until one is throttled,
/// and leaves the log for that invocation.
pub async fn send_before_exit(cx: &Context<'_>) {
    cx.hooks.update(&cx.observed.borrow());
    let low = cx.hooks.running_low(&cx.observed.borrow(), cx.now(), MAX_SCHEDULE_GAP);
    let send = async |action| match send(cx, action).await {
        Err(fault) if fault.kind == FaultKind::Throttled => Err(fault),
        _ => Ok(()),
    };
    _ = stream::iter(low).map(Ok).try_for_each_concurrent(HEARTBEATS_AT_ONCE, send).await;
    save_log(cx).await;
}

async fn send_on_schedule(cx: &Context<'_>) {
    let mut in_flight = FuturesUnordered::new();
    let (mut interval, mut allowance, mut log_due) = (HEARTBEAT_TICK, 0.0, None);
    loop {
        let began = cx.now();
        let collect = async {
            while in_flight.next().await.is_some() {}
            pending::<()>().await;
        };
        cx.until(began + interval, collect).await;
        cx.hooks.update(&cx.observed.borrow());
        // Without the log it is not known which hooks are urgent, so it is worth a short wait. That allows for
        // a second try at reading it.
        if has_many_hooks(cx) && !cx.hooks.has_inherited() {
            let due = *log_due.get_or_insert(cx.now().max(cx.hooks.began + HEARTBEAT_LOG_DELAY));
            if cx.now() < due + HEARTBEAT_TICK * 2 {
                interval = MIN_HEARTBEAT_TICK;
                continue;
            }
        }

        let (now, room) = (cx.now(), HEARTBEATS_AT_ONCE - in_flight.len());
        let schedule = cx.hooks.schedule(&cx.observed.borrow(), now, cx.scaling.rate(), room);
        // A busy CPU makes an interval longer than was asked for. Allowance that is not used does not pile up.
        let passed = now.duration_since(began).min(HEARTBEAT_TICK).as_secs_f64();
        allowance = f64::min(allowance, 1.0) + schedule.rate * passed;
        for action in schedule.next.into_iter().take(allowance as usize) {
            allowance -= 1.0;
            in_flight.push(send(cx, action));
        }
        interval = seconds(schedule.rate.recip()).clamp(MIN_HEARTBEAT_TICK, HEARTBEAT_TICK);
    }
}

async fn send(cx: &Context<'_>, action: Action) -> Result<()> {
    let sent = cx.now();
    // A hook whose heartbeats hang or fail must not take the turns of all the others.
    cx.hooks.postpone(&action, sent + HEARTBEAT_RETRY_DELAY);
    cx.scaling.go_ahead();
    let found = cx.scaling.heartbeat(&action).await.inspect_err(log::fault)?;
    cx.hooks.note_heartbeat(&action, sent, found);
    Ok(())
}

/// Whether this invocation keeps so many hooks alive that a second one doing the same would strain the rate limit.
pub fn has_many_hooks(cx: &Context<'_>) -> bool {
    cx.hooks.covers_cluster() && cx.hooks.pending_count() > FEW_HOOKS
}

/// Stores the log of heartbeats. The earlier holders' is read first, since replacing it unread would lose what it knows.
async fn save_log(cx: &Context<'_>) {
    if !has_many_hooks(cx) {
        return;
    }
    if !cx.hooks.has_inherited() {
        let Ok(stored) = cx.ports.store.heartbeats().await.inspect_err(log::fault) else { return };
        cx.hooks.inherit(stored, cx.now());
    }
    if let Some(heartbeats) = cx.hooks.take_log() {
        _ = cx.ports.store.put_heartbeats(&heartbeats).await.inspect_err(log::fault);
    }
}

/// Reads the groups and their hooks' timeouts where the holder has not. The holder may be waiting for the table, or this
/// invocation may not hold the lease.
async fn read_missing(cx: &Context<'_>) {
    let missing: BTreeSet<_> = {
        let observed = cx.observed.borrow();
        let is_stale = observed.groups.asked().is_none_or(|asked| cx.now() >= asked + HEARTBEAT_RELIST_AGE);
        let groups = (cx.hooks.covers_cluster() && is_stale).then_some(Source::Groups);
        let has_waiting = |group: &&Group| group.instances.values().any(|state| state.is_waiting());
        let listed = observed.groups.value().into_iter().flat_map(|groups| groups.iter().filter(has_waiting));
        let tracked = cx.hooks.pending_groups();
        let is_unknown = |group: &&GroupName| observed.hooks.get(*group).and_then(Seen::value).is_none();
        let hooks = listed.map(|group| &group.name).chain(&tracked).filter(is_unknown).cloned().map(Source::Hooks);
        groups.into_iter().chain(hooks).collect()
    };
    for source in missing {
        cx.scaling.go_ahead();
        let answer = source.read(cx, &[], None).await;
        (answer.record)(&mut cx.observed.borrow_mut());
        if let Some(fault) = answer.fault {
            log::fault(&fault);
            cx.sleep(cx.backoff(3)).await;
        }
    }
}
