//! Finding ports for a task group.

use std::net::IpAddr;

use super::constraint::resolve;
use crate::workload::{NodeAddress, NodeSpec, PortRequest};

/// The node's addresses in the request's host network.
pub fn addresses<'a>(node: &'a NodeSpec, request: &'a PortRequest) -> impl Iterator<Item = &'a NodeAddress> {
    let network = resolve(node, &request.network);
    node.addresses.iter().filter(move |address| Some(address.network.as_str()) == network)
}

/// A port for the request, on the first address that has one. Nomad draws a dynamic port at random, so the one that
/// this returns only stands for it.
pub fn assign(node: &NodeSpec, taken: impl Fn(&(IpAddr, u16)) -> bool, request: &PortRequest) -> Option<(IpAddr, u16)> {
    addresses(node, request).find_map(|address| {
        let is_free = |port: &u16| {
            request.is_shared
                || !(taken(&(address.ip, *port)) || address.reserved.iter().any(|range| range.contains(port)))
        };
        let mut candidates = request.number.map_or(address.dynamic.clone(), |number| number..=number);
        Some((address.ip, candidates.rfind(is_free)?))
    })
}
