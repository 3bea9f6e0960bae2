//! A client that keeps writing, and remembers which writes were acknowledged.

use std::{cell::RefCell, collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use muster_sandbox::Sandbox;
use serde_json::json;

const PACE: Duration = Duration::from_millis(200);

/// The paths of the acknowledged writes.
#[derive(Default)]
pub struct Ledger {
    variables: RefCell<BTreeSet<String>>,
    keys: RefCell<BTreeSet<String>>,
}

impl Ledger {
    /// Writes a Nomad variable and a Consul key, again and again. A write may fail during an election.
    pub async fn keep_writing(&self, sandbox: &Sandbox) -> Infallible {
        let (mut pace, mut number) = (tokio::time::interval(PACE), 0);
        loop {
            pace.tick().await;
            number += 1;
            let path = format!("ledger/{number}");
            let variable = json!({ "Items": { "path": path } });
            if sandbox.cluster.nomad().put(&format!("/v1/var/{path}"), variable).await.is_ok() {
                self.variables.borrow_mut().insert(path.clone());
            }
            if sandbox
                .cluster
                .consul()
                .put(&format!("/v1/kv/{path}"), json!(number))
                .await
                .is_ok_and(|done| done == true)
            {
                self.keys.borrow_mut().insert(path);
            }
        }
    }

    /// Waits until both have acknowledged more writes.
    pub async fn grows(&self, sandbox: &Sandbox) -> Result<()> {
        let counts = || [&self.variables, &self.keys].map(|paths| paths.borrow().len());
        let before = counts();
        sandbox
            .eventually("writes succeed", async || Ok(counts().iter().zip(before).all(|(now, then)| *now > then)))
            .await
    }

    /// Checks that every acknowledged write is there.
    pub async fn audit(self, sandbox: &Sandbox) -> Result<()> {
        // One by one, since only that decrypts them with a key which the first servers made.
        for path in self.variables.into_inner() {
            let variable = sandbox.cluster.nomad().get(&format!("/v1/var/{path}")).await?;
            ensure!(variable["Items"]["path"] == path, "Nomad has {variable} at {path}");
        }
        let stored = sandbox.cluster.consul().list("/v1/kv/ledger/?keys&consistent").await?;
        let lost = Vec::from_iter(self.keys.into_inner().into_iter().filter(|key| !stored.contains(&json!(key))));
        ensure!(lost.is_empty(), "Consul has lost {lost:?}");
        Ok(())
    }
}
