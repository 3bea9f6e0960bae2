//! Every call that Muster makes to AWS. Each adapter implements one port, and is made from a shared [`Aws`].

mod balancers;
mod call;
mod clients;
mod commands;
mod compute;
mod images;
mod lists;
mod parameters;
mod rollout;
mod scaling;
mod secrets;
mod servers;
mod stacks;
mod subnets;
mod table;

pub use balancers::LoadBalancers;
pub use clients::Aws;
pub use commands::RunCommand;
pub use compute::Ec2;
pub use images::Amis;
pub use parameters::SecureParameters;
pub use scaling::AutoScaling;
pub use secrets::SecretStores;
pub use servers::{Product, TaggedServers};
pub use stacks::CloudFormation;
pub use subnets::vpcs_of;
pub use table::Table;
