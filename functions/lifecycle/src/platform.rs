//! All that the function knows of each orchestrator.

use std::{collections::BTreeSet, rc::Rc};

use async_trait::async_trait;
use muster_aws::{Aws, Product, SecretStores, TaggedServers};
use muster_function::Env;
use muster_http::{Served, SettingsError};
use muster_planner::{Fault, FaultKind, Finding, GroupName, JobId, Service};
use muster_reconciler::ports::orchestrator::OrchestratorCore;

/// An orchestrator that the function can be built for. A binary carries only the client of the one that it names.
#[derive(Clone, Copy)]
pub struct Platform {
    pub(crate) service: Service,
    pub(crate) connect: Connect,
}

/// Reads an orchestrator's settings for a cluster, and makes no call.
pub type Connect = fn(&Aws, &str, Env) -> Result<Box<dyn Checked>, SettingsError>;

/// An orchestrator, with what the function asks of it beside the reconciler.
#[async_trait(?Send)]
pub trait Checked: OrchestratorCore {
    /// Its part of `muster doctor`.
    async fn findings(&self) -> Vec<Finding>;

    /// Whether the function has the memory for the cluster's work, if it holds that.
    async fn memory_finding(&self) -> Option<Finding> {
        None
    }

    /// The groups that an autoscaler in the cluster is seen to size, each with the autoscaler's job.
    async fn autoscalers(&self) -> Result<BTreeSet<(GroupName, JobId)>, Fault> {
        Ok(BTreeSet::new())
    }

    fn drop_connections(&self);

    /// Each live agent's name, and the certificate that it serves.
    async fn served_certificates(&self) -> Result<Vec<(String, Served)>, Fault> {
        Err(Fault::new(self.service(), FaultKind::Invalid, "only Nomad's certificates can be checked"))
    }
}

impl Platform {
    /// Nomad.
    pub const NOMAD: Self = Self {
        service: Service::Nomad,
        connect: |aws, cluster, env| {
            let servers = Rc::new(TaggedServers::new(aws, cluster, Product::Nomad, env));
            let nomad = muster_nomad::Nomad::new(env, Rc::new(SecretStores::new(aws)), servers)?;
            Ok(Box::new(match env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").and_then(|text| text.parse().ok()) {
                Some(megabytes) => nomad.with_memory_limit(megabytes),
                None => nomad,
            }))
        },
    };

    /// Kubernetes.
    #[cfg(feature = "kubernetes")]
    pub const KUBERNETES: Self = Self {
        service: Service::Kubernetes,
        connect: |aws, _, env| {
            let identity = Rc::new(muster_aws::IamIdentity(aws.clone()));
            Ok(Box::new(muster_kubernetes::Kubernetes::new(env, Rc::new(SecretStores::new(aws)), identity)?))
        },
    };

    /// Docker's Swarm mode.
    #[cfg(feature = "swarm")]
    pub const SWARM: Self = Self {
        service: Service::Swarm,
        connect: |aws, cluster, env| {
            let managers = Rc::new(TaggedServers::new(aws, cluster, Product::Swarm, env));
            let safe = Rc::new(muster_aws::ClusterSafe::new(aws, cluster, env));
            Ok(Box::new(muster_swarm::Swarm::new(env, Rc::new(SecretStores::new(aws)), managers, safe)?))
        },
    };
}

#[async_trait(?Send)]
impl Checked for muster_nomad::Nomad {
    async fn findings(&self) -> Vec<Finding> {
        self.checkup().await
    }

    async fn memory_finding(&self) -> Option<Finding> {
        self.check_memory().await
    }

    async fn autoscalers(&self) -> Result<BTreeSet<(GroupName, JobId)>, Fault> {
        self.autoscaled_groups().await
    }

    fn drop_connections(&self) {
        self.hang_up();
    }

    async fn served_certificates(&self) -> Result<Vec<(String, Served)>, Fault> {
        self.agents_certificates().await
    }
}

#[cfg(feature = "kubernetes")]
#[async_trait(?Send)]
impl Checked for muster_kubernetes::Kubernetes {
    async fn findings(&self) -> Vec<Finding> {
        self.checkup().await
    }

    fn drop_connections(&self) {
        self.hang_up();
    }
}

#[cfg(feature = "swarm")]
#[async_trait(?Send)]
impl Checked for muster_swarm::Swarm {
    async fn findings(&self) -> Vec<Finding> {
        self.checkup().await
    }

    fn drop_connections(&self) {
        self.hang_up();
    }
}
