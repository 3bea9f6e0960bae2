//! Consul behind the registry port.

mod client;
mod members;

pub use client::Consul;
