//! The demo's HTTP service. It has no graceful shutdown, so only a good drain keeps its requests from failing.

use anyhow::{Context, Result};
use axum::{Router, routing::get};
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).context("usage: demo-web ADDRESS:PORT")?;
    let listener = TcpListener::bind(&address).await.with_context(|| format!("listening on {address}"))?;
    Ok(axum::serve(listener, Router::new().route("/", get("Hello\n"))).await?)
}
