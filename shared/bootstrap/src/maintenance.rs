//! Fills in `maintenance.sh`.

/// The note on a Consul agent's maintenance that marks it as Muster's.
pub const MAINTENANCE_REASON: &str = "Muster: the instance is leaving";

/// The script that puts an instance's Consul agent into maintenance, or takes it out.
pub fn maintenance_script(enable: bool) -> String {
    include_str!("maintenance.sh").replace("@ENABLE@", &enable.to_string()).replace("@REASON@", MAINTENANCE_REASON)
}
