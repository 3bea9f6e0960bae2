//! Judges the promises. Each call is judged as it arrives, by what is true then.

mod choices;
mod hooks;
mod nodes;
mod progress;
mod quorum;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::{SignedDuration, Timestamp};

use muster_planner::InstanceId;

use crate::{
    secs,
    time::{LONG_AGO, START},
    world::{Owner, World, trace},
};

/// Only a frozen invocation's call is longer on its way than this, and it may land on any later state of things.
pub(crate) const STRAY: SignedDuration = secs(20);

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
    /// Whether a commit has stopped half way, which may count a failed launch twice.
    pub saw_torn_commit: bool,
    /// The instances whose Spot warning was lost or late.
    pub warnings_astray: BTreeSet<InstanceId>,
    /// When an operator last paused or resumed Muster.
    pub last_pause: Timestamp,
    /// The instances that an operator has given more time.
    pub extended: BTreeSet<usize>,
    /// When Muster last opened each instance's node.
    reopened: BTreeMap<usize, Timestamp>,
    first: Option<Violation>,
    last_halt: Option<Timestamp>,
    /// The instances whose node Muster has had every chance to know.
    knowable: BTreeSet<usize>,
    /// Those whose agent it has, even by host name alone.
    long_served: BTreeSet<usize>,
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

    /// Promise 5. Says whether the call is to be judged further.
    fn judge_touch(&mut self, place: usize, how: &str) -> bool {
        let is_ours = self.group_of(place).owner == Owner::Muster;
        if self.judge.is_watching && !is_ours {
            self.convict(5, place, format_args!("is not Muster's to change, but {how}"));
        }
        self.judge.is_watching && is_ours
    }

    /// Since when nothing has been down, slow, stale or halted.
    pub(crate) fn calm_since(&self) -> Timestamp {
        self.weather.last(self.now, |_| true).max(self.judge.last_halt()).max(START)
    }

    /// How far two invocations may differ on the time.
    fn disagreement(&self) -> SignedDuration {
        self.weather.skew * 2
    }
}
