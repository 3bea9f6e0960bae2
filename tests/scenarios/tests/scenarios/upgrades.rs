//! A release and the one before it share a table. `fixtures/schema-1` holds items as the earlier one stored them.

mod previous;

use std::fs;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use muster_aws::Table;
use muster_planner::{Change, HookKind, Member, Phase, Wait};
use muster_reconciler::ports::{Store, Written};
use muster_sandbox::{Aws, CLUSTER, EndedBy, GroupSpec, Launch, Sandbox, TABLE};
use serde_json::{Value, json};

use crate::{expect::released_empty, job::JobSpec, node};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/schema-1");

fn fixture(name: &str) -> Result<Value> {
    fs::read_to_string(format!("{FIXTURES}/{name}"))?.parse().with_context(|| format!("reading {name}"))
}

fn sort_key(item: &Value) -> &str {
    item["sk"].as_str().unwrap_or_default()
}

async fn account(items: &[Value]) -> Result<(Aws, Table)> {
    let aws = Aws::start().await?;
    items.iter().try_for_each(|item| aws.table().put(sort_key(item), item))?;
    let table = Table::new(&muster_aws::Aws::stand_in(aws.endpoint()).await, TABLE, CLUSTER);
    Ok((aws, table))
}

/// Whether `new` has all that `old` has. It may have more attributes, which the earlier release ignores.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| keeps(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

/// Moves every time in `value`.
fn shift(value: &mut Value, by: SignedDuration) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| shift(field, by)),
        Value::Array(items) => items.iter_mut().for_each(|item| shift(item, by)),
        Value::String(text) => *text = text.parse::<Timestamp>().map_or(text.clone(), |at| (at + by).to_string()),
        _ => {}
    }
}

#[tokio::test]
async fn each_item_opens_and_is_written_back_whole() -> Result<()> {
    let items = fs::read_dir(FIXTURES)?.map(|file| fixture(&file?.file_name().to_string_lossy()));
    let items = items.collect::<Result<Vec<_>>>()?;
    // Writing to an empty table shows up an item that was skipped.
    let ((_source, old), (copy, new)) = (account(&items).await?, account(&[]).await?);
    let records = old.records().await?;
    assert!(records.unreadable.is_empty(), "{:?}", records.unreadable);
    for member in records.members.values() {
        assert!(!format!("{member:?}").contains("Later("), "a reason is no longer known: {member:?}");
    }

    let members = records.members.into_values().map(|member| Change::Member(Box::new(member)));
    let changes = Vec::from_iter(members.chain(records.breakers.into_values().map(Change::Breaker)));
    assert_eq!(new.commit(0, &changes).await?, Written::Yes);
    for (name, pool) in old.pools().await? {
        new.put_pool(&pool.map_err(anyhow::Error::msg)?, &format!("{name}/It")).await?;
    }
    for notice in old.notices().await? {
        new.add_notice(&notice).await?;
    }
    assert_eq!(new.put_lease(0, &old.lease().await?, None).await?, Written::Yes);
    for _ in 0..old.counter().await? {
        new.bump().await?;
    }

    assert_eq!(copy.table().items()?.len(), items.len());
    for mut item in items {
        let written: Value = copy.table().get(sort_key(&item))?.with_context(|| format!("{item} was lost"))?;
        // A notice's life starts when it is stored.
        if sort_key(&item).starts_with("notice#") && written["expires_at"].as_u64() >= item["expires_at"].as_u64() {
            item["expires_at"] = written["expires_at"].clone();
        }
        assert!(keeps(&written, &item), "{item}\nwas written back as\n{written}");
    }
    Ok(())
}

#[tokio::test]
async fn a_drain_that_the_earlier_release_began_is_seen_through() -> Result<()> {
    let mut item = fixture("member-draining.json")?;
    let stored: Member = serde_json::from_value(item.clone())?;
    let sandbox = Sandbox::builder().without_consul().without_schedule().start().await?;
    sandbox.aws.events().drop_all();
    sandbox.aws.create_group(GroupSpec::adopted(stored.group.as_str()))?;
    let launch = Launch { id: Some(stored.instance.clone()), ..Launch::long_ago() };
    let instance = sandbox.aws.launch_with(stored.group.as_str(), launch)?;
    let web = JobSpec::service("web").run_on(&sandbox, &[&instance]).await?;
    sandbox.aws.terminate([&instance])?;

    // Nomad and Auto Scaling choose their own ids, and the clock has moved on.
    let node = json!([node::read(&sandbox, &instance).await?["ID"]]);
    (item["nodes"], item["cordoned"]) = (node.clone(), node);
    let open = stored.hooks.iter().position(|hook| hook.is_open()).context("no open hook")?;
    item["hooks"][open]["token"] = json!(instance.hook(HookKind::Terminate).context("no hook")?.token);
    shift(&mut item, Timestamp::now().duration_since(stored.since));
    sandbox.aws.table().put(sort_key(&item), &item)?;
    let before = sandbox.member(instance.id())?;

    sandbox.tick().await?;
    assert_eq!(released_empty(&sandbox, &instance).await?.by, EndedBy::Token, "only the record had the token");
    let after = sandbox.await_phase(&instance, Phase::Released).await?;
    assert!(web.was_told_to_stop(&instance) && after.history.starts_with(&before.history));
    Ok(())
}

#[tokio::test]
async fn what_a_later_release_adds_does_not_shut_a_record() -> Result<()> {
    let (mut item, reason) = (fixture("member-draining.json")?, json!({ "code": "tide", "detail": { "turns_in": 3 } }));
    item["reason"] = reason.clone();
    item["history"][0]["cause"] = json!({ "code": "summoned" });
    let known = item.clone();
    (item["novelty"], item["hooks"][0]["novelty"]) = (json!({ "list": [1] }), json!(true));
    let (aws, table) = account(&[item]).await?;

    let member = table.records().await?.members.into_values().next().context("the record is unreadable")?;
    assert_eq!((member.phase, &member.reason), (Phase::Draining, &Some(Wait::Later(reason))));
    let text = aws.cli().ok(&["explain", member.instance.as_str()]).await?.stdout;
    assert!(text.contains("a later release of Muster says") && text.contains("tide"), "{text}");
    assert_eq!(table.commit(0, &[Change::Member(Box::new(member))]).await?, Written::Yes);
    assert!(keeps(&aws.table().items()?[0], &known));
    Ok(())
}
