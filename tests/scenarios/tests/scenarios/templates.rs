//! The templates in `infra/cloudformation`.

mod clients;
mod cluster;
mod deploy;
mod eks;
mod mke;
mod network;
mod order;
mod quick_start;
mod rights;
mod rules;
mod storage;
