//! EC2's subnets.

use std::collections::BTreeSet;

use muster_planner::Service;
use muster_reconciler::ports::Result;

use crate::{Aws, call::Call};

/// The VPCs that these subnets are in. A subnet that does not exist is an error.
pub async fn vpcs_of(aws: &Aws, subnets: Vec<String>) -> Result<BTreeSet<String>> {
    let answer = aws.ec2().describe_subnets().set_subnet_ids(Some(subnets)).send().await;
    let answer = answer.map_err(|error| Call::new(Service::Ec2, "DescribeSubnets").failed(error))?;
    Ok(answer.subnets.into_iter().flatten().filter_map(|subnet| subnet.vpc_id).collect())
}
