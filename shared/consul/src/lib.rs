//! Consul behind the registry port.

mod client;
mod maintenance;
mod members;
mod traffic;

pub use client::Consul;
