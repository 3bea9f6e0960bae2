//! The templates' capacity tags, and the sizes and rights that go with them.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};
use muster_planner::{
    DISRUPTION_BUDGET_TAG, DISRUPTION_WINDOW_TAG, DRIFT_TAG, Group, REPAIR_AFTER_TAG, SCALE_IN_AFTER_TAG, SCALING_TAG,
    SPARE_TAG,
};
use muster_sandbox::Template;
use regex_lite::Regex;
use serde_json::{Value, json};

use super::iam::{TEMPLATES, resources};

/// A tag, with its parameter in `nomad-clients.yaml`.
pub struct Setting {
    pub tag: &'static str,
    pub parameter: &'static str,
    /// Values that the templates and the module take. The first is not the default.
    pub good: &'static [&'static str],
    /// Values that the planner cannot read.
    pub bad: &'static [&'static str],
}

/// The last two are for any group.
pub const SETTINGS: [Setting; 7] = [
    Setting { tag: SCALING_TAG, parameter: "Scaling", good: &["on", "observe", "off"], bad: &["true"] },
    Setting {
        tag: SPARE_TAG,
        parameter: "Spare",
        good: &["15%", "0", "1000", "90%"],
        bad: &["91%", "1001", "-1", "1.5", "%"],
    },
    Setting {
        tag: SCALE_IN_AFTER_TAG,
        parameter: "ScaleInAfter",
        good: &["1h30m", "0s", "99d999h9999m99999s"],
        bad: &["10", "30m1h", "366d", "off"],
    },
    Setting { tag: REPAIR_AFTER_TAG, parameter: "RepairAfter", good: &["20m", "off"], bad: &["on", "5", "9000h"] },
    Setting { tag: DRIFT_TAG, parameter: "Drift", good: &["replace", "ignore"], bad: &["roll"] },
    Setting {
        tag: DISRUPTION_BUDGET_TAG,
        parameter: "DisruptionBudget",
        good: &["25%", "0", "2", "100%"],
        bad: &["101%", "none", "-1"],
    },
    Setting {
        tag: DISRUPTION_WINDOW_TAG,
        parameter: "DisruptionWindow",
        good: &[
            "Mon-Fri 02:00-05:00 Europe/Berlin",
            "always",
            "22:00-4:00",
            "Fri 22:00-24:00 UTC; Sat, Sun America/Argentina/Buenos_Aires;Mon,Wed-Thu Etc/GMT+5",
        ],
        bad: &[
            "Mon-Fry",
            "Mon-Tue-Wed",
            "MonTue",
            "Mon 2-5",
            "02:00-25:00",
            "24:00-02:00",
            "02:00-05:00 Berlin",
            "02:00-05:00 Mon",
            "Europe/Berlin",
            "always; Mon",
            ";",
        ],
    },
];

type Values = BTreeMap<String, String>;

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(format!("{TEMPLATES}/{file}"))?)
}

/// The properties of each resource of this type that a template makes, itself or in a stack that it nests.
fn made(kind: &str, file: &str, parameters: &[(&str, &str)]) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for resource in resources(&read(file)?, parameters)?.values() {
        let properties = &resource["Properties"];
        if resource["Type"] == kind {
            found.push(properties.clone());
        } else if resource["Type"] == "AWS::CloudFormation::Stack" {
            let url = properties["TemplateURL"].to_string();
            let nested =
                url.split_once("templates/").and_then(|(_, rest)| rest.split('"').next()).context("no file")?;
            let given = properties["Parameters"].as_object().into_iter().flatten();
            // Of the values that come from other stacks, only this one decides what is made.
            let computed = |name: &str| (name == "ControllerStackName").then_some("servers");
            let given = given.filter_map(|(name, value)| Some((name.as_str(), value.as_str().or(computed(name))?)));
            found.extend(made(kind, nested, &Vec::from_iter(given))?);
        }
    }
    Ok(found)
}

fn groups(file: &str, parameters: &[(&str, &str)]) -> Result<Vec<Value>> {
    made("AWS::AutoScaling::AutoScalingGroup", file, parameters)
}

/// The capacity tags of each group.
fn tags(file: &str, parameters: &[(&str, &str)]) -> Result<Vec<Values>> {
    let own = |tag: &Value| {
        let key = SETTINGS.iter().map(|setting| setting.tag).find(|key| tag["Key"] == *key)?;
        Some((key.to_owned(), tag["Value"].as_str().unwrap_or_default().to_owned()))
    };
    let of_group = |group: &Value| group["Tags"].as_array().into_iter().flatten().filter_map(own).collect();
    Ok(groups(file, parameters)?.iter().map(of_group).collect())
}

/// What the planner finds wrong with a tag.
fn problems(tag: &str, value: &str) -> Vec<String> {
    Group::new("web".into(), |key| (key == tag).then_some(value), BTreeMap::new()).problems
}

/// Whether CloudFormation takes the value for a parameter that is declared so.
fn allows(declared: &serde_norway::Value, value: &str) -> Result<bool> {
    if let Some(values) = declared["AllowedValues"].as_sequence() {
        return Ok(values.iter().any(|one| one.as_str() == Some(value)));
    }
    let pattern = declared["AllowedPattern"].as_str().context("it takes anything")?;
    declared["ConstraintDescription"].as_str().context("a refusal would show only the pattern")?;
    Ok(Regex::new(&format!("^(?:{pattern})$"))?.is_match(value))
}

#[test]
fn each_parameter_sets_its_tag_on_its_groups_and_no_other_tag() -> Result<()> {
    let every_host = [("RegistryCount", "3"), ("MsrVersion", "2.9.16"), ("WindowsCount", "2")];
    let (all, limits) = (&SETTINGS[..], &SETTINGS[5..]);
    for (file, prefix, settings, base, count) in [
        ("nomad-clients.yaml", "", all, &[][..], 1),
        ("cluster.yaml", "Client", all, &[], 1),
        ("cluster.yaml", "Server", limits, &[], 1),
        ("servers.yaml", "", limits, &[], 1),
        ("eks.yaml", "", limits, &[], 1),
        ("eks-clusters.yaml", "", limits, &[], 3),
        ("mke.yaml", "", limits, &every_host, 4),
    ] {
        assert!(tags(file, base)?.iter().all(Values::is_empty), "{file} writes a tag that nobody asked for");
        for Setting { tag, parameter, good, .. } in settings {
            let name = format!("{prefix}{parameter}");
            let mut found = tags(file, &[base, &[(name.as_str(), good[0])]].concat())?;
            found.retain(|tags| !tags.is_empty());
            assert_eq!(found, vec![Values::from([(tag.to_string(), good[0].to_owned())]); count], "{name} in {file}");
        }
    }
    Ok(())
}

#[test]
fn a_template_takes_what_the_planner_reads_and_refuses_what_it_cannot() -> Result<()> {
    let mut checked = 0;
    for entry in fs::read_dir(TEMPLATES)? {
        let path = entry?.path();
        let template: serde_norway::Value = serde_norway::from_str(&fs::read_to_string(&path)?)?;
        for (name, declared) in template["Parameters"].as_mapping().context("no parameters")? {
            let name = name.as_str().unwrap_or_default();
            let Some(setting) = SETTINGS.iter().find(|setting| name.ends_with(setting.parameter)) else { continue };
            assert!(allows(declared, "")?, "{name} in {path:?} cannot be left out");
            for (values, is_good) in [(setting.good, true), (setting.bad, false)] {
                for value in values {
                    assert_eq!(problems(setting.tag, value).is_empty(), is_good, "{value} in the planner");
                    assert_eq!(allows(declared, value)?, is_good, "{name}={value} in {path:?}");
                }
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 24);
    Ok(())
}

#[test]
fn a_group_that_muster_sizes_may_start_empty_and_has_no_size_for_an_update_to_restore() -> Result<()> {
    for (mode, desired, awaited) in [("on", json!(null), "0"), ("observe", json!("3"), "3"), ("off", json!("3"), "3")] {
        let given = [("Scaling", mode), ("NomadClientMinSize", "0"), ("NomadClientMaxSize", "9")];
        let own = Template::new(Template::NOMAD_CLIENTS, &given)?.resources()?;
        assert_eq!(own["NomadClientASG"]["CreationPolicy"]["ResourceSignal"]["Count"], awaited);
        assert!(!own.contains_key("NomadClientScaling"), "a scaling policy would work against Muster");

        let given = [("ClientScaling", mode), ("ClientMinSize", "0"), ("ClientMaxSize", "9")];
        let nested = groups("cluster.yaml", &given)?.into_iter().find(|group| group["MaxSize"] == "9");
        for group in [&own["NomadClientASG"]["Properties"], &nested.context("no clients")?] {
            assert_eq!(
                json!([group["MinSize"], group["DesiredCapacity"], group["MaxSize"]]),
                json!(["0", desired, "9"])
            );
        }
    }
    Ok(())
}

#[test]
fn settings_that_could_not_work_are_refused_before_anything_is_made() -> Result<()> {
    let (on, max, named) = (("Scaling", "on"), ("NomadClientMaxSize", "9"), ("ControllerStackName", "muster"));
    let (cpu, cluster) = (("TargetCpuPercent", "60"), read("cluster.yaml")?);
    let clients = Template::NOMAD_CLIENTS;
    for (text, given, refusal) in [
        (clients, &[named, on, max][..], None),
        (clients, &[named, on], Some("needs NomadClientMaxSize")),
        (clients, &[named, on, max, cpu], Some("Set TargetCpuPercent to 0")),
        (clients, &[named, ("Scaling", "observe"), max, cpu], None),
        (clients, &[named, ("ControllerWatch", "true")], Some("on that controller's stack")),
        (cluster.as_str(), &[("ClientScaling", "on")], Some("needs ClientMaxSize")),
        (cluster.as_str(), &[("ClientScaling", "on"), ("ClientMaxSize", "9")], None),
    ] {
        let broken = Template::new(text, given)?.broken_rules()?;
        assert_eq!(broken.len(), usize::from(refusal.is_some()), "{given:?}: {broken:?}");
        assert!(broken.iter().zip(refusal).all(|(said, words)| said.contains(words)), "{broken:?}");
    }
    Ok(())
}

#[test]
fn the_watch_is_off_and_only_public_images_are_resolved_until_a_controller_is_told_otherwise() -> Result<()> {
    let own = "arn:aws:ssm:us-east-1:123456789012:parameter/images/web";
    let public = json!({ "Fn::Sub": "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*" });
    for (file, prefix) in [
        ("controller.yaml", ""),
        ("nomad-clients.yaml", "Controller"),
        ("servers.yaml", "Controller"),
        ("cluster.yaml", "Controller"),
    ] {
        let settings = |given: &[(&str, &str)]| {
            let (functions, roles) =
                (made("AWS::Lambda::Function", file, given)?, made("AWS::IAM::Role", file, given)?);
            let watch = functions.iter().filter_map(|one| one["Environment"]["Variables"].get("MUSTER_WATCH"));
            let statements =
                roles.iter().filter_map(|role| role["Policies"][0]["PolicyDocument"]["Statement"].as_array());
            let reads = statements.flatten().filter(|one| one["Action"].to_string().contains("ssm:GetParameters"));
            anyhow::Ok(json!([Vec::from_iter(watch), Vec::from_iter(reads.map(|one| &one["Resource"]))]))
        };
        assert_eq!(settings(&[])?, json!([["false"], [public]]), "{file}");
        let (watch, images) = (format!("{prefix}Watch"), format!("{prefix}ImageParameters"));
        let given = [(watch.as_str(), "true"), (images.as_str(), own)];
        assert_eq!(settings(&given)?, json!([["true"], [public, own]]), "{file}");
    }

    let controller: serde_norway::Value = serde_norway::from_str(Template::CONTROLLER)?;
    let takes = |arn: &str| allows(&controller["Parameters"]["ImageParameters"], arn);
    assert!(takes(own)?);
    for wider in [own.replace("web", "*"), own.replace("web", "we?"), own.replace("123456789012", "*"), "*".into()] {
        assert!(!takes(&wider)?, "{wider}");
    }
    Ok(())
}
