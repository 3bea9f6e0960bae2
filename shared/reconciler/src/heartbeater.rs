//! Sends heartbeats to Muster's hooks. This needs only Auto Scaling, so it goes on while the table or the orchestrator is
//! down.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use jiff::SignedDuration;
use muster_planner::{
    Action, Group, GroupName, Seen,
    timing::{HEARTBEAT_RELIST_AGE, HEARTBEAT_TICK, MAX_SCHEDULE_GAP},
};

use crate::{
    context::{Context, first},
    log,
    reads::Source,
};

const HEARTBEATS_AT_ONCE: usize = 8;

/// Keeps the tracked hooks alive until it is dropped.
pub async fn run(cx: &Context<'_>) {
    let send = async {
        let mut failures = 0;
        loop {
            cx.sleep(if failures == 0 { HEARTBEAT_TICK } else { cx.backoff(failures).min(HEARTBEAT_TICK * 3) }).await;
            failures = if send_due(cx, SignedDuration::ZERO).await { 0 } else { failures + 1 };
        }
    };
    let read = async {
        loop {
            cx.sleep(HEARTBEAT_TICK).await;
            read_missing(cx).await;
        }
    };
    first(send, read).await
}

/// Sends a last heartbeat to each hook that might otherwise time out before the next invocation.
pub async fn send_before_exit(cx: &Context<'_>) {
    send_due(cx, MAX_SCHEDULE_GAP).await;
}

/// Sends the heartbeats that are due now or cannot wait for `gap`. Returns whether every call succeeded.
async fn send_due(cx: &Context<'_>, gap: SignedDuration) -> bool {
    let due = cx.hooks.due(&cx.observed.borrow(), cx.now(), gap);
    let send = async |action: Action| {
        let sent = cx.now();
        let Ok(found) = cx.ports.scaling.heartbeat(&action).await.inspect_err(log::fault) else { return false };
        cx.hooks.note_heartbeat(&action, sent, found);
        true
    };
    stream::iter(due).map(send).buffer_unordered(HEARTBEATS_AT_ONCE).fold(true, async |all, one| all && one).await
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
        let answer = source.read(cx, &[], None).await;
        (answer.record)(&mut cx.observed.borrow_mut());
        if let Some(fault) = answer.fault {
            log::fault(&fault);
            cx.sleep(cx.backoff(3)).await;
        }
    }
}
