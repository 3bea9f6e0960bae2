//! What a group's tags make of a request to disrupt one of its members.

use jiff::Timestamp;

use crate::{DisruptionPolicy, DisruptionReason, DisruptionRequest, Member, pass::Pass};

/// What the request calls for now.
pub fn of(pass: &Pass<'_>, member: &Member, request: DisruptionRequest) -> DisruptionPolicy {
    let has_expired = expires_at(pass, request).is_some_and(|end| pass.now >= end);
    match pass.group(member).filter(|_| member.managed && !has_expired).map(|group| group.remedy(request.risk)) {
        Some(DisruptionPolicy::Cordon) if !member.takes_work() => DisruptionPolicy::Ignore,
        policy => policy.unwrap_or(DisruptionPolicy::Ignore),
    }
}

/// When the request ends by itself. Only a rebalance recommendation does, since EC2 never takes one back.
pub fn expires_at(pass: &Pass<'_>, request: DisruptionRequest) -> Option<Timestamp> {
    (request.risk == DisruptionReason::Rebalance).then(|| request.since + pass.settings.rebalance_hold)
}
