//! Every integration test, in one binary so that it is linked once.

mod ami_lookup;
mod chaos;
mod cluster_resources;
mod connection;
mod consul;
mod demo;
mod events;
mod expect;
mod hosts;
mod job;
mod joining;
mod leaving;
mod nomad;
mod pools;
mod ports;
mod recovery;
mod sandbox;
mod secured;
mod spot;
mod stack;
mod table;
mod templates;
