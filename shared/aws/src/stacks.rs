//! CloudFormation: signals to a stack that waits for its instances, and whether it is updating their group.

use std::collections::BTreeMap;

use async_trait::async_trait;
use aws_sdk_cloudformation::{
    error::ProvideErrorMetadata,
    types::{ResourceSignalStatus, ResourceStatus},
};
use muster_planner::{InstanceId, Service, StackResource};
use muster_reconciler::ports::{Pending, Result, Stacks};

use crate::{Aws, call::Call};

/// The account's stacks.
pub struct CloudFormation {
    aws: Aws,
}

impl CloudFormation {
    /// The stacks that `aws` may signal.
    pub fn new(aws: &Aws) -> Self {
        Self { aws: aws.clone() }
    }

    /// A stack's outputs, or `None` if there is no such stack.
    pub async fn outputs(&self, stack: &str) -> Result<Option<BTreeMap<String, String>>> {
        match self.aws.cloudformation().describe_stacks().stack_name(stack).send().await {
            Ok(answer) => Ok(answer.stacks().first().map(|stack| {
                let outputs = stack.outputs().iter();
                outputs.filter_map(|one| Some((one.output_key()?.to_owned(), one.output_value()?.to_owned()))).collect()
            })),
            Err(error) if error.message().is_some_and(|message| message.contains("does not exist")) => Ok(None),
            Err(error) => Err(Call::new(Service::CloudFormation, "DescribeStacks").on(stack).failed(error)),
        }
    }
}

#[async_trait(?Send)]
impl Stacks for CloudFormation {
    async fn signal(&self, group: &StackResource, instance: &InstanceId, success: bool) -> Result<Pending> {
        let status = if success { ResourceSignalStatus::Success } else { ResourceSignalStatus::Failure };
        let request = self.aws.cloudformation().signal_resource().stack_name(&group.stack).status(status);
        match request.logical_resource_id(&group.logical_id).unique_id(instance.as_str()).send().await {
            Ok(_) => Ok(Pending::Yes),
            // The stack is at rest, or has this signal already. Most launches meet the first.
            Err(error) if error.code() == Some("ValidationError") => Ok(Pending::No),
            Err(error) => Err(Call::new(Service::CloudFormation, "SignalResource").on(instance).failed(error)),
        }
    }

    async fn is_updating(&self, group: &StackResource) -> Result<bool> {
        let request = self.aws.cloudformation().describe_stack_resource().stack_name(&group.stack);
        match request.logical_resource_id(&group.logical_id).send().await {
            Ok(answer) => Ok(matches!(
                answer.stack_resource_detail().and_then(|resource| resource.resource_status()),
                Some(ResourceStatus::UpdateInProgress | ResourceStatus::UpdateRollbackInProgress)
            )),
            // The stack is gone, or no longer has the group.
            Err(error) if error.code() == Some("ValidationError") => Ok(false),
            Err(error) => {
                Err(Call::new(Service::CloudFormation, "DescribeStackResource").on(&group.logical_id).failed(error))
            }
        }
    }
}
