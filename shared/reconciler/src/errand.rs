//! Sends a pool's script, with what it needs to know of the cluster as it is now.

use std::collections::BTreeSet;

use futures::future::OptionFuture;
use muster_planner::{Effect, InstanceId, Pool, PoolName, Recipe, Versions};

use crate::ports::{call::Result, set::PortSet};

/// What a script is sent for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    Bootstrap,
    Found,
    Prepare,
}

impl Errand {
    pub fn of(effect: &Effect) -> Self {
        match effect {
            Effect::Found(..) => Self::Found,
            Effect::Prepare(..) => Self::Prepare,
            _ => Self::Bootstrap,
        }
    }

    pub fn effect(self, instance: InstanceId, pool: PoolName) -> Effect {
        match self {
            Self::Bootstrap => Effect::Bootstrap(instance, pool),
            Self::Found => Effect::Found(instance, pool),
            Self::Prepare => Effect::Prepare(instance, pool),
        }
    }

    /// Sends it, and returns the instances that it was not sent to.
    pub async fn run(
        self,
        ports: PortSet<'_>,
        pool: Option<Pool>,
        instances: &[InstanceId],
    ) -> Result<BTreeSet<InstanceId>> {
        let pool = if self == Self::Prepare { pool.and_then(|pool| pool.preparation()) } else { pool };
        let Some(mut pool) = pool else { return Ok(instances.iter().cloned().collect()) };
        if let Recipe::Join(settings) = &pool.recipe {
            pool.recipe = Recipe::Script(ports.orchestrator()?.join_script(settings, self == Self::Found).await?);
        }
        ports.commands.bootstrap(&pool, &versions(ports, &pool).await?, instances).await
    }
}

/// A client must not be newer than its servers, so by default it takes their version.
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
