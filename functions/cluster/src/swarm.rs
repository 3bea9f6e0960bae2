//! The properties of a pool whose instances join a swarm.

use std::num::NonZeroU16;

use muster_custom_resource::Properties;
use muster_planner::{JoinSettings, ServerSettings};

use crate::{node, secrets};

/// Docker's own port for its API under TLS.
const DEFAULT_PORT: u16 = 2376;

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
    };
    for name in ["FoundSwarm", "Credentials", "SwarmPort"] {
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
