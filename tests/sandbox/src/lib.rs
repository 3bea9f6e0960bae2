//! Real agents and functions on loopback, behind a strict stand-in for AWS.
//!
//! - [`Cluster`] is Nomad and Consul alone.
//! - [`Aws`] is Auto Scaling, EC2, Systems Manager, Secrets Manager and DynamoDB alone.
//! - [`Sandbox`] is both, with the `lifecycle` binary deployed as a [`Function`].
//! - [`Kubernetes`] is a control plane, which a [`Sandbox`] can have in place of a [`Cluster`].
//! - [`Cli`] runs the `muster` command against either.
//! - [`Tofu`] applies the Terraform modules to a [`StackEngine`].
//!
//! Each takes a /24 of `127.0.0.0/8` and a temporary directory, so any number run side by side on the standard ports.
//! Dropping one ends every process that it started, and so does the death of the process that owns it.

mod aws;
mod cli;
mod cluster;
mod custom_resource;
mod kubernetes;
mod lambda;
mod programs;
pub mod rights;
mod sandbox;
pub mod show;
mod site;
mod stack_engine;
mod template;
mod tofu;
mod wait;
mod work;

pub use aws::{
    ACCOUNT, Ami, Aws, CLUSTER, Call, EndedBy, Event, EventKind, Events, GroupSpec, HookEnd, HookRun, HookSpec,
    Instance, Launch, OtherCalls, Process, REGION, RateLimit, Route, STACK, SUBNETS, Service, TABLE, Table,
    TemplateVersion, VPC, WarmPool, WarmState, When, scheduled,
};
pub use cli::{Cli, Ran, Running};
pub use cluster::{Api, Certificates, Cluster, ClusterOptions, START_AGENTS, Tls, plain_client};
pub use custom_resource::CustomResource;
pub use kubernetes::Kubernetes;
pub use lambda::{Function, FunctionError, FunctionOptions, Invocation};
pub use programs::built_binary;
pub use sandbox::{Sandbox, SandboxBuilder};
pub use site::{Agent, Host, Task};
pub use stack_engine::StackEngine;
pub use template::Template;
pub use tofu::{Messages, Tofu};
pub use wait::{Outcome, PATIENCE, eventually, eventually_within, throughout};
pub use work::{BatchJob, Flaw, Load, ProbedService, ServiceSpec};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks without regard to poison: a test that has panicked still needs its report and its clean-up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
