//! What Nomad's and Consul's servers say of themselves.

use anyhow::{Result, ensure};
use muster_sandbox::{Api, Instance, Sandbox};
use serde_json::Value;

/// The APIs of Nomad and Consul.
pub fn both(sandbox: &Sandbox) -> [&Api; 2] {
    [sandbox.cluster.nomad(), sandbox.cluster.consul()]
}

/// A peer set, as its leader gives it.
#[derive(Debug)]
pub struct Peers(Vec<Value>);

impl Peers {
    pub async fn of(api: &Api) -> Result<Self> {
        Ok(Self(serde_json::from_value(api.get("/v1/operator/raft/configuration").await?["Servers"].take())?))
    }

    pub fn has(&self, server: &Instance) -> bool {
        self.find(server).is_some()
    }

    pub fn has_voter(&self, server: &Instance) -> bool {
        self.find(server).is_some_and(|peer| peer["Voter"] == true)
    }

    pub fn is_led_by(&self, server: &Instance) -> bool {
        self.find(server).is_some_and(|peer| peer["Leader"] == true)
    }

    pub fn voters(&self) -> usize {
        self.0.iter().filter(|peer| peer["Voter"] == true).count()
    }

    fn find(&self, server: &Instance) -> Option<&Value> {
        let prefix = format!("{}:", server.host().address());
        self.0.iter().find(|peer| peer["Address"].as_str().is_some_and(|address| address.starts_with(&prefix)))
    }
}

/// Changes one of autopilot's settings.
pub async fn set_autopilot(api: &Api, setting: &str, value: Value) -> Result<()> {
    const PATH: &str = "/v1/operator/autopilot/configuration";
    let mut configuration = api.get(PATH).await?;
    configuration[setting] = value.clone();
    api.put(PATH, configuration).await?;
    ensure!(api.get(PATH).await?[setting] == value, "autopilot did not take {setting}");
    Ok(())
}
