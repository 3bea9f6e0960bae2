//! A subnet that hosts with network namespaces of their own can share with the sandbox.

use std::{
    env,
    net::Ipv4Addr,
    process::Command,
    sync::atomic::{AtomicU8, Ordering},
};

use anyhow::{Context, Result, ensure};

/// A bridge that lasts as long as the namespace which `scripts/test-hosts` makes.
pub(super) struct Bridge {
    pub name: String,
    pub gateway: Ipv4Addr,
    /// The tree that its hosts boot.
    pub image: String,
}

impl Bridge {
    /// `image` is the variable in which `scripts/test-hosts` names one of its images.
    pub fn create(image: &str) -> Result<Self> {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let image = env::var(image).context("hosts with systemd boot only under `make test-hosts`")?;
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let bridge = Self { name: format!("muster{number}"), gateway: Ipv4Addr::new(10, 77, number, 1), image };
        ip(&["link", "add", &bridge.name, "up", "type", "bridge"])?;
        bridge.add_address(bridge.gateway).map(|()| bridge)
    }

    /// Gives an address to the sandbox's own side of it.
    pub fn add_address(&self, address: Ipv4Addr) -> Result<()> {
        ip(&["address", "add", &format!("{address}/24"), "dev", &self.name])
    }
}

fn ip(arguments: &[&str]) -> Result<()> {
    ensure!(Command::new("ip").args(arguments).status()?.success(), "`ip {}` failed", arguments.join(" "));
    Ok(())
}
