//! Which AWS Health events announce that instances will go down, and when.

use jiff::{Timestamp, fmt::rfc2822};
use muster_planner::{HealthEvent, InstanceId};
use serde_json::Value;

use crate::fields::{self, Fields};

/// Parts of an `eventTypeCode`. AWS publishes no closed list of them.
const DISRUPTIONS: [&str; 5] = ["MAINTENANCE", "RETIRE", "STOP", "REBOOT", "TERMINAT"];

pub(crate) fn is_about_disruption(detail: Fields) -> bool {
    let text = |field| detail.get(field).and_then(Value::as_str).unwrap_or_default();
    (text("service"), text("eventTypeCategory")) == ("EC2", "scheduledChange")
        && DISRUPTIONS.iter().any(|word| text("eventTypeCode").contains(word))
}

/// Whether the maintenance is off, or over, for this instance: the whole event is closed, or its own entry is resolved.
pub(crate) fn is_over_for(detail: Fields, instance: &InstanceId) -> bool {
    let says =
        |value: Option<&Value>, word| value.and_then(Value::as_str).is_some_and(|text| text.eq_ignore_ascii_case(word));
    let entities = detail.get("affectedEntities").and_then(Value::as_array).into_iter().flatten();
    let mut own =
        entities.filter(|entity| entity.get("entityValue").and_then(fields::instance).as_ref() == Some(instance));
    says(detail.get("statusCode"), "closed") || own.any(|entity| says(entity.get("status"), "resolved"))
}

pub(crate) fn event(detail: Fields) -> Option<HealthEvent> {
    detail.get("eventArn")?.as_str().map(HealthEvent::new)
}

pub(crate) fn start(detail: Fields) -> Option<Timestamp> {
    let text = detail.get("startTime")?.as_str()?;
    // The weekday is dropped, since AWS's own samples get it wrong.
    let date = text.split_once(',').map_or(text, |(_, date)| date.trim());
    text.parse().or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(date)).ok()
}
