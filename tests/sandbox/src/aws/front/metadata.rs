//! Each instance's metadata service, which as with IMDSv2 answers only those who have fetched a token.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    extract::{ConnectInfo, Path, State},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
    routing::any,
};
use jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;

use super::Front;
use crate::{ACCOUNT, Aws, REGION, aws::world::Machine, lock, site::Site};

const LIFETIME: &str = "x-aws-ec2-metadata-token-ttl-seconds";

impl Aws {
    /// As [`Self::with_systemd_hosts`], from an image with cloud-init. Its instances read their metadata at
    /// [`Self::stand_in_address`]. Launch them with [`When::Told`](crate::When::Told) for their user data, and never
    /// tell them: cloud-init then fetches it, and the sandbox does not run it.
    pub async fn with_cloud_init_hosts() -> Result<Self> {
        let aws = Self::start_on(Site::open_with_cloud_init()?, None).await?;
        aws.site.take_last_address()?;
        let listener = TcpListener::bind((aws.stand_in_address(), 80)).await?;
        let router = Router::new().route("/{version}/{*path}", any(answer_caller)).with_state(aws.front.clone());
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        aws.site.background(async { drop(axum::serve(listener, service).await) });
        Ok(aws)
    }

    /// Where instances with cloud-init look for their metadata, and for AWS's endpoints by name.
    pub fn stand_in_address(&self) -> Ipv4Addr {
        self.site.last_address()
    }
}

/// Answers for the instance that the path names.
pub async fn answer(
    State(front): State<Arc<Front>>,
    Path((id, path)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    answer_for(lock(&front.world).machine(&id).ok_or(StatusCode::NOT_FOUND)?, &path, &method, &headers)
}

/// Answers for the instance that calls, in any version of the API.
async fn answer_caller(
    State(front): State<Arc<Front>>,
    ConnectInfo(caller): ConnectInfo<SocketAddr>,
    Path((_version, path)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    let world = lock(&front.world);
    let machine = world.machines.iter().find(|machine| machine.host.address() == caller.ip());
    answer_for(machine.ok_or(StatusCode::NOT_FOUND)?, &path, &method, &headers)
}

fn answer_for(machine: &Machine, path: &str, method: &Method, headers: &HeaderMap) -> Result<Response, StatusCode> {
    let token = format!("token-of-{}", machine.id);
    if *method == Method::PUT && path == "api/token" {
        let lifetime = headers.get(LIFETIME).ok_or(StatusCode::BAD_REQUEST)?;
        return Ok(([(LIFETIME, lifetime.clone())], token).into_response());
    }
    if headers.get("x-aws-ec2-metadata-token").is_none_or(|shown| *shown != token) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let items = items(machine);
    let item = items.iter().find(|(name, _)| *name == path).map(|(_, value)| value.clone());
    item.or_else(|| listing(&items, path)).map(IntoResponse::into_response).ok_or(StatusCode::NOT_FOUND)
}

fn items(machine: &Machine) -> Vec<(&'static str, String)> {
    let (id, address, zone) = (machine.id.to_string(), machine.host.address().to_string(), machine.origin.zone.clone());
    let role = json!({
        "Code": "Success", "AccessKeyId": id, "SecretAccessKey": "sandbox", "Token": "sandbox",
        "Expiration": format!("{:.0}", Timestamp::now() + Duration::from_hours(6)),
    });
    let identity = json!({
        "accountId": ACCOUNT, "instanceId": id, "privateIp": address, "region": REGION, "availabilityZone": zone,
    });
    let mut items = vec![
        ("dynamic/instance-identity/document", identity.to_string()),
        ("meta-data/iam/security-credentials/node", role.to_string()),
        ("meta-data/instance-id", id),
        ("meta-data/local-hostname", format!("ip-{}.ec2.internal", address.replace('.', "-"))),
        ("meta-data/local-ipv4", address),
        ("meta-data/placement/availability-zone", zone),
        ("meta-data/placement/region", REGION.into()),
        ("meta-data/services/domain", "amazonaws.com".into()),
    ];
    items.extend(machine.user_data.clone().map(|text| ("user-data", text)));
    items
}

/// A directory's entries, one on each line. Those that are directories end in a slash.
fn listing(items: &[(&str, String)], path: &str) -> Option<String> {
    let directory = format!("{}/", path.trim_end_matches('/'));
    let entries = items.iter().filter_map(|(name, _)| name.strip_prefix(&directory)?.split_inclusive('/').next());
    let entries = Vec::from_iter(BTreeSet::from_iter(entries));
    (!entries.is_empty()).then(|| entries.join("\n"))
}
