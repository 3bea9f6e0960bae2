//! Which AWS Health events announce that instances will go down, and when.

use jiff::{Timestamp, fmt::rfc2822};
use serde_json::Value;

use crate::fields::Fields;

/// Parts of an `eventTypeCode`. AWS publishes no closed list of them.
const DISRUPTIONS: [&str; 5] = ["MAINTENANCE", "RETIRE", "STOP", "REBOOT", "TERMINAT"];

pub(crate) fn announces_disruption(detail: Fields) -> bool {
    let text = |field| detail.get(field).and_then(Value::as_str).unwrap_or_default();
    (text("service"), text("eventTypeCategory")) == ("EC2", "scheduledChange")
        && DISRUPTIONS.iter().any(|word| text("eventTypeCode").contains(word))
        && !text("statusCode").eq_ignore_ascii_case("closed")
}

pub(crate) fn start(detail: Fields) -> Option<Timestamp> {
    let text = detail.get("startTime")?.as_str()?;
    // The weekday is dropped, since AWS's own samples get it wrong.
    let date = text.split_once(',').map_or(text, |(_, date)| date.trim());
    text.parse().or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(date)).ok()
}
