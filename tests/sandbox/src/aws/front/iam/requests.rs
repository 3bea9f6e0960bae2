//! What each service asks IAM about a call, by AWS's service authorization reference.
//!
//! An action that is not named here is asked about with no resource. The evaluator, which has the reference, refuses
//! that for an action that takes one.

use std::collections::BTreeMap;

use serde_json::Value;
use uuid::Uuid;

use crate::{
    ACCOUNT, Call, TemplateVersion,
    aws::world::{World, image_parameter},
    rights::{self, Request, parameter_arn, secret_arn},
};

type Tags = BTreeMap<String, String>;
type Context = BTreeMap<String, Vec<String>>;

/// All of its requests must be allowed.
pub struct Needs {
    pub requests: Vec<Request>,
    /// The resources among them that do not exist.
    pub absent: Vec<String>,
}

/// An ARN, and the resource's tags if it exists.
type Resource = (String, Option<Tags>);

impl Needs {
    pub fn of(call: &Call, world: &World, kms_key: Option<String>) -> Self {
        let (mut resources, of_call, service) = (resources(call, world), context(call), call.service.prefix());
        resources.dedup();
        let mut requests = Vec::new();
        for action in rights::needed(call) {
            for (arn, tags) in &resources {
                let mut context = of_call.clone();
                for (key, value) in tags.iter().flatten() {
                    let names = ["aws", service].map(|prefix| format!("{prefix}:ResourceTag/{key}"));
                    context.extend(names.map(|name| (name, vec![value.clone()])));
                }
                requests.push(Request { action: action.clone(), resource: arn.clone(), context });
            }
        }
        requests.extend(kms_key.map(|key| use_of_key(call, &key)));
        requests.extend(image_lookups(call, world));
        Self {
            requests,
            absent: resources.into_iter().filter(|(_, tags)| tags.is_none()).map(|(arn, _)| arn).collect(),
        }
    }
}

fn resources(call: &Call, world: &World) -> Vec<Resource> {
    let (given, region) = (&call.parameters, call.region.as_str());
    let field = |name: &str| text(&given[name]);
    // Most parameters take a name or an ARN.
    let arn = |service: &str, id: &str, resource: String| match id.starts_with("arn:") {
        true => id.to_owned(),
        false => format!("arn:aws:{service}:{region}:{ACCOUNT}:{resource}"),
    };
    let untagged = |arn: String| (arn, Some(Tags::new()));
    let group = |name: &str| {
        let resource = format!("autoScalingGroup:{}:autoScalingGroupName/{name}", Uuid::nil());
        (arn("autoscaling", name, resource), world.groups.get(name).map(|group| group.spec.tags.clone()))
    };
    let instance = |id: &str| (arn("ec2", id, format!("instance/{id}")), world.machine(id).map(|one| one.tags.clone()));
    let parameter = |id: &str| {
        let arn = parameter_arn(region, id);
        let stored = world.parameters.iter().find(|(name, _)| parameter_arn(region, name) == arn);
        let tags = stored.map(|(_, parameter)| pairs(&parameter.tags)).unwrap_or_default();
        (arn, Some(tags))
    };
    let table = |request: &Value| {
        let name = text(&request["TableName"]);
        untagged(arn("dynamodb", name, format!("table/{name}")))
    };

    match (call.service.prefix(), call.action.as_str()) {
        ("autoscaling", "CreateOrUpdateTags" | "DeleteTags") => {
            numbered(given, "Tags.member", ".ResourceId").into_iter().map(group).collect()
        }
        // With no group to judge, Auto Scaling says that it does not know the instance.
        ("autoscaling", "TerminateInstanceInAutoScalingGroup") => {
            let machine = world.machine(field("InstanceId")).filter(|machine| machine.stage.is_some());
            Vec::from_iter(machine.and_then(|machine| machine.group.as_deref()).map(group))
        }
        ("autoscaling", action) if !action.starts_with("Describe") => vec![group(field("AutoScalingGroupName"))],
        ("cloudformation", _) => {
            let name = field("StackName");
            vec![untagged(arn("cloudformation", name, format!("stack/{name}/{}", Uuid::nil())))]
        }
        ("dynamodb", _) => table_requests(given).into_iter().map(table).collect(),
        ("ec2", "CreateTags" | "DeleteTags") => numbered(given, "ResourceId", "").into_iter().map(instance).collect(),
        ("elasticloadbalancing", "DeregisterTargets") => {
            let arn = field("TargetGroupArn");
            vec![(arn.into(), world.groups.values().find_map(|group| group.spec.target_group_tags.get(arn)).cloned())]
        }
        ("events", "PutEvents") => {
            let names = items(&given["Entries"]).map(|entry| entry["EventBusName"].as_str().unwrap_or("default"));
            names.map(|name| untagged(arn("events", name, format!("event-bus/{name}")))).collect()
        }
        ("lambda", _) => {
            let name = field("FunctionName");
            vec![untagged(arn("lambda", name, format!("function:{name}")))]
        }
        ("secretsmanager", "GetSecretValue") => vec![untagged(secret_arn(region, field("SecretId")))],
        ("ssm", "GetParameter" | "PutParameter" | "DeleteParameter") => vec![parameter(field("Name"))],
        ("ssm", "GetParameters") => items(&given["Names"]).map(text).map(parameter).collect(),
        ("ssm", "AddTagsToResource" | "ListTagsForResource") => vec![parameter(field("ResourceId"))],
        ("ssm", "SendCommand") => {
            let name = field("DocumentName");
            let owner = if name.starts_with("AWS-") { "" } else { ACCOUNT };
            let document = untagged(format!("arn:aws:ssm:{region}:{owner}:document/{name}"));
            [document].into_iter().chain(items(&given["InstanceIds"]).map(text).map(instance)).collect()
        }
        _ => vec![untagged("*".into())],
    }
}

/// The keys that come from the call itself.
fn context(call: &Call) -> Context {
    let given = &call.parameters;
    let of_entries = |name: &str| Vec::from_iter(items(&given["Entries"]).map(|entry| text(&entry[name])));
    let own = match (call.service.prefix(), call.action.as_str()) {
        ("dynamodb", action) => {
            let keys = table_requests(given).into_iter().filter_map(partition_key).collect();
            let enclosing = Vec::from_iter(action.starts_with("Transact").then_some(action));
            vec![("dynamodb:LeadingKeys", keys), ("dynamodb:EnclosingOperation", enclosing)]
        }
        ("ec2", _) => vec![("ec2:Region", vec![call.region.as_str()])],
        ("events", _) => {
            vec![("events:source", of_entries("Source")), ("events:detail-type", of_entries("DetailType"))]
        }
        ("secretsmanager", _) => vec![("secretsmanager:SecretId", vec![text(&given["SecretId"])])],
        ("ssm", "PutParameter") => {
            vec![("ssm:Overwrite", vec![if given["Overwrite"] == true { "true" } else { "false" }])]
        }
        _ => Vec::new(),
    };

    let mut tags = pairs(items(&given["Tags"]));
    for list in ["Tags.member", "Tag"] {
        let keys = (1..).zip(numbered(given, list, ".Key"));
        tags.extend(keys.map(|(index, key)| (key.into(), text(&given[format!("{list}.{index}.Value")]).into())));
    }
    let global = [
        ("aws:RequestedRegion", vec![call.region.as_str()]),
        ("aws:TagKeys", tags.keys().map(String::as_str).collect()),
    ];
    let mut context = Context::new();
    for (key, mut values) in own.into_iter().chain(global).filter(|(_, values)| !values.is_empty()) {
        values.dedup();
        context.insert(key.into(), values.into_iter().map(String::from).collect());
    }
    context.extend(tags.iter().map(|(key, value)| (format!("aws:RequestTag/{key}"), vec![value.clone()])));
    context
}

/// EC2 reads the parameter of a `resolve:ssm:` image with the caller's rights.
fn image_lookups(call: &Call, world: &World) -> Vec<Request> {
    let given = &call.parameters;
    let template = world.launch_template(text(&given["LaunchTemplateId"])).filter(|_| given["ResolveAlias"] == "true");
    let lookup = |version| {
        let name = image_parameter(template?.image(TemplateVersion::parse(version)?)?)?;
        let resource = parameter_arn(&call.region, name);
        Some(Request { action: "ssm:GetParameters".into(), resource, context: Context::new() })
    };
    numbered(given, "LaunchTemplateVersion", "").into_iter().filter_map(lookup).collect()
}

/// Parameter Store calls KMS with the caller's rights.
fn use_of_key(call: &Call, key: &str) -> Request {
    let region = &call.region;
    let action = match call.action.as_str() {
        "PutParameter" if call.parameters["Tier"] == "Advanced" => "kms:GenerateDataKey",
        "PutParameter" => "kms:Encrypt",
        _ => "kms:Decrypt",
    };
    let context = [
        ("kms:ViaService", format!("ssm.{region}.amazonaws.com")),
        ("kms:EncryptionContext:PARAMETER_ARN", parameter_arn(region, text(&call.parameters["Name"]))),
    ];
    Request {
        action: action.into(),
        resource: if key.starts_with("arn:") {
            key.into()
        } else {
            format!("arn:aws:kms:{region}:{ACCOUNT}:key/{key}")
        },
        context: context.map(|(key, value)| (key.to_owned(), vec![value])).into(),
    }
}

/// The parts of a transaction, or else the call itself.
fn table_requests(given: &Value) -> Vec<&Value> {
    match given["TransactItems"].as_array() {
        Some(parts) => parts.iter().filter_map(Value::as_object).flat_map(|part| part.values()).collect(),
        None => vec![given],
    }
}

fn partition_key(request: &Value) -> Option<&str> {
    let of_query = || {
        let value = request["KeyConditionExpression"].as_str()?.split('=').nth(1)?.split_whitespace().next()?;
        request["ExpressionAttributeValues"][value]["S"].as_str()
    };
    request["Key"]["pk"]["S"].as_str().or(request["Item"]["pk"]["S"].as_str()).or_else(of_query)
}

/// A form's `<prefix>.1<suffix>`, `<prefix>.2<suffix>` and so on.
fn numbered<'a>(form: &'a Value, prefix: &str, suffix: &str) -> Vec<&'a str> {
    (1..).map_while(|index| form[format!("{prefix}.{index}{suffix}")].as_str()).collect()
}

fn pairs<'a>(tags: impl IntoIterator<Item = &'a Value>) -> Tags {
    tags.into_iter().map(|tag| (text(&tag["Key"]).into(), text(&tag["Value"]).into())).collect()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
