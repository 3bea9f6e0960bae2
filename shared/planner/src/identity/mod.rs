//! Which nodes, Consul agents and Raft peers belong to an instance.
//!
//! One that names its instance is believed. One that is known only by host name or address is *bound* to the instance
//! while both are alive, and is from then on known by its id, because names and addresses pass to later instances.
//! A function that binds takes `&mut Member`, and adds what it has found to the record.

pub mod agents;
pub mod binding;
pub mod host;
pub mod nodes;
pub mod peers;
pub mod roles;
pub mod servers;
pub mod shared_node;
