//! `DescribeInstanceRefreshes`.

use super::{INVALID, VERSION, group, next_token};
use crate::aws::{
    front::{
        page::page,
        query::Query,
        wire::{Refusal, leaf, node, require},
    },
    world::{Refresh, World},
};

pub fn describe(world: &World, mut query: Query) -> Result<String, Refusal> {
    let name = query.required("AutoScalingGroupName")?;
    let (size, token) = (query.number("MaxRecords")?.unwrap_or(50), query.take("NextToken"));
    query.finish(VERSION)?;
    require((1..=100).contains(&size), INVALID, "MaxRecords must be between 1 and 100")?;

    let newest_first = |(index, _): &(usize, &Refresh)| format!("{:020}", usize::MAX - index);
    let refreshes = group(world, &name)?.refreshes.iter().enumerate();
    let (refreshes, next) = page(refreshes, newest_first, size, token.as_deref())?;
    let member = |(_, Refresh { id, started, status }): (usize, &Refresh)| {
        let fields = [
            leaf("InstanceRefreshId", id),
            leaf("AutoScalingGroupName", &name),
            leaf("Status", status),
            leaf("StartTime", format!("{started:.0}")),
            node("Preferences", [leaf("MinHealthyPercentage", 90), leaf("SkipMatching", false)]),
        ];
        node("member", fields)
    };
    Ok(node("InstanceRefreshes", refreshes.into_iter().map(member)) + &next_token(next))
}
