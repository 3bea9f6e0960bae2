//! A call to make, in a form that can be sent more than once.

use std::{fmt, time::Duration};

use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use crate::fold::{Fold, Sink};

/// What is done with the body of a successful answer.
#[derive(Clone, Copy)]
pub(crate) enum Reading<'a> {
    Whole,
    ItemByItem(&'a dyn Sink),
    HeadersOnly,
}

/// A call beneath `/v1`. It must be safe to repeat.
pub struct Request<'a> {
    pub(crate) method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'static str, String)>,
    pub(crate) body: Option<Box<dyn Fn() -> Value + 'a>>,
    pub(crate) needs: Option<&'static str>,
    /// Whether a 429 with a JSON body is an answer.
    pub(crate) reports_health: bool,
    /// The index that a blocking query waits to see passed, and until when.
    pub(crate) blocking: Option<(u64, Instant)>,
    pub(crate) reading: Reading<'a>,
    /// Whether the server may take long to begin its answer.
    pub(crate) is_slow: bool,
}

impl<'a> Request<'a> {
    /// A read. Each segment of the path is text, and is escaped.
    pub fn get(path: &[&'a str]) -> Self {
        Self {
            method: Method::GET,
            path: path.to_vec(),
            query: Vec::new(),
            body: None,
            needs: None,
            reports_health: false,
            blocking: None,
            reading: Reading::Whole,
            is_slow: false,
        }
    }

    /// A write. Nomad takes `PUT` wherever it takes `POST`.
    pub fn put(path: &[&'a str]) -> Self {
        Self { method: Method::PUT, ..Self::get(path) }
    }

    /// A write that Consul takes only as `POST`.
    pub fn post(path: &[&'a str]) -> Self {
        Self { method: Method::POST, ..Self::get(path) }
    }

    pub(crate) fn delete(path: &[&'a str]) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    /// A read whose answer comes with the status 429 when it is bad news.
    pub(crate) fn health(path: &[&'a str]) -> Self {
        Self { reports_health: true, ..Self::get(path) }
    }

    /// Adds a query parameter.
    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// Gives it a JSON body, made just before each try so that a time in it is never stale.
    pub fn body(self, make: impl Fn() -> Value + 'a) -> Self {
        Self { body: Some(Box::new(make)), ..self }
    }

    /// Names the ACL rule that allows it, for the fault if it is refused.
    pub fn needs(self, rule: &'static str) -> Self {
        Self { needs: Some(rule), ..self }
    }

    /// Passes the answer, a list of any length, through `fold`. The response then has no body.
    pub fn fold<T: DeserializeOwned, S: Default, F: Fn(&mut S, T)>(self, fold: &'a Fold<T, S, F>) -> Self {
        Self { reading: Reading::ItemByItem(fold), ..self }
    }

    /// Hangs up once the answer's headers are in. The response then has no body.
    pub fn headers_only(self) -> Self {
        Self { reading: Reading::HeadersOnly, ..self }
    }

    /// Waits longer for the answer to begin, since a server encodes all of a long list before it sends any.
    pub fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }

    /// How much longer the server may hold its answer back.
    pub(crate) fn wait(&self) -> Duration {
        self.blocking.map_or(Duration::ZERO, |(_, until)| until.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn url(&self, base: &Url, region: Option<&str>) -> Url {
        let mut url = base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(&self.path);
        }
        let mut query = self.query.clone();
        query.extend(region.map(|region| ("region", region.to_owned())));
        if let Some((index, _)) = self.blocking {
            // A wait of 0 means five minutes.
            query.extend([("index", index.to_string()), ("wait", format!("{}ms", self.wait().as_millis().max(1)))]);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }
}

/// Leaves out the query, which changes from try to try.
impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} /v1/{}", self.method, self.path.join("/"))
    }
}
