//! A service keeps its last good copy while its replacements fail.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{Fate, HookKind, Wait};
use muster_sandbox::{Flaw, ServiceSpec};

use super::{GROUP, Token, closed, fates, start};
use crate::expect::{held, released_empty, waiting};

async fn the_second_copy_waits(flaw: Flaw) -> Result<()> {
    let (sandbox, old) = start(Token::Full, &[]).await?;
    let spec = ServiceSpec { copies: 2, healthy_deadline: Duration::from_secs(15), ..ServiceSpec::new("web") };
    let (web, _) = tokio::try_join!(spec.run(&sandbox.cluster), ServiceSpec::new("other").run(&sandbox.cluster))?;
    let [new] = sandbox.launch_in_service(GROUP).await?;
    web.spoil(flaw)?;
    sandbox.aws.terminate([&old])?;

    let drain = async {
        // This is the verdict on which Nomad's own drain stops the second copy.
        waiting(&sandbox, &old, |wait| *wait == Wait::CopyFailing("default/web.main".into())).await?;
        let has_moved = async || Ok(sandbox.cluster.running_on("other").await? == [new.name()]);
        sandbox.eventually("the other job has moved", has_moved).await?;
        held(&old, HookKind::Terminate).await?;
        assert_eq!(web.serving(), 1);

        web.mend(flaw)?;
        // Nomad judges a copy only once, so an operator has it replaced.
        for one in sandbox.cluster.allocations("web").await? {
            if one["DeploymentStatus"]["Healthy"] == false && one["ClientStatus"] != "failed" {
                let id = one["ID"].as_str().unwrap_or_default();
                sandbox.cluster.nomad().post(&format!("/v1/allocation/{id}/stop"), serde_json::Value::Null).await?;
            }
        }
        released_empty(&sandbox, &old).await
    };
    let (_, outage) = web.outage_during(drain).await?;
    assert_eq!(outage, Duration::ZERO);
    assert_eq!(fates(&closed(&sandbox, &old).await?, "web"), [Fate::Moved, Fate::Moved]);
    Ok(())
}

#[tokio::test]
async fn while_the_replacement_hangs() -> Result<()> {
    the_second_copy_waits(Flaw::Hangs).await
}

#[tokio::test]
async fn while_the_replacement_fails_its_checks() -> Result<()> {
    the_second_copy_waits(Flaw::FailsChecks).await
}

#[tokio::test]
async fn while_the_replacement_crashes() -> Result<()> {
    the_second_copy_waits(Flaw::Crashes).await
}
