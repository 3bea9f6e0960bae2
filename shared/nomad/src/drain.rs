//! Drains as Nomad takes and shows them.
//!
//! Nomad is given a duration, and counts it from its own clock. So the deadline that we meant travels in the drain's
//! `Meta`. An operator who updates the drain may leave that `Meta` in place, so it also holds the duration that we
//! sent, to the nanosecond: the mark counts only while the drain still has that duration.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_planner::{Drain, Scope};
use serde::Deserialize;
use serde_json::{Value, json};

const DEADLINE_KEY: &str = "muster_deadline";
const DURATION_KEY: &str = "muster_duration_ns";
/// The only `Meta` of the drain that `drain_on_shutdown` begins.
const SHUTDOWN_META: (&str, &str) = ("message", "shutting down");

const NO_DEADLINE: i64 = 0;
/// A negative duration is documented to force a drain. But Nomad files it under the zero time, which it also takes
/// for "none yet", and so can overlook it for as long as another node has a deadline.
const AT_ONCE: i64 = 1;

/// The body of a request for `drain`, sent at `now`.
pub(crate) fn order(drain: Drain, now: Timestamp) -> Value {
    let duration = match drain.deadline.duration_since(now).as_nanos() {
        ..=0 => AT_ONCE,
        // What does not fit is centuries away, as `Timestamp::MAX` is.
        remaining => i64::try_from(remaining).unwrap_or(NO_DEADLINE),
    };
    json!({
        "DrainSpec": { "Deadline": duration, "IgnoreSystemJobs": drain.scope == Scope::Work },
        "Meta": {
            "message": "Muster: the instance is leaving",
            DEADLINE_KEY: drain.deadline.to_string(),
            DURATION_KEY: duration.to_string(),
        },
    })
}

/// A drain under way.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Strategy {
    #[serde(rename = "Deadline")]
    duration: i64,
    ignore_system_jobs: bool,
    /// Null unless the duration is positive.
    force_deadline: Option<Timestamp>,
    #[serde(default, deserialize_with = "crate::or_empty")]
    started_at: Timestamp,
}

/// The latest drain, which may be over.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct LastDrain {
    #[serde(default, deserialize_with = "crate::or_empty")]
    meta: BTreeMap<String, String>,
    started_at: Option<Timestamp>,
    #[serde(default)]
    status: String,
    /// Who last began, changed or cancelled it.
    #[serde(rename = "AccessorID", default)]
    author: String,
}

impl LastDrain {
    /// Whether the node's agent began it as it shut down.
    pub fn is_by_own_agent(&self) -> bool {
        let has_its_meta = self.meta.iter().map(|(key, value)| (key.as_str(), value.as_str())).eq([SHUTDOWN_META]);
        // An operator can give the same message, and only a token gives that away. A cancellation hides who began it.
        let is_by_token = self.author.strip_prefix("token:").is_some_and(|accessor| accessor != "acls-disabled");
        has_its_meta && (!is_by_token || self.status == "canceled")
    }

    /// When it began, unless it is ours or the agent's. That an operator has changed one of ours shows only while it is `under_way`.
    pub fn foreign_start(&self, under_way: Option<&Strategy>) -> Option<Timestamp> {
        let is_ours = match under_way {
            Some(strategy) => strategy.our_deadline(self).is_some(),
            None => self.meta.contains_key(DEADLINE_KEY),
        };
        self.started_at.filter(|_| !is_ours && !self.is_by_own_agent())
    }
}

impl Strategy {
    pub fn drain(&self, last: &LastDrain) -> Drain {
        let deadline = self.our_deadline(last).unwrap_or(match self.duration {
            ..NO_DEADLINE => self.started_at,
            NO_DEADLINE => Timestamp::MAX,
            _ => self.force_deadline.unwrap_or(Timestamp::MAX),
        });
        Drain { deadline, scope: if self.ignore_system_jobs { Scope::Work } else { Scope::Everything } }
    }

    fn our_deadline(&self, last: &LastDrain) -> Option<Timestamp> {
        last.meta.get(DURATION_KEY).filter(|sent| sent.parse() == Ok(self.duration))?;
        last.meta.get(DEADLINE_KEY)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_duration_is_never_negative_and_only_an_endless_one_is_zero() {
        let now = Timestamp::constant(1_800_000_000, 0);
        let after = |nanos| now + SignedDuration::from_nanos(nanos);
        for (deadline, sent) in [(Timestamp::MIN, 1), (now, 1), (after(7), 7), (Timestamp::MAX, 0)] {
            assert_eq!(order(Drain { deadline, scope: Scope::Work }, now)["DrainSpec"]["Deadline"], sent);
        }
    }

    #[test]
    fn a_drain_without_our_mark_ends_when_nomad_says() {
        let (started, forced) = (Timestamp::constant(1_800_000_000, 0), Timestamp::constant(1_800_000_060, 0));
        for (duration, force_deadline, expected) in
            [(-1, None, started), (0, None, Timestamp::MAX), (60, Some(forced), forced)]
        {
            let strategy = Strategy { duration, ignore_system_jobs: false, force_deadline, started_at: started };
            assert_eq!(strategy.drain(&LastDrain::default()).deadline, expected);
        }
    }
}
