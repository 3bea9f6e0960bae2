//! Every integration test, in one binary so that it is linked once.

mod connection;
mod consul;
mod nomad;
