//! Where and what a group launches.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{Fingerprint, ImageId, InstanceId, InstanceType, Template, Zone, stable_hash};

/// The settings of a group that bear on its size, and where its instances are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// Its minimum size, in the units of its desired capacity.
    pub min: usize,
    /// Its maximum size.
    pub max: usize,
    /// The zones that it launches into.
    pub zones: BTreeSet<Zone>,
    /// The instance types that its mixed instances policy names, with their weights.
    pub types: BTreeMap<InstanceType, usize>,
    /// The launch templates that it launches from. A version may be `$Latest` or `$Default`.
    pub launch_templates: BTreeSet<Template>,
    /// The images that its mixed instances policy puts in the place of a template's.
    pub override_images: BTreeSet<ImageId>,
    /// Whether its `Launch` process is suspended.
    pub is_launch_suspended: bool,
    /// Whether its `AZRebalance` process is suspended, so that it lets its zones be unequal.
    pub is_rebalance_suspended: bool,
    /// Its instances.
    pub instances: BTreeMap<InstanceId, Location>,
}

/// What a group says of one of its instances, besides its state.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Location {
    /// Its zone.
    pub zone: Zone,
    /// Its type.
    pub instance_type: InstanceType,
    /// Whether someone has protected it from scale-in.
    pub is_protected: bool,
}

/// What a group would launch now, and what its instances run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Images {
    /// Each template that it launches from, with a number for its version, and the images that this stands for today. A
    /// launch configuration cannot change, and has none here.
    pub current: BTreeMap<Template, BTreeSet<ImageId>>,
    /// The image of each instance that EC2 lists.
    pub running: BTreeMap<InstanceId, ImageId>,
}

impl Images {
    /// Changes whenever the group would launch something else.
    pub fn fingerprint(&self) -> Fingerprint {
        let each = self.current.iter().flat_map(|(template, images)| {
            std::iter::once(template.as_str()).chain(images.iter().map(ImageId::as_str))
        });
        format!("{:016x}", stable_hash(&Vec::from_iter(each).join(" "))).into()
    }

    /// Whether an instance that came from `template` is what the group would launch now. `None` if EC2 does not list it.
    pub fn is_current(&self, instance: &InstanceId, template: Option<&Template>) -> Option<bool> {
        match template.and_then(|template| self.current.get(template)) {
            None => Some(false),
            Some(images) if images.is_empty() => Some(true),
            Some(images) => self.running.get(instance).map(|own| images.contains(own)),
        }
    }
}

/// Auto Scaling's latest try to launch an instance, which failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedLaunch {
    /// When it began.
    pub at: Timestamp,
    /// Auto Scaling's explanation.
    pub message: String,
}
