//! The properties of the built-in bootstrap.

use muster_custom_resource::Properties;
use muster_planner::NodeSettings;

pub fn read(_properties: &mut Properties<'_>) -> NodeSettings {
    NodeSettings::default()
}
