//! Which server to call: the one that is set, or the next of those found by tag.

use std::{
    cell::RefCell,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use muster_planner::{Fault, FaultKind};
use reqwest::Url;
use tokio::time::Instant;

use crate::{Latest, Product, Servers, settings::Settings};

/// The least time between searches, while every server fails.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a cluster is believed to have no servers at all.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(15);
/// How long a list is trusted. The address of a server that is gone may pass to a stranger.
const LIST_LIFETIME: Duration = Duration::from_secs(300);

pub(crate) struct Roster {
    product: &'static Product,
    settings: Rc<Settings>,
    servers: Rc<dyn Servers>,
    search: Latest<Result<Vec<Url>, Fault>>,
    list: RefCell<Option<List>>,
}

/// The servers last found. There was at least one.
struct List {
    found: Instant,
    all: Vec<Url>,
    /// Those that have not failed since. The first takes every call.
    standing: Vec<Url>,
}

impl Roster {
    pub fn new(product: &'static Product, settings: Rc<Settings>, servers: Rc<dyn Servers>) -> Self {
        Self { product, settings, servers, search: Latest::default(), list: RefCell::new(None) }
    }

    /// Whether nothing suggests that the cluster has this product: no setting, and no server now or before.
    pub async fn is_absent(&self) -> Result<bool, Fault> {
        if self.settings.any_given || self.list.borrow().is_some() {
            return Ok(false);
        }
        Ok(self.search(ABSENCE_LIFETIME).await?.is_empty())
    }

    pub async fn pick(&self) -> Result<Url, Fault> {
        if let Some(server) = self.settings.address.clone().or_else(|| self.first_standing()) {
            return Ok(server);
        }
        let all = match self.search(SEARCH_INTERVAL).await {
            Ok(found) => found,
            // Trouble at EC2 need not cut us off from servers that we know.
            Err(fault) => self.list.borrow().as_ref().map(|list| list.all.clone()).ok_or(fault)?,
        };
        let first = all.first().cloned().ok_or_else(|| self.none_found())?;
        self.list.replace(Some(List { found: Instant::now(), standing: all.clone(), all }));
        Ok(first)
    }

    /// Passes over a server until all have failed. Returns whether another is left to try.
    pub fn pass_over(&self, server: &Url) -> bool {
        self.list.borrow_mut().as_mut().is_some_and(|list| {
            list.standing.retain(|other| other != server);
            !list.standing.is_empty()
        })
    }

    fn first_standing(&self) -> Option<Url> {
        self.list.borrow().as_ref().filter(|list| list.found.elapsed() < LIST_LIFETIME)?.standing.first().cloned()
    }

    async fn search(&self, empty_lifetime: Duration) -> Result<Vec<Url>, Fault> {
        let will_do = |began: Instant, found: &Result<Vec<Url>, Fault>| {
            began.elapsed() < if found.as_ref().is_ok_and(Vec::is_empty) { empty_lifetime } else { SEARCH_INTERVAL }
        };
        let find = async {
            let found = self.servers.find().await.map_err(|fault| {
                Fault::new(self.product.service, fault.kind, format!("finding servers by tag: {fault}"))
            })?;
            Ok(found.into_iter().filter_map(|address| self.url_of(address)).collect())
        };
        self.search.get(will_do, find).await
    }

    fn url_of(&self, address: IpAddr) -> Option<Url> {
        let Product { http_port, https_port, .. } = *self.product;
        let (scheme, port) = if self.settings.https { ("https", https_port) } else { ("http", http_port) };
        Url::parse(&format!("{scheme}://{}", SocketAddr::new(address, port))).ok()
    }

    fn none_found(&self) -> Fault {
        let Product { service, variables, server_role, .. } = self.product;
        let fix =
            format!("set {}, or tag the servers with muster:cluster and muster:role={server_role}", variables.address);
        Fault::new(*service, FaultKind::Unavailable, format!("no running server was found by tag; {fix}"))
    }
}
