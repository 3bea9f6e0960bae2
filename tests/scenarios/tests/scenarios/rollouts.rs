//! In an instance refresh or a rolling update, work does not move to a node that is about to be replaced.

use std::time::Duration;

use anyhow::Result;
use muster_planner::{HookKind, Phase};
use muster_sandbox::{Aws, GroupSpec, Instance, Launch, Sandbox};

use crate::{
    expect::{held, released_empty},
    job::{Job, JobSpec},
    node,
};

const GROUP: &str = "workers";

/// A rollout whose first old instance drains for as long as the test likes.
struct Rollout {
    sandbox: Sandbox,
    draining: Instance,
    /// The old instance whose turn comes later.
    next: Instance,
    web: Job,
}

impl Rollout {
    /// Brings it to where the work is placed on the new node, and the other old node is cordoned.
    async fn begin(start: fn(&Aws, &str) -> Result<()>) -> Result<Self> {
        let sandbox = Sandbox::builder().without_consul().schedule(Duration::from_secs(2)).start().await?;
        sandbox.aws.create_group(GroupSpec::adopted(GROUP).in_stack("web", "Nodes"))?;
        let draining = sandbox.aws.launch_with(GROUP, Launch::long_ago())?;
        let web = JobSpec::service("web").lingering().run_on(&sandbox, &[&draining]).await?;
        let next = sandbox.aws.launch_with(GROUP, Launch::long_ago())?;
        start(&sandbox.aws, GROUP)?;
        let [new] = sandbox.launch_in_service(GROUP).await?;
        sandbox.await_phase(&next, Phase::InService).await?;
        node::opened(&sandbox, &next).await?;

        sandbox.aws.terminate([&draining])?;
        // It starts there only once its predecessor has stopped.
        let is_placed =
            async || Ok(sandbox.cluster.allocations("web").await?.iter().any(|one| one["NodeName"] == new.name()));
        sandbox.eventually("the work is placed on the new node", is_placed).await?;
        let cordon = node::index_of_event(&sandbox, &next, "ineligible").await?;
        assert!(cordon < node::index_of_placement(&sandbox, &new, "web").await?);
        held(&draining, HookKind::Terminate).await?;
        assert!(node::is_cordoned(&sandbox, &next).await?);
        assert_eq!(sandbox.cluster.allocations("web").await?.len(), 2, "the work moves once");
        Ok(Self { sandbox, draining, next, web })
    }
}

#[tokio::test]
async fn old_nodes_are_closed_during_a_refresh_and_opened_when_it_is_cancelled() -> Result<()> {
    let Rollout { sandbox, draining, next, web } = Rollout::begin(Aws::start_refresh).await?;
    sandbox.aws.cancel_refresh(GROUP)?;
    node::opened(&sandbox, &next).await?;
    assert!(web.runs_on(&draining) && node::is_cordoned(&sandbox, &draining).await?);
    Ok(())
}

#[tokio::test]
async fn old_nodes_are_closed_during_a_rolling_update_and_opened_when_nothing_drains() -> Result<()> {
    let Rollout { sandbox, draining, next, web } = Rollout::begin(Aws::start_rolling_update).await?;
    web.let_stop()?;
    released_empty(&sandbox, &draining).await?;
    node::opened(&sandbox, &next).await
}

#[tokio::test]
async fn old_nodes_are_opened_when_work_fits_nowhere_else() -> Result<()> {
    let Rollout { sandbox, draining, next, web } = Rollout::begin(Aws::start_refresh).await?;
    JobSpec::service("picky").pinned().run_on(&sandbox, &[&next]).await?;
    assert!(web.runs_on(&draining));
    Ok(())
}
