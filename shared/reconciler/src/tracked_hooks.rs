//! The hooks that this invocation keeps alive, and when each is due for a heartbeat.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Action, GroupName, HookName, InstanceId, Member, Mode, Observed, Seen, timing::MIN_HEARTBEAT_TIMEOUT,
};

use crate::ports::aws::Pending;

#[derive(Default)]
pub struct TrackedHooks {
    hooks: RefCell<BTreeMap<(InstanceId, HookName), TrackedHook>>,
    covers_cluster: Cell<bool>,
}

struct TrackedHook {
    action: Action,
    /// While the hook is pending, the latest time at which its heartbeat timeout is known to have restarted.
    /// Afterwards, when the hook was found to be over.
    refreshed: Timestamp,
    pending: bool,
}

impl TrackedHooks {
    /// From now on, also tracks the hooks that no event or record has named, and that only a listing of the groups
    /// shows.
    pub fn cover_cluster(&self) {
        self.covers_cluster.set(true);
    }

    /// Tracks an action that is known to be Muster's, and began at `since` or later.
    pub fn track(&self, action: &Action, since: Timestamp) {
        let mut hooks = self.hooks.borrow_mut();
        let tracked =
            hooks.entry(key(action)).or_insert(TrackedHook { action: action.clone(), refreshed: since, pending: true });
        if tracked.action != *action {
            *tracked = TrackedHook { action: action.clone(), refreshed: since, pending: true };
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

    /// The actions that need a heartbeat: a third of their timeout has passed, so that two heartbeats in a row may fail,
    /// or they would time out within `gap`.
    pub fn due(&self, observed: &Observed, now: Timestamp, gap: SignedDuration) -> Vec<Action> {
        self.add_listed(observed);
        let is_due = |tracked: &&TrackedHook| {
            let timeout = timeout(observed, &tracked.action);
            let runs_low = now >= tracked.refreshed + timeout / 3 || now + gap >= tracked.refreshed + timeout;
            tracked.pending && runs_low && is_still_ours(observed, &tracked.action.group)
        };
        self.hooks.borrow().values().filter(is_due).map(|tracked| tracked.action.clone()).collect()
    }

    /// Notes Auto Scaling's answer to a heartbeat that was sent at `sent`.
    pub fn note_heartbeat(&self, action: &Action, sent: Timestamp, found: Pending) {
        if let Some(tracked) = self.hooks.borrow_mut().get_mut(&key(action)).filter(|tracked| tracked.action == *action)
        {
            (tracked.refreshed, tracked.pending) = (sent, tracked.pending && found == Pending::Yes);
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
                        !tracked.pending && *listed >= tracked.refreshed + spec.heartbeat_timeout / 3
                    }) {
                        hooks.insert(
                            key(&action),
                            TrackedHook { action, refreshed: Timestamp::UNIX_EPOCH, pending: true },
                        );
                    }
                }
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

/// A group was Muster's to manage when its hook was tracked. It counts as such until a listing omits the group, or
/// shows it in observe mode.
fn is_still_ours(observed: &Observed, group: &GroupName) -> bool {
    observed.groups.value().is_none_or(|groups| groups.get(group).is_some_and(|group| group.mode != Mode::Observe))
}
