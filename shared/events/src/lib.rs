//! Reads what Lambda delivers: events from EventBridge, SNS, SQS, or SNS inside SQS.
//!
//! Only the fields that Muster uses are read, so others may come, go or change their type.

mod envelope;
mod error;
mod fields;
mod health;
mod meaning;

pub use error::NotAnEvent;
use muster_reconciler::Event;
use serde_json::Value;

type Result<T> = std::result::Result<T, NotAnEvent>;

/// What one invocation was given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    /// Events that succeed or fail together: from EventBridge, from SNS, or from someone who invoked the function.
    Direct(Vec<Event>),
    /// An SQS batch, in which each message succeeds or fails alone.
    Queue(Vec<QueueMessage>),
}

/// One message of an SQS batch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueMessage {
    /// The id by which its failure is reported.
    pub id: String,
    /// What it holds.
    pub event: Result<Event>,
}

/// Reads an invocation's payload. Null, or an object that resembles no event or envelope, is a schedule's own input.
pub fn read(payload: &Value) -> Result<Delivery> {
    envelope::open(payload)
}
