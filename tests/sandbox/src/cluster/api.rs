//! Raw JSON calls to Nomad and Consul. They share no code with Muster's clients, and so can judge them.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, Client, Identity, Method};
use serde_json::Value;

use super::{Certificates, Image};
use crate::lock;

/// The HTTP API of Nomad or Consul, called with full rights on the first server that takes the connection.
#[derive(Clone)]
pub struct Api {
    servers: Vec<Server>,
    later_servers: Arc<Mutex<Vec<Ipv4Addr>>>,
    port: u16,
    /// The files, and the name in the servers' certificate.
    tls: Option<(Certificates, &'static str)>,
    token: Option<String>,
}

#[derive(Clone)]
struct Server {
    url: String,
    /// Differs from `url` under TLS, where the host must be the name in the certificate.
    dialled: String,
    client: Client,
}

impl Api {
    pub(super) fn new(image: &Image, port: u16, server_name: &'static str) -> Result<Self> {
        let tls = image.certificates.clone().map(|certificates| (certificates, server_name));
        let servers = image.servers.iter().map(|&address| Server::new((address, port).into(), tls.as_ref()));
        let servers = servers.collect::<Result<_>>()?;
        Ok(Self { servers, later_servers: image.later_servers.clone(), port, tls, token: image.token.clone() })
    }

    /// The first server, such as `http://127.31.7.2:4646`.
    pub fn url(&self) -> &str {
        self.servers.first().map_or("", |server| &server.url)
    }

    /// Each of the first servers.
    pub fn urls(&self) -> Vec<&str> {
        self.servers.iter().map(|server| server.url.as_str()).collect()
    }

    /// The management token, if ACLs are on.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// The same API, called with another token.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    /// Reads `path`, such as `/v1/nodes`. Any status but success is an error that holds the body.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, Value::Null).await
    }

    /// Reads a `path` that gives an array.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let items: Option<Vec<Value>> = serde_json::from_value(self.get(path).await?)?;
        Ok(items.unwrap_or_default())
    }

    /// Posts `body`.
    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, body).await
    }

    /// Puts `body`, or nothing if it is null.
    pub async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::PUT, path, body).await
    }

    /// Deletes `path`.
    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.call(Method::DELETE, path, Value::Null).await
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let later = lock(&self.later_servers).clone();
        for index in 0..self.servers.len() + later.len() {
            let server = match index.checked_sub(self.servers.len()) {
                None => self.servers[index].clone(),
                Some(index) => Server::new((later[index], self.port).into(), self.tls.as_ref())?,
            };
            let mut request = server.client.request(method.clone(), format!("{}{path}", server.dialled));
            if let Some(token) = &self.token {
                request = request.bearer_auth(token);
            }
            if !body.is_null() {
                request = request.json(&body);
            }
            let response = match request.send().await {
                Err(error) if error.is_connect() => continue,
                response => response.with_context(|| format!("{method} {path}"))?,
            };
            let (status, text) = (response.status(), response.text().await?);
            ensure!(status.is_success(), "{method} {path}: {status}: {text}");
            return Ok(if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? });
        }
        bail!("{method} {path}: cannot connect to any of {:?} or {later:?}", self.urls())
    }
}

impl Server {
    fn new(address: SocketAddr, tls: Option<&(Certificates, &str)>) -> Result<Self> {
        let Some((certificates, name)) = tls else {
            let url = format!("http://{address}");
            return Ok(Self { dialled: url.clone(), url, client: plain_client()? });
        };
        let identity = [fs::read(&certificates.client_cert)?, fs::read(&certificates.client_key)?].concat();
        let client = builder()
            .tls_certs_only([Certificate::from_pem(&fs::read(&certificates.ca)?)?])
            .identity(Identity::from_pem(&identity)?)
            .resolve(name, address)
            .build()?;
        Ok(Self { url: format!("https://{address}"), dialled: format!("https://{name}:{}", address.port()), client })
    }
}

/// A client for plain HTTP on loopback.
pub fn plain_client() -> Result<Client> {
    Ok(builder().tls_certs_only([]).build()?)
}

/// No connection is kept, so a call never fails for having outlived a server.
fn builder() -> reqwest::ClientBuilder {
    Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(15))
}
