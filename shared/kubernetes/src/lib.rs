//! Kubernetes, behind the orchestrator's port.
//!
//! Kubernetes has no drain of its own. Muster keeps the deadline in an annotation of the node, and each call of
//! `drain` is one round of evictions. A node's name passes from instance to instance, so its id here is `name/uid`, and
//! every write is made on condition of that uid.

mod balancers;
mod call;
mod checkup;
mod client;
mod connection;
mod deprecated;
mod drain;
mod node;
mod pod;
mod volume;

pub use client::Kubernetes;
