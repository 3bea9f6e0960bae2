//! Why a payload or a message is no event.

const SEND_EVENTS: &str = "send Auto Scaling, EC2, Health, SSM or schedule events, unchanged";

/// Why a payload or a message is no event. The text names the cause and the fix, and does not repeat the payload.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NotAnEvent {
    /// It is JSON of another type than an object.
    #[error("expected a JSON object, but got {0}; {SEND_EVENTS}")]
    NotAnObject(&'static str),
    /// The text inside an envelope is not JSON.
    #[error("the {part} is not JSON ({cause}); {SEND_EVENTS}")]
    NotJson {
        /// Where the text was.
        part: &'static str,
        /// What the parser said.
        cause: String,
    },
    /// It has some of the fields of an event or envelope, but another is missing or malformed.
    #[error("the {what} is broken: {problem}; send it as AWS wrote it, with no input transformer")]
    Broken {
        /// What it appears to be.
        what: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// It belongs to a custom resource.
    #[error(
        "this is a CloudFormation custom resource's message, which this function never answers; point the \
         resource's ServiceToken at the function that implements it"
    )]
    CloudFormation,
    /// It is what a function answers to SQS.
    #[error("this is a function's answer to SQS, not an event; {SEND_EVENTS}")]
    BatchResponse,
    /// It is a batch from a source that Muster does not read.
    #[error("`Records` holds no SQS or SNS record; connect the function to EventBridge, SNS or SQS only")]
    UnknownRecords,
    /// It is a message with none of the fields of any event.
    #[error("the message has none of the fields of an event; keep the queue or topic for Muster, and {SEND_EVENTS}")]
    Unrecognised,
    /// Its envelopes are nested as no AWS service nests them.
    #[error("the message holds a batch, or too many envelopes; subscribe the function or its queue to the source")]
    Nested,
}
