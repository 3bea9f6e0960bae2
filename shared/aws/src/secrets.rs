//! Secrets, from Parameter Store or Secrets Manager.

use async_trait::async_trait;
use muster_http::Secrets;
use muster_planner::{Service, StoredSecret};
use muster_reconciler::ports::Result;
use secrecy::SecretString;

use crate::{Aws, call::Call};

/// Parameter Store and Secrets Manager.
pub struct SecretStores {
    aws: Aws,
}

impl SecretStores {
    /// The secrets that `aws` may read.
    pub fn new(aws: &Aws) -> Self {
        Self { aws: aws.clone() }
    }

    async fn parameter(&self, name: &str) -> Result<String> {
        let call = Call::new(Service::Ssm, "GetParameter").on(name);
        let request = self.aws.ssm().get_parameter().name(name).with_decryption(true);
        let answer = request.send().await.map_err(|error| call.failed(error))?;
        answer.parameter.and_then(|parameter| parameter.value).ok_or_else(|| call.invalid("it has no value"))
    }

    async fn secret(&self, id: &str) -> Result<String> {
        let call = Call::new(Service::SecretsManager, "GetSecretValue").on(id);
        let request = self.aws.secrets_manager().get_secret_value().secret_id(id);
        let answer = request.send().await.map_err(|error| call.failed(error))?;
        // A certificate or key that was uploaded from a file is often stored as binary.
        let text = answer.secret_string.or_else(|| String::from_utf8(answer.secret_binary?.into_inner()).ok());
        text.ok_or_else(|| call.invalid("it is not text; store a token as it is, and a certificate or key as PEM"))
    }
}

#[async_trait(?Send)]
impl Secrets for SecretStores {
    async fn read(&self, reference: &StoredSecret) -> Result<SecretString> {
        let text = match reference {
            StoredSecret::Ssm(name) => self.parameter(name).await?,
            StoredSecret::SecretsManager(id) => self.secret(id).await?,
        };
        Ok(text.into())
    }
}
