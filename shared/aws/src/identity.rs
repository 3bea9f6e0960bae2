//! The caller's IAM identity: its name, and the token with which it calls EKS. That is a signed request for
//! `GetCallerIdentity`, which EKS makes for itself.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use aws_sdk_ssm::config::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use muster_http::Identity;
use muster_planner::{Fault, FaultKind, Service};
use muster_reconciler::ports::Result;
use secrecy::SecretString;

use crate::Aws;

/// EKS goes by the time of signing instead, but refuses more than 15 minutes here.
const EXPIRY: Duration = Duration::from_secs(60);

/// The ARN of the role session or user whose credentials the SDK has, if STS answers. The call needs no right.
pub async fn caller(aws: &Aws) -> Option<String> {
    aws.sts().get_caller_identity().send().await.ok()?.arn
}

/// The role or user whose credentials the SDK has.
pub struct IamIdentity(pub Aws);

#[async_trait(?Send)]
impl Identity for IamIdentity {
    async fn token(&self, cluster: &str) -> Result<SecretString> {
        let failed =
            |why: String| Fault::new(Service::Kubernetes, FaultKind::Denied, format!("signing a token: {why}"));
        let domain = match self.0.partition() {
            "aws-cn" => "amazonaws.com.cn",
            "aws-eusc" => "amazonaws.eu",
            _ => "amazonaws.com",
        };
        let credentials = self.0.credentials().await.map_err(failed)?;
        let url = presign(credentials, self.0.region(), domain, cluster, SystemTime::now());
        Ok(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url.map_err(|why| failed(why.to_string()))?)).into())
    }
}

fn presign(
    credentials: Credentials,
    region: &str,
    domain: &str,
    cluster: &str,
    now: SystemTime,
) -> std::result::Result<String, Box<dyn Error>> {
    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(EXPIRY));
    let identity = credentials.into();
    let signer = SigningParams::builder().identity(&identity).region(region).name("sts").time(now).settings(settings);

    let url = format!("https://sts.{region}.{domain}/?Action=GetCallerIdentity&Version=2011-06-15");
    let request = SignableRequest::new("GET", &url, [("x-k8s-aws-id", cluster)].into_iter(), SignableBody::Bytes(&[]))?;
    let (signature, _) = sign(request, &signer.build()?.into())?.into_parts();
    Ok(format!("{url}&{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(signature.params()).finish()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is what botocore makes of the same request.
    #[test]
    fn the_request_is_signed_as_the_aws_cli_signs_it() {
        let credentials = Credentials::new("AKIDEXAMPLE", "secret", Some("session/+=".into()), None, "test");
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let url = presign(credentials, "eu-west-1", "amazonaws.com", "blue", now).unwrap();
        for part in [
            "https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15&",
            "&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id",
            "&X-Amz-Security-Token=session%2F%2B%3D",
            "&X-Amz-Signature=fb09a3707dd958d6064d4ce65e1e12c4533b5fbcd935ddb7b4c1442c0e1f3671",
        ] {
            assert!(url.contains(part), "{url} lacks {part}");
        }
    }
}
