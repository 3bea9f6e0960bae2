//! What every function needs: settings, logs, its deadline and the Lambda loop.

mod deadline;
mod logs;
mod settings;

use std::process::ExitCode;

use anyhow::{Context as _, anyhow};
use jiff::Timestamp;
pub use lambda_runtime::Diagnostic;
use lambda_runtime::{LambdaEvent, service_fn};
pub use muster_http::setting;
use serde_json::Value;
use tracing::Instrument;

pub use self::settings::{BadSettings, Env, Home, env, log_level};

/// What `lambda_runtime` reads from the environment, and panics without.
const RUNTIME_SETTINGS: [&str; 4] = [
    "AWS_LAMBDA_RUNTIME_API",
    "AWS_LAMBDA_FUNCTION_NAME",
    "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
    "AWS_LAMBDA_FUNCTION_VERSION",
];

/// One call of a function.
#[derive(Debug, Clone)]
pub struct Call {
    /// Lambda's id for it, which its retries share.
    pub request_id: String,
    /// When it will be killed.
    pub deadline: Timestamp,
    /// Its input.
    pub payload: Value,
}

/// The whole of a function's `main`: turns on the logs of the crate named `function`, and runs `work`.
pub async fn main(function: &str, work: impl AsyncFnOnce() -> anyhow::Result<()>) -> ExitCode {
    logs::init(function, &env);
    match work().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Serves invocations for as long as Lambda sends them.
pub async fn serve(handler: impl AsyncFn(Call) -> Result<Value, Diagnostic>) -> anyhow::Result<()> {
    for name in RUNTIME_SETTINGS {
        env(name).with_context(|| format!("{name} is not set; run this in Lambda, or with `cargo lambda watch`"))?;
    }
    let handler = &handler;
    let service = service_fn(|LambdaEvent { payload, context }| async move {
        // At the highest level, so that the request id is on the line whatever MUSTER_LOG says.
        let span = tracing::error_span!("invocation", request_id = context.request_id);
        let deadline = deadline::deadline(context.deadline, Timestamp::now());
        let result = handler(Call { request_id: context.request_id, deadline, payload }).instrument(span.clone()).await;
        result.inspect_err(
            |failure| tracing::error!(parent: &span, error = failure.error_message, "the invocation failed"),
        )
    });
    lambda_runtime::run(service).await.map_err(|error| anyhow!(error).context("the Lambda Runtime API failed"))
}
