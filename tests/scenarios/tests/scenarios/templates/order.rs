//! CloudFormation deletes a resource before all that it needs. A deletion ends only if that is the right order.

use anyhow::Result;
use muster_sandbox::{Template, rights};

#[test]
fn the_group_drains_before_its_controller_pool_and_rights_go() -> Result<()> {
    let needs = Template::new(Template::NOMAD_CLIENTS, &[])?.needs("NomadClientASG")?;
    for id in ["Controller", "NomadClientPool", "NomadClientPolicy", "NomadClientProfile"] {
        assert!(needs.contains(id), "{id} is not among {needs:?}");
    }
    Ok(())
}

#[test]
fn a_custom_resource_goes_before_the_controller_that_serves_it() -> Result<()> {
    let nested = Template::new(Template::NOMAD_CLIENTS, &[])?;
    let apart = Template::new(Template::NOMAD_CLIENTS, &[("ControllerStackName", "blue")])?.resources()?;
    let exports = serde_json::to_string(&Template::new(Template::CONTROLLER, rights::WIDEST)?.outputs()?)?;
    assert!(!apart.contains_key("Controller"));
    for id in ["NomadClientImage", "NomadClientPool"] {
        assert!(nested.needs(id)?.contains("Controller"), "{id}");
        // A stack cannot be deleted while another imports from it.
        let import = apart[id]["Properties"]["ServiceToken"]["Fn::ImportValue"]["Fn::Sub"].to_string();
        assert!(exports.contains(&import.replace("ControllerStackName", "AWS::StackName")), "{import}");
    }
    Ok(())
}

#[test]
fn the_custom_resources_functions_need_no_network_and_keep_their_rights_to_the_end() -> Result<()> {
    let template = Template::new(Template::CONTROLLER, rights::WIDEST)?;
    let resources = template.resources()?;
    for id in ["AmiLookupFunction", "ClusterFunction"] {
        assert!(resources[id]["Properties"].get("VpcConfig").is_none(), "{id}");
    }
    assert!(template.needs("Vpc")?.contains("ClusterRole"));
    let mut types = resources.values().filter_map(|resource| resource["Type"].as_str());
    assert!(!types.any(|name| name.starts_with("AWS::IAM::") && name.ends_with("Policy")));
    Ok(())
}
