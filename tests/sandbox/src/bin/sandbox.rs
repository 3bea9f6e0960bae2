//! What `make demo` and `make sandbox` run.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use muster_sandbox::show::{DEFAULT_PORT, Playground, demo, demo_without_muster, sizing_demo};

/// Runs Muster on this machine, with real Nomad and Consul agents and a stand-in for AWS.
#[derive(Parser)]
enum Command {
    /// Scale a group out and in under load, and then have a job size one. Fails if any request does.
    Demo {
        /// Leave Muster out, to see what it prevents.
        #[arg(long)]
        without_muster: bool,
    },
    /// Keep a cluster running, for `cargo lambda invoke` to drive.
    Serve {
        /// The loopback port of Lambda's Invoke API.
        #[arg(long, default_value_t = DEFAULT_PORT)]
        port: u16,
    },
}

const INTERRUPTED: u8 = 130;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    muster_sandbox::rights::run_without_evaluator();
    // Ctrl-C drops the sandbox, so that all is cleaned up by the time the prompt returns.
    tokio::select! {
        code = run(Command::parse()) => code,
        _ = tokio::signal::ctrl_c() => Ok(ExitCode::from(INTERRUPTED)),
    }
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo { without_muster } => {
            let tally = if without_muster { demo_without_muster().await? } else { demo().await? };
            println!("\n{tally}");
            if !without_muster {
                println!();
                let [before, during, after] = sizing_demo().await?;
                println!("\nThe job alone took the group from {before} nodes to {during}, and back to {after}");
            }
            Ok(if tally.failed() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
        Command::Serve { port } => Playground::serve(port).await.map(|()| ExitCode::SUCCESS),
    }
}
