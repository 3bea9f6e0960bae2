//! Tells payloads apart, and takes events out of their SQS and SNS envelopes.

use muster_reconciler::Event;
use serde_json::{Map, Value};

use crate::{
    Delivery, NotAnEvent, QueueMessage, Result,
    fields::{Fields, as_object},
    meaning,
};

/// SNS inside SQS makes two. The rest is room for a relay between topics.
const MAX_ENVELOPES: usize = 4;

/// What an object is, or was meant to be: any one telling field decides, so that a broken event is reported as such.
enum Shape {
    CloudFormation,
    BatchResponse,
    EventBridge,
    AutoScaling,
    Batch,
    Notification,
    Other,
}

impl Shape {
    fn of(object: &Map<String, Value>) -> Self {
        let has = |fields: &[&str]| fields.iter().any(|field| object.contains_key(*field));
        let says = |field: &str, start: &str| {
            object.get(field).and_then(Value::as_str).is_some_and(|text| text.starts_with(start))
        };
        // Whole ones come first, so that a field added to one cannot make it look like another.
        if has(&["detail-type"]) {
            Self::EventBridge
        } else if has(&["LifecycleTransition"]) || says("Event", "autoscaling:") {
            Self::AutoScaling
        } else if has(&["Records"]) {
            Self::Batch
        } else if has(&["TopicArn"]) {
            Self::Notification
        } else if has(&["ResponseURL", "RequestType", "StackId"]) {
            Self::CloudFormation
        } else if has(&["batchItemFailures"]) {
            Self::BatchResponse
        } else if has(&["detail"]) || says("source", "aws.") {
            Self::EventBridge
        } else if has(&["LifecycleHookName", "LifecycleActionToken", "AutoScalingGroupName", "EC2InstanceId"]) {
            Self::AutoScaling
        } else if has(&["eventSource", "EventSource", "messageId", "Sns"]) {
            Self::Batch
        } else if has(&["Message"]) || says("Type", "Notification") {
            Self::Notification
        } else {
            Self::Other
        }
    }
}

pub(crate) fn open(payload: &Value) -> Result<Delivery> {
    // A schedule with an input of its own sends that alone.
    let tick = || Ok(Delivery::Direct(vec![Event::Tick]));
    if payload.is_null() {
        return tick();
    }
    let object = as_object(payload)?;
    match Shape::of(object) {
        Shape::Other => tick(),
        Shape::Batch => batch(object),
        _ => Ok(Delivery::Direct(vec![event(object, 0)?])),
    }
}

fn batch(object: &Map<String, Value>) -> Result<Delivery> {
    let records = Fields::new("batch", object).read("Records", "an array", Value::as_array)?;
    let any_from = |field: &str, source: &str| records.iter().any(|record| record[field] == source);
    if any_from("eventSource", "aws:sqs") {
        records.iter().map(sqs_record).collect::<Result<_>>().map(Delivery::Queue)
    } else if any_from("EventSource", "aws:sns") {
        records.iter().map(sns_record).collect::<Result<_>>().map(Delivery::Direct)
    } else {
        Err(NotAnEvent::UnknownRecords)
    }
}

/// Fails only if the record has no id, without which it cannot be failed alone.
fn sqs_record(record: &Value) -> Result<QueueMessage> {
    let record = Fields::new("SQS record", as_object(record)?);
    let id = record.name("messageId")?.to_owned();
    Ok(QueueMessage { id, event: record.text("body").and_then(|body| enclosed("SQS message's body", body, 1)) })
}

fn sns_record(record: &Value) -> Result<Event> {
    notification(Fields::new("SNS record", as_object(record)?).object("Sns")?, 0)
}

fn notification(fields: Fields, envelopes: usize) -> Result<Event> {
    match fields.get("Type").and_then(Value::as_str) {
        Some(kind @ ("SubscriptionConfirmation" | "UnsubscribeConfirmation")) => Ok(meaning::ignored(kind)),
        _ => enclosed("SNS message", fields.text("Message")?, envelopes + 1),
    }
}

/// Reads the text that was found inside this many `envelopes`.
fn enclosed(part: &'static str, text: &str, envelopes: usize) -> Result<Event> {
    if envelopes > MAX_ENVELOPES {
        return Err(NotAnEvent::Nested);
    }
    let value = serde_json::from_str(text).map_err(|why| NotAnEvent::NotJson { part, cause: why.to_string() })?;
    event(as_object(&value)?, envelopes)
}

fn event(object: &Map<String, Value>, envelopes: usize) -> Result<Event> {
    match Shape::of(object) {
        Shape::EventBridge => meaning::eventbridge(object),
        Shape::AutoScaling => meaning::auto_scaling(object),
        Shape::Notification => notification(Fields::new("SNS notification", object), envelopes),
        Shape::Batch => Err(NotAnEvent::Nested),
        Shape::CloudFormation => Err(NotAnEvent::CloudFormation),
        Shape::BatchResponse => Err(NotAnEvent::BatchResponse),
        Shape::Other => Err(NotAnEvent::Unrecognised),
    }
}
