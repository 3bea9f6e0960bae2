//! Every integration test, in one binary so that it is linked once.

mod chaos;
mod connection;
mod consul;
mod demo;
mod events;
mod expect;
mod job;
mod joining;
mod leaving;
mod nomad;
mod ports;
mod recovery;
mod sandbox;
mod secured;
mod table;
