//! The function behind Auto Scaling hooks, EC2 events and the schedule.

mod adapters;
mod clock;
mod config;
mod handler;
mod logs;
mod misconfigured;

use std::process::ExitCode;

use anyhow::{Context, anyhow};
use lambda_runtime::{LambdaEvent, service_fn};

use crate::{adapters::Adapters, config::Config, handler::Handler};

/// What `lambda_runtime` reads from the environment, and panics without.
const RUNTIME_SETTINGS: [&str; 4] = [
    "AWS_LAMBDA_RUNTIME_API",
    "AWS_LAMBDA_FUNCTION_NAME",
    "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
    "AWS_LAMBDA_FUNCTION_VERSION",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    logs::init(&env);
    match serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> anyhow::Result<()> {
    let config = Config::read(&env)?;
    for name in RUNTIME_SETTINGS {
        env(name).with_context(|| format!("{name} is not set; run this in Lambda, or with `cargo lambda watch`"))?;
    }
    let handler = &Handler { adapters: Adapters::new(&config, &env).await, config };
    let service = service_fn(|event: LambdaEvent<_>| handler.invoke(event.payload, event.context));
    lambda_runtime::run(service).await.map_err(|error| anyhow!(error).context("the Lambda Runtime API failed"))
}

fn env(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}
