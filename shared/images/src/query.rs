//! What is asked for.

use std::{collections::BTreeSet, convert::Infallible};

use muster_custom_resource::{BadProperties, Properties};

use crate::{Architecture, System};

/// What is asked for, the same however it was spelt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    pub(crate) source: Source,
    pub(crate) architecture: Option<Architecture>,
    pub(crate) instance_types: BTreeSet<String>,
    pub(crate) revision: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Source {
    System { system: &'static System, kubernetes: String },
    Parameter(String),
    Name { pattern: String, owners: Vec<String> },
}

impl Query {
    /// Reads the properties of a `Custom::AmiLookup`.
    pub fn read(mut properties: Properties<'_>) -> Result<Self, BadProperties> {
        let architecture = properties
            .parsed("Architecture", |text| Architecture::parse(text).ok_or(format!("{text:?} is not x86_64 or arm64")));
        let instance_types = properties.list("InstanceType", |text| Ok::<_, Infallible>(text.to_ascii_lowercase()));
        let revision = properties.text("Revision");
        let source = Source::read(&mut properties);
        let source = properties.finish_with(source)?;
        Ok(Self { source, architecture, instance_types: instance_types.into_iter().collect(), revision })
    }
}

impl Source {
    fn read(properties: &mut Properties<'_>) -> Option<Self> {
        let given = ["OperatingSystem", "Parameter", "Name"].map(|name| properties.text(name));
        let has_owners = properties.is_given("Owners");
        let owners = Vec::from_iter(BTreeSet::from_iter(properties.list("Owners", owner)));
        let has_kubernetes = properties.is_given("KubernetesVersion");
        let kubernetes = properties.parsed("KubernetesVersion", kubernetes_version);
        match given {
            [None, None, Some(_)] if !has_owners => {
                properties.reject("Name", "needs Owners, since anyone can publish an image under any name")
            }
            [None, None, Some(pattern)] => Some(Self::Name { pattern, owners }),
            [Some(_), None, None] | [None, Some(_), None] if has_owners => {
                properties.reject("Owners", "goes only with Name")
            }
            [None, Some(parameter), None] => Some(Self::Parameter(parameter)),
            [Some(_), None, None] => match properties.parsed("OperatingSystem", System::find)? {
                system if !system.needs_kubernetes_version() => {
                    Some(Self::System { system, kubernetes: String::new() })
                }
                system if has_kubernetes => Some(Self::System { system, kubernetes: kubernetes? }),
                system => properties.reject("KubernetesVersion", format_args!("is needed for {}", system.name())),
            },
            _ => properties.reject("OperatingSystem, Parameter or Name", "give exactly one of them"),
        }
    }
}

fn owner(text: &str) -> Result<String, String> {
    let (owner, is_number) = (text.to_ascii_lowercase(), text.bytes().all(|byte| byte.is_ascii_digit()));
    match owner.as_str() {
        "self" | "amazon" | "aws-backup-vault" => Ok(owner),
        "aws-marketplace" => Err("aws-marketplace is every seller at once; give the publisher's account id".into()),
        _ if is_number && owner.len() == 12 => Ok(owner),
        _ if is_number => Err(format!("{text} does not have 12 digits; quote it, or YAML drops a leading zero")),
        _ => Err(format!("{text:?} is not an account id, self or amazon")),
    }
}

fn kubernetes_version(text: &str) -> Result<String, String> {
    let version = text.trim_start_matches(['v', 'V']);
    match version.strip_prefix("1.") {
        Some(minor) if minor.len() == 2 && minor.bytes().all(|byte| byte.is_ascii_digit()) => Ok(version.into()),
        _ => Err(format!("{text:?} is not a version such as \"1.34\"; quote it, or YAML reads 1.30 as 1.3")),
    }
}
