//! The templates in `infra/cloudformation`.

mod clients;
mod deploy;
mod order;
mod quick_start;
mod rights;
mod rules;
mod storage;
