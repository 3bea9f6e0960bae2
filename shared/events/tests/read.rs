//! What each payload means.
#![cfg(test)]

use std::{fs, path::Path};

use muster_events::{Delivery, NotAnEvent, read};
use muster_planner::{Action, DisruptionReason, HealthEvent, HookDestination, HookKind, InstanceId, Notice};
use muster_reconciler::Event;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

const INSTANCE: &str = "i-0a1b2c3d4e5f60718";
const TIME: &str = "2026-03-04T05:06:07.089Z";
const TOKEN: &str = "0f0e0d0c-0b0a-4908-8706-050403020100";

fn instance() -> InstanceId {
    INSTANCE.parse().unwrap()
}

fn bridge(source: &str, kind: &str, detail: Value) -> Value {
    json!({ "version": "0", "source": source, "detail-type": kind, "time": TIME, "resources": [], "detail": detail })
}

fn action() -> Value {
    json!({
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING", "LifecycleActionToken": TOKEN, "Time": TIME,
        "AutoScalingGroupName": "web", "LifecycleHookName": "backup", "EC2InstanceId": INSTANCE,
    })
}

fn hook(kind: HookKind, token: Option<&str>) -> Event {
    hook_to(HookDestination::Usual, kind, token)
}

fn hook_to(course: HookDestination, kind: HookKind, token: Option<&str>) -> Event {
    let action =
        Action { instance: instance(), group: "web".into(), hook: "backup".into(), token: token.map(Into::into) };
    Event::Notice(Notice::Hook { action, kind, course, at: TIME.parse().unwrap() })
}

fn advised(instance: &str, risk: DisruptionReason) -> Notice {
    Notice::Advised { instance: instance.parse().unwrap(), at: TIME.parse().unwrap(), risk }
}

/// A retirement, but for one field.
fn health(field: &str, value: Value) -> Value {
    let detail = json!({
        "service": "EC2", "eventTypeCategory": "scheduledChange", "startTime": "2026-04-01T02:00:00Z",
        "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", "affectedEntities": [{ "entityValue": INSTANCE }],
    });
    bridge("aws.health", "AWS Health Event", with(detail, field, value))
}

fn notification(message: &Value) -> Value {
    json!({ "Type": "Notification", "TopicArn": "arn:aws:sns:eu-west-1:1:hooks", "Message": message.to_string() })
}

fn sns(message: &Value) -> Value {
    json!({ "Records": [{ "EventSource": "aws:sns", "Sns": notification(message) }] })
}

fn sqs(bodies: &[&dyn ToString]) -> Value {
    let record = |(id, body): (usize, &&dyn ToString)| json!({ "eventSource": "aws:sqs", "messageId": id.to_string(), "body": body.to_string() });
    json!({ "Records": Value::from_iter(bodies.iter().enumerate().map(record)) })
}

fn with(mut value: Value, field: &str, new: Value) -> Value {
    value[field] = new;
    value
}

/// The one event in a payload, however it came.
fn only(payload: &Value) -> Result<Event, NotAnEvent> {
    let mut events = match read(payload)? {
        Delivery::Direct(events) => Vec::from_iter(events.into_iter().map(Ok)),
        Delivery::Queue(messages) => Vec::from_iter(messages.into_iter().map(|message| message.event)),
    };
    assert_eq!(events.len(), 1);
    events.remove(0)
}

fn samples() -> Vec<(Value, Event)> {
    let hint = || Event::Hint(vec![instance()]);
    let spot = |action: &str, hibernates| {
        let detail = json!({ "instance-id": INSTANCE, "instance-action": action });
        let notice = Notice::Interrupted { instance: instance(), at: TIME.parse().unwrap(), hibernates };
        (bridge("aws.ec2", "EC2 Spot Instance Interruption Warning", detail), Event::Notice(notice))
    };
    let ended = || Event::Notice(Notice::Ended { instance: instance(), at: TIME.parse().unwrap() });
    let scaling = |kind, detail| bridge("aws.autoscaling", kind, detail);
    let ec2 = |kind, state| bridge("aws.ec2", kind, json!({ "instance-id": INSTANCE, "state": state }));
    let activity = |kind| json!({ "Event": kind, "Time": TIME, "EC2InstanceId": INSTANCE });
    let ignoring =
        |payload: Value, field: &str| (payload.clone(), Event::Ignored(payload[field].as_str().unwrap().into()));
    let launch = with(action(), "LifecycleTransition", json!("autoscaling:EC2_INSTANCE_LAUNCHING"));
    let entities = json!({ "affectedEntities": [{ "entityValue": "vol-0123abcd" }, { "entityValue": INSTANCE }] });
    let command = bridge("aws.ssm", "EC2 Command Status-change Notification", json!({}));
    let invocation =
        |id| bridge("aws.ssm", "EC2 Command Invocation Status-change Notification", json!({ "instance-id": id }));
    let scheduled = |due: &str| DisruptionReason::Scheduled { due: due.parse().unwrap(), event: None };
    let due = |time| Event::Notices(vec![advised(INSTANCE, scheduled(time))]);
    let cancelled = |due: &str| {
        Event::Notices(vec![Notice::Cancelled {
            instance: instance(),
            at: TIME.parse().unwrap(),
            due: due.parse().ok(),
            event: None,
        }])
    };
    let april = "2026-04-01T02:00:00Z";
    let leading = |course| hook_to(course, HookKind::Terminate, Some(TOKEN));
    vec![
        (with(action(), "Destination", json!("WarmPool")), leading(HookDestination::WarmPool)),
        (with(action(), "Origin", json!("WarmPool")), leading(HookDestination::Usual)),
        (with(action(), "Action", json!("ReplaceRootVolume")), leading(HookDestination::RootVolume)),
        (health("statusCode", json!("upcoming")), due(april)),
        (health("startTime", json!("Sat, 1 Apr 2026 02:00:00 GMT")), due(april)),
        (
            health("eventArn", json!("arn:a")),
            Event::Notices(vec![advised(
                INSTANCE,
                DisruptionReason::Scheduled { due: april.parse().unwrap(), event: Some(HealthEvent::new("arn:a")) },
            )]),
        ),
        (health("startTime", json!("soon")), due(TIME)),
        (health("startTime", Value::Null), due(TIME)),
        (health("eventTypeCode", json!("AWS_EC2_INSTANCE_STOP_SCHEDULED")), due(april)),
        (health("eventTypeCode", json!("AWS_EC2_ODCR_EXPIRY")), hint()),
        (health("eventTypeCategory", json!("issue")), hint()),
        (health("service", json!("EBS")), hint()),
        (health("statusCode", json!("closed")), cancelled(april)),
        (health("affectedEntities", json!([{ "entityValue": INSTANCE, "status": "RESOLVED" }])), cancelled(april)),
        (health("affectedEntities", json!([{ "entityValue": INSTANCE, "status": "PENDING" }])), due(april)),
        (
            with(health("endTime", Value::Null), "resources", json!([INSTANCE, "i-ffffffff"])),
            Event::Notices(vec![advised(INSTANCE, scheduled(april)), advised("i-ffffffff", scheduled(april))]),
        ),
        (action(), hook(HookKind::Terminate, Some(TOKEN))),
        (with(action(), "LifecycleActionToken", Value::Null), hook(HookKind::Terminate, None)),
        (scaling("EC2 Instance-terminate Lifecycle Action", action()), hook(HookKind::Terminate, Some(TOKEN))),
        (scaling("EC2 Instance-launch Lifecycle Action", launch), hook(HookKind::Launch, Some(TOKEN))),
        (scaling("EC2 Instance Terminate Successful", json!({ "EC2InstanceId": INSTANCE })), ended()),
        (scaling("EC2 Instance Launch Successful", json!({ "EC2InstanceId": INSTANCE })), hint()),
        (activity("autoscaling:EC2_INSTANCE_TERMINATE"), ended()),
        (activity("autoscaling:EC2_INSTANCE_LAUNCH"), hint()),
        (ec2("EC2 Instance State-change Notification", "terminated"), ended()),
        (ec2("EC2 Instance State-change Notification", "stopping"), hint()),
        spot("terminate", false),
        spot("hibernate", true),
        (
            ec2("EC2 Instance Rebalance Recommendation", ""),
            Event::Notice(advised(INSTANCE, DisruptionReason::Rebalance)),
        ),
        (with(bridge("aws.health", "AWS Health Event", entities), "resources", json!([INSTANCE])), hint()),
        (with(command, "resources", json!([format!("arn:aws:ec2:eu-west-1:1:instance/{INSTANCE}")])), hint()),
        (invocation(INSTANCE), hint()),
        (bridge("aws.events", "Scheduled Event", json!({})), Event::Tick),
        (bridge("aws.scheduler", "Scheduled Event", json!("{}")), Event::Tick),
        ignoring(invocation("mi-0123456789abcdef0"), "detail-type"),
        ignoring(scaling("EC2 Instance Launch Unsuccessful", json!({ "EC2InstanceId": "" })), "detail-type"),
        ignoring(bridge("aws.health", "AWS Health Event", json!({})), "detail-type"),
        ignoring(bridge("aws.s3", "Object Created", json!({})), "detail-type"),
        ignoring(bridge("shop", "EC2 Instance-terminate Lifecycle Action", action()), "detail-type"),
        ignoring(json!({ "Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": "web" }), "Event"),
    ]
}

fn by_every_route(event: &Value) -> [Value; 4] {
    [event.clone(), sns(event), sqs(&[event]), sqs(&[&notification(event)])]
}

#[test]
fn an_event_means_the_same_by_every_route_and_with_unknown_fields() {
    for (sample, meaning) in samples() {
        let extended = with(sample.clone(), "Novelty", json!({ "a": [1, null] }));
        for payload in [sample, extended].iter().flat_map(by_every_route) {
            assert_eq!(only(&payload).as_ref(), Ok(&meaning), "{payload}");
        }
    }
}

#[test]
fn a_schedules_own_input_is_a_tick_but_only_when_it_comes_directly() {
    for input in [Value::Null, json!({}), json!({ "cluster": "blue", "source": "cron", "time": TIME })] {
        assert_eq!(only(&input), Ok(Event::Tick));
        assert!(only(&sqs(&[&input])).is_err() && only(&sns(&input)).is_err(), "{input}");
    }
}

#[test]
fn what_is_no_event_gets_an_error_that_names_the_cause() {
    let terminate = bridge("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", action());
    for (payload, cause) in [
        (json!("tick"), "got a string"),
        (json!(7), "got a number"),
        (json!([action()]), "got an array"),
        (json!({ "Records": 1 }), "`Records` is not an array"),
        (json!({ "Records": [] }), "no SQS or SNS record"),
        (json!({ "Records": [{ "eventSource": "aws:s3" }] }), "no SQS or SNS record"),
        (json!({ "Records": [{ "eventSource": "aws:sqs", "body": "{}" }] }), "`messageId` is missing"),
        (json!({ "Records": [{ "eventSource": "aws:sqs", "messageId": "1" }] }), "`body` is missing"),
        (json!({ "Records": [{ "EventSource": "aws:sns" }] }), "`Sns` is missing"),
        (json!({ "detail": action() }), "`source` is missing"),
        (json!({ "source": "aws.ec2" }), "`detail-type` is missing"),
        (with(terminate.clone(), "detail", json!("text")), "`detail` is not an object"),
        (with(terminate, "time", json!("noon")), "`time` is not a time"),
        (with(action(), "EC2InstanceId", json!("web-1")), "`EC2InstanceId` is not an instance id"),
        (with(action(), "LifecycleHookName", json!("x".repeat(256))), "`LifecycleHookName` is not a name"),
        (with(action(), "LifecycleActionToken", json!("short")), "`LifecycleActionToken` is not a token"),
        (with(action(), "LifecycleTransition", Value::Null), "`LifecycleTransition` is missing"),
        (sqs(&[&"hello"]), "body is not JSON"),
        (sqs(&[&"[".repeat(100_000)]), "body is not JSON"),
        ((0..8).fold(action(), |inner, _| notification(&inner)), "too many envelopes"),
    ] {
        let error = only(&payload).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_cloudformation_request_is_refused_without_repeating_its_url() {
    let request = json!({ "RequestType": "Create", "ResponseURL": "https://example.invalid/?signature=secret" });
    for payload in by_every_route(&request) {
        assert_eq!(only(&payload), Err(NotAnEvent::CloudFormation));
    }
}

#[test]
fn a_bad_message_fails_alone() {
    let Ok(Delivery::Queue(messages)) = read(&sqs(&[&action(), &"hello", &action()])) else { panic!("not a batch") };
    let outcomes = Vec::from_iter(messages.iter().map(|message| (message.id.as_str(), message.event.is_ok())));
    assert_eq!(outcomes, [("0", true), ("1", false), ("2", true)]);
}

/// AWS's published samples are under other licences, so they are read only where a copy lies beside the checkout.
#[test]
fn published_samples_are_read_as_their_names_say() {
    let Ok(folder) = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/events")) else { return };
    for path in folder.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("json".as_ref())) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let outcome = only(&serde_json::from_slice(&fs::read(&path).unwrap()).unwrap());
        let fits = match &outcome {
            Err(_) => name.starts_with("cloudformation-") || name.starts_with("sqs-"),
            Ok(Event::Notice(Notice::Hook { course, .. })) => {
                name.contains("-lifecycle-")
                    && name.contains("to-warmpool") == (*course == HookDestination::WarmPool)
                    && name.contains("replace-root") == (*course == HookDestination::RootVolume)
            }
            Ok(Event::Notice(Notice::Advised { .. })) => name.contains("rebalance"),
            Ok(Event::Notices(_)) => name.contains("health-scheduled"),
            Ok(Event::Notice(Notice::Cancelled { .. } | Notice::Extended { .. } | Notice::Requested { .. })) => false,
            Ok(Event::Notice(Notice::Ended { .. })) => name.contains("terminate-successful"),
            Ok(Event::Notice(Notice::Interrupted { .. })) => name.contains("spot-interruption"),
            Ok(Event::Ignored(_)) => name.contains("test-notification"),
            Ok(Event::Tick) => name == "eventbridge-scheduled.json",
            Ok(Event::Hint(_)) => {
                name.starts_with("eventbridge-")
                    && !["-lifecycle-", "rebalance", "health"].iter().any(|word| name.contains(word))
            }
        };
        assert!(fits, "{name}: {outcome:?}");
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), ".{0,300}".prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("Records|Sns|Message|detail|Event|.{0,5}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Replaces the part of `value` that `path` leads to.
fn damage(value: &mut Value, path: &[Index], junk: Value) {
    match (path, value) {
        ([step, rest @ ..], Value::Object(fields)) if !fields.is_empty() => {
            let field = step.index(fields.len());
            damage(fields.values_mut().nth(field).unwrap(), rest, junk);
        }
        ([step, rest @ ..], Value::Array(items)) if !items.is_empty() => damage(step.get_mut(items), rest, junk),
        (_, value) => *value = junk,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_panics_and_never_makes_a_long_error(
        sample in prop::sample::select(samples()),
        path in prop::collection::vec(any::<Index>(), 0..5),
        junk in any_json(),
    ) {
        let mut damaged = sample.0.clone();
        damage(&mut damaged, &path, junk.clone());
        let mut envelopes = by_every_route(&sample.0);
        envelopes.iter_mut().for_each(|envelope| damage(envelope, &path, junk.clone()));

        for payload in by_every_route(&damaged).iter().chain(&envelopes) {
            let errors = match read(payload) {
                Ok(Delivery::Direct(_)) => Vec::new(),
                Ok(Delivery::Queue(messages)) => messages.into_iter().filter_map(|it| it.event.err()).collect(),
                Err(error) => vec![error],
            };
            prop_assert!(errors.iter().all(|error| error.to_string().chars().count() < 300), "{errors:?}");
        }
    }
}
