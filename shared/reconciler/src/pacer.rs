//! The one client through which an invocation calls Auto Scaling, and the pace of its calls.
//!
//! Auto Scaling's rate limit is unpublished, and shared with everything else in the account. So the pace is learnt: it
//! falls with each throttled call, and rises slowly with each accepted one.
//!
//! No call is queued here. A release that waited in a queue would go out on facts that are no longer true. A caller that
//! gets no turn is told when to ask again, and decides afresh then.

use std::cell::{RefCell, RefMut};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use muster_planner::{Action, Fault, FaultKind, Group, GroupName, HookSpec, InstanceId, Rollout, ScalingMode, Verdict};

use crate::ports::{Clock, Pending, Resizing, Result, Scaling};

/// Calls a second at first. A small cluster never waits at this pace, and a low limit refuses few calls before it is found.
const FIRST_RATE: f64 = 10.0;
/// If even this is throttled, others have used up the limit, and going slower would only leave Muster's work undone.
const LEAST_RATE: f64 = 1.0;
/// What a throttled call leaves of the pace.
const SLOWDOWN: f64 = 0.75;
/// What an accepted call adds. It takes 29 to make up for one slowdown, so at the limit one call in 30 is throttled.
const SPEEDUP: f64 = 1.01;
/// Past [`FIRST_RATE`], the pace is at most this many times what has lately been accepted.
const MOST_UNTRIED: f64 = 3.0;
/// How many seconds "lately" is.
const RECENT_SECONDS: f64 = 3.0;
/// Each [`Lane`] gets one call in this many, however many the heartbeats and the other lane want.
const LEAST_SHARE: f64 = 8.0;

/// The calls that wait for a turn. Heartbeats do not: they have a schedule of their own, and the lanes get what is left.
#[derive(Clone, Copy)]
pub enum Lane {
    Reads,
    Effects,
}

pub struct Pacer<'a> {
    scaling: &'a dyn Scaling,
    clock: &'a dyn Clock,
    bucket: RefCell<Bucket>,
}

/// A token bucket that holds one second's calls.
struct Bucket {
    rate: f64,
    tokens: f64,
    /// A moving average of the calls accepted each second.
    accepted: f64,
    updated: Timestamp,
    slowed: Option<Timestamp>,
    last_turns: [Timestamp; 2],
}

impl<'a> Pacer<'a> {
    pub fn new(scaling: &'a dyn Scaling, clock: &'a dyn Clock) -> Self {
        let bucket = Bucket {
            rate: FIRST_RATE,
            tokens: FIRST_RATE,
            accepted: 0.0,
            updated: clock.now(),
            slowed: None,
            last_turns: [Timestamp::UNIX_EPOCH; 2],
        };
        Self { scaling, clock, bucket: RefCell::new(bucket) }
    }

    /// How many calls a second Auto Scaling is thought to accept.
    pub fn rate(&self) -> f64 {
        self.bucket.borrow().rate
    }

    /// Takes a turn for one call, or returns when to ask again.
    pub fn take_turn(&self, lane: Lane) -> std::result::Result<(), Timestamp> {
        let mut bucket = self.refilled();
        let now = bucket.updated;
        let refilled = now + seconds((1.0 - bucket.tokens) / bucket.rate);
        let turn = refilled.min(bucket.last_turns[lane as usize] + seconds(LEAST_SHARE / bucket.rate));
        if turn > now {
            return Err(turn);
        }
        bucket.last_turns[lane as usize] = now;
        bucket.spend();
        Ok(())
    }

    /// Counts a call that does not wait for a turn.
    pub fn go_ahead(&self) {
        self.refilled().spend();
    }

    /// Calls the part that changes sizes. Without that part the answer is `false`, or none.
    pub async fn resize<T: Default>(&self, call: impl AsyncFnOnce(&dyn Resizing) -> Result<T>) -> Result<T> {
        let Some(part) = self.scaling.resizing() else { return Ok(T::default()) };
        self.learn_from(call(part)).await
    }

    /// Raises a group's desired capacity. The listing that a plan is made from may be seconds old, so the group is read
    /// once more, and a capacity that someone has raised further meanwhile is not lowered.
    pub async fn raise(&self, name: &GroupName, to: usize) -> Result<bool> {
        let read = self.group(name).await.map_err(|fault| Fault { kind: unsent(fault.kind), ..fault })?;
        match read.filter(|group| group.scaling() == ScalingMode::On) {
            None => Ok(false),
            Some(group) if group.size() >= to => Ok(true),
            Some(_) => {
                self.go_ahead();
                self.resize(async |part| part.set_desired_capacity(name, to).await).await
            }
        }
    }

    fn refilled(&self) -> RefMut<'_, Bucket> {
        let (mut bucket, now) = (self.bucket.borrow_mut(), self.clock.now());
        let passed = now.duration_since(bucket.updated).as_secs_f64().max(0.0);
        bucket.tokens = (bucket.tokens + passed * bucket.rate).min(bucket.rate);
        bucket.accepted *= (-passed / RECENT_SECONDS).exp();
        bucket.updated = now;
        bucket
    }

    async fn learn_from<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let sent = self.clock.now();
        let result = call.await;
        match &result {
            Ok(_) => self.refilled().speed_up(),
            Err(fault) if fault.kind == FaultKind::Throttled => self.refilled().slow_down(sent),
            Err(_) => {}
        }
        result
    }
}

impl Bucket {
    fn spend(&mut self) {
        self.tokens = (self.tokens - 1.0).max(-self.rate);
    }

    fn speed_up(&mut self) {
        self.accepted += 1.0 / RECENT_SECONDS;
        let most = (self.accepted * MOST_UNTRIED).max(FIRST_RATE);
        self.rate = if self.slowed.is_some() { most.min(self.rate * SPEEDUP) } else { most };
    }

    fn slow_down(&mut self, sent: Timestamp) {
        // Calls that were already on their way say nothing about the new pace.
        if self.slowed.is_none_or(|slowed| sent >= slowed) {
            self.rate = (self.rate.min(self.accepted) * SLOWDOWN).max(LEAST_RATE);
            self.tokens = self.tokens.min(0.0);
            self.slowed = Some(self.updated);
        }
    }
}

/// The kind of a fault that kept a change from being sent. `Unavailable` would say that it may yet be applied.
fn unsent(kind: FaultKind) -> FaultKind {
    if kind == FaultKind::Unavailable { FaultKind::Throttled } else { kind }
}

/// Rounded up to a millisecond, so that whoever sleeps for this long finds the token there.
pub fn seconds(seconds: f64) -> SignedDuration {
    SignedDuration::from_millis((seconds.max(0.0) * 1000.0).ceil() as i64)
}

#[async_trait(?Send)]
impl Scaling for Pacer<'_> {
    async fn groups(&self) -> Result<Vec<Group>> {
        let sent = self.clock.now();
        let groups = self.learn_from(self.scaling.groups()).await?;
        // Each warm pool has taken a call of its own, which fails without failing the listing.
        for group in &groups {
            match &group.incomplete {
                Some(fault) if fault.kind == FaultKind::Throttled => self.refilled().slow_down(sent),
                _ if group.instances.values().any(|state| state.is_warm()) => self.go_ahead(),
                _ => {}
            }
        }
        Ok(groups)
    }

    async fn group(&self, name: &GroupName) -> Result<Option<Group>> {
        self.learn_from(self.scaling.group(name)).await
    }

    async fn hooks(&self, group: &GroupName) -> Result<Vec<HookSpec>> {
        self.learn_from(self.scaling.hooks(group)).await
    }

    async fn heartbeat(&self, action: &Action) -> Result<Pending> {
        self.learn_from(self.scaling.heartbeat(action)).await
    }

    async fn answer(&self, action: &Action, verdict: Verdict) -> Result<Pending> {
        self.learn_from(self.scaling.answer(action, verdict)).await
    }

    async fn refresh(&self, group: &Group) -> Result<Option<Rollout>> {
        self.learn_from(self.scaling.refresh(group)).await
    }

    async fn replace(&self, instance: &InstanceId) -> Result<bool> {
        self.learn_from(self.scaling.replace(instance)).await
    }
}
