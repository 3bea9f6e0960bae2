//! Nodes that do not say whose they are, or that two instances share.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use muster_planner::{HookKind, Phase, Verdict};
use muster_sandbox::{Cluster, GroupSpec, Launch, START_AGENTS, Sandbox, When, throughout};

use crate::{
    expect::{A_WHILE, answered, held, released_empty},
    job::JobSpec,
    node,
    platform::Platform,
};

const GROUP: &str = "workers";

#[tokio::test]
async fn a_node_that_has_only_its_instances_address_is_tied_and_drained() -> Result<()> {
    const NAME: &str = "render-blue-7";
    let sandbox = Sandbox::builder().without_consul().start().await?;
    let script = format!("sed -i 's/^name .*/name = \"{NAME}\"/' nomad.hcl\n{START_AGENTS}");
    sandbox.aws.create_group(GroupSpec::adopted(GROUP).user_data(&script))?;
    let instance = sandbox.aws.launch_with(GROUP, Launch::long_ago())?;
    let marks = sandbox.aws.shared_directory();
    fs::write(marks.join("may-stop"), "")?;
    Cluster::submit(&sandbox, &JobSpec::service("render"), &[], marks.to_str().context("the path is not text")?)
        .await?;
    sandbox.eventually("its task runs", async || Ok(marks.join(format!("started-{NAME}")).exists())).await?;
    let node = sandbox.cluster.node(NAME).await?.context("there is no node")?;

    sandbox.aws.terminate([&instance])?;
    released_empty(&sandbox, &instance).await?;
    assert!(marks.join(format!("told-{NAME}")).exists());
    let member = sandbox.member(instance.id())?;
    assert_eq!((member.nodes.first().map(|id| id.as_str()), &member.left), (node["ID"].as_str(), &None));
    Ok(())
}

#[tokio::test]
async fn a_launch_with_another_instances_node_id_is_abandoned_and_the_owners_work_runs_on() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().start().await?;
    sandbox.aws.create_group(GroupSpec::adopted(GROUP).without_replacement())?;
    let [owner] = sandbox.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").lingering().run_on(&sandbox, &[&owner]).await?;
    let before = node::read(&sandbox, &owner).await?;
    let path = format!("/v1/node/{}", before["ID"].as_str().context("the node has no id")?);

    // As if its image had been made from the owner's disk.
    let copy = sandbox.aws.launch_with(GROUP, Launch { user_data: When::Told, ..Launch::default() })?;
    let [from, to] = [&owner, &copy].map(|instance| instance.host().directory().join("nomad/client"));
    fs::create_dir_all(&to)?;
    for file in ["client-id", "secret-id"] {
        fs::copy(from.join(file), to.join(file))?;
    }
    copy.run_user_data();

    // A purged node would register again, under another index.
    let is_untouched = async || {
        let node = sandbox.cluster.nomad().get(&path).await?;
        let is_open = node["SchedulingEligibility"] == "eligible" && node["LastDrain"].is_null();
        Ok(is_open && node["CreateIndex"] == before["CreateIndex"] && !web.was_told_to_stop(&owner))
    };
    let copy_goes = async {
        answered(&sandbox, &copy, HookKind::Launch, Verdict::Abandon).await?;
        sandbox.await_phase(&copy, Phase::CleanedUp).await
    };
    let member = tokio::select! {
        member = copy_goes => member?,
        Err(breach) = throughout(Duration::MAX, "the owner's node is untouched", is_untouched) => {
            return Err(breach.context(sandbox.report()));
        }
    };
    let cause = member.failure.context("its launch did not fail")?.to_string();
    assert!(cause.contains(owner.name()), "{cause}");
    throughout(A_WHILE, "the owner's node is untouched", is_untouched).await?;
    assert!(web.runs_on(&owner) && owner.is_in_service());

    sandbox.aws.terminate([&owner])?;
    web.await_stop_signal(&sandbox, &owner).await?;
    held(&owner, HookKind::Terminate).await?;
    web.let_stop()?;
    released_empty(&sandbox, &owner).await?;
    assert_eq!(sandbox.member(owner.id())?.left, None);
    Ok(())
}
