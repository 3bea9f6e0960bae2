//! How Muster gets into a cluster, what it may do there, and what it says when it cannot.

use std::{collections::BTreeSet, fs, num::NonZeroU32, rc::Rc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_aws::{IamIdentity, SecretStores};
use muster_planner::{DoctorReport, Drain, Finding, HookKind, Level, Scope, Wait};
use muster_reconciler::ports::orchestrator::OrchestratorCore;
use muster_sandbox::{GroupSpec, Kubernetes, Sandbox};
use serde_json::{Value, json};

use super::{PODS, Rig};
use crate::{
    everywhere::{GROUP, start},
    expect::{held, released_empty, waiting},
    job::JobSpec,
    platform::pod_spec,
};

pub const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/muster";

/// The adapter itself, with a stored kubeconfig and pages of two.
pub async fn adapter(rig: &Rig) -> Result<muster_kubernetes::Kubernetes> {
    rig.aws.put_secret("kubeconfig", &rig.cluster.kubeconfig());
    let aws = muster_aws::Aws::stand_in(rig.aws.endpoint()).await;
    let env = |name: &str| (name == "KUBECONFIG").then(|| "secretsmanager:kubeconfig".to_owned());
    let adapter =
        muster_kubernetes::Kubernetes::new(&env, Rc::new(SecretStores::new(&aws)), Rc::new(IamIdentity(aws)))?;
    Ok(adapter.with_page_size(NonZeroU32::MIN.saturating_add(1)))
}

/// All that the function's checkup finds wrong, as text.
pub async fn ills(rig: &Rig) -> Result<String> {
    let checkup: DoctorReport =
        serde_json::from_value(rig.lifecycle.invoke(serde_json::from_str(DoctorReport::REQUEST)?).await?)?;
    let tell = |Finding { what, fix, .. }| format!("{what}; {}", fix.unwrap_or_default());
    Ok(checkup.findings.into_iter().filter(|finding| finding.level != Level::Ok).map(tell).collect())
}

#[tokio::test]
async fn the_role_holds_exactly_the_rights_that_the_doctor_asks_for() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    let rules = rig.cluster.get(ROLE).await?["rules"].take();
    let texts = |list: &Value| {
        Vec::from_iter(list.as_array().into_iter().flatten().filter_map(|one| Some(one.as_str()?.to_owned())))
    };
    let mut granted = BTreeSet::new();
    for rule in rules.as_array().context("the role has no rules")? {
        for resource in texts(&rule["resources"]) {
            granted.extend(texts(&rule["verbs"]).into_iter().map(|verb| (verb, resource.clone())));
        }
    }
    let asked = muster_kubernetes::Kubernetes::RIGHTS.into_iter().chain(muster_kubernetes::Kubernetes::OPTIONAL_RIGHTS);
    assert_eq!(granted, asked.map(|(verb, resource)| (verb.into(), resource.into())).collect());
    rig.eventually("nothing is wrong", async || Ok(ills(&rig).await?.is_empty())).await?;

    // Without the right to list pods, a node is not taken for empty.
    let [instance] = rig.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").run_on(&rig, &[&instance]).await?;
    rig.cluster.patch(ROLE, json!({ "rules": [rules[0]] })).await?;
    let lacking = "may not list pods, watch pods, delete pods, create pods/eviction; apply Muster's rbac.yaml";
    rig.eventually("the doctor names the rights", async || Ok(ills(&rig).await?.ends_with(lacking))).await?;
    rig.aws.terminate([&instance])?;
    waiting(
        &rig,
        &instance,
        |wait| matches!(wait, Wait::Unreadable(fault) | Wait::Refused(fault) if fault.detail.ends_with("rbac.yaml")),
    )
    .await?;
    held(&instance, HookKind::Terminate).await?;

    rig.cluster.patch(ROLE, json!({ "rules": rules })).await?;
    released_empty(&rig, &instance).await?;
    assert!(web.was_told_to_stop(&instance));
    Ok(())
}

#[tokio::test]
async fn each_way_in_works_and_each_mistake_is_named_without_its_secret() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    let says = async |name: &str, value: Option<&str>, words: &str| {
        rig.lifecycle.configure(name, value);
        let ills = ills(&rig).await?;
        assert!(
            ills.contains(words) && ills.is_empty() == words.is_empty() && !ills.contains("own-token"),
            "{name}: {ills}"
        );
        anyhow::Ok(())
    };
    rig.eventually("IAM lets it in", async || Ok(ills(&rig).await?.is_empty())).await?;
    says("MUSTER_EKS_CLUSTER", Some("another"), "give the function's role an access entry").await?;
    says("MUSTER_EKS_CA", Some("LS0t"), "MUSTER_EKS_CA must be").await?;
    says("MUSTER_EKS_ENDPOINT", Some("example.com"), "MUSTER_EKS_ENDPOINT must be").await?;
    says("MUSTER_EKS_CLUSTER", None, "KUBECONFIG is not set").await?;

    let (good, file) = (rig.cluster.kubeconfig(), rig.aws.shared_directory().join("kubeconfig"));
    let as_yaml = serde_norway::to_string(&serde_json::from_str::<Value>(&good)?)?;
    fs::write(&file, &as_yaml)?;
    says("KUBECONFIG", file.to_str(), "").await?;
    let program = r#""exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "false" }, "token""#;
    for (text, words) in [
        (format!("\u{feff}{}", as_yaml.replace('\n', "\r\n")), ""),
        (good.replace("own-token", "own-token-that-has-expired"), "renew the kubeconfig"),
        (good.replace(r#""token""#, program), "signs in through a program"),
        (good.replace(r#""current-context": "here""#, r#""current-context": "there""#), "kubectl config view"),
        (good.replace(']', ""), "does not hold a kubeconfig"),
    ] {
        rig.aws.put_parameter("/kubeconfig", &text);
        says("KUBECONFIG", Some("ssm:/kubeconfig"), words).await?;
    }

    rig.aws.create_group(GroupSpec::pool("untagged"))?;
    rig.aws.put_parameter("/kubeconfig", &good);
    says("KUBECONFIG", Some("ssm:/kubeconfig"), "untagged: muster:role: nomad-client is a role in Nomad").await
}

#[tokio::test]
async fn lists_are_whole_and_a_drain_shows_as_it_was_sent() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder().without_schedule(), GroupSpec::pool(GROUP)).await?;
    let adapter = adapter(&rig).await?;
    for number in 0..5 {
        rig.cluster.post("/api/v1/nodes", json!({ "metadata": { "name": format!("node-{number}") } })).await?;
    }
    let (nodes, cursor) = rig.eventually("the role is in force", async || Ok(Some(adapter.nodes(None).await?))).await?;
    assert_eq!(nodes.len(), 5);

    let (id, drain) = (&nodes[3].id, Drain { deadline: Timestamp::MAX, scope: Scope::Work });
    let (watched, ()) = futures::try_join!(adapter.nodes(Some(cursor)), adapter.drain(id, drain))?;
    assert_eq!((watched.0[3].cordoned, watched.0[3].drain), (true, Some(drain)));
    adapter.cordon(id).await?;
    assert_eq!(adapter.nodes(None).await?.0[3].drain, Some(drain));

    // An operator's uncordon ends the drain, and our next cordon does not bring it back.
    rig.cluster.patch("/api/v1/nodes/node-3", json!({ "spec": { "unschedulable": false } })).await?;
    adapter.cordon(id).await?;
    assert_eq!(adapter.nodes(None).await?.0[3].drain, None);

    assert_eq!(adapter.unplaced().await?, None);
    rig.cluster
        .post(PODS, json!({ "metadata": { "name": "homeless" }, "spec": pod_spec("homeless", "true", &[]) }))
        .await?;
    rig.eventually("work has found no room", async || Ok(adapter.unplaced().await?)).await.map(drop)
}

#[tokio::test]
async fn the_command_previews_a_group_and_gives_kubernetess_own_advice() -> Result<()> {
    let rig = start::<Kubernetes>(Sandbox::builder(), GroupSpec::pool(GROUP)).await?;
    let [instance] = rig.launch_in_service(GROUP).await?;
    let web = JobSpec::service("web").lingering().run_on(&rig, &[&instance]).await?;
    rig.aws.put_parameter("/kubeconfig", &rig.cluster.kubeconfig());
    let cli = rig.cli().with("KUBECONFIG", "ssm:/kubeconfig");
    let outlook = cli.json(&["preview", GROUP]).await?["instances"][0].take();
    assert!(outlook["moves"][0].as_str().is_some_and(|pod| pod.starts_with("default/web-")), "{outlook}");

    rig.aws.terminate([&instance])?;
    waiting(&rig, &instance, |wait| matches!(wait, Wait::TasksRunning(_))).await?;
    let told = cli.ok(&["explain", instance.name()]).await?.stdout;
    assert!(told.contains("kubectl") && !told.contains("nomad"), "{told}");
    web.let_stop()
}
