//! Outside text against DynamoDB's 400 KB for an item.

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_planner::{
    Action, Change, FaultKind, Gate, HookDestination, HookKind, Member, Notice, Phase, Pool, Sample, Wait,
};
use muster_reconciler::ports::{Store, Written};
use muster_sandbox::{Aws, GroupSpec, Sandbox};

use super::{adapter, member};
use crate::{
    connection::assert_fault,
    expect::{released_empty, waiting},
};

fn stored(member: &Member) -> Change {
    Change::Member(Box::new(member.clone()))
}

#[tokio::test]
async fn a_node_whose_task_groups_have_very_long_names_is_drained() -> Result<()> {
    const GROUPS: usize = 10;
    let sandbox = Sandbox::builder().without_consul().start().await?;
    sandbox.create_pool(GroupSpec::pool("workers"))?;
    let [instance] = sandbox.launch_in_service("workers").await?;
    let done = sandbox.aws.shared_directory().join("done");
    let group = |number| {
        format!(
            r#"group "{number}{}" {{
  task "main" {{
    driver = "raw_exec"
    config {{
      command = "/bin/sh"
      args    = ["-c", "until [ -e {} ]; do sleep 1; done"]
    }}
    resources {{
      cpu    = 10
      memory = 10
    }}
  }}
}}
"#,
            "x".repeat(45_000),
            done.display()
        )
    };
    let groups = String::from_iter((0..GROUPS).map(group));
    sandbox.cluster.run_job(&format!("job \"long\" {{\ntype = \"batch\"\n{groups}}}")).await?;
    sandbox.eventually("all run", async || Ok(sandbox.cluster.running_on("long").await?.len() == GROUPS)).await?;

    sandbox.aws.terminate([&instance])?;
    waiting(&sandbox, &instance, |wait| matches!(wait, Wait::TasksRunning(tasks) if tasks.count == GROUPS)).await?;
    std::fs::write(done, "")?;
    released_empty(&sandbox, &instance).await.map(drop)
}

#[tokio::test]
async fn long_texts_are_cut_so_that_a_record_fits() -> Result<()> {
    let aws = Aws::start().await?;
    let table = adapter(&aws).await;
    let reason = Some(Wait::TasksRunning(Sample { names: vec!["€".repeat(15_000); 10], count: 10 }));
    let long = Member { reason, ..member("i-0000000a")? };
    assert_eq!(table.commit(0, &[stored(&long)]).await?, Written::Yes);

    let read = table.member(&long.instance).await?.context("no record")?;
    assert!(matches!(&read.reason, Some(Wait::TasksRunning(tasks)) if tasks.names == vec!["€".repeat(341); 10]));
    assert_eq!(Member { reason: None, ..read }, Member { reason: None, ..long });
    Ok(())
}

#[tokio::test]
async fn a_record_that_cannot_fit_fails_one_commit_and_is_then_left_alone() -> Result<()> {
    let aws = Aws::start().await?;
    let table = adapter(&aws).await;
    let (known, new, other) = (member("i-0000000a")?, member("i-0000000b")?, member("i-0000000c")?);
    assert_eq!(table.commit(0, &[stored(&known)]).await?, Written::Yes);
    let swollen = |member: &Member| {
        let nodes = (0..500).map(|number| format!("{number:01000}").into()).collect();
        stored(&Member { nodes, phase: Phase::Draining, ..member.clone() })
    };
    let changes = [swollen(&known), swollen(&new), stored(&other)];
    assert_eq!(table.commit(7, &changes).await?, Written::LeaseLost);
    assert_fault(table.commit(0, &changes).await, FaultKind::Invalid, "400 KB");

    let unreadable = adapter(&aws).await.records().await?.unreadable;
    assert!(unreadable.keys().eq([&known.instance, &new.instance]), "{unreadable:?}");
    assert_eq!(aws.table().member(&known.instance)?, Some(known), "its last version is kept");
    let status = aws.cli().ok(&["status"]).await?.stdout;
    assert!(status.contains("400 KB; run `muster clear 'member#i-0000000a'`"), "{status}");
    Ok(())
}

#[tokio::test]
async fn a_pool_or_a_notice_that_is_too_large_is_refused_with_the_reason() -> Result<()> {
    let aws = Aws::start().await?;
    let table = adapter(&aws).await;
    let (pool, name) = (Pool::new("web".into(), "true"), "𝄞".repeat(255));
    let gate = Gate { system_jobs: ["x".repeat(410_000)].into(), ..Gate::default() };
    for (pool, owner, words) in [
        (Pool { gate, ..pool.clone() }, "stack/Pool".to_owned(), "shorten its lists"),
        (Pool::new(name.as_str().into(), "true"), "stack/Pool".to_owned(), "use a shorter name"),
        (pool, "x".repeat(600), "shorten the stack's name"),
    ] {
        assert_fault(table.put_pool(&pool, &owner).await, FaultKind::Invalid, words);
        table.delete_pool(&pool.name, &owner).await?;
    }

    let group = "x".repeat(100_000).into();
    let action = Action { instance: "i-0000000a".parse()?, group, hook: "muster-launch".into(), token: None };
    let notice = Notice::Hook { action, kind: HookKind::Launch, course: HookDestination::Usual, at: Timestamp::now() };
    assert_fault(table.add_notice(&notice).await, FaultKind::Invalid, "AWS sends no such event");
    assert!(aws.table().items()?.is_empty());
    Ok(())
}
