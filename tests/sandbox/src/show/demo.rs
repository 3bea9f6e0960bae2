//! Scales a group out, runs two services on it, and scales it in under load.

use anyhow::{Context, Result};
use muster_planner::Phase;

use super::{
    GROUP,
    timeline::{Timeline, membership},
    web::{self, Tally, Web},
};
use crate::{Aws, Cluster, GroupSpec, Instance, START_AGENTS, Sandbox};

const WEB: Web = Web { name: "web", copies: 3 };
const SINGLE: Web = Web { name: "single", copies: 1 };

/// Runs the demo, printing as it goes.
pub async fn demo() -> Result<Tally> {
    let timeline = Timeline::new();
    println!("Starting Nomad, Consul, a stand-in for AWS, and Muster's lifecycle function");
    let sandbox = Sandbox::start().await?;
    let Sandbox { cluster, aws, .. } = &sandbox;
    sandbox.create_pool(GroupSpec::pool(GROUP))?;

    let story = async {
        let tally = scale_out_and_in(cluster, aws, &timeline).await.with_context(|| sandbox.report())?;
        for instance in aws.instances(GROUP).iter().filter(|instance| instance.is_terminated()) {
            sandbox.await_phase(instance, Phase::CleanedUp).await?;
        }
        Ok(tally)
    };
    let tally = timeline.during(aws, story).await?;
    println!("\nWhat became of the work");
    let outcomes = sandbox.members()?.into_iter().filter_map(|member| member.outcome);
    outcomes.flat_map(|outcome| outcome.work).for_each(|work| println!("  {work}"));
    println!("\nMembership\n{}", membership(&sandbox.members()?));
    Ok(tally)
}

/// Runs the same demo on a group that has no hooks and starts its agents from user data.
pub async fn demo_without_muster() -> Result<Tally> {
    let timeline = Timeline::new();
    println!("Starting Nomad, Consul and a stand-in for AWS, without Muster");
    let cluster = Cluster::start().await?;
    let aws = Aws::beside(&cluster).await?;
    aws.create_group(GroupSpec::bare(GROUP).user_data(START_AGENTS))?;
    timeline.during(&aws, scale_out_and_in(&cluster, &aws, &timeline)).await
}

async fn scale_out_and_in(cluster: &Cluster, aws: &Aws, timeline: &Timeline) -> Result<Tally> {
    // The single copy goes first, so that it is on the oldest instance, which leaves.
    for (size, service, heading) in [
        (1, SINGLE, "Scaling from 0 to 1, and running a single copy of an HTTP service, with muster_surge"),
        (3, WEB, "Scaling from 1 to 3, and running three copies of another"),
    ] {
        timeline.announce(aws, heading)?;
        for instance in aws.scale(GROUP, size)? {
            let has_joined = async || Ok(instance.is_in_service() && cluster.has_joined(instance.host()).await?);
            cluster.eventually(&format!("{} has joined", instance.id()), has_joined).await?;
        }
        service.deploy(cluster).await?;
        println!("  {} is healthy on {}", service.name, cluster.running_on(service.name).await?.join(", "));
    }

    timeline.announce(aws, "Scaling from 3 to 1, while a client calls the copies that Consul lists as healthy")?;
    let leaving = aws.scale(GROUP, 1)?;
    let survivor = aws.instances(GROUP).pop().context("no instance was launched")?;
    let has_settled = async || {
        Ok(leaving.iter().all(Instance::is_terminated)
            && WEB.is_all_on(cluster, survivor.name()).await?
            && SINGLE.is_all_on(cluster, survivor.name()).await?)
    };
    let mut tally = Tally::default();
    tokio::select! {
        settled = cluster.eventually("the services run on the last instance alone", has_settled) => settled?,
        Err(error) = web::send_requests(cluster, &[WEB, SINGLE], &mut tally) => return Err(error),
    }
    Ok(tally)
}
