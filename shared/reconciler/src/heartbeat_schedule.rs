//! Which hooks get the next heartbeats, and how fast.
//!
//! A few hooks each get one after a third of their timeout, so that two in a row may fail. For many hooks that would use
//! up the account's rate limit. They get theirs at the slowest even pace that still reaches each with 30% of its
//! timeout left.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{
    Action,
    timing::{HEARTBEAT_RATE, HEARTBEAT_TICK, MIN_HEARTBEAT_TIMEOUT, longest_heartbeat_interval},
};

/// The share of the pace that heartbeats may take, unless a hook would otherwise time out.
const SHARE_OF_PACE: f64 = 0.8;

/// A hook that may be sent a heartbeat now.
pub struct OpenHook<'a> {
    pub action: &'a Action,
    /// The latest time at which its timeout is known to have restarted.
    pub refreshed: Timestamp,
    /// Its heartbeat timeout, once that has been read.
    pub known_timeout: Option<SignedDuration>,
}

impl OpenHook<'_> {
    /// Its heartbeat timeout. Until that has been read, it is taken to be the shortest there is.
    pub fn timeout(&self) -> SignedDuration {
        self.known_timeout.unwrap_or(MIN_HEARTBEAT_TIMEOUT)
    }

    /// The earliest time at which it can time out.
    pub fn expiry(&self) -> Timestamp {
        self.refreshed + self.timeout()
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        now >= heartbeat_due(self.refreshed, self.timeout())
    }

    /// If it is still open, it began or had a heartbeat at a time that this invocation does not know.
    fn is_undated(&self, now: Timestamp) -> bool {
        self.expiry() <= now
    }
}

/// When a hook whose timeout restarted at `refreshed` should have its next heartbeat, if there are calls to spare.
pub fn heartbeat_due(refreshed: Timestamp, timeout: SignedDuration) -> Timestamp {
    refreshed + timeout / 3
}

pub struct Schedule {
    /// Heartbeats a second.
    pub rate: f64,
    /// The hooks to send them to, in order.
    pub next: Vec<Action>,
}

/// Puts the most urgent first. An undated hook may time out at any moment, but more likely has time. So it goes ahead of
/// all but those that are known to be in the last eighth of theirs.
pub fn sort_by_urgency(hooks: &mut [OpenHook<'_>], now: Timestamp) {
    hooks.sort_by_cached_key(|hook| if hook.is_undated(now) { now + hook.timeout() / 8 } else { hook.expiry() });
}

/// `pace` is how many calls a second Auto Scaling is thought to accept. At most `limit` hooks are named.
pub fn schedule(mut hooks: Vec<OpenHook<'_>>, now: Timestamp, pace: f64, limit: usize) -> Schedule {
    sort_by_urgency(&mut hooks, now);
    let (on_time, pressing) = rate_to_be_on_time(&hooks, now);
    let least = rate_to_prevent_timeouts(&hooks, now);
    if on_time > HEARTBEAT_RATE {
        // To spread them evenly, some go before they are due: those that have waited longest.
        hooks.truncate(pressing);
        hooks.sort_by_cached_key(|hook| (!hook.is_due(now)).then_some(hook.refreshed));
    } else {
        hooks.retain(|hook| hook.is_due(now));
    }
    Schedule {
        rate: on_time.max(HEARTBEAT_RATE).min(pace * SHARE_OF_PACE).max(least),
        next: hooks.iter().take(limit).map(|hook| hook.action.clone()).collect(),
    }
}

/// The pace that reaches each hook within its longest interval, and how many of the first hooks set that pace.
fn rate_to_be_on_time(hooks: &[OpenHook<'_>], now: Timestamp) -> (f64, usize) {
    least_rate(hooks.iter().map(|hook| {
        // A delay, such as a change of holder, is made up for over this long, and not in a burst.
        let catch_up = hook.timeout() / 10;
        let planned = hook.refreshed + longest_heartbeat_interval(hook.timeout());
        if hook.is_undated(now) { HEARTBEAT_TICK } else { planned.duration_since(now).max(catch_up) }
    }))
}

/// The pace that is kept up however hard it is throttled, since hooks would otherwise time out. A timeout that is only a
/// guess is no reason to crowd out the account's other calls, among them the one that would read it.
fn rate_to_prevent_timeouts(hooks: &[OpenHook<'_>], now: Timestamp) -> f64 {
    let known = || hooks.iter().filter(|hook| hook.known_timeout.is_some());
    let (for_dated, _) = least_rate(known().filter(|hook| !hook.is_undated(now)).map(|hook| {
        let time_for_a_retry = hook.timeout() / 16;
        (hook.expiry() - time_for_a_retry).duration_since(now).max(HEARTBEAT_TICK)
    }));
    // Undated hooks get the pace that all the hooks would need in the long run.
    let steady = known().map(|hook| longest_heartbeat_interval(hook.timeout()).as_secs_f64().recip()).sum();
    if known().any(|hook| hook.is_undated(now)) { for_dated.max(steady) } else { for_dated }
}

/// The slowest even pace that reaches each hook within its time, in this order, and how many hooks it takes to need that.
fn least_rate(times: impl Iterator<Item = SignedDuration>) -> (f64, usize) {
    let rates = times.zip(1..).map(|(time, count)| (count as f64 / time.as_secs_f64(), count));
    rates.max_by(|(a, _), (b, _)| a.total_cmp(b)).unwrap_or_default()
}
