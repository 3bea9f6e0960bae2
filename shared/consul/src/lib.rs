//! Consul behind the registry port.

mod checkup;
mod client;
mod maintenance;
mod members;
mod traffic;

pub use client::Consul;
