//! Lambda: calls to the `lifecycle` function, on an operator's behalf.

use aws_sdk_lambda::{primitives::Blob, types::InvocationType};
use muster_planner::{FaultKind, Service};
use muster_reconciler::ports::Result;

use crate::{Aws, call::Call};

/// The region's functions.
pub struct Functions {
    aws: Aws,
}

impl Functions {
    /// The functions that `aws` may invoke.
    pub fn new(aws: &Aws) -> Self {
        Self { aws: aws.clone() }
    }

    /// Has the function start a pass, as its schedule would. It does not wait, since a pass lasts while a hook is open.
    pub async fn start_pass(&self, function: &str) -> Result<()> {
        self.invoke(function, "{}", InvocationType::Event).await.map(drop)
    }

    /// Invokes the function with some JSON, and gives its answer.
    pub async fn ask(&self, function: &str, payload: &str) -> Result<Vec<u8>> {
        self.invoke(function, payload, InvocationType::RequestResponse).await
    }

    async fn invoke(&self, function: &str, payload: &str, kind: InvocationType) -> Result<Vec<u8>> {
        let call = Call::new(Service::Lambda, "Invoke").on(function);
        let request = self.aws.lambda().invoke().function_name(function).invocation_type(kind);
        let answer = request.payload(Blob::new(payload)).send().await.map_err(|error| call.failed(error))?;
        let body = answer.payload.map(Blob::into_inner).unwrap_or_default();
        match answer.function_error {
            Some(_) => {
                Err(call.fault(FaultKind::Unavailable, format_args!("it failed: {}", String::from_utf8_lossy(&body))))
            }
            None => Ok(body),
        }
    }
}
