//! EC2: whether instances run, and where they are.

use async_trait::async_trait;
use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName};
use jiff::Timestamp;
use muster_planner::{Host, InstanceId, Machine, MachineState, Service};
use muster_reconciler::ports::{Compute, Result};

use crate::{
    Aws,
    call::Call,
    lists::{all_pages, in_chunks, next_token},
};

const VALUES_PER_CALL: usize = 200;
const INSTANCES_PER_PAGE: i32 = 1000;

/// The account's instances.
pub struct Ec2 {
    aws: Aws,
}

impl Ec2 {
    /// The instances that `aws` can see.
    pub fn new(aws: &Aws) -> Self {
        Self { aws: aws.clone() }
    }
}

#[async_trait(?Send)]
impl Compute for Ec2 {
    async fn machines(&self, instances: &[InstanceId]) -> Result<Vec<Machine>> {
        // Asked for by id rather than by filter, one unknown instance would fail the whole call.
        let by_filter = async |ids| describe(&self.aws, vec![filter("instance-id", ids)]).await;
        let found = in_chunks(instances, VALUES_PER_CALL, by_filter).await?;
        let incomplete = || describe_call().invalid("an instance lacks its id, state or launch time");
        found.iter().map(|instance| read_machine(instance).ok_or_else(incomplete)).collect()
    }
}

pub(crate) fn describe_call() -> Call {
    Call::new(Service::Ec2, "DescribeInstances")
}

pub(crate) fn filter(name: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

/// Every instance that passes all the filters.
pub(crate) async fn describe(aws: &Aws, filters: Vec<Filter>) -> Result<Vec<Instance>> {
    let call = describe_call();
    let request = aws.ec2().describe_instances().set_filters(Some(filters)).max_results(INSTANCES_PER_PAGE);
    all_pages(&call, async |token| {
        let page = request.clone().set_next_token(token).send().await.map_err(|error| call.failed(error))?;
        let reservations = page.reservations.into_iter().flatten();
        let instances = reservations.flat_map(|reservation| reservation.instances.unwrap_or_default());
        Ok((instances.collect(), next_token(page.next_token)))
    })
    .await
}

fn read_machine(instance: &Instance) -> Option<Machine> {
    let state = match instance.state()?.name()? {
        InstanceStateName::Pending | InstanceStateName::Running => MachineState::Running,
        InstanceStateName::Stopped => MachineState::Stopped,
        InstanceStateName::Terminated => MachineState::Terminated,
        _ => MachineState::Changing,
    };
    let host = Host {
        launched: Timestamp::from_millisecond(instance.launch_time()?.to_millis().ok()?).ok()?,
        address: instance.private_ip_address().and_then(|address| address.parse().ok()),
        name: instance.private_dns_name().filter(|name| !name.is_empty()).map(str::to_owned),
    };
    Some(Machine { id: instance.instance_id()?.parse().ok()?, state, host })
}
