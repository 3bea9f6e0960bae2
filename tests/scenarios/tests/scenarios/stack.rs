//! A real stack engine drives the three custom resources.

use anyhow::{Context, Result};
use muster_planner::{Pool, Recipe};
use muster_sandbox::{ACCOUNT, Ami, Aws, StackEngine};

const TEMPLATE: Option<&str> = Some(include_str!("stack.yaml"));

#[tokio::test]
#[ignore = "needs `make test-emulators`"]
async fn a_stack_is_created_updated_rolled_back_and_deleted() -> Result<()> {
    let aws = Aws::start().await?;
    let engine = StackEngine::start(&aws, &["ami-lookup", "cluster"]).await?;
    let deploy = async |action, stack, revision, join_timeout| {
        let parameters = [("Revision", revision), ("JoinTimeout", join_timeout)];
        engine.change(action, stack, TEMPLATE, &parameters).await
    };
    let pool = || aws.table().get::<Pool>("pool#web")?.context("no pool is stored");
    let first = aws.publish(Ami::new(ACCOUNT, "web-1", 2), None);

    assert_eq!(deploy("CreateStack", "broken", "1", "soon").await?, "ROLLBACK_COMPLETE");
    assert!(engine.events("broken").await?.contains("JoinTimeout: "));
    assert!(aws.parameters().is_empty() && aws.table().items()?.is_empty());

    assert_eq!(deploy("CreateStack", "web", "1", "5m").await?, "CREATE_COMPLETE", "{}", engine.events("web").await?);
    assert_eq!(engine.output("web", "Image").await?, first);
    assert_eq!(pool()?.recipe, Recipe::Script("join --gossip-key ssm:/muster/sandbox/consul-gossip-key".into()));
    let secrets = aws.parameters();

    let second = aws.publish(Ami::new(ACCOUNT, "web-2", 1), None);
    assert_eq!(deploy("UpdateStack", "web", "1", "7m").await?, "UPDATE_COMPLETE");
    assert_eq!((engine.output("web", "Image").await?, pool()?.join_timeout.as_mins()), (first, 7));
    assert_eq!(deploy("UpdateStack", "web", "1", "soon").await?, "UPDATE_ROLLBACK_COMPLETE");
    assert_eq!(pool()?.join_timeout.as_mins(), 7);
    assert_eq!(deploy("UpdateStack", "web", "2", "7m").await?, "UPDATE_COMPLETE");
    assert_eq!(
        [engine.output("web", "Image").await?, engine.output("web", "ImageName").await?],
        [second, "web-2".into()]
    );
    assert_eq!((secrets.len(), aws.parameters()), (6, secrets));

    assert_eq!(engine.change("DeleteStack", "web", None, &[]).await?, "DELETE_COMPLETE");
    assert!(aws.parameters().is_empty() && aws.table().items()?.is_empty());
    Ok(())
}
