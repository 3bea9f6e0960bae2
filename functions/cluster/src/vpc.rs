//! `Custom::VpcLookup`: a template cannot ask a subnet for its VPC.

use std::{collections::BTreeSet, convert::Infallible};

use anyhow::{Result, bail};
use muster_aws::{Aws, vpcs_of};
use muster_custom_resource::{Request, Resource};

pub async fn look_up(aws: &Aws, request: &Request) -> Result<Resource> {
    let mut properties = request.properties();
    let subnets = BTreeSet::from_iter(properties.list("SubnetIds", |id| Ok::<_, Infallible>(id.to_owned())));
    // Asked for none, EC2 lists them all.
    if subnets.is_empty() {
        properties.reject::<()>("SubnetIds", "must name a subnet");
    }
    properties.finish()?;
    match Vec::from_iter(vpcs_of(aws, Vec::from_iter(subnets)).await?).as_slice() {
        [vpc] => Ok(Resource::new(vpc)),
        vpcs => bail!("the subnets must be in one VPC, but are in {vpcs:?}"),
    }
}
