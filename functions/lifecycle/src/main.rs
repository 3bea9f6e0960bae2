//! The function behind Auto Scaling hooks, EC2 events and the schedule.

mod adapters;
mod clock;
mod config;
mod doctor;
mod handler;
mod metrics;
mod misconfigured;

use std::process::ExitCode;

use muster_function::env;

use crate::{adapters::Adapters, config::Config, handler::Handler};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    muster_function::main(env!("CARGO_CRATE_NAME"), async || {
        let config = Config::read(&env)?;
        let handler = Handler { adapters: Adapters::new(&config, &env).await, config };
        muster_function::serve(async |call| handler.invoke(&call).await).await
    })
    .await
}
