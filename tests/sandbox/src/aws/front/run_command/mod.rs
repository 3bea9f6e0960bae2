//! Systems Manager's Run Command.

mod read;
mod send;

use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::wire::{Refusal, request};
use crate::{aws::world::World, lock};

/// The only document that the front can run.
const DOCUMENT: &str = "AWS-RunShellScript";
const INVALID: &str = "ValidationException";

pub fn answer(world: &Arc<Mutex<World>>, action: &str, body: &str) -> Result<Value, Refusal> {
    match action {
        "SendCommand" => send::send_command(world, request(body)?),
        "DescribeInstanceInformation" => read::describe_instance_information(&lock(world), request(body)?),
        "ListCommands" => read::list_commands(&lock(world), request(body)?),
        "ListCommandInvocations" => read::list_command_invocations(&lock(world), request(body)?),
        "GetCommandInvocation" => read::get_command_invocation(&lock(world), request(body)?),
        _ => Err(Refusal::unknown_action()),
    }
}
