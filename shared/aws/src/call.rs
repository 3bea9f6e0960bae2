//! Turns a failed call into a [`Fault`] that names the call, the cause and the fix.
//!
//! A fault is stored, and written again whenever its text changes, so the text must be the same from try to try.
//! AWS's own message is quoted only for a rejected request: the others carry times, ids and parts of the signature.

use std::{error::Error, fmt};

use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
pub(crate) use muster_http::root_cause;
use muster_planner::{CLUSTER_TAG, Fault, FaultKind, Service};

const CHECK_ROUTE: &str = "check the region, and in a VPC the NAT gateway or the endpoint for this service";

/// One call to AWS.
pub(crate) struct Call {
    service: Service,
    action: &'static str,
    object: Option<String>,
}

impl Call {
    pub fn new(service: Service, action: &'static str) -> Self {
        Self { service, action, object: None }
    }

    /// Names what the call is about.
    pub fn on(self, object: impl fmt::Display) -> Self {
        Self { object: Some(object.to_string()), ..self }
    }

    pub fn fault(&self, kind: FaultKind, cause: impl fmt::Display) -> Fault {
        let action = self.action;
        match &self.object {
            Some(object) => Fault::new(self.service, kind, format_args!("{action} on {object}: {cause}")),
            None => Fault::new(self.service, kind, format_args!("{action}: {cause}")),
        }
    }

    /// The request cannot be made, or its answer makes no sense.
    pub fn invalid(&self, cause: impl fmt::Display) -> Fault {
        self.fault(FaultKind::Invalid, cause)
    }

    pub fn failed<E: ProvideErrorMetadata + Error + 'static>(&self, error: SdkError<E>) -> Fault {
        let (kind, cause) = match &error {
            SdkError::ServiceError(answer) => {
                self.refusal(answer.raw().status().as_u16(), error.code(), error.message())
            }
            SdkError::DispatchFailure(failure) if failure.is_io() => {
                (FaultKind::Unavailable, format!("the connection failed ({}); {CHECK_ROUTE}", root_cause(&error)))
            }
            SdkError::DispatchFailure(failure) if !failure.is_timeout() => {
                (FaultKind::Unavailable, format!("could not be sent: {}", root_cause(&error)))
            }
            SdkError::DispatchFailure(_) | SdkError::TimeoutError(_) => {
                (FaultKind::Unavailable, format!("no answer in time; {CHECK_ROUTE}"))
            }
            SdkError::ConstructionFailure(_) => (FaultKind::Invalid, root_cause(&error)),
            _ => (FaultKind::Unavailable, "the answer broke off".to_owned()),
        };
        self.fault(kind, cause)
    }

    fn refusal(&self, status: u16, code: Option<&str>, message: Option<&str>) -> (FaultKind, String) {
        let code = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
        let is = |stems: &[&str]| stems.iter().any(|stem| code.contains(stem));
        if status == 429 || is(&["Throttl", "RequestLimitExceeded", "ThroughputExceeded", "TooManyRequests"]) {
            (FaultKind::Throttled, format!("{code}; if this lasts, ask AWS for a higher rate limit"))
        } else if status >= 500
            || is(&["ScalingActivityInProgress", "InternalServ", "InternalError", "InternalFailure", "RequestTimeout"])
        {
            (FaultKind::Unavailable, code)
        } else if is(&["Signature", "Expired", "ClientTokenId", "UnrecognizedClient", "AuthFailure"]) {
            (FaultKind::Denied, format!("{code}; AWS does not accept the credentials, or the clock is wrong"))
        } else if matches!(status, 401 | 403) || is(&["AccessDenied", "Unauthorized", "DecryptionFailure"]) {
            (FaultKind::Denied, format!("{code}; allow the caller {}", self.permissions()))
        } else if is(&["ResourceNotFound", "ParameterNotFound", "ParameterVersionNotFound"]) {
            (FaultKind::Invalid, format!("{code}; create it, or check its name and region"))
        } else {
            (FaultKind::Invalid, format!("{code}: {}", message.unwrap_or("the answer could not be read")))
        }
    }

    fn permissions(&self) -> String {
        const DECRYPT: &str = "and kms:Decrypt if the key is your own";
        match (self.service, self.action) {
            (Service::Table, "TransactWriteItems") => "dynamodb:PutItem, DeleteItem and ConditionCheckItem".to_owned(),
            (Service::Table, action) => format!("dynamodb:{action}"),
            (Service::AutoScaling, action) => format!("autoscaling:{action}"),
            (Service::CloudFormation, action) => format!("cloudformation:{action}"),
            (Service::Lambda, "Invoke") => "lambda:InvokeFunction".to_owned(),
            (Service::Lambda, action) => format!("lambda:{action}"),
            (Service::S3, "HeadBucket" | "HeadObject") => "s3:ListBucket and s3:GetObject".to_owned(),
            (Service::S3, action) => format!("s3:{action}"),
            (Service::EventBridge, action) => format!("events:{action}"),
            (Service::Ec2, action @ "DescribeLaunchTemplateVersions") => {
                format!("ec2:{action}, and ssm:GetParameters for a resolve:ssm image (a controller's ImageParameters)")
            }
            (Service::Ec2, action) => format!("ec2:{action}"),
            (Service::LoadBalancing, action) => {
                format!("elasticloadbalancing:{action}, and tag the target group {CLUSTER_TAG} = the cluster's name")
            }
            (Service::Ssm, "GetParameter") => format!("ssm:GetParameter, {DECRYPT}"),
            (Service::Ssm, "PutParameter") => {
                "ssm:PutParameter and ssm:AddTagsToResource, and kms:Encrypt if the key is your own".to_owned()
            }
            (Service::Ssm, "SendCommand") => {
                format!(
                    "ssm:SendCommand on both the document and the instances, which need the tag {CLUSTER_TAG}; `muster adopt` gives it"
                )
            }
            (Service::Ssm, action) => format!("ssm:{action}"),
            (Service::SecretsManager, action) => format!("secretsmanager:{action}, {DECRYPT}"),
            (Service::Nomad | Service::Consul | Service::Kubernetes | Service::Swarm, action) => action.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_classified_and_only_a_rejection_quotes_aws() {
        let call = Call::new(Service::Ec2, "DescribeInstances");
        for (status, code, kind) in [
            (400, Some("Throttling"), FaultKind::Throttled),
            (503, Some("RequestLimitExceeded"), FaultKind::Throttled),
            (400, Some("ProvisionedThroughputExceededException"), FaultKind::Throttled),
            (500, Some("ResourceContention"), FaultKind::Unavailable),
            (400, Some("ScalingActivityInProgress"), FaultKind::Unavailable),
            (502, None, FaultKind::Unavailable),
            (403, Some("UnauthorizedOperation"), FaultKind::Denied),
            (400, Some("AccessDeniedException"), FaultKind::Denied),
            (400, Some("InvalidSignatureException"), FaultKind::Denied),
            (400, Some("FilterLimitExceeded"), FaultKind::Invalid),
        ] {
            let (found, cause) = call.refusal(status, code, Some("words of AWS"));
            assert_eq!((found, cause.contains("words of AWS")), (kind, kind == FaultKind::Invalid), "{cause}");
        }
    }
}
