//! Every integration test, in one binary so that it is linked once.

mod connection;
mod consul;
mod demo;
mod events;
mod expect;
mod job;
mod joining;
mod leaving;
mod nomad;
mod sandbox;
mod secured;
