//! The in-memory ports.

use anyhow::{Context, Result};
use muster_planner::{InstanceId, Pool};
use muster_reconciler::ports::PortSet;
use muster_simulation::{
    Link, Simulation, secs,
    world::{BootProfile, GroupSpec, JobKind, JobSpec, Owner},
};

use super::{ADOPTED, POOL, Rig, STRANGERS};

pub struct Simulated {
    pub simulation: Simulation,
    link: Link,
    pool: usize,
    adopted: usize,
}

impl Simulated {
    pub fn new() -> Self {
        let simulation = Simulation::new(0, false);
        let create = |group| simulation.world().create_group(group);
        let (mut pool, mut strangers) = (GroupSpec::pool(POOL), GroupSpec::adopted(STRANGERS));
        pool.pool = Some(Pool::new(POOL.into(), "join"));
        strangers.owner = Owner::Stranger;
        let (pool, adopted) = (create(pool), create(GroupSpec::adopted(ADOPTED)));
        create(strangers);
        Self { link: simulation.link(), simulation, pool, adopted }
    }

    fn id(&self, index: usize) -> InstanceId {
        self.simulation.world().instances[index].id.clone()
    }
}

impl Rig for Simulated {
    fn ports(&self) -> PortSet<'_> {
        self.link.port_set()
    }

    fn pool(&self) -> Pool {
        Pool::new(POOL.into(), "join")
    }

    fn launch(&self, has_ssm_agent: bool, script_fails: bool) -> Result<InstanceId> {
        let ssm_after = if has_ssm_agent { secs(1) } else { BootProfile::NEVER };
        let index =
            self.simulation.world().launch(self.pool, BootProfile { ssm_after, script_fails, ..BootProfile::HEALTHY });
        Ok(self.id(index))
    }

    fn add_member(&self) -> Result<InstanceId> {
        let index = self.simulation.world().add_existing_instance(self.adopted, BootProfile::HEALTHY);
        Ok(self.id(index))
    }

    async fn kill(&self, instance: &InstanceId) -> Result<()> {
        let mut world = self.simulation.world();
        let index = world.instances.iter().position(|one| one.id == *instance).context("no such instance")?;
        world.kill(index, false);
        Ok(())
    }

    async fn run_jobs(&self) -> Result<()> {
        for kind in [JobKind::Batch(1), JobKind::System] {
            self.simulation.world().run_job(JobSpec { kind, stops_in: secs(1), hidden: false });
        }
        Ok(())
    }
}
