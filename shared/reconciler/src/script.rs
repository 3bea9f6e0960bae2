//! Sends a pool's script, after filling in what depends on the running cluster: the join script, or the servers'
//! versions.

use std::collections::BTreeSet;

use futures::future::OptionFuture;
use muster_planner::{Effect, InstanceId, Pool, PoolName, Recipe, Versions};

use crate::ports::{call::Result, set::PortSet};

/// What a script is sent for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScriptKind {
    Bootstrap,
    /// Bootstraps the first server, which starts a new cluster.
    InitCluster,
    /// Prepares an instance for the warm pool, and starts no agent.
    Prepare,
}

impl ScriptKind {
    pub fn of(effect: &Effect) -> Self {
        match effect {
            Effect::Found(..) => Self::InitCluster,
            Effect::Prepare(..) => Self::Prepare,
            _ => Self::Bootstrap,
        }
    }

    pub fn effect(self, instance: InstanceId, pool: PoolName) -> Effect {
        match self {
            Self::Bootstrap => Effect::Bootstrap(instance, pool),
            Self::InitCluster => Effect::Found(instance, pool),
            Self::Prepare => Effect::Prepare(instance, pool),
        }
    }

    /// Sends the script, and returns the instances that did not get it. If the pool has no such script, that is all of
    /// them.
    pub async fn send(
        self,
        ports: PortSet<'_>,
        pool: Option<Pool>,
        instances: &[InstanceId],
    ) -> Result<BTreeSet<InstanceId>> {
        let pool = if self == Self::Prepare { pool.and_then(|pool| pool.preparation()) } else { pool };
        let Some(mut pool) = pool else { return Ok(instances.iter().cloned().collect()) };
        if let Recipe::Join(settings) = &pool.recipe {
            pool.recipe = Recipe::Script(ports.orchestrator()?.join_script(settings, self == Self::InitCluster).await?);
        }
        ports.commands.bootstrap(&pool, &versions(ports, &pool).await?, instances).await
    }
}

/// The versions to install. A client must not be newer than its servers, so by default it takes their version.
async fn versions(ports: PortSet<'_>, pool: &Pool) -> Result<Versions> {
    let (Recipe::BuiltIn(settings) | Recipe::Installation(settings)) = &pool.recipe else {
        return Ok(Versions::default());
    };
    let nomad =
        OptionFuture::from(settings.follows_nomad_servers().then_some(async { ports.orchestrator()?.version().await }));
    let consul =
        OptionFuture::from(settings.follows_consul_servers().then_some(async { ports.registry()?.version().await }));
    let (nomad, consul) = futures::join!(nomad, consul);
    Ok(Versions { nomad: nomad.transpose()?, consul: consul.transpose()? })
}
