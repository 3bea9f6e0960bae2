//! An HTTP service on the cluster, and a client that forgives nothing.

use std::{collections::BTreeMap, convert::Infallible, fmt, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Cluster, built_binary, cluster::plain_client};

const JOB: &str = include_str!("web.hcl");
const COPIES: usize = 3;
const PAUSE_BETWEEN_REQUESTS: Duration = Duration::from_millis(20);

/// What became of the client's requests.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// How many were sent.
    pub sent: usize,
    /// How many failed, by cause.
    pub failures: BTreeMap<String, usize>,
}

impl Tally {
    /// How many failed.
    pub fn failed(&self) -> usize {
        self.failures.values().sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} requests sent, {} failed", self.sent, self.failed())?;
        self.failures.iter().try_for_each(|(cause, count)| write!(f, "\n{count:>6}  {cause}"))
    }
}

/// Runs the job, and waits until all its copies are healthy.
pub async fn deploy(cluster: &Cluster) -> Result<()> {
    cluster.run_job(&JOB.replace("DEMO_WEB", &built_binary("demo-web")?.to_string_lossy())).await?;
    cluster
        .eventually("all copies of the service are healthy", async || Ok(healthy(cluster).await?.len() == COPIES))
        .await
}

/// Whether Consul lists every copy as healthy, and all of them on `node`.
pub async fn is_all_on(cluster: &Cluster, node: &str) -> Result<bool> {
    let copies = healthy(cluster).await?;
    Ok(copies.len() == COPIES && copies.iter().all(|copy| copy["Node"]["Node"] == node))
}

/// Asks Consul before each request, takes the listed copies in turn, and never retries.
pub async fn send_requests(cluster: &Cluster, tally: &mut Tally) -> Result<Infallible> {
    let client = plain_client()?;
    loop {
        let outcome = request(cluster, &client, tally.sent).await;
        tally.sent += 1;
        if let Err(error) = outcome {
            *tally.failures.entry(error.root_cause().to_string()).or_default() += 1;
        }
        tokio::time::sleep(PAUSE_BETWEEN_REQUESTS).await;
    }
}

async fn request(cluster: &Cluster, client: &reqwest::Client, turn: usize) -> Result<()> {
    let copies = healthy(cluster).await?;
    let service = &copies[turn.checked_rem(copies.len()).context("Consul lists no healthy copy")?]["Service"];
    let address = service["Address"].as_str().context("the service has no address")?;
    client.get(format!("http://{address}:{}/", service["Port"])).send().await?.error_for_status()?.text().await?;
    Ok(())
}

async fn healthy(cluster: &Cluster) -> Result<Vec<Value>> {
    cluster.consul().list("/v1/health/service/web?passing").await
}
