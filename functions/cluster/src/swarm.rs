//! The properties of a pool whose instances join a swarm.

use std::{net::Ipv4Addr, num::NonZeroU16};

use muster_custom_resource::Properties;
use muster_planner::{JoinSettings, ServerSettings};

use crate::{node, secrets};

/// Docker's own port for its API under TLS.
const DEFAULT_PORT: u16 = 2376;
/// Docker's own is 10.0.0.0/8, whose first networks are where most VPCs have their resolver.
const DEFAULT_ADDRESS_POOL: &str = "10.200.0.0/16";

/// The settings, if the pool has a `SwarmRole`.
pub fn read(properties: &mut Properties<'_>) -> Option<JoinSettings> {
    if !properties.is_given("SwarmRole") {
        return None;
    }
    let is_manager = properties.parsed("SwarmRole", |role| match role {
        "manager" => Ok(true),
        "worker" => Ok(false),
        _ => Err("must be manager or worker"),
    });
    let port = properties.parsed("SwarmPort", |text| text.parse().map_err(|_| "must be a port, from 1 to 65535"));
    let server = ServerSettings {
        may_found: properties.flag("FoundSwarm").unwrap_or_default(),
        credentials: properties.parsed("Credentials", secrets::prefix),
        port: port.map_or(DEFAULT_PORT, NonZeroU16::get),
        address_pool: properties.parsed("SwarmAddressPool", address_pool).unwrap_or(DEFAULT_ADDRESS_POOL.into()),
    };
    for name in ["FoundSwarm", "Credentials", "SwarmPort", "SwarmAddressPool"] {
        if is_manager == Some(false) && properties.is_given(name) {
            properties.reject::<()>(name, "is for managers only");
        }
    }
    Some(JoinSettings {
        server: (is_manager == Some(true)).then_some(server),
        installs: properties.flag("InstallDocker").unwrap_or(true),
        before: node::step(properties, "BeforeScript"),
        after: node::step(properties, "AfterScript"),
    })
}

/// Each network takes a /24 of it, and the swarm itself takes the first.
fn address_pool(text: &str) -> Result<String, &'static str> {
    let is_range =
        |(start, bits): (&str, &str)| start.parse::<Ipv4Addr>().is_ok() && matches!(bits.parse(), Ok(8..=23_u8));
    text.split_once('/').is_some_and(is_range).then(|| text.into()).ok_or("must be an IPv4 range from /8 to /23")
}
