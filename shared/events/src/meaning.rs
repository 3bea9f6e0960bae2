//! What each event means, once it is out of its envelopes.

use std::collections::BTreeSet;

use aws_lambda_events::eventbridge::EventBridgeEvent;
use jiff::Timestamp;
use muster_planner::{Action, DisruptionReason, HookDestination, HookKind, HookToken, InstanceId, Notice};
use muster_reconciler::Event;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    NotAnEvent, Result,
    fields::{self, Fields},
    health,
};

const EVENTBRIDGE_EVENT: &str = "EventBridge event";
const TOKEN_LENGTH: usize = 36;

/// Reads an EventBridge event. `aws_lambda_events` has no type for most details, and its others reject real events.
pub(crate) fn eventbridge(object: &Map<String, Value>) -> Result<Event> {
    let fields = Fields::new(EVENTBRIDGE_EVENT, object);
    let (source, kind) = (fields.text("source")?, fields.text("detail-type")?);
    let (detail, time) = (|| fields.object("detail"), || fields.time("time"));

    let event = match (source, kind) {
        ("aws.events" | "aws.scheduler", "Scheduled Event") => Event::Tick,
        ("aws.autoscaling", "EC2 Instance-launch Lifecycle Action" | "EC2 Instance-terminate Lifecycle Action") => {
            lifecycle_action(detail()?, time)?
        }
        ("aws.autoscaling", "EC2 Instance Terminate Successful") => ended(detail()?, "EC2InstanceId", time()?)?,
        (
            "aws.autoscaling",
            "EC2 Instance Launch Successful"
            | "EC2 Instance Launch Unsuccessful"
            | "EC2 Instance Terminate Unsuccessful",
        ) => activity(kind, detail()?),
        ("aws.ec2", "EC2 Instance State-change Notification") if detail()?.text("state")? == "terminated" => {
            ended(detail()?, "instance-id", time()?)?
        }
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => Event::Notice(Notice::Interrupted {
            instance: detail()?.instance("instance-id")?,
            at: time()?,
            hibernates: detail()?.get("instance-action").is_some_and(|action| action == "hibernate"),
        }),
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => Event::Notice(Notice::Advised {
            instance: detail()?.instance("instance-id")?,
            at: time()?,
            risk: DisruptionReason::Rebalance,
        }),
        ("aws.ec2", "EC2 Instance State-change Notification") => Event::Hint(vec![detail()?.instance("instance-id")?]),
        ("aws.health", "AWS Health Event") => {
            let entities = detail()?.get("affectedEntities").and_then(Value::as_array).into_iter().flatten();
            let affected = entities.filter_map(|entity| fields::instance(entity.get("entityValue")?));
            match hint(kind, affected.chain(resources(object)?)) {
                Event::Hint(instances) if health::is_about_disruption(detail()?) => {
                    let (detail, at) = (detail()?, time()?);
                    let (due, event) = (health::start(detail), health::event(detail));
                    let notice = |instance| match health::is_over_for(detail, &instance) {
                        true => Notice::Cancelled { instance, at, due, event },
                        false => Notice::Advised {
                            instance,
                            at,
                            risk: DisruptionReason::Scheduled { due: due.unwrap_or(at), event },
                        },
                    };
                    Event::Notices(instances.into_iter().map(notice).collect())
                }
                other => other,
            }
        }
        ("aws.ssm", "EC2 Command Status-change Notification" | "EC2 Command Invocation Status-change Notification") => {
            match detail()?.get("instance-id") {
                Some(instance) => hint(kind, fields::instance(instance)),
                None => hint(kind, resources(object)?),
            }
        }
        _ => ignored(kind),
    };
    Ok(event)
}

/// Reads a message as Auto Scaling sends it to a topic or a queue.
pub(crate) fn auto_scaling(object: &Map<String, Value>) -> Result<Event> {
    let message = Fields::new("Auto Scaling message", object);
    if message.get("LifecycleTransition").is_some() || message.get("Event").is_none() {
        return lifecycle_action(message, || message.time("Time"));
    }
    match message.text("Event")? {
        "autoscaling:EC2_INSTANCE_TERMINATE" => ended(message, "EC2InstanceId", message.time("Time")?),
        kind @ ("autoscaling:EC2_INSTANCE_LAUNCH"
        | "autoscaling:EC2_INSTANCE_LAUNCH_ERROR"
        | "autoscaling:EC2_INSTANCE_TERMINATE_ERROR") => Ok(activity(kind, message)),
        other => Ok(ignored(other)),
    }
}

fn lifecycle_action(fields: Fields, time: impl Fn() -> Result<Timestamp>) -> Result<Event> {
    let transition = fields.read("LifecycleTransition", "a transition of Auto Scaling", |value| {
        value.as_str().filter(|transition| transition.starts_with("autoscaling:"))
    })?;
    let Some(kind) = HookKind::from_transition(transition) else { return Ok(ignored(transition)) };
    let action = Action {
        instance: fields.instance("EC2InstanceId")?,
        group: fields.name("AutoScalingGroupName")?.into(),
        hook: fields.name("LifecycleHookName")?.into(),
        token: token(fields)?,
    };
    Ok(Event::Notice(Notice::Hook { action, kind, course: course(fields), at: time()? }))
}

fn course(fields: Fields) -> HookDestination {
    let says = |field, value: &str| fields.get(field).is_some_and(|found| found == value);
    if says("Destination", "WarmPool") {
        HookDestination::WarmPool
    } else if says("Action", "ReplaceRootVolume") {
        HookDestination::RootVolume
    } else {
        HookDestination::Usual
    }
}

/// An action can be answered with no token, but never with one that Auto Scaling would reject.
fn token(fields: Fields) -> Result<Option<HookToken>> {
    const FIELD: &str = "LifecycleActionToken";
    let read = |_| {
        fields.read(FIELD, "a token of 36 characters", |value| {
            value.as_str().filter(|token| token.is_ascii() && token.len() == TOKEN_LENGTH).map(HookToken::from)
        })
    };
    fields.get(FIELD).map(read).transpose()
}

fn ended(fields: Fields, instance_field: &str, at: Timestamp) -> Result<Event> {
    Ok(Event::Notice(Notice::Ended { instance: fields.instance(instance_field)?, at }))
}

/// A launch may fail before it has an instance.
fn activity(kind: &str, fields: Fields) -> Event {
    hint(kind, fields.get("EC2InstanceId").and_then(fields::instance))
}

/// The instances among an event's resources, which are ids or ARNs.
fn resources(object: &Map<String, Value>) -> Result<Vec<InstanceId>> {
    let envelope = EventBridgeEvent::<Value>::deserialize(object)
        .map_err(|why| NotAnEvent::Broken { what: EVENTBRIDGE_EVENT, problem: format!("{:.100}", why.to_string()) })?;
    let resources = envelope.resources.unwrap_or_default();
    Ok(resources.iter().filter_map(|resource| resource.rsplit(":instance/").next()?.parse().ok()).collect())
}

fn hint(kind: &str, instances: impl IntoIterator<Item = InstanceId>) -> Event {
    let instances = BTreeSet::from_iter(instances);
    if instances.is_empty() { ignored(kind) } else { Event::Hint(Vec::from_iter(instances)) }
}

pub(crate) fn ignored(kind: &str) -> Event {
    Event::Ignored(format!("{kind:.100}"))
}
