//! What a host finds on its network besides AWS and the servers: a mirror of releases, and a name server.

use std::{env, fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use muster_sandbox::{Aws, Sandbox};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Mutex};

/// What the name server says of `files.internal.test`.
pub const FILES_ADDRESS: &str = "192.0.2.7";

/// Serves the directory that `scripts/test-hosts` fills: as it is under `/sound`, and with spoilt archives elsewhere.
#[derive(Clone)]
pub struct Mirror {
    url: String,
    directory: PathBuf,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mirror {
    pub async fn start(aws: &Aws) -> Result<Self> {
        let listener = TcpListener::bind((aws.gateway(), 0)).await?;
        let mirror = Self {
            url: format!("http://{}", listener.local_addr()?),
            directory: env::var("MUSTER_TEST_MIRROR")?.into(),
            requests: Arc::default(),
        };
        let router = Router::new().route("/{edition}/{*file}", get(serve)).with_state(mirror.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(mirror)
    }

    /// The properties of a pool that installs from here.
    pub fn properties(&self, edition: &str) -> Result<Value> {
        Ok(json!({
            "Mirror": format!("{}/{edition}", self.url),
            "MirrorSigningKey": fs::read_to_string(self.directory.join("fingerprint"))?,
            "CoreDnsVersion": self.version("coredns")?,
            "ConsulTemplateVersion": self.version("consul-template")?,
            "CniVersion": self.version("cni-plugins")?,
        }))
    }

    /// The version in which it has a program.
    pub fn version(&self, program: &str) -> Result<String> {
        Ok(fs::read_to_string(self.directory.join(program).join("version"))?)
    }

    /// The files asked for since the last call.
    pub async fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut *self.requests.lock().await)
    }
}

async fn serve(
    State(mirror): State<Mirror>,
    Path((edition, file)): Path<(String, String)>,
) -> Result<Vec<u8>, StatusCode> {
    mirror.requests.lock().await.push(file.clone());
    let mut bytes = tokio::fs::read(mirror.directory.join(&file)).await.map_err(|_| StatusCode::NOT_FOUND)?;
    if edition != "sound" && file.ends_with(".zip") {
        bytes[1000] ^= 1;
    }
    Ok(bytes)
}

/// Starts the name server that a host's `resolv.conf` names. It knows one name, and forwards nothing.
pub async fn start_name_server(sandbox: &Sandbox) -> Result<()> {
    let (server, address) = (&sandbox.cluster.servers()[0], sandbox.aws.gateway());
    let config = format!(". {{\nbind {address}\nhosts /dev/null {{\n{FILES_ADDRESS} files.internal.test\n}}\n}}\n");
    fs::write(server.directory().join("Corefile"), config)?;
    server.run("setsid coredns &").await
}
