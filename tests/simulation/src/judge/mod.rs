//! Judges the promises. Each call is judged as it arrives, by what is true then.

mod choices;
mod coverage;
mod hooks;
mod nodes;
mod progress;
mod quorum;
mod spot;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::{SignedDuration, Timestamp};

use muster_planner::{InstanceId, Service};

pub use self::coverage::{Coverage, Excuse};
use crate::{
    Trouble, mins, secs,
    time::{LONG_AGO, START},
    world::{Owner, World, trace},
};

/// Only a frozen invocation's call is longer on its way than this, and it may land on any later state of things.
const STRAY: SignedDuration = secs(20);

/// A broken promise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// Its number in `docs/architecture.md`.
    pub promise: u8,
    /// What happened.
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "promise {} is broken: {}", self.promise, self.what)
    }
}

impl std::error::Error for Violation {}

#[derive(Default)]
pub(crate) struct Judge {
    /// Whether the call being served is Muster's.
    pub is_watching: bool,
    /// How much has been checked.
    pub coverage: Coverage,
    /// The instances whose Spot warning was lost or late.
    pub warnings_astray: BTreeSet<InstanceId>,
    /// Those whose warning reached an invocation that then halted, or had a call fail.
    pub warnings_hindered: BTreeSet<InstanceId>,
    /// When each notice was first stored, by its key.
    pub stored: BTreeMap<String, Timestamp>,
    /// When a call to each service last failed.
    pub last_failure: BTreeMap<Service, Timestamp>,
    /// How often a call to cordon each instance's node has failed since one succeeded.
    pub failed_cordons: BTreeMap<usize, u32>,
    /// When Muster last sent a call that opens each instance's node or ends its agent's maintenance.
    pub last_opening: BTreeMap<usize, Timestamp>,
    /// When each group was last suspended.
    last_suspension: BTreeMap<usize, Timestamp>,
    /// Since when Muster must know of each return, by its instance and its time.
    known_returns: BTreeMap<(usize, Timestamp), Timestamp>,
    /// The instances that an operator has given more time, and until when.
    pub extended: BTreeMap<usize, Timestamp>,
    /// When Muster last opened each instance's node.
    reopened: BTreeMap<usize, Timestamp>,
    /// When each pending hook could first be put on record, by its instance and its start.
    recordable: BTreeMap<(usize, Timestamp), Timestamp>,
    first: Option<Violation>,
    last_halt: Option<Timestamp>,
    /// The instances whose node Muster has had every chance to know.
    pub knowable: BTreeSet<usize>,
    /// Those whose node and agent it has, even by host name alone, and since when.
    long_served: BTreeMap<usize, Timestamp>,
    /// The voters that Muster has let go.
    released_voters: BTreeSet<(usize, Option<Timestamp>)>,
    /// The hooks that could have had a heartbeat, each by its instance and the time of its last.
    refreshable: BTreeSet<(usize, Timestamp)>,
}

impl Judge {
    pub fn verdict(&self) -> Result<(), Violation> {
        self.first.clone().map_or(Ok(()), Err)
    }

    /// An invocation has crashed, or is frozen until then.
    pub fn note_halt(&mut self, until: Timestamp) {
        self.last_halt = self.last_halt.max(Some(until));
    }

    /// The instance's node and agent are new ones.
    pub fn forget(&mut self, place: usize) {
        self.knowable.remove(&place);
        self.long_served.remove(&place);
    }

    fn last_halt(&self) -> Timestamp {
        self.last_halt.unwrap_or(LONG_AGO)
    }
}

impl World {
    fn convict(&mut self, promise: u8, place: usize, what: impl fmt::Display) {
        let violation = Violation { promise, what: format!("{} {what}", self.instances[place].id) };
        trace!(self, "{violation}");
        self.judge.first.get_or_insert(violation);
    }

    /// Counts one check of a promise, and convicts if it is `broken` and none of the `excuses` holds.
    fn check(&mut self, promise: u8, place: usize, broken: Option<impl fmt::Display>, excuses: &[(Excuse, bool)]) {
        let excuse = excuses.iter().find(|(_, holds)| *holds).map(|(excuse, _)| *excuse);
        self.judge.coverage.count(promise, excuse, broken.is_some());
        match (broken, excuse) {
            (Some(what), None) => self.convict(promise, place, what),
            (Some(what), Some(excuse)) => trace!(self, "excused, as {excuse}: {} {what}", self.instances[place].id),
            (None, _) => {}
        }
    }

    /// Promise 5. Says whether the call is to be judged further.
    fn judge_touch(&mut self, place: usize, how: &str) -> bool {
        let is_ours = self.group_of(place).owner == Owner::Muster;
        if self.judge.is_watching && !is_ours {
            self.convict(5, place, format_args!("is not Muster's to change, but {how}"));
        }
        self.judge.is_watching && is_ours
    }

    /// Since when nothing has been down, slow, stale or halted, and Muster has not been suspended for the instance.
    fn calm_since(&self, place: usize) -> Timestamp {
        self.weather.last(self.now, |_| true).max(self.judge.last_halt()).max(self.last_suspension(place)).max(START)
    }

    /// The last moment at which Muster was paused, or the instance's group had a mistyped role or a damaged item.
    fn last_suspension(&self, place: usize) -> Timestamp {
        self.judge.last_suspension.get(&self.instances[place].group).copied().unwrap_or(LONG_AGO)
    }

    pub(crate) fn note_suspensions(&mut self) {
        let records = &self.table.records;
        let damaged = records.unreadable.keys().filter_map(|id| self.find(id)).map(|place| self.instances[place].group);
        let damaged = BTreeSet::from_iter(damaged);
        for (index, group) in self.groups.iter().enumerate() {
            let is_damaged = damaged.contains(&index) || records.unreadable_breakers.contains_key(&group.name);
            // A holder reads the records once, so a mended one shows only to the next scheduled pass.
            let is_unread = self.weather.has(Trouble::NoSchedule, self.now)
                && self.judge.last_suspension.get(&index).is_some_and(|at| *at + mins(1) >= self.now);
            if self.table.paused.is_some() || group.has_bad_role || is_damaged || is_unread {
                // It may last until the next look, a second from now.
                self.judge.last_suspension.insert(index, self.now + secs(1));
            }
        }
    }

    /// The last moment, up to `time`, at which one of the services was down, throttled, stale or filtered.
    fn last_trouble(&self, services: &[Service], time: Timestamp) -> Timestamp {
        self.weather.last(time, |trouble| match trouble {
            Trouble::Down(one) | Trouble::Throttled(one) | Trouble::Stale(one) | Trouble::Filtered(one) => {
                services.contains(&one)
            }
            Trouble::NoSchedule => false,
        })
    }

    /// The same up to now, counting single calls that failed.
    fn last_failure(&self, services: &[Service]) -> Timestamp {
        let failures = services.iter().filter_map(|service| self.judge.last_failure.get(service));
        failures.copied().fold(self.last_trouble(services, self.now), Ord::max)
    }

    /// Whether a call was so long on its way that the world may have changed in any way meanwhile.
    fn is_late(&self, sent: Timestamp) -> (Excuse, bool) {
        (Excuse::LateCall, self.now > sent + STRAY)
    }

    /// How far two invocations may differ on the time.
    fn disagreement(&self) -> SignedDuration {
        self.weather.skew * 2
    }
}
