//! Finds Nomad's, Consul's or a swarm's servers by their tags.

use std::{collections::BTreeSet, net::IpAddr};

use async_trait::async_trait;
use aws_sdk_ec2::types::{Filter, Instance};
use muster_http::{Servers, setting};
use muster_planner::{CLUSTER_TAG, Fault, FaultKind, ROLE_TAG, Role, Service};
use muster_reconciler::ports::Result;

use crate::{
    Aws,
    compute::{describe, describe_call, filter},
};

const VPC_SETTING: &str = "MUSTER_VPC_ID";

/// Whose servers are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    /// Nomad's.
    Nomad,
    /// Consul's.
    Consul,
    /// A swarm's managers.
    Swarm,
}

/// The running instances that are tagged as one product's servers.
pub struct TaggedServers {
    aws: Aws,
    mark: Result<Mark>,
    vpc: Option<String>,
}

/// What marks an instance as a server.
enum Mark {
    Role { cluster: String, role: Role },
    Tag { key: String, value: String },
}

impl TaggedServers {
    /// Reads `MUSTER_VPC_ID`, and the product's own tag such as `MUSTER_NOMAD_SERVER_TAG`, from `env`.
    /// A bad setting becomes the fault of every search.
    pub fn new(aws: &Aws, cluster: &str, product: Product, env: &dyn Fn(&str) -> Option<String>) -> Self {
        let (service, role, tag_setting) = match product {
            Product::Nomad => (Service::Nomad, Role::NomadServer, "MUSTER_NOMAD_SERVER_TAG"),
            Product::Consul => (Service::Consul, Role::ConsulServer, "MUSTER_CONSUL_SERVER_TAG"),
            Product::Swarm => (Service::Swarm, Role::SwarmManager, "MUSTER_SWARM_MANAGER_TAG"),
        };
        let mark = match setting(env, tag_setting) {
            None => Ok(Mark::Role { cluster: cluster.to_owned(), role }),
            Some(tag) => Mark::parse(&tag).ok_or_else(|| {
                Fault::new(service, FaultKind::Invalid, format_args!("{tag_setting} is {tag:?}; write it as Key=Value"))
            }),
        };
        Self { aws: aws.clone(), mark, vpc: setting(env, VPC_SETTING) }
    }
}

#[async_trait(?Send)]
impl Servers for TaggedServers {
    async fn find(&self) -> Result<Vec<IpAddr>> {
        let mark = self.mark.as_ref().map_err(Fault::clone)?;
        let mut filters = mark.filters();
        filters.push(filter("instance-state-name", ["running"]));
        filters.extend(self.vpc.iter().map(|vpc| filter("vpc-id", [vpc])));
        let mut servers = describe(&self.aws, filters).await?;
        servers.retain(|instance| mark.is_on(instance));

        // A private address in another VPC may be a stranger's in ours, and would be sent the token.
        let vpcs = Vec::from_iter(BTreeSet::from_iter(servers.iter().filter_map(Instance::vpc_id)));
        if vpcs.len() > 1 {
            let vpcs = vpcs.join(", ");
            return Err(describe_call().invalid(format_args!("set {VPC_SETTING}, since servers are tagged in {vpcs}")));
        }
        let addresses = servers.iter().filter_map(|server| server.private_ip_address()?.parse().ok());
        Ok(Vec::from_iter(BTreeSet::from_iter(addresses)))
    }
}

impl Mark {
    fn parse(tag: &str) -> Option<Self> {
        let (key, value) = tag.split_once('=')?;
        let (key, value) = (key.trim(), value.trim());
        (!key.is_empty() && !value.is_empty()).then(|| Self::Tag { key: key.to_owned(), value: value.to_owned() })
    }

    /// Narrows the search. Filters take wildcards, so [`Self::is_on`] has the last word.
    fn filters(&self) -> Vec<Filter> {
        let tag = |key: &str, value: &str| filter(&format!("tag:{key}"), [value]);
        match self {
            Self::Role { cluster, role } => {
                // A role may be in any letter case, and filters know only one. What follows the hyphen starts with
                // another letter in a server's role than in a client's, which keeps thousands of clients out.
                let (_, kind) = role.as_str().split_once('-').unwrap_or_default();
                let patterns = [kind.to_owned(), kind.to_uppercase()].map(|kind| format!("*-{kind:.1}*"));
                vec![tag(CLUSTER_TAG, cluster), filter(&format!("tag:{ROLE_TAG}"), patterns)]
            }
            Self::Tag { key, value } => vec![tag(key, value)],
        }
    }

    fn is_on(&self, instance: &Instance) -> bool {
        let tag = |key: &str| instance.tags().iter().find(|tag| tag.key() == Some(key)).and_then(|tag| tag.value());
        match self {
            Self::Role { cluster, role } => {
                // One by one, so that a role of a later release does not hide the server's other roles.
                let mut roles = tag(ROLE_TAG).unwrap_or_default().split('+').flat_map(Role::parse_all).flatten();
                tag(CLUSTER_TAG) == Some(cluster) && roles.any(|each| each == *role)
            }
            Self::Tag { key, value } => tag(key) == Some(value),
        }
    }
}
