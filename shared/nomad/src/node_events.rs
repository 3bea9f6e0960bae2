//! What a node's last ten events show: when it registered, when it came back after missing its heartbeats, and how it
//! was cordoned.

use jiff::Timestamp;
use serde::Deserialize;

const REGISTERED: &str = "Node registered";
const MISSED: &str = "Node heartbeat missed";
const RETURNED: [&str; 2] = ["Node reregistered by heartbeat", "Node re-registered"];
const CORDONED: &str = "Node marked as ineligible for scheduling";
const UNCORDONED: &str = "Node marked as eligible for scheduling";
const DRAIN_BEGAN: &str = "Node drain strategy set";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Event {
    message: String,
    timestamp: Timestamp,
}

pub(crate) fn registration(events: &[Event]) -> Option<Timestamp> {
    events.iter().find(|event| event.message == REGISTERED).map(|event| event.timestamp)
}

/// Whether the last event about the node's eligibility, apart from its latest drain, is a cordon. A drain's own cordon
/// leaves no event.
///
/// `nomad node drain -disable` uncordons with no event either. So what lies before an earlier drain says nothing.
pub(crate) fn has_explicit_cordon(events: &[Event]) -> bool {
    let messages = events.iter().rev().map(|event| event.message.as_str());
    let mut changes = messages.filter(|message| [CORDONED, UNCORDONED, DRAIN_BEGAN].contains(message)).peekable();
    changes.next_if_eq(&DRAIN_BEGAN);
    changes.next() == Some(CORDONED)
}

#[derive(Clone, Copy)]
pub(crate) struct Reconnection {
    /// When the node came back, or the latest that it can have.
    pub at: Timestamp,
    /// The event that shows it.
    event: Timestamp,
}

impl Reconnection {
    /// The node's latest. `heard_by` is its `StatusUpdatedAt`, unless it is silent now.
    ///
    /// Nomad records a return from `down`, but none from `disconnected`. That one is dated by `heard_by`, which each
    /// cordon and drain moves on too, so the date that was `known` before is the better one.
    pub fn find(events: &[Event], heard_by: Option<Timestamp>, known: Option<Self>) -> Option<Self> {
        events.iter().rev().find_map(|event| {
            let at = match event.message.as_str() {
                MISSED => heard_by?.max(event.timestamp),
                message if RETURNED.contains(&message) => event.timestamp,
                _ => return None,
            };
            known.filter(|known| known.event == event.timestamp).or(Some(Self { at, event: event.timestamp }))
        })
    }
}
