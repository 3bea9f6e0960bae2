//! Lambda's Invoke API, as far as `cargo lambda invoke` uses it.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::FunctionError;

/// Where `cargo lambda invoke` looks.
pub const DEFAULT_PORT: u16 = 9000;

type Reply = Result<Value, FunctionError>;
type Request = (String, Value, oneshot::Sender<Reply>);

/// Takes calls from the moment it is bound, and answers them once it is served.
pub struct InvokeApi {
    requests: mpsc::UnboundedReceiver<Request>,
    _servers: JoinSet<std::io::Result<()>>,
}

impl InvokeApi {
    pub async fn bind(port: u16) -> Result<Self> {
        let taken = || format!("cannot listen on port {port}: is another sandbox, or `cargo lambda watch`, running?");
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.with_context(taken)?;
        let v6 = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => return Err(error).with_context(taken),
            // Not every machine has IPv6.
            listener => listener.ok(),
        };
        let (sender, requests) = mpsc::unbounded_channel();
        let router = Router::new().route("/2015-03-31/functions/{name}/invocations", post(invoke)).with_state(sender);
        let servers = [v4].into_iter().chain(v6).map(|listener| axum::serve(listener, router.clone()).into_future());
        Ok(Self { requests, _servers: servers.collect() })
    }

    pub async fn serve(mut self, function: impl AsyncFn(String, Value) -> Reply) -> Result<()> {
        let answer = async |(name, payload, caller): Request| drop(caller.send(function(name, payload).await));
        stream::poll_fn(|context| self.requests.poll_recv(context)).for_each_concurrent(None, answer).await;
        Ok(())
    }
}

async fn invoke(
    State(requests): State<mpsc::UnboundedSender<Request>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Response {
    let refuse = |status: StatusCode, error_type, message: String| {
        (status, Json(FunctionError::new(error_type, message))).into_response()
    };
    let payload = match serde_json::from_slice(&body) {
        Ok(payload) => payload,
        Err(error) => {
            return refuse(
                StatusCode::BAD_REQUEST,
                "InvalidRequestContentException",
                format!("the payload is not JSON: {error}"),
            );
        }
    };
    let (caller, reply) = oneshot::channel();
    // If this fails, so does the wait below.
    let _ = requests.send((name, payload, caller));
    match reply.await {
        Ok(Ok(value)) => Json(value).into_response(),
        // Lambda says 200 here, but `cargo lambda invoke` sees a local failure only in the status.
        Ok(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, Json(error)).into_response(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
