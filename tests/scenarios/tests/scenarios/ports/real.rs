//! The real adapters, on the sandbox.

use std::fs;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use muster_aws::{AutoScaling, CloudFormation, Ec2, LoadBalancers, RunCommand, Table};
use muster_consul::Consul;
use muster_nomad::Nomad;
use muster_planner::{InstanceId, Metric, Pool};
use muster_reconciler::ports::{Clock, Metrics, PortSet};
use muster_sandbox::{Aws, CLUSTER, Cluster, GroupSpec, Launch, TABLE, When};

use super::{ADOPTED, POOL, Rig, STRANGERS};
use crate::{connection::Setup, nomad::job};

pub struct Real {
    cluster: Cluster,
    aws: Aws,
    table: Table,
    scaling: AutoScaling,
    compute: Ec2,
    commands: RunCommand,
    stacks: CloudFormation,
    balancers: LoadBalancers,
    nomad: Nomad,
    consul: Consul,
}

impl Real {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        let aws = Aws::beside(&cluster).await?;
        for group in [GroupSpec::pool(POOL), GroupSpec::adopted(ADOPTED), GroupSpec::bare(STRANGERS)] {
            aws.create_group(group.without_replacement())?;
        }
        let (sdk, setup) = (muster_aws::Aws::stand_in(aws.endpoint()).await, Setup::of(&cluster));
        let rig = Self {
            table: Table::new(&sdk, TABLE, CLUSTER),
            scaling: AutoScaling::new(&sdk, CLUSTER),
            compute: Ec2::new(&sdk),
            commands: RunCommand::new(&sdk, CLUSTER),
            stacks: CloudFormation::new(&sdk),
            balancers: LoadBalancers::new(&sdk),
            nomad: setup.nomad()?,
            consul: setup.consul()?,
            cluster,
            aws,
        };
        rig.table.put_pool(&rig.pool(), "the test").await?;
        Ok(rig)
    }
}

#[async_trait(?Send)]
impl Clock for Real {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: SignedDuration) {
        tokio::time::sleep(duration.unsigned_abs()).await;
    }
}

impl Metrics for Real {
    fn record(&self, _: &[(Metric, f64)]) {}
}

impl Rig for Real {
    fn ports(&self) -> PortSet<'_> {
        let Self { table, scaling, compute, commands, stacks, balancers, nomad, consul, .. } = self;
        PortSet {
            clock: self,
            metrics: self,
            store: table,
            scaling,
            compute,
            commands,
            stacks,
            balancers,
            announcer: None,
            orchestrator: Ok(nomad),
            registry: Ok(consul),
        }
    }

    fn pool(&self) -> Pool {
        Pool::new(POOL.into(), "if [ -e broken ]; then echo no such package; exit 1; fi")
    }

    fn launch(&self, has_ssm_agent: bool, script_fails: bool) -> Result<InstanceId> {
        let ssm_agent = if has_ssm_agent { When::AtOnce } else { When::Told };
        let instance = self.aws.launch_with(POOL, Launch { ssm_agent, ..Launch::default() })?;
        if script_fails {
            fs::write(instance.host().directory().join("broken"), "")?;
        }
        Ok(instance.id().clone())
    }

    fn add_member(&self) -> Result<InstanceId> {
        Ok(self.aws.launch_with(ADOPTED, Launch::long_ago())?.id().clone())
    }

    async fn kill(&self, instance: &InstanceId) -> Result<()> {
        self.aws.all_instances().iter().find(|one| one.id() == instance).context("no such instance")?.crash().await
    }

    async fn run_jobs(&self) -> Result<()> {
        for kind in ["batch", "system"] {
            self.cluster.run_job(&job(kind, kind, "default")).await?;
        }
        Ok(())
    }
}
