//! Whether a node can give a copy its volumes.

use super::constraint::Doubt;
use crate::workload::{CsiVolume, HostVolume, NodeSpec, VolumeKind, VolumeRequest};

/// Whether the node has the host volume of this name, in a form that suits the request.
pub fn has_host_volume(node: &NodeSpec, name: &str, request: &VolumeRequest) -> Result<bool, Doubt> {
    match node.host_volumes.get(name) {
        None => Ok(false),
        Some(HostVolume::Writable) => Ok(true),
        Some(HostVolume::ReadOnly) => Ok(request.is_read_only),
        // The replacement must have the old copy's own volume, and not one of the same name.
        Some(HostVolume::Dynamic) if request.kind == VolumeKind::StickyHost => Ok(false),
        Some(HostVolume::Dynamic) => Err("the state of a dynamic host volume is not read"),
    }
}

/// Whether the node can attach the volume. Its claims do not matter, since the old copy's own job holds them.
pub fn can_attach(node: &NodeSpec, volume: Option<&CsiVolume>) -> Result<bool, Doubt> {
    let volume = volume.ok_or("a CSI volume cannot be read")?;
    let Some(plugin) = node.storage_plugins.get(&volume.plugin) else { return Ok(false) };
    let is_within = |topology: &std::collections::BTreeMap<_, _>| {
        topology.iter().all(|(segment, value)| plugin.topology.get(segment) == Some(value))
    };
    if !volume.is_schedulable || !(volume.topologies.is_empty() || volume.topologies.iter().any(is_within)) {
        return Ok(false);
    }
    if plugin.has_volume_limit { Err("the volumes that a node has attached are not counted") } else { Ok(true) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::StoragePlugin;

    #[test]
    fn a_csi_volume_needs_its_plugin_in_its_zone() {
        let zone = |name: &str| [("zone".to_owned(), name.to_owned())].into();
        let node = |plugin: &str, topology, has_volume_limit| NodeSpec {
            storage_plugins: [(plugin.to_owned(), StoragePlugin { topology, has_volume_limit })].into(),
            ..NodeSpec::default()
        };
        let volume = CsiVolume { plugin: "ebs".into(), topologies: vec![zone("a")], is_schedulable: true };
        for (node, expected) in [
            (node("ebs", zone("a"), false), Some(true)),
            (node("ebs", zone("a"), true), None),
            (node("ebs", zone("b"), true), Some(false)),
            (node("efs", zone("a"), false), Some(false)),
        ] {
            assert_eq!(can_attach(&node, Some(&volume)).ok(), expected, "{node:?}");
            assert!(can_attach(&node, None).is_err());
        }
    }
}
