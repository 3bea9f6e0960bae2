//! A release and the one before it share a table. `fixtures/schema-1` holds items as the earlier one stored them.

mod previous;

use std::fs;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use muster_aws::Table;
use muster_planner::{
    Breaker, Cause, Change, DepartureReason, DisruptionReason, DisruptionRequest, HISTORY_LENGTH, Hook,
    HookDestination, HookKind, Member, Phase, Role, Scope, Wait,
};
use muster_reconciler::ports::{Lease, Store, Written};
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
    see_through(fixture("member-draining.json")?).await.map(drop)
}

#[tokio::test]
async fn a_drain_that_a_later_release_began_is_seen_through_and_its_fields_are_kept() -> Result<()> {
    let places = ["", "/host", "/departure", "/hooks/0", "/hooks/0/end", "/hooks/1", "/history/0", "/history/1/cause"];
    let mut item = fixture("member-draining.json")?;
    for place in places {
        item.pointer_mut(place).context(place)?["novelty"] = json!({ "at": [place] });
    }
    item["hooks"][0]["course"] = json!("scenic");

    let after = see_through(item).await?;
    for place in places {
        assert_eq!(after.pointer(&format!("{place}/novelty")), Some(&json!({ "at": [place] })), "{after:#}");
    }
    assert_eq!(after["hooks"][0]["course"], "scenic");
    Ok(())
}

/// Has the function take up the drain that `item` records, and gives the item after the release.
async fn see_through(mut item: Value) -> Result<Value> {
    let stored: Member = serde_json::from_value(fixture("member-draining.json")?)?;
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

    sandbox.tick().await?;
    assert_eq!(released_empty(&sandbox, &instance).await?.by, EndedBy::Token, "only the record had the token");
    let is_released = |item: &Value| item["history"].to_string().contains("released");
    let released = async || Ok(sandbox.aws.table().get::<Value>(sort_key(&item))?.filter(is_released));
    let after = sandbox.eventually("the record says that it is released", released).await?;
    let history = |item: &Value| item["history"].as_array().cloned().unwrap_or_default();
    assert!(web.was_told_to_stop(&instance) && history(&after).starts_with(&history(&item)));
    Ok(after)
}

#[tokio::test]
async fn what_a_later_release_adds_does_not_shut_a_record() -> Result<()> {
    let (mut item, reason) = (fixture("member-draining.json")?, json!({ "code": "tide", "detail": { "turns_in": 3 } }));
    item["reason"] = reason.clone();
    item["history"][0]["cause"] = json!({ "code": "summoned" });
    (item["novelty"], item["hooks"][0]["novelty"]) = (json!({ "list": [1] }), json!(true));
    let (aws, table) = account(std::slice::from_ref(&item)).await?;

    let member = table.records().await?.members.into_values().next().context("the record is unreadable")?;
    assert_eq!((member.phase, &member.reason), (Phase::Draining, &Some(Wait::Later(reason))));
    let text = aws.cli().ok(&["explain", member.instance.as_str()]).await?.stdout;
    assert!(text.contains("a later release of Muster says") && text.contains("tide"), "{text}");
    assert_eq!(table.commit(0, &[Change::Member(Box::new(member))]).await?, Written::Yes);
    assert!(keeps(&aws.table().items()?[0], &item));
    Ok(())
}

/// Commits the member, and gives its item.
async fn write_back(aws: &Aws, table: &Table, member: &Member) -> Result<Value> {
    assert_eq!(table.commit(0, &[Change::Member(Box::new(member.clone()))]).await?, Written::Yes);
    aws.table().get(&format!("member#{}", member.instance))?.context("the item is gone")
}

#[tokio::test]
async fn a_later_releases_value_is_kept_until_this_one_changes_it() -> Result<()> {
    let (mut item, now) = (fixture("member-draining.json")?, Timestamp::now());
    item["advice"] = json!({ "risk": "flood", "depth": 3, "since": now, "begun": null });
    for (place, value) in [
        ("/phase", "hovering"),
        ("/history/1/phase", "hovering"),
        ("/departure/motive", "boredom"),
        ("/evacuation/scope", "sidecars"),
        ("/hooks/0/end/verdict", "perhaps"),
        ("/roles/0", "vault-server"),
    ] {
        *item.pointer_mut(place).context(place)? = json!(value);
    }
    let (aws, table) = account(std::slice::from_ref(&item)).await?;
    let mut member = table.records().await?.members.into_values().next().context("the record is unreadable")?;
    assert_eq!((member.phase, member.departure_reason()), (Phase::Unknown, Some(DepartureReason::Unknown)));
    assert_eq!(member.evacuation.map(|evacuation| evacuation.scope), Some(Scope::Work));
    assert!(member.roles.is_empty() && !member.managed && !member.hooks[0].is_open());

    member.advice = member.advice.map(|advice| DisruptionRequest { begun: Some(now), ..advice });
    item["advice"]["begun"] = json!(now);
    assert!(keeps(&write_back(&aws, &table, &member).await?, &item));

    member.advice = Some(DisruptionRequest::new(DisruptionReason::Rebalance, now));
    (member.roles, member.managed) = ([Role::NomadClient].into(), true);
    member.depart(DepartureReason::Terminated, Phase::Cordoned, Cause::Terminating, now);
    let written = write_back(&aws, &table, &member).await?;
    assert_eq!(written["advice"], json!(member.advice));
    assert_eq!((&written["phase"], &written["history"][1]["phase"]), (&json!("cordoned"), &json!("hovering")));
    assert_eq!(table.member(&member.instance).await?, Some(member));
    Ok(())
}

#[tokio::test]
async fn a_later_releases_field_follows_its_entry_and_ends_with_it() -> Result<()> {
    let (mut item, now) = (fixture("member-draining.json")?, Timestamp::now());
    for place in ["/history/0", "/history/1", "/hooks/0", "/hooks/1", "/evacuation"] {
        item.pointer_mut(place).context(place)?["novelty"] = json!(place);
    }
    item["hooks"][1]["token"] = Value::Null;
    let (aws, table) = account(&[item]).await?;
    let mut member = table.records().await?.members.into_values().next().context("the record is unreadable")?;
    let novelties =
        |list: &Value| Vec::from_iter(list.as_array().into_iter().flatten().map(|entry| entry["novelty"].clone()));

    // The history loses its oldest entry, a hook is of a new launch, and the other gets its token.
    while member.history[0].number == 0 {
        member.enter(Phase::Draining, Cause::AllCordoned, now);
    }
    member.hooks[0] =
        Hook { since: now, token: None, end: None, course: HookDestination::Usual, ..member.hooks[0].clone() };
    (member.hooks[1].token, member.hooks[1].since) = (Some("token".into()), now);
    let evacuation = member.evacuation.take();
    let written = write_back(&aws, &table, &member).await?;
    let mut history = vec![Value::Null; HISTORY_LENGTH];
    history[0] = json!("/history/1");
    assert_eq!(novelties(&written["history"]), history);
    assert_eq!(novelties(&written["hooks"]), [Value::Null, json!("/hooks/1")]);

    member.evacuation = evacuation;
    assert_eq!(write_back(&aws, &table, &member).await?["evacuation"], json!(evacuation));
    Ok(())
}

#[tokio::test]
async fn a_later_releases_fields_are_kept_in_a_breaker_the_lease_and_the_counter() -> Result<()> {
    let mut items = [fixture("breaker.json")?, fixture("lease.json")?, fixture("wake.json")?];
    items.iter_mut().for_each(|item| item["novelty"] = json!([1]));
    let (aws, table) = account(&items).await?;
    let epoch = table.lease().await?.epoch;
    let lease = Lease { epoch: epoch + 1, holder: "this".into(), until: Timestamp::now() };
    assert_eq!(table.put_lease(epoch, &lease, None).await?, Written::Yes);
    let breaker = table.records().await?.breakers.into_values().next().context("the breaker is unreadable")?;
    let breaker = Breaker { abandoned: 0, ..breaker };
    assert_eq!(table.commit(lease.epoch, &[Change::Breaker(breaker.clone())]).await?, Written::Yes);
    table.bump().await?;

    assert!(table.lease().await? == lease && table.records().await?.breakers.values().eq([&breaker]));
    assert!(aws.table().items()?.iter().all(|item| item["novelty"] == json!([1])));
    Ok(())
}
