//! SecureStrings that are removed only by their maker, and those that a function keeps up to date.

use async_trait::async_trait;
use aws_sdk_ssm::{
    error::ProvideErrorMetadata,
    types::{ParameterType, ResourceTypeForTagging, Tag},
};
use muster_http::{Safe, setting};
use muster_planner::{Service, StoredSecret};
use muster_reconciler::ports::Result;
use secrecy::{ExposeSecret, SecretString};

use crate::{Aws, call::Call};

const MAKER_TAG: &str = "muster:made-by";

/// Parameter Store, on behalf of one maker.
pub struct SecureParameters<'a> {
    /// The account.
    pub aws: &'a Aws,
    /// Who writes, as the value of a tag.
    pub maker: &'a str,
    /// The KMS key, if not the account's own for Parameter Store.
    pub key: Option<&'a str>,
}

impl SecureParameters<'_> {
    /// A parameter's value, if it exists.
    pub async fn read(&self, name: &str) -> Result<Option<SecretString>> {
        match self.aws.ssm_secrets().get_parameter().name(name).with_decryption(true).send().await {
            Ok(answer) => Ok(answer.parameter.and_then(|parameter| parameter.value).map(Into::into)),
            Err(error) if error.code() == Some("ParameterNotFound") => Ok(None),
            Err(error) => Err(Call::new(Service::Ssm, "GetParameter").on(name).failed(error)),
        }
    }

    /// Stores a value unless the parameter exists, and says whether it did.
    pub async fn create(&self, name: &str, description: &str, value: &SecretString) -> Result<bool> {
        let call = Call::new(Service::Ssm, "PutParameter").on(name);
        let tag = Tag::builder().key(MAKER_TAG).value(self.maker).build().map_err(|error| call.invalid(error))?;
        let request = self.aws.ssm_secrets().put_parameter().name(name).description(description).tags(tag);
        let request = request.r#type(ParameterType::SecureString).set_key_id(self.key.map(Into::into));
        match request.value(value.expose_secret()).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ParameterAlreadyExists") => Ok(false),
            Err(error) => Err(call.failed(error)),
        }
    }

    /// Gives a parameter a new value. It keeps its maker.
    pub async fn replace(&self, name: &str, value: &SecretString) -> Result<()> {
        let request =
            self.aws.ssm_secrets().put_parameter().name(name).overwrite(true).r#type(ParameterType::SecureString);
        let sent = request.set_key_id(self.key.map(Into::into)).value(value.expose_secret()).send().await;
        sent.map(drop).map_err(|error| Call::new(Service::Ssm, "PutParameter").on(name).failed(error))
    }

    /// Who made a parameter, if it exists and says so.
    pub async fn maker_of(&self, name: &str) -> Result<Option<String>> {
        let request = self.aws.ssm_secrets().list_tags_for_resource().resource_type(ResourceTypeForTagging::Parameter);
        match request.resource_id(name).send().await {
            Ok(answer) => {
                Ok(answer.tag_list.into_iter().flatten().find(|tag| tag.key == MAKER_TAG).map(|tag| tag.value))
            }
            Err(error) if error.code() == Some("InvalidResourceId") => Ok(None),
            Err(error) => Err(Call::new(Service::Ssm, "ListTagsForResource").on(name).failed(error)),
        }
    }

    /// Makes a parameter nobody's, so that no maker deletes it.
    pub async fn disown(&self, name: &str) -> Result<()> {
        let call = Call::new(Service::Ssm, "AddTagsToResource").on(name);
        let tag = Tag::builder().key(MAKER_TAG).value("several").build().map_err(|error| call.invalid(error))?;
        let request = self.aws.ssm_secrets().add_tags_to_resource().resource_type(ResourceTypeForTagging::Parameter);
        request.resource_id(name).tags(tag).send().await.map(drop).map_err(|error| call.failed(error))
    }

    /// Deletes a parameter if this maker made it.
    pub async fn delete_own(&self, name: &str) -> Result<()> {
        if self.maker_of(name).await?.as_deref() != Some(self.maker) {
            return Ok(());
        }
        match self.aws.ssm_secrets().delete_parameter().name(name).send().await {
            Err(error) if error.code() != Some("ParameterNotFound") => {
                Err(Call::new(Service::Ssm, "DeleteParameter").on(name).failed(error))
            }
            _ => Ok(()),
        }
    }
}

/// A cluster's own path in Parameter Store.
pub struct ClusterSafe {
    aws: Aws,
    cluster: String,
    key: Option<String>,
}

impl ClusterSafe {
    /// Reads `MUSTER_KMS_KEY` from `env`.
    pub fn new(aws: &Aws, cluster: &str, env: &dyn Fn(&str) -> Option<String>) -> Self {
        Self { aws: aws.clone(), cluster: cluster.to_owned(), key: setting(env, "MUSTER_KMS_KEY") }
    }
}

#[async_trait(?Send)]
impl Safe for ClusterSafe {
    async fn keep(&self, name: &str, value: &SecretString) -> Result<StoredSecret> {
        let name = format!("/muster/{}/{name}", self.cluster);
        let store = SecureParameters { aws: &self.aws, maker: "", key: self.key.as_deref() };
        if store.read(&name).await?.is_none_or(|stored| stored.expose_secret() != value.expose_secret()) {
            store.replace(&name, value).await?;
        }
        Ok(StoredSecret::Ssm(name))
    }
}
