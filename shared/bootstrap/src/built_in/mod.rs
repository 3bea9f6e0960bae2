//! The built-in bootstrap: shell variables made from a pool's settings, and then the steps in `node/steps`.

macro_rules! node_file {
    ($path:literal) => {
        include_str!(concat!("../../node/", $path))
    };
}

mod agents;
mod quote;
mod version;

use muster_planner::{ConsulSettings, NodeSettings, StoredSecret, Versions};

pub use self::version::{BadVersion, Version};
use crate::wrap::as_unix_text;

/// All that comes before the first agent is configured.
const INSTALLATION: [&str; 6] = [
    node_file!("steps/common.sh"),
    node_file!("steps/packages.sh"),
    node_file!("steps/releases.sh"),
    node_file!("steps/services.sh"),
    node_file!("steps/agents.sh"),
    node_file!("steps/main.sh"),
];
const START: &str = node_file!("steps/start.sh");

/// The built-in bootstrap of one pool. Its settings are variables and its steps are fixed, so no setting is code.
#[derive(Debug, Clone, Default)]
pub struct BuiltIn {
    variables: Vec<(&'static str, String)>,
}

impl BuiltIn {
    /// Makes it, with the servers' versions for any agent that has none of its own.
    pub fn new(settings: &NodeSettings, servers: &Versions) -> Result<Self, BadVersion> {
        let NodeSettings { nomad, consul, programs, mirror, ca_certificate, before, after } = settings;
        let mut this = Self::default();

        let version = Version::of_agent("Nomad", nomad.version.as_deref(), servers.nomad.as_deref())?;
        this.set("NOMAD_VERSION", &version);
        this.set("NOMAD_CAN_VALIDATE", version.is_at_least(1, 3));
        this.set("NOMAD_CONFIG", agents::nomad(nomad, &version, consul.is_some())?);
        this.set("NOMAD_UNIT", node_file!("units/nomad.service"));
        this.add_consul(consul.as_ref(), servers, ca_certificate.is_some())?;
        this.add_dns(consul.as_ref().and(programs.coredns.as_deref()));

        this.set("INSTALL_DOCKER", programs.docker);
        this.set_or_blank("VAULT_VERSION", programs.vault.as_ref());
        this.set_or_blank("CONSUL_TEMPLATE_VERSION", programs.consul_template.as_ref());
        this.set_or_blank("CNI_VERSION", programs.cni.as_ref());
        this.set_or_blank("MIRROR", mirror.as_ref().map(|mirror| &mirror.url));
        this.set_or_blank("MIRROR_KEY", mirror.as_ref().and_then(|mirror| mirror.signing_key.as_ref()));
        this.add_secrets(&[
            ("CA_REFERENCE", ca_certificate.as_ref()),
            ("CERTIFICATE_REFERENCE", nomad.certificate.as_ref()),
            ("KEY_REFERENCE", nomad.key.as_ref()),
            ("GOSSIP_REFERENCE", consul.as_ref().and_then(|consul| consul.gossip_key.as_ref())),
            ("TOKEN_REFERENCE", consul.as_ref().and_then(|consul| consul.token.as_ref())),
        ]);
        this.set_or_blank("BEFORE_SCRIPT", before.as_deref().map(executable));
        this.set_or_blank("AFTER_SCRIPT", after.as_deref().map(executable));
        Ok(this)
    }

    /// The whole script.
    pub fn script(&self) -> String {
        format!("{}\n{}", self.installation(), without_directive(START))
    }

    /// The script up to its last install. It starts no agent.
    pub fn installation(&self) -> String {
        let steps = INSTALLATION.map(without_directive).join("\n");
        format!("#!/bin/bash\n# Muster's built-in bootstrap.\n\n{}\n{steps}", self.assignments())
    }

    /// The part of the script that differs from pool to pool.
    pub fn assignments(&self) -> String {
        self.variables.iter().map(|(name, value)| format!("{name}={}\n", quote::shell(value))).collect()
    }

    /// The value of one variable, such as `NOMAD_CONFIG`.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    fn add_consul(&mut self, consul: Option<&ConsulSettings>, servers: &Versions, tls: bool) -> Result<(), BadVersion> {
        let Some(consul) = consul else {
            self.set("CONSUL_VERSION", "");
            return Ok(());
        };
        let version = Version::of_agent("Consul", consul.version.as_deref(), servers.consul.as_deref())?;
        self.set("CONSUL_VERSION", &version);
        self.set("CONSUL_HAS_DNS_TOKEN", version.is_at_least(1, 17));
        self.set("CONSUL_CONFIG", agents::consul(consul, &version, tls));
        self.set("CONSUL_UNIT", node_file!("units/consul.service"));
        Ok(())
    }

    fn add_dns(&mut self, coredns: Option<&str>) {
        self.set_or_blank("COREDNS_VERSION", coredns);
        if coredns.is_some() {
            self.set("COREDNS_CONFIG", node_file!("dns/Corefile"));
            self.set("COREDNS_UNIT", node_file!("units/coredns.service"));
            self.set("RESOLVER_SCRIPT", node_file!("dns/resolver.sh"));
            self.set("RESOLVER_UNIT", node_file!("units/muster-resolver.service"));
            self.set("RESOLVER_WATCH", node_file!("units/muster-resolver.path"));
        }
    }

    fn add_secrets(&mut self, secrets: &[(&'static str, Option<&StoredSecret>)]) {
        for (name, secret) in secrets {
            self.set_or_blank(name, *secret);
        }
        let any = secrets.iter().any(|(_, secret)| secret.is_some());
        self.set_or_blank("FETCH_SECRET", any.then_some(node_file!("fetch-secret.py")));
    }

    fn set(&mut self, name: &'static str, value: impl ToString) {
        self.variables.push((name, value.to_string()));
    }

    fn set_or_blank(&mut self, name: &'static str, value: Option<impl ToString>) {
        self.set(name, value.map(|value| value.to_string()).unwrap_or_default());
    }
}

fn without_directive(file: &str) -> &str {
    file.trim_start_matches("# shellcheck shell=bash\n")
}

fn executable(script: &str) -> String {
    let script = as_unix_text(script);
    if script.starts_with("#!") { script } else { format!("#!/bin/sh\n{script}") }
}
