//! The templates in `infra/cloudformation`.

mod clients;
mod deploy;
mod network;
mod order;
mod quick_start;
mod rights;
mod rules;
mod storage;
