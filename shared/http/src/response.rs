//! A server's whole answer.

use muster_planner::{Fault, FaultKind};
use reqwest::{header::HeaderMap, tls::TlsInfo};
use serde::de::DeserializeOwned;

use crate::{Product, failure::explain_malformed};

/// A successful answer. It has no `Debug`, since it may hold jobs and their secrets.
pub struct Response {
    pub(crate) product: &'static Product,
    pub(crate) call: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    pub(crate) tls: Option<TlsInfo>,
}

impl Response {
    /// The body, decoded.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body).map_err(|_| {
            let detail = format!("{}: {}", self.call, explain_malformed(self.product));
            Fault::new(self.product.service, FaultKind::Invalid, detail)
        })
    }

    /// A header that is present and not empty.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    /// The index to watch from. It may be lower than an earlier one, but is never 0, which would not block.
    pub fn index(&self) -> u64 {
        self.header(self.product.index_header).and_then(|index| index.parse().ok()).unwrap_or(0).max(1)
    }
}
