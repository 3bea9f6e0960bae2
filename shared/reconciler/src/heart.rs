//! Keeps our hooks alive. It needs only Auto Scaling, so it goes on while the table or the orchestrator is down.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Action, Group, GroupName, HookName, InstanceId, Member, Mode, Observed, Seen,
    timing::{HEARTBEAT_RELIST_AGE, HEARTBEAT_TICK, MAX_SCHEDULE_GAP, MIN_HEARTBEAT_TIMEOUT},
};

use crate::{
    context::{Context, first},
    log,
    ports::aws::Pending,
    reads::Source,
};

const BEATS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Heart {
    pulses: RefCell<BTreeMap<(InstanceId, HookName), Pulse>>,
    covers_cluster: Cell<bool>,
}

struct Pulse {
    action: Action,
    /// The latest time at which the hook's timeout is known to have restarted, or at which it was found to be over.
    last: Timestamp,
    pending: bool,
}

impl Heart {
    /// From now on, also keeps alive the hooks that only a listing shows.
    pub fn cover_cluster(&self) {
        self.covers_cluster.set(true);
    }

    /// Keeps alive an action that is known to be ours, and began at `since` or later.
    pub fn track(&self, action: &Action, since: Timestamp) {
        let mut pulses = self.pulses.borrow_mut();
        let pulse = pulses.entry(key(action)).or_insert(Pulse { action: action.clone(), last: since, pending: true });
        if pulse.action != *action {
            *pulse = Pulse { action: action.clone(), last: since, pending: true };
        }
    }

    /// Keeps a member's open hooks alive, and leaves its others be.
    pub fn follow(&self, member: &Member) {
        for hook in &member.hooks {
            let action = member.action(hook);
            match hook.end {
                // Without the event, nobody knows how long it had waited before it was seen.
                None => self.track(&action, if hook.token.is_some() { hook.since } else { Timestamp::UNIX_EPOCH }),
                Some(end) => {
                    // Another token is a later visit's.
                    let is_same =
                        |pulse: &&mut Pulse| pulse.pending && (pulse.action == action || pulse.action.token.is_none());
                    if let Some(pulse) = self.pulses.borrow_mut().get_mut(&key(&action)).filter(is_same) {
                        (pulse.pending, pulse.last) = (false, end.at);
                    }
                }
            }
        }
    }

    /// Never ends.
    pub async fn keep_beating(&self, cx: &Context<'_>) {
        let beat = async {
            let mut failures = 0;
            loop {
                cx.sleep(if failures == 0 { HEARTBEAT_TICK } else { cx.backoff(failures).min(HEARTBEAT_TICK * 3) })
                    .await;
                failures = if self.beat(cx, SignedDuration::ZERO).await { 0 } else { failures + 1 };
            }
        };
        let look = async {
            loop {
                cx.sleep(HEARTBEAT_TICK).await;
                self.look(cx).await;
            }
        };
        first(beat, look).await
    }

    /// Gives a last heartbeat to each hook that might not last until the next invocation.
    pub async fn beat_before_gap(&self, cx: &Context<'_>) {
        self.beat(cx, MAX_SCHEDULE_GAP).await;
    }

    /// Beats at a third of each hook's timeout, so that two in a row may fail. Says whether all went through.
    async fn beat(&self, cx: &Context<'_>, gap: SignedDuration) -> bool {
        let now = cx.now();
        let due: Vec<_> = {
            let observed = cx.observed.borrow();
            self.add_listed(&observed);
            let is_due = |pulse: &&Pulse| {
                let timeout = timeout(&observed, &pulse.action);
                let runs_low = now >= pulse.last + timeout / 3 || now + gap >= pulse.last + timeout;
                pulse.pending && runs_low && is_still_ours(&observed, &pulse.action.group)
            };
            self.pulses.borrow().values().filter(is_due).map(|pulse| pulse.action.clone()).collect()
        };
        let beat = async |action: Action| {
            let sent = cx.now();
            let Ok(found) = cx.ports.scaling.heartbeat(&action).await.inspect_err(log::fault) else { return false };
            if let Some(pulse) = self.pulses.borrow_mut().get_mut(&key(&action)).filter(|pulse| pulse.action == action)
            {
                (pulse.last, pulse.pending) = (sent, pulse.pending && found == Pending::Yes);
            }
            true
        };
        stream::iter(due).map(beat).buffer_unordered(BEATS_AT_ONCE).fold(true, async |all, one| all && one).await
    }

    /// A listing does not say whose hook holds an instance, so each of ours is tried, by instance id.
    fn add_listed(&self, observed: &Observed) {
        let Some((groups, listed)) = observed.groups.last.as_ref().filter(|_| self.covers_cluster.get()) else {
            return;
        };
        let mut pulses = self.pulses.borrow_mut();
        for group in groups.iter() {
            let specs = observed.hooks.get(&group.name).and_then(Seen::value).into_iter().flatten();
            for spec in specs.filter(|spec| spec.name.is_ours()) {
                for (instance, _) in group.instances.iter().filter(|(_, state)| state.may_wait_for(spec.kind)) {
                    let (instance, group, hook) = (instance.clone(), group.name.clone(), spec.name.clone());
                    let action = Action { instance, group, hook, token: None };
                    let known = pulses.get(&key(&action));
                    if known.is_none_or(|pulse| !pulse.pending && *listed >= pulse.last + spec.heartbeat_timeout / 3) {
                        pulses.insert(key(&action), Pulse { action, last: Timestamp::UNIX_EPOCH, pending: true });
                    }
                }
            }
        }
    }

    /// Reads what the holder has not: it may be waiting for the table, or there may be none.
    async fn look(&self, cx: &Context<'_>) {
        let missing: BTreeSet<_> = {
            let observed = cx.observed.borrow();
            let is_stale = observed.groups.asked().is_none_or(|asked| cx.now() >= asked + HEARTBEAT_RELIST_AGE);
            let groups = (self.covers_cluster.get() && is_stale).then_some(Source::Groups);
            let has_waiting = |group: &&Group| group.instances.values().any(|state| state.is_waiting());
            let listed = observed.groups.value().into_iter().flat_map(|groups| groups.iter().filter(has_waiting));
            let pulses = self.pulses.borrow();
            let tracked = pulses.values().filter(|pulse| pulse.pending).map(|pulse| &pulse.action.group);
            let is_unknown = |group: &&GroupName| observed.hooks.get(*group).and_then(Seen::value).is_none();
            let hooks = listed.map(|group| &group.name).chain(tracked).filter(is_unknown).cloned().map(Source::Hooks);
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
}

fn key(action: &Action) -> (InstanceId, HookName) {
    (action.instance.clone(), action.hook.clone())
}

fn timeout(observed: &Observed, action: &Action) -> SignedDuration {
    let mut specs = observed.hooks.get(&action.group).and_then(Seen::value).into_iter().flatten();
    specs.find(|spec| spec.name == action.hook).map_or(MIN_HEARTBEAT_TIMEOUT, |spec| spec.heartbeat_timeout)
}

/// It was ours when it was tracked, and stays so until a listing says otherwise.
fn is_still_ours(observed: &Observed, group: &GroupName) -> bool {
    observed.groups.value().is_none_or(|groups| groups.get(group).is_some_and(|group| group.mode != Mode::Observe))
}
