//! The events that AWS would send, and the ways in which they can go astray.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use muster_planner::{HookKind, InstanceId};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{ACCOUNT, REGION, arn, group_arn, world::Passage};
use crate::{HookRun, lock};

/// The way by which events reach the function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    /// A rule invokes it.
    #[default]
    EventBridge,
    /// A topic invokes it.
    Sns,
    /// It reads a queue.
    Sqs,
    /// It reads a queue that subscribes to a topic.
    SnsInSqs,
}

/// An event that was emitted, whether or not it arrived.
#[derive(Debug, Clone)]
pub struct Event {
    /// When.
    pub at: Timestamp,
    /// The instance that it is about.
    pub instance: InstanceId,
    /// What it says.
    pub kind: EventKind,
    /// What the function is given.
    pub payload: Value,
}

/// What an event says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// A hook has begun to wait.
    Hook(HookKind),
    /// EC2 is about to take a Spot instance back.
    Interruption,
    /// A Spot instance is at a raised risk of that.
    Rebalance,
    /// AWS Health has scheduled its retirement.
    Retirement,
    /// EC2's state has changed to this.
    State(&'static str),
}

/// Carries events to the function.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Bus>>);

#[derive(Default)]
struct Bus {
    route: Route,
    flow: Flow,
    emitted: Vec<Event>,
    held: Vec<Event>,
    subscriber: Option<Box<dyn Fn(Value) + Send>>,
}

#[derive(Clone, Copy, Default)]
enum Flow {
    #[default]
    Deliver,
    Hold,
    Drop,
}

impl Events {
    /// Sends later events this way.
    pub fn route(&self, route: Route) {
        lock(&self.0).route = route;
    }

    /// Loses later events.
    pub fn drop_all(&self) {
        lock(&self.0).flow = Flow::Drop;
    }

    /// Keeps later events back.
    pub fn hold(&self) {
        lock(&self.0).flow = Flow::Hold;
    }

    /// Delivers the events that were held, and later ones as they come.
    pub fn resume(&self) {
        let mut bus = lock(&self.0);
        bus.flow = Flow::Deliver;
        std::mem::take(&mut bus.held).iter().for_each(|event| bus.deliver(event));
    }

    /// Delivers an event now, though it came before or others are being lost.
    pub fn replay(&self, event: &Event) {
        lock(&self.0).deliver(event);
    }

    /// Every event so far, oldest first.
    pub fn emitted(&self) -> Vec<Event> {
        lock(&self.0).emitted.clone()
    }

    /// The last event of this kind about an instance.
    pub fn find(&self, instance: &InstanceId, kind: EventKind) -> Option<Event> {
        lock(&self.0).emitted.iter().rfind(|event| event.instance == *instance && event.kind == kind).cloned()
    }

    /// Sends a Spot warning that was given this long ago. Reclaiming the instance is left to the test.
    pub fn warn_of_interruption(&self, instance: &InstanceId, age: Duration) {
        let detail = json!({ "instance-id": instance, "instance-action": "terminate" });
        let resource = arn("ec2", &format!("instance/{instance}"));
        let mut message = eventbridge("aws.ec2", "EC2 Spot Instance Interruption Warning", resource, detail);
        message["time"] = json!(format!("{:.0}", Timestamp::now() - age));
        lock(&self.0).emit(instance, EventKind::Interruption, message);
    }

    /// Sends a rebalance recommendation that was made this long ago.
    pub fn recommend_rebalance(&self, instance: &InstanceId, age: Duration) {
        let (resource, detail) = (arn("ec2", &format!("instance/{instance}")), json!({ "instance-id": instance }));
        let mut message = eventbridge("aws.ec2", "EC2 Instance Rebalance Recommendation", resource, detail);
        message["time"] = json!(format!("{:.0}", Timestamp::now() - age));
        lock(&self.0).emit(instance, EventKind::Rebalance, message);
    }

    /// Has AWS Health say that an instance will be stopped in two weeks. It gives no end time.
    pub fn schedule_retirement(&self, instance: &InstanceId) {
        let code = "AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED";
        let start = Timestamp::now() + Duration::from_hours(14 * 24);
        let detail = json!({
            "eventArn": format!("arn:aws:health:{REGION}::event/EC2/{code}/{code}_{}", Uuid::new_v4()),
            "service": "EC2",
            "eventTypeCode": code,
            "eventTypeCategory": "scheduledChange",
            "startTime": start.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
            "eventDescription": [{ "language": "en_US", "latestDescription": "The hardware is degraded." }],
            "affectedEntities": [{ "entityValue": instance }],
        });
        let message = eventbridge("aws.health", "AWS Health Event", instance.to_string(), detail);
        lock(&self.0).emit(instance, EventKind::Retirement, message);
    }

    /// Has each event delivered here, and nowhere else.
    pub fn subscribe(&self, subscriber: impl Fn(Value) + Send + 'static) {
        lock(&self.0).subscriber = Some(Box::new(subscriber));
    }

    pub(super) fn hook_began(&self, instance: &InstanceId, group: &str, hook: &HookRun, passage: Passage) {
        let detail_type = match hook.kind {
            HookKind::Launch => "EC2 Instance-launch Lifecycle Action",
            HookKind::Terminate => "EC2 Instance-terminate Lifecycle Action",
        };
        let mut detail = json!({
            "LifecycleActionToken": hook.token,
            "AutoScalingGroupName": group,
            "LifecycleHookName": hook.name,
            "EC2InstanceId": instance,
            "LifecycleTransition": hook.spec.transition(),
            "Origin": passage.origin(),
            "Destination": passage.destination(),
        });
        if let Some(action) = passage.action() {
            detail["Action"] = json!(action);
        }
        let mut bus = lock(&self.0);
        let message = if bus.route == Route::EventBridge {
            eventbridge("aws.autoscaling", detail_type, group_arn(group), detail)
        } else {
            detail["Service"] = json!("AWS Auto Scaling");
            detail["Time"] = json!(format!("{:.3}", hook.began));
            detail["AccountId"] = json!(ACCOUNT);
            detail["RequestId"] = json!(Uuid::new_v4().to_string());
            detail
        };
        bus.emit(instance, EventKind::Hook(hook.kind), message);
    }

    pub(super) fn state_changed(&self, instance: &InstanceId, state: &'static str) {
        let detail = json!({ "instance-id": instance, "state": state });
        let resource = arn("ec2", &format!("instance/{instance}"));
        let message = eventbridge("aws.ec2", "EC2 Instance State-change Notification", resource, detail);
        lock(&self.0).emit(instance, EventKind::State(state), message);
    }
}

impl Bus {
    fn emit(&mut self, instance: &InstanceId, kind: EventKind, message: Value) {
        let payload = match self.route {
            Route::EventBridge => message,
            Route::Sns => sns_records(notification(&message)),
            Route::Sqs => sqs_records(&message),
            Route::SnsInSqs => sqs_records(&notification(&message)),
        };
        let event = Event { at: Timestamp::now(), instance: instance.clone(), kind, payload };
        match self.flow {
            Flow::Deliver => self.deliver(&event),
            Flow::Hold => self.held.push(event.clone()),
            Flow::Drop => {}
        }
        self.emitted.push(event);
    }

    fn deliver(&self, event: &Event) {
        if let Some(subscriber) = &self.subscriber {
            subscriber(event.payload.clone());
        }
    }
}

/// What the schedule sends.
pub fn scheduled() -> Value {
    eventbridge("aws.events", "Scheduled Event", arn("events", "rule/muster-schedule"), json!({}))
}

fn eventbridge(source: &str, detail_type: &str, resource: String, detail: Value) -> Value {
    json!({
        "version": "0",
        "id": Uuid::new_v4().to_string(),
        "detail-type": detail_type,
        "source": source,
        "account": ACCOUNT,
        "time": format!("{:.0}", Timestamp::now()),
        "region": REGION,
        "resources": [resource],
        "detail": detail,
    })
}

fn notification(message: &Value) -> Value {
    json!({
        "Type": "Notification",
        "MessageId": Uuid::new_v4().to_string(),
        "TopicArn": arn("sns", "muster"),
        "Subject": null,
        "Message": message.to_string(),
        "Timestamp": format!("{:.3}", Timestamp::now()),
        "SignatureVersion": "1",
        "Signature": "dW5zaWduZWQ=",
        "SigningCertUrl": "https://sns.invalid/certificate.pem",
        "UnsubscribeUrl": "https://sns.invalid/unsubscribe",
        "MessageAttributes": {},
    })
}

fn sns_records(notification: Value) -> Value {
    json!({ "Records": [{
        "EventSource": "aws:sns",
        "EventVersion": "1.0",
        "EventSubscriptionArn": arn("sns", &format!("muster:{}", Uuid::nil())),
        "Sns": notification,
    }] })
}

fn sqs_records(body: &Value) -> Value {
    let sent = Timestamp::now().as_millisecond().to_string();
    json!({ "Records": [{
        "messageId": Uuid::new_v4().to_string(),
        "receiptHandle": Uuid::new_v4().to_string(),
        "body": body.to_string(),
        "attributes": { "ApproximateReceiveCount": "1", "SentTimestamp": sent },
        "messageAttributes": {},
        "eventSource": "aws:sqs",
        "eventSourceARN": arn("sqs", "muster"),
        "awsRegion": REGION,
    }] })
}
