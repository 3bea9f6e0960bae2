//! The files that `make dist` leaves, and their place in a bucket.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use muster_aws::Bucket;
use serde::{Deserialize, de::IgnoredAny};
use sha2::{Digest, Sha256};

const CONTROLLER: &str = "templates/controller.yaml";
const FILES: [&str; 5] = [
    "functions/lifecycle.zip",
    "functions/ami-lookup.zip",
    "functions/cluster.zip",
    CONTROLLER,
    "templates/nomad-clients.yaml",
];

pub struct Release {
    files: Vec<File>,
    /// Named after the contents, since CloudFormation does not notice a new zip under an old key.
    pub prefix: String,
    /// The text of the controller's template.
    pub template: String,
    pub declared: Declared,
}

pub struct File {
    path: &'static str,
    pub body: Vec<u8>,
}

/// A template's parameters, each with whether it has a default.
pub type Declared = BTreeMap<String, bool>;

impl Release {
    pub fn read(directory: &Path) -> Result<Self> {
        let unusable = |path: &str, why: &dyn std::fmt::Display| {
            anyhow::anyhow!(
                "cannot use {}: {why}; run `make dist`, or name a release with --dist",
                directory.join(path).display()
            )
        };
        let (mut files, mut digest, mut template) = (Vec::new(), Sha256::new(), String::new());
        for path in FILES {
            let body = fs::read(directory.join(path)).map_err(|why| unusable(path, &why))?;
            ensure!(!path.ends_with(".zip") || body.starts_with(b"PK"), unusable(path, &"it is not a zip"));
            if path == CONTROLLER {
                template = String::from_utf8(body.clone()).map_err(|why| unusable(path, &why))?;
            }
            digest.update(Sha256::digest(&body));
            files.push(File { path, body });
        }
        let hash: String = digest.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        let declared = declared(&template).map_err(|why| unusable(CONTROLLER, &why.root_cause()))?;
        Ok(Self { files, prefix: format!("muster/{hash}/"), template, declared })
    }

    pub fn key(&self, file: &File) -> String {
        format!("{}{}", self.prefix, file.path)
    }

    pub async fn missing_from(&self, bucket: &Bucket) -> Result<Vec<&File>> {
        let mut missing = Vec::new();
        for file in &self.files {
            if !bucket.holds(&self.key(file), file.body.len()).await? {
                missing.push(file);
            }
        }
        Ok(missing)
    }
}

fn declared(template: &str) -> Result<Declared> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Template {
        parameters: Option<BTreeMap<String, BTreeMap<String, IgnoredAny>>>,
    }
    let parameters = serde_norway::from_str::<Template>(template)?.parameters.context("it has no parameters")?;
    Ok(parameters.into_iter().map(|(name, fields)| (name, fields.contains_key("Default"))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEMPLATE: &str = include_str!("../../../../cloudformation/controller.yaml");

    #[test]
    fn an_empty_default_is_a_default() {
        let declared = declared(TEMPLATE).unwrap();
        let required: Vec<_> = declared.keys().filter(|name| !declared[*name]).collect();
        assert_eq!(required, ["AssetBucket", "ClusterName", "SecurityGroupIds", "SubnetIds"]);
    }

    #[test]
    fn the_template_is_small_enough_to_be_sent_as_a_body() {
        assert!(TEMPLATE.len() <= 51_200);
    }
}
