//! The properties of the built-in bootstrap.

mod forms;

use muster_custom_resource::Properties;
use muster_planner::{ConsulSettings, Discovery, Mirror, NodeSettings, NomadSettings, Programs};

pub fn read(properties: &mut Properties<'_>) -> NodeSettings {
    let settings = NodeSettings {
        nomad: nomad(properties),
        consul: consul(properties),
        programs: programs(properties),
        mirror: mirror(properties),
        ca_certificate: properties.parsed("CaCertificate", forms::secret),
        before: step(properties, "BeforeScript"),
        after: step(properties, "AfterScript"),
    };
    needs(properties, "NomadCertificate", &["NomadKey", "CaCertificate"]);
    needs(properties, "NomadKey", &["NomadCertificate"]);
    needs(properties, "MirrorSigningKey", &["Mirror"]);
    if settings.consul.is_none() {
        needs(properties, "CaCertificate", &["NomadCertificate"]);
    }
    settings
}

fn nomad(properties: &mut Properties<'_>) -> NomadSettings {
    let default = NomadSettings::default();
    let tag = Discovery::Tag {
        key: properties.parsed("NomadServerTagKey", forms::line).unwrap_or(NomadSettings::TAG_KEY.into()),
        value: properties.parsed("NomadServerTagValue", forms::line).unwrap_or(NomadSettings::TAG_VALUE.into()),
    };
    let meta = properties.map("NodeMeta");
    if let Some(why) = meta.iter().find_map(|(key, value)| forms::meta(key, value).err()) {
        properties.reject::<()>("NodeMeta", why);
    }
    NomadSettings {
        servers: addresses(properties, "NomadServers").unwrap_or(tag),
        version: properties.parsed("NomadVersion", forms::version),
        region: properties.parsed("NomadRegion", forms::dotted_name).unwrap_or(default.region),
        datacenter: properties.parsed("NomadDatacenter", forms::dotted_name).unwrap_or(default.datacenter),
        class: properties.parsed("NodeClass", forms::line),
        pool: properties.parsed("NodePool", forms::node_pool),
        meta,
        raw_exec: properties.flag("EnableRawExec").unwrap_or(default.raw_exec),
        certificate: properties.parsed("NomadCertificate", forms::secret),
        key: properties.parsed("NomadKey", forms::secret),
    }
}

/// Templates pass every property, so without servers the others are checked and then ignored.
fn consul(properties: &mut Properties<'_>) -> Option<ConsulSettings> {
    let default = ConsulSettings::default();
    let key = properties.parsed("ConsulServerTagKey", forms::line);
    let value = properties.parsed("ConsulServerTagValue", forms::line);
    let tag = key.zip(value).map(|(key, value)| Discovery::Tag { key, value });
    Some(ConsulSettings {
        version: properties.parsed("ConsulVersion", forms::version),
        datacenter: properties.parsed("ConsulDatacenter", forms::name).unwrap_or(default.datacenter),
        service_mesh: properties.flag("EnableConsulServiceMesh").unwrap_or(default.service_mesh),
        client_address: properties.parsed("ConsulClientAddress", str::parse).unwrap_or(default.client_address),
        gossip_key: properties.parsed("ConsulGossipKey", forms::secret),
        token: properties.parsed("ConsulToken", forms::secret),
        servers: addresses(properties, "ConsulServers").or(tag)?,
    })
}

fn programs(properties: &mut Properties<'_>) -> Programs {
    let default = Programs::default();
    let docker = properties.flag("InstallDocker").unwrap_or(default.docker);
    let mut version = |name, default| properties.parsed(name, forms::version_or_none).unwrap_or(default);
    Programs {
        docker,
        vault: version("VaultVersion", default.vault),
        consul_template: version("ConsulTemplateVersion", default.consul_template),
        cni: version("CniVersion", default.cni),
        coredns: version("CoreDnsVersion", default.coredns),
    }
}

fn mirror(properties: &mut Properties<'_>) -> Option<Mirror> {
    let signing_key = properties.parsed("MirrorSigningKey", forms::fingerprint);
    Some(Mirror { url: properties.parsed("Mirror", forms::base_url)?, signing_key })
}

fn addresses(properties: &mut Properties<'_>, name: &'static str) -> Option<Discovery> {
    let addresses = properties.list(name, forms::address);
    (!addresses.is_empty()).then_some(Discovery::Addresses(addresses))
}

fn step(properties: &mut Properties<'_>, name: &'static str) -> Option<String> {
    let script = properties.verbatim(name)?;
    if script.contains('\0') { properties.reject(name, "must be text, with no NUL") } else { Some(script) }
}

fn needs(properties: &mut Properties<'_>, name: &'static str, others: &[&'static str]) {
    for other in others {
        if properties.is_given(name) && !properties.is_given(other) {
            properties.reject::<()>(name, format!("needs {other}"));
        }
    }
}

#[cfg(test)]
mod tests;
