//! Puts an answer where CloudFormation waits for it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, header::CONTENT_TYPE, redirect::Policy};
use secrecy::{ExposeSecret, SecretString};

const ATTEMPT: Duration = Duration::from_secs(4);
/// About 15 s in all. After that Lambda delivers the request again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_jitter()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_max_times(8);

/// Its error never holds the URL.
pub(crate) async fn put(url: &SecretString, body: String) -> Result<()> {
    let attempt = async || {
        let client = Client::builder().timeout(ATTEMPT).redirect(Policy::none()).build()?;
        // The signature covers an empty content type.
        let request = client.put(url.expose_secret()).header(CONTENT_TYPE, "").body(body.clone());
        let status = request.send().await.map_err(reqwest::Error::without_url)?.status();
        ensure!(status.is_success(), "S3 answered {status}");
        Ok(())
    };
    let delivered =
        attempt.retry(BACKOFF).notify(|error, _| tracing::warn!("the answer was not taken: {error:#}")).await;
    delivered.context("cannot answer CloudFormation; in a VPC, the function needs a route to S3")
}
