//! An instance's state in EC2, and the work on its host that a change of it takes.

use std::sync::Mutex;

use anyhow::Result;
use jiff::Timestamp;

use super::{Stage, World};
use crate::lock;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Running,
    /// Its root volume is being replaced, during which EC2 goes on calling it running.
    Reimaging,
    Stopping,
    Stopped,
    ShuttingDown {
        until: Timestamp,
    },
    Terminated,
}

impl Power {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running | Self::Reimaging => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::ShuttingDown { .. } => "shutting-down",
            Self::Terminated => "terminated",
        }
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Running | Self::Reimaging => 16,
            Self::ShuttingDown { .. } => 32,
            Self::Terminated => 48,
            Self::Stopping => 64,
            Self::Stopped => 80,
        }
    }
}

/// Kills an instance's processes. Only then does EC2 call it terminated.
pub async fn halt(world: &Mutex<World>, index: usize) -> Result<()> {
    let host = lock(world).machines[index].host.clone();
    host.power_off().await?;
    let World { machines, events, .. } = &mut *lock(world);
    machines[index].set_power(Power::Terminated, events);
    Ok(())
}

/// Finishes an instance's change of state, if one is due.
pub async fn settle(world: &Mutex<World>, index: usize) -> Result<()> {
    let (host, power) = {
        let machine = &lock(world).machines[index];
        (machine.host.clone(), machine.power)
    };
    let settled = match power {
        Power::ShuttingDown { until } if until <= Timestamp::now() => return halt(world, index).await,
        Power::Stopping => host.stop().await.map(|()| Power::Stopped)?,
        Power::Reimaging => host.replace_disk().await.map(|()| Power::Running)?,
        Power::Running | Power::Stopped | Power::ShuttingDown { .. } | Power::Terminated => return Ok(()),
    };
    let World { machines, events, .. } = &mut *lock(world);
    let machine = &mut machines[index];
    // A test may have crashed it meanwhile.
    if machine.power == power {
        machine.set_power(settled, events);
        if power == Power::Reimaging {
            machine.stage = Some(Stage::RootVolumeReplaced);
        }
    }
    Ok(())
}
