//! `SendCommand`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{DOCUMENT, INVALID, read::command_json};
use crate::{
    aws::{
        ACCOUNT,
        front::wire::{Refusal, require},
        world::{Command, Delivery, Invocation, World},
    },
    lock,
};

const LARGEST_SCRIPT: usize = 97_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct SendCommand {
    document_name: String,
    instance_ids: Vec<String>,
    parameters: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    comment: String,
    timeout_seconds: Option<u32>,
    max_concurrency: Option<String>,
    max_errors: Option<String>,
}

pub fn send_command(shared: &Arc<Mutex<World>>, request: SendCommand) -> Result<Value, Refusal> {
    let SendCommand { document_name, instance_ids: ids, parameters, comment, timeout_seconds, .. } = request;
    if document_name != DOCUMENT {
        return Err(Refusal::unknown(format!("the document {document_name}")));
    }
    require((1..=50).contains(&ids.len()), INVALID, "InstanceIds must have 1 to 50 members")?;
    require(ids.iter().collect::<BTreeSet<_>>().len() == ids.len(), "DuplicateInstanceId", "")?;
    require(comment.chars().count() <= 100, INVALID, "Comment must have at most 100 characters")?;
    let is_sane = |seconds| (30..=2_592_000).contains(&seconds);
    require(timeout_seconds.is_none_or(is_sane), INVALID, "TimeoutSeconds must be between 30 and 2592000")?;
    let (script, timeout) = script(&parameters)?;
    let max_concurrency = request.max_concurrency.unwrap_or_else(|| "50".into());
    let max_errors = request.max_errors.unwrap_or_else(|| "0".into());

    let mut world = lock(shared);
    let delivery = Delivery {
        world: shared.clone(),
        command: world.commands.len(),
        script,
        timeout,
        max_concurrency: share(&max_concurrency, ids.len())?.max(1),
        max_errors: share(&max_errors, ids.len())?,
    };
    let reachable = |id: &String| world.machine(id).filter(|machine| machine.takes_commands());
    let invocations = ids.iter().map(|id| Some(Invocation::new(reachable(id)?.host.clone())));
    let invocations = invocations.collect::<Option<_>>().ok_or_else(|| {
        Refusal::new("InvalidInstanceId", format!("Instances not in a valid state for account {ACCOUNT}"))
    })?;
    let (id, requested) = (Uuid::new_v4().to_string(), Timestamp::now());
    let command = Command { id, comment, requested, parameters, max_concurrency, max_errors, invocations };
    let reply = json!({ "Command": command_json(&command) });
    world.commands.push(command);
    world.site.background(delivery.run());
    Ok(reply)
}

/// The script, and how long it may run.
fn script(parameters: &BTreeMap<String, Vec<String>>) -> Result<(String, Duration), Refusal> {
    if let Some(name) = parameters.keys().find(|name| !["commands", "executionTimeout"].contains(&name.as_str())) {
        return Err(Refusal::unknown(format!("the document parameter {name}")));
    }
    let invalid = |name| Refusal::new("InvalidParameters", format!("{name} is missing or not valid"));
    let script = parameters.get("commands").ok_or_else(|| invalid("commands"))?.join("\n") + "\n";
    require(script.len() <= LARGEST_SCRIPT, "MaxDocumentSizeExceeded", "The document and its parameters exceed 97KB")?;
    let seconds = match parameters.get("executionTimeout").map(Vec::as_slice) {
        None => Some(3600),
        Some([seconds]) => seconds.parse().ok().filter(|seconds| (1..=172_800).contains(seconds)),
        Some(_) => None,
    };
    Ok((script, Duration::from_secs(seconds.ok_or_else(|| invalid("executionTimeout"))?)))
}

/// Reads a count such as `10`, or a share of the targets such as `100%`.
fn share(text: &str, targets: usize) -> Result<usize, Refusal> {
    let count = match text.strip_suffix('%') {
        Some(percent) => {
            percent.parse::<usize>().ok().filter(|percent| *percent <= 100).map(|percent| targets * percent / 100)
        }
        None => text.parse().ok(),
    };
    count.ok_or_else(|| Refusal::new(INVALID, format!("{text:?} is neither a number nor a percentage")))
}
