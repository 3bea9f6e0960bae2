//! The faults, and when they strike.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use muster_planner::Service;

use crate::{dice::Dice, time::LONG_AGO};

/// A fault that lasts a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// The function cannot reach the service, which itself runs on.
    Down(Service),
    /// Half of all calls are refused.
    Throttled(Service),
    /// Reads are up to 20 s old, and EC2's leave instances out.
    Stale(Service),
    /// The token cannot see everything.
    Filtered(Service),
    /// The schedule does not fire.
    NoSchedule,
}

/// How likely each passing fault is, for one event or one call.
#[derive(Debug, Clone, Copy, Default)]
pub struct Odds {
    /// An event never arrives.
    pub event_lost: f64,
    /// It arrives twice.
    pub event_repeated: f64,
    /// It arrives minutes late, and so out of order.
    pub event_late: f64,
    /// A call fails. A write may be applied all the same, at once or later.
    pub call_fails: f64,
    /// The invocation dies at a call.
    pub crash: f64,
    /// It freezes there.
    pub freeze: f64,
}

/// All that goes wrong. The default is nothing.
#[derive(Debug, Clone, Default)]
pub struct Weather {
    /// The lasting faults.
    pub spells: Vec<(Trouble, Range<Timestamp>)>,
    /// The passing faults.
    pub odds: Odds,
    /// How far an invocation's clock may be off, either way.
    pub skew: SignedDuration,
    /// The next call whose line in the trace starts with this text fails, and arrives so much later all the same.
    pub late_call: Option<(&'static str, SignedDuration)>,
}

impl Weather {
    /// Whether this trouble is upon us.
    pub fn has(&self, trouble: Trouble, now: Timestamp) -> bool {
        self.spells.iter().any(|(own, span)| *own == trouble && span.contains(&now))
    }

    /// The last moment, up to `now`, of any trouble that `matters`.
    pub(crate) fn last(&self, now: Timestamp, matters: impl Fn(Trouble) -> bool) -> Timestamp {
        let begun = self.spells.iter().filter(|(trouble, span)| span.start <= now && matters(*trouble));
        begun.map(|(_, span)| span.end.min(now)).max().unwrap_or(LONG_AGO)
    }

    /// The moment that a read of the service shows.
    pub(crate) fn as_of(&self, service: Service, now: Timestamp, dice: &mut Dice) -> Timestamp {
        if self.has(Trouble::Stale(service), now) { now - dice.secs(0..=20) } else { now }
    }
}
