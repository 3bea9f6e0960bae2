//! Elastic Load Balancing: takes instances out of target groups.

use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::{error::ProvideErrorMetadata, types::TargetDescription};
use muster_planner::{InstanceId, Service, TargetGroup};
use muster_reconciler::ports::{Balancers, Result};

use crate::{Aws, call::Call};

/// The account's load balancers.
pub struct LoadBalancers {
    aws: Aws,
}

impl LoadBalancers {
    /// The target groups that `aws` may change.
    pub fn new(aws: &Aws) -> Self {
        Self { aws: aws.clone() }
    }
}

#[async_trait(?Send)]
impl Balancers for LoadBalancers {
    async fn deregister(&self, targets: &TargetGroup, instance: &InstanceId) -> Result<()> {
        let request = self.aws.load_balancing().deregister_targets().target_group_arn(targets.as_str());
        match request.targets(TargetDescription::builder().id(instance.as_str()).build()).send().await {
            Ok(_) => Ok(()),
            Err(error) if matches!(error.code(), Some("TargetGroupNotFound" | "InvalidTarget")) => Ok(()),
            Err(error) => Err(Call::new(Service::LoadBalancing, "DeregisterTargets").on(targets).failed(error)),
        }
    }
}
