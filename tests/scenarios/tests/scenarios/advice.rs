//! Rebalance recommendations and scheduled events, which no hook or interruption need follow.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use muster_planner::{HookKind, Verdict, Wait};
use muster_sandbox::{GroupSpec, Sandbox, throughout};

use crate::{
    expect::{A_WHILE, answered, released_empty, waiting},
    gate::Gate,
    job::JobSpec,
    node,
};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

#[tokio::test]
async fn a_rebalance_is_ignored_or_cordons_few_for_a_while_and_lifts_no_operators_cordon() -> Result<()> {
    let (hold, age) = (Duration::from_mins(10), Duration::from_secs(580));
    let builder = Sandbox::builder().without_consul().setting("MUSTER_REBALANCE_HOLD", "10m");
    let sandbox = builder.schedule(Duration::from_secs(2)).start().await?;
    sandbox.create_pool(GroupSpec::pool("default"))?;
    for group in ["wary", "operated"] {
        sandbox.create_pool(GroupSpec::pool(group).tag("muster:rebalance", "cordon"))?;
    }
    let ([ignored], [first, second], [operated]) = futures::try_join!(
        sandbox.launch_in_service("default"),
        sandbox.launch_in_service("wary"),
        sandbox.launch_in_service("operated"),
    )?;
    let logs = JobSpec::system("logs").run_on(&sandbox, &[&first]).await?;
    node::cordon(&sandbox, &operated).await?;

    // An event's time has whole seconds.
    let soonest_end = Timestamp::now() + (hold - age) - Duration::from_secs(1);
    for instance in [&ignored, &operated, &first] {
        sandbox.aws.events().recommend_rebalance(instance.id(), age);
    }
    node::cordoned(&sandbox, &first).await?;
    sandbox.aws.events().recommend_rebalance(second.id(), Duration::ZERO);
    waiting(&sandbox, &second, |wait| *wait == Wait::Deferred).await?;
    assert!(node::is_open(&sandbox, &second).await? && node::is_open(&sandbox, &ignored).await?);

    node::opened(&sandbox, &first).await?;
    assert!(Timestamp::now() >= soonest_end && !logs.was_told_to_stop(&first));
    node::cordoned(&sandbox, &second).await?;
    throughout(A_WHILE, "the operator's cordon stays", async || node::is_cordoned(&sandbox, &operated).await).await?;
    assert!(sandbox.aws.calls_to(TERMINATE).is_empty());
    Ok(())
}

#[tokio::test]
async fn an_instance_at_risk_is_replaced_new_one_first_unless_its_group_says_otherwise() -> Result<()> {
    let sandbox = Sandbox::builder().without_consul().start().await?;
    let group = |name| GroupSpec::adopted(name).user_data(&Gate::script());
    sandbox.aws.create_group(group("default"))?;
    sandbox.aws.create_group(group("spot").tag("muster:rebalance", "replace"))?;
    sandbox.aws.create_group(group("deaf").tag("muster:scheduled-events", "ignore"))?;
    let ([retiring], [spot], [ignored]) = futures::try_join!(
        sandbox.launch_in_service("default"),
        sandbox.launch_in_service("spot"),
        sandbox.launch_in_service("deaf"),
    )?;
    let logs = JobSpec::system("logs").run_on(&sandbox, &[&retiring, &spot, &ignored]).await?;
    let at_risk = [("default", &retiring), ("spot", &spot)];

    let gate = Gate::shut(&sandbox)?;
    sandbox.aws.events().schedule_retirement(ignored.id());
    sandbox.aws.events().schedule_retirement(retiring.id());
    sandbox.aws.events().recommend_rebalance(spot.id(), Duration::ZERO);
    for (_, old) in at_risk {
        waiting(&sandbox, old, |wait| *wait == Wait::Replacement).await?;
    }
    let both_work = async || Ok(at_risk.iter().all(|(_, old)| !logs.was_told_to_stop(old)));
    throughout(A_WHILE, "the old ones keep their work", both_work).await?;

    gate.open()?;
    for (group, old) in at_risk {
        let released = released_empty(&sandbox, old).await?;
        let [_, new] = &sandbox.aws.instances(group)[..] else { panic!("{group} did not launch one replacement") };
        assert!(answered(&sandbox, new, HookKind::Launch, Verdict::Continue).await?.at <= released.at);
    }
    assert!(ignored.is_in_service() && node::is_open(&sandbox, &ignored).await?);
    assert_eq!(sandbox.aws.calls_to(TERMINATE).iter().filter(|call| call.error.is_none()).count(), 2);
    Ok(())
}
