//! `DescribeLaunchTemplateVersions`.

use super::{
    ec2::{VERSION, response},
    query::Query,
    wire::{Refusal, leaf, node},
};
use crate::{TemplateVersion, aws::world::World};

pub fn describe_versions(world: &World, mut query: Query) -> Result<String, Refusal> {
    let (id, versions) = (query.take("LaunchTemplateId"), query.list("LaunchTemplateVersion"));
    let resolves = query.take("ResolveAlias").as_deref() == Some("true");
    query.finish(VERSION)?;
    let id = id.filter(|_| !versions.is_empty());
    let id = id.ok_or_else(|| Refusal::unknown("a list of all templates or all versions"))?;
    let template = world.launch_template(&id).ok_or_else(|| {
        let message = format!("The specified launch template, with template ID {id}, does not exist.");
        Refusal::new("InvalidLaunchTemplateId.NotFound", message)
    })?;

    let describe = |text: &String| {
        let found = TemplateVersion::parse(text).and_then(|version| Some((version, template.image(version)?)));
        let (version, named) = found.ok_or_else(|| {
            let message = format!("Could not find the specified version {text} for the launch template with ID {id}.");
            Refusal::new("InvalidLaunchTemplateId.VersionNotFound", message)
        })?;
        let image = if resolves { world.resolve_image(named) } else { Some(named.into()) };
        let image = image.ok_or_else(|| Refusal::unknown("an alias whose parameter does not exist"))?;
        let number = template.number(version);
        let fields = [
            leaf("launchTemplateId", &id),
            leaf("versionNumber", number),
            leaf("defaultVersion", number == template.number(TemplateVersion::Default)),
            node("launchTemplateData", [leaf("imageId", image)]),
        ];
        Ok(node("item", fields))
    };
    let versions = versions.iter().map(describe).collect::<Result<Vec<_>, Refusal>>()?;
    Ok(response("DescribeLaunchTemplateVersions", node("launchTemplateVersionSet", versions), None))
}
