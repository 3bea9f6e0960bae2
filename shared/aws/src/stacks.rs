//! CloudFormation: signals to a stack that waits for its instances.

use async_trait::async_trait;
use aws_sdk_cloudformation::{error::ProvideErrorMetadata, types::ResourceSignalStatus};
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
}
