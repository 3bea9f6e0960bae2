//! The hooks that this invocation keeps alive, and what it knows of their last heartbeats.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Action, GroupName, HookName, InstanceId, Member, Mode, Observed, Seen, timing::longest_heartbeat_interval,
};

use crate::{
    heartbeat_schedule::{OpenHook, Schedule, heartbeat_due, schedule, sort_by_urgency},
    ports::{aws::Pending, store::HeartbeatLog},
};

pub struct TrackedHooks {
    hooks: RefCell<BTreeMap<(InstanceId, HookName), TrackedHook>>,
    /// What earlier holders have sent, once that has been read.
    inherited: RefCell<Option<HeartbeatLog>>,
    /// When the invocation began.
    pub began: Timestamp,
    covers_cluster: Cell<bool>,
    is_handed_over: Cell<bool>,
    has_unsaved_heartbeats: Cell<bool>,
}

struct TrackedHook {
    action: Action,
    /// While the hook is pending, the latest time at which its heartbeat timeout is known to have restarted.
    /// Afterwards, when the hook was found to be over.
    refreshed: Timestamp,
    pending: bool,
    /// Its heartbeat timeout. That is kept here, since a holder forgets all that it has read when a commit fails.
    timeout: Option<SignedDuration>,
    /// A heartbeat is on its way or has failed, and no other is sent before this time.
    not_before: Timestamp,
}

impl TrackedHook {
    fn new(action: Action, refreshed: Timestamp) -> Self {
        Self { action, refreshed, pending: true, timeout: None, not_before: Timestamp::UNIX_EPOCH }
    }
}

impl TrackedHooks {
    pub fn new(began: Timestamp) -> Self {
        Self {
            hooks: RefCell::default(),
            inherited: RefCell::default(),
            began,
            covers_cluster: Cell::new(false),
            is_handed_over: Cell::new(false),
            has_unsaved_heartbeats: Cell::new(false),
        }
    }

    /// Another invocation has taken the lease, and sends the heartbeats from now on.
    pub fn hand_over(&self) {
        self.is_handed_over.set(true);
    }

    /// From now on, also tracks the hooks that no event or record has named, and that only a listing of the groups
    /// shows.
    pub fn cover_cluster(&self) {
        self.covers_cluster.set(true);
    }

    /// Tracks an action that is known to be Muster's, and began at `since` or later.
    pub fn track(&self, action: &Action, since: Timestamp) {
        let mut hooks = self.hooks.borrow_mut();
        if hooks.get(&key(action)).is_none_or(|tracked| tracked.action != *action) {
            hooks.insert(key(action), TrackedHook::new(action.clone(), since));
        }
    }

    /// Tracks a member's pending hooks, and stops heartbeats for those that have ended.
    pub fn follow(&self, member: &Member) {
        for hook in &member.hooks {
            let action = member.action(hook);
            match hook.end {
                // A hook without a token was found in a listing, so its start is unknown and a heartbeat is due at
                // once.
                None => self.track(&action, if hook.token.is_some() { hook.since } else { Timestamp::UNIX_EPOCH }),
                Some(end) => {
                    // A tracked action with a different token is a later run of the same hook, and must stay alive.
                    let is_same = |tracked: &&mut TrackedHook| {
                        tracked.pending && (tracked.action == action || tracked.action.token.is_none())
                    };
                    if let Some(tracked) = self.hooks.borrow_mut().get_mut(&key(&action)).filter(is_same) {
                        (tracked.pending, tracked.refreshed) = (false, end.at);
                    }
                }
            }
        }
    }

    pub fn covers_cluster(&self) -> bool {
        self.covers_cluster.get()
    }

    /// The groups that have a pending hook, with repeats.
    pub fn pending_groups(&self) -> Vec<GroupName> {
        self.hooks
            .borrow()
            .values()
            .filter(|tracked| tracked.pending)
            .map(|tracked| tracked.action.group.clone())
            .collect()
    }

    /// The next heartbeats, for an account that accepts `pace` calls a second.
    pub fn schedule(&self, observed: &Observed, now: Timestamp, pace: f64, limit: usize) -> Schedule {
        self.with_open(observed, now, |hooks| schedule(hooks, now, pace, limit))
    }

    /// The hooks that are due or would time out within `gap`, most urgent first.
    pub fn running_low(&self, observed: &Observed, now: Timestamp, gap: SignedDuration) -> Vec<Action> {
        self.with_open(observed, Timestamp::MAX, |mut hooks| {
            hooks.retain(|hook| hook.is_due(now) || hook.expiry() <= now + gap);
            sort_by_urgency(&mut hooks, now);
            hooks.iter().map(|hook| hook.action.clone()).collect()
        })
    }

    /// Calls `read` with the open hooks that may have a heartbeat at `time`.
    fn with_open<T>(&self, observed: &Observed, time: Timestamp, read: impl FnOnce(Vec<OpenHook<'_>>) -> T) -> T {
        let (hooks, inherited) = (self.hooks.borrow(), self.inherited.borrow());
        let is_open = |tracked: &TrackedHook| {
            tracked.pending && !self.is_handed_over.get() && is_still_ours(observed, &tracked.action.group)
        };
        let mut open = Vec::from_iter(hooks.iter().filter(|(_, tracked)| is_open(tracked)).map(|(key, tracked)| {
            let (action, refreshed) = (&tracked.action, refreshed(inherited.as_ref(), key, tracked));
            (OpenHook { action, refreshed, known_timeout: tracked.timeout }, tracked.not_before)
        }));
        // While the table is down, each invocation starts knowing nothing, and may end before it has reached every
        // hook. Among equals, each starts where the clock points, so that they do not all serve the same ones.
        if let Some((first, _)) = open.first() {
            let round = longest_heartbeat_interval(first.timeout()).as_secs().max(1);
            let start = open.len() * self.began.as_second().rem_euclid(round) as usize / round as usize;
            open.rotate_left(start);
        }
        read(open.into_iter().filter(|(_, not_before)| *not_before <= time).map(|(hook, _)| hook).collect())
    }

    pub fn pending_count(&self) -> usize {
        self.hooks.borrow().values().filter(|tracked| tracked.pending).count()
    }

    /// Takes over an earlier holder's log. Its clock may have been ahead.
    pub fn inherit(&self, mut log: HeartbeatLog, now: Timestamp) {
        log.values_mut().for_each(|at| *at = now.min(*at));
        self.inherited.replace(Some(log));
    }

    pub fn has_inherited(&self) -> bool {
        self.inherited.borrow().is_some()
    }

    /// The log to leave for the next holder, if a heartbeat has been sent since the last call.
    pub fn take_log(&self) -> Option<HeartbeatLog> {
        let (hooks, inherited) = (self.hooks.borrow(), self.inherited.borrow());
        let pending = hooks.iter().filter(|(_, tracked)| tracked.pending);
        let log = pending.map(|(key, tracked)| (key.clone(), refreshed(inherited.as_ref(), key, tracked)));
        self.has_unsaved_heartbeats.take().then(|| log.collect())
    }

    /// Schedules no heartbeat for the action before `time`.
    pub fn postpone(&self, action: &Action, time: Timestamp) {
        if let Some(tracked) = self.hooks.borrow_mut().get_mut(&key(action)) {
            tracked.not_before = time;
        }
    }

    /// The action's answer is waiting for a turn. A heartbeat that is sent early would most likely be wasted, and would
    /// take the turn of an answer.
    pub fn expect_answer(&self, action: &Action) {
        if let Some(tracked) = self.hooks.borrow_mut().get_mut(&key(action)) {
            let due = heartbeat_due(tracked.refreshed, tracked.timeout.unwrap_or_default());
            tracked.not_before = tracked.not_before.max(due);
        }
    }

    /// Notes Auto Scaling's answer to a heartbeat that was sent at `sent`.
    pub fn note_heartbeat(&self, action: &Action, sent: Timestamp, found: Pending) {
        if let Some(tracked) = self.hooks.borrow_mut().get_mut(&key(action)).filter(|tracked| tracked.action == *action)
        {
            (tracked.refreshed, tracked.pending) = (sent, tracked.pending && found == Pending::Yes);
            self.has_unsaved_heartbeats.set(true);
        }
    }

    /// Takes in what has been read of the groups and their hooks.
    pub fn update(&self, observed: &Observed) {
        self.add_listed(observed);
        for tracked in self.hooks.borrow_mut().values_mut() {
            tracked.timeout = timeout(observed, &tracked.action).or(tracked.timeout);
        }
    }

    /// Tracks hooks for the instances that the listing shows as waiting. The listing does not say which hook holds an
    /// instance, so each of Muster's hooks of that kind gets a heartbeat by instance id.
    fn add_listed(&self, observed: &Observed) {
        let Some((groups, listed)) = observed.groups.last.as_ref().filter(|_| self.covers_cluster.get()) else {
            return;
        };
        let mut hooks = self.hooks.borrow_mut();
        for group in groups.iter() {
            let specs = observed.hooks.get(&group.name).and_then(Seen::value).into_iter().flatten();
            for spec in specs.filter(|spec| spec.name.is_ours()) {
                for (instance, _) in group.instances.iter().filter(|(_, state)| state.may_wait_for(spec.kind)) {
                    let (instance, group, hook) = (instance.clone(), group.name.clone(), spec.name.clone());
                    let action = Action { instance, group, hook, token: None };
                    let known = hooks.get(&key(&action));
                    if known.is_none_or(|tracked| {
                        !tracked.pending && *listed >= heartbeat_due(tracked.refreshed, spec.heartbeat_timeout)
                    }) {
                        hooks.insert(key(&action), TrackedHook::new(action, Timestamp::UNIX_EPOCH));
                    }
                }
            }
        }
    }
}

fn key(action: &Action) -> (InstanceId, HookName) {
    (action.instance.clone(), action.hook.clone())
}

fn refreshed(inherited: Option<&HeartbeatLog>, key: &(InstanceId, HookName), tracked: &TrackedHook) -> Timestamp {
    inherited.and_then(|log| log.get(key)).map_or(tracked.refreshed, |at| tracked.refreshed.max(*at))
}

fn timeout(observed: &Observed, action: &Action) -> Option<SignedDuration> {
    let mut specs = observed.hooks.get(&action.group).and_then(Seen::value).into_iter().flatten();
    specs.find(|spec| spec.name == action.hook).map(|spec| spec.heartbeat_timeout)
}

/// A group was Muster's to manage when its hook was tracked. It counts as such until a listing omits the group, or
/// shows it in observe mode.
fn is_still_ours(observed: &Observed, group: &GroupName) -> bool {
    observed.groups.value().is_none_or(|groups| groups.get(group).is_some_and(|group| group.mode != Mode::Observe))
}
