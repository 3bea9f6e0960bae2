//! HTTP services on the cluster, and a client that forgives nothing.

use std::{collections::BTreeMap, convert::Infallible, fmt, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{Cluster, built_binary, cluster::plain_client};

const JOB: &str = include_str!("web.hcl");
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

/// One of the demo's services.
#[derive(Clone, Copy)]
pub struct Web {
    pub name: &'static str,
    pub copies: usize,
}

impl Web {
    /// Runs the job, and waits until all its copies are healthy. A single copy asks for a surge.
    pub async fn deploy(self, cluster: &Cluster) -> Result<()> {
        let job = JOB.replace("NAME", self.name).replace("COUNT", &self.copies.to_string());
        let job = job.replace("SURGE", &(self.copies == 1).to_string());
        cluster.run_job(&job.replace("DEMO_WEB", &built_binary("demo-web")?.to_string_lossy())).await?;
        let are_healthy = async || Ok(self.healthy(cluster).await?.len() == self.copies);
        cluster.eventually("all copies of the service are healthy", are_healthy).await
    }

    /// Whether the job has its own count, and Consul lists that many healthy copies, all of them on `node`.
    pub async fn is_all_on(self, cluster: &Cluster, node: &str) -> Result<bool> {
        let (job, copies) =
            (cluster.nomad().get(&format!("/v1/job/{}", self.name)).await?, self.healthy(cluster).await?);
        Ok(job["TaskGroups"][0]["Count"] == self.copies
            && copies.len() == self.copies
            && copies.iter().all(|copy| copy["Node"]["Node"] == node))
    }

    async fn request(self, cluster: &Cluster, client: &reqwest::Client, turn: usize) -> Result<()> {
        let copies = self.healthy(cluster).await?;
        let copy =
            turn.checked_rem(copies.len()).with_context(|| format!("Consul lists no healthy copy of {}", self.name))?;
        let service = &copies[copy]["Service"];
        let address = service["Address"].as_str().context("the service has no address")?;
        client.get(format!("http://{address}:{}/", service["Port"])).send().await?.error_for_status()?.text().await?;
        Ok(())
    }

    async fn healthy(self, cluster: &Cluster) -> Result<Vec<Value>> {
        cluster.consul().list(&format!("/v1/health/service/{}?passing", self.name)).await
    }
}

/// Calls the services in turn. It asks Consul before each request, takes the listed copies in turn, and never retries.
pub async fn send_requests(cluster: &Cluster, services: &[Web], tally: &mut Tally) -> Result<Infallible> {
    let client = plain_client()?;
    loop {
        let outcome =
            services[tally.sent % services.len()].request(cluster, &client, tally.sent / services.len()).await;
        tally.sent += 1;
        if let Err(error) = outcome {
            *tally.failures.entry(error.root_cause().to_string()).or_default() += 1;
        }
        tokio::time::sleep(PAUSE_BETWEEN_REQUESTS).await;
    }
}
