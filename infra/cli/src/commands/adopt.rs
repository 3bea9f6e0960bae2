//! `muster adopt` and `muster unadopt`.

use std::fmt;

use anyhow::{Result, bail, ensure};
use muster_aws::{Adoption, AnyGroup};
use muster_planner::{
    Action, CLUSTER_TAG, DRAIN_DEADLINE_TAG, Group, GroupName, HookKind, HookName, HookSpec, MODE_TAG, ROLE_TAG, Role,
    Verdict, parse_duration,
};
use muster_reconciler::ports::{Pending, Scaling, Store};
use serde_json::json;

use super::{
    release::pending_actions,
    status::{incomplete, silence},
    terraform,
};
use crate::{
    console::Consent,
    orchestrators::{Kind, handle},
    session::Session,
};

pub const HOOKS: [(&str, HookKind); 2] =
    [("muster-launch", HookKind::Launch), ("muster-terminate", HookKind::Terminate)];
pub const HEARTBEAT_SECONDS: i32 = 300;

#[derive(clap::Args)]
pub struct Args {
    /// The Auto Scaling group
    group: GroupName,
    /// Only record what Muster would do. The group gets no hooks.
    #[arg(long)]
    observe: bool,
    /// What its instances run, such as nomad-server+consul-server [default: its tag, or nomad-client]
    #[arg(long, value_parser = role)]
    role: Option<String>,
    /// How long work may take to move [default: its tag, or 1h]
    #[arg(long, value_parser = duration)]
    drain_deadline: Option<String>,
    /// Print the tags and hooks for a group that Terraform manages, and change nothing
    #[arg(long)]
    terraform: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct UnadoptArgs {
    /// The Auto Scaling group
    group: GroupName,
    #[command(flatten)]
    consent: Consent,
}

fn role(text: &str) -> Result<String, String> {
    Role::parse_all(text).map(|roles| Vec::from_iter(roles.iter().map(|role| role.as_str())).join("+"))
}

fn duration(text: &str) -> Result<String> {
    Ok(parse_duration(text).map(|_| text.trim().to_owned())?)
}

enum Step {
    Tag(&'static str, String),
    Untag(&'static str),
    Hook(HookName, HookKind),
    Admit(Action),
    Unhook(HookName),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(key, value) => write!(f, "set the tag {key} to {value}"),
            Self::Untag(key) => write!(f, "remove the tag {key}"),
            Self::Hook(name, _) => {
                write!(f, "add the hook {name}, which continues after {HEARTBEAT_SECONDS} s without a heartbeat")
            }
            Self::Admit(action) => {
                write!(f, "let {} into service, which removing {} would abandon", action.instance, action.hook)
            }
            Self::Unhook(name) => write!(f, "remove the hook {name}"),
        }
    }
}

pub async fn adopt(session: &Session, args: Args) -> Result<()> {
    let cluster = session.cluster().await?;
    let mode = if args.observe { "observe" } else { "manage" };
    // The cluster's tag comes last: from then on the others are acted on.
    let wanted = [
        (ROLE_TAG, args.role),
        (DRAIN_DEADLINE_TAG, args.drain_deadline),
        (MODE_TAG, Some(mode.into())),
        (CLUSTER_TAG, Some(cluster.clone())),
    ];
    let wanted: Vec<_> = wanted.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let is_server =
        |role: &str| Role::parse_all(role).is_ok_and(|roles| roles.iter().any(|role| role.raft_group().is_some()));
    let given_role = wanted.iter().find(|(key, _)| *key == ROLE_TAG).map(|(_, role)| role);
    if args.terraform {
        let text =
            terraform::adoption(&args.group, &wanted, given_role.is_some_and(|role| is_server(role)), !args.observe);
        session.console.document(&json!({ "terraform": text }));
        session.console.verbatim(if session.console.json { "" } else { &text });
        return Ok(());
    }

    let (AnyGroup { group, tags }, hooks) = own_or_free(session, &args.group).await?;
    if let Some(silence) = silence(session.table().await?.last_pass().await?) {
        session.console.warn(&silence);
    }
    let has_servers = given_role.or(tags.get(ROLE_TAG)).is_some_and(|role| is_server(role));
    if has_servers && !args.observe {
        session.console.warn("a hook can only delay a server's termination; see \"Servers\" in docs/architecture.md");
    }
    let mut steps = if args.observe { unhook(&group, &hooks)? } else { Vec::new() };
    steps.extend(
        wanted
            .into_iter()
            .filter(|(key, value)| tags.get(*key) != Some(value))
            .map(|(key, value)| Step::Tag(key, value)),
    );
    let lacks = |(_, kind): &(&str, HookKind)| {
        !args.observe && !hooks.iter().any(|hook| hook.name.is_ours() && hook.kind == *kind)
    };
    steps.extend(HOOKS.into_iter().filter(lacks).map(|(name, kind)| Step::Hook(name.into(), kind)));
    apply(session, &group.name, &steps, has_servers, args.consent).await
}

pub async fn unadopt(session: &Session, UnadoptArgs { group, consent }: UnadoptArgs) -> Result<()> {
    let (AnyGroup { group, tags }, hooks) = own_or_free(session, &group).await?;
    let mut steps = unhook(&group, &hooks)?;
    steps.extend([CLUSTER_TAG, MODE_TAG].into_iter().filter(|key| tags.contains_key(*key)).map(Step::Untag));
    // The table may be what is broken, and only this warning needs it.
    if let Ok(records) = async { anyhow::Ok(session.table().await?.records().await?) }.await {
        let own = records.members.values().filter(|member| member.group == group.name && !member.phase.is_finished());
        for node in own.clone().filter(|member| member.excluded).flat_map(|member| &member.nodes) {
            let undo =
                format!("kubectl label node {} node.kubernetes.io/exclude-from-external-load-balancers-", handle(node));
            session.console.warn(&format!("Muster has taken a node out of its load balancers; `{undo}` puts it back"));
        }
        for node in own.flat_map(|member| &member.cordoned) {
            session.console.warn(&format!(
                "Muster has closed a node; `{} {}` opens it",
                Kind::of(&group.roles).open_node(),
                handle(node)
            ));
        }
    }
    apply(session, &group.name, &steps, false, consent).await
}

/// The group and its hooks, unless it is another cluster's.
async fn own_or_free(session: &Session, name: &GroupName) -> Result<(AnyGroup, Vec<HookSpec>)> {
    let (cluster, group) = (session.cluster().await?, session.group(name).await?);
    if let Some(other) = group.tags.get(CLUSTER_TAG).filter(|other| **other != cluster && !other.trim().is_empty()) {
        bail!("{name} belongs to the cluster {other:?}; run `muster unadopt` with that as --cluster first");
    }
    Ok((group, session.scaling().await?.hooks(name).await?))
}

fn would_cut_short(Action { instance, hook, .. }: &Action) -> String {
    format!(
        "removing {hook} would terminate {instance} while it drains; wait for it, or run `muster release {instance}`"
    )
}

/// Makes sure that no hook of ours holds an instance, just before one is removed. A plan may be minutes old.
async fn clear(session: &Session, name: &GroupName) -> Result<()> {
    let ((AnyGroup { group, .. }, hooks), scaling) = (own_or_free(session, name).await?, session.scaling().await?);
    ensure_complete(&group)?;
    for (action, kind) in pending_actions(&group, &hooks) {
        match kind {
            HookKind::Launch => drop(scaling.answer(&action, Verdict::Continue).await?),
            HookKind::Terminate => ensure!(scaling.heartbeat(&action).await? == Pending::No, would_cut_short(&action)),
        }
    }
    Ok(())
}

fn ensure_complete(group: &Group) -> Result<()> {
    match incomplete(group) {
        Some(problem) => bail!("{problem}; no hook is removed while it may hold an instance there"),
        None => Ok(()),
    }
}

fn unhook(group: &Group, hooks: &[HookSpec]) -> Result<Vec<Step>> {
    if hooks.iter().any(|hook| hook.name.is_ours()) {
        ensure_complete(group)?;
    }
    // Only a heartbeat tells whose hook holds an instance, and a plan sends none.
    let may_be_theirs = hooks.iter().any(|hook| !hook.name.is_ours() && hook.kind == HookKind::Terminate);
    let mut steps = Vec::new();
    for (action, kind) in pending_actions(group, hooks) {
        // The warm pool has one waiting state for both kinds of hook.
        let may_be_launch = group.instances.get(&action.instance).is_some_and(|one| one.may_wait_for(HookKind::Launch));
        match kind {
            HookKind::Launch => steps.push(Step::Admit(action)),
            HookKind::Terminate => ensure!(may_be_theirs || may_be_launch, would_cut_short(&action)),
        }
    }
    steps.extend(hooks.iter().filter(|hook| hook.name.is_ours()).map(|hook| Step::Unhook(hook.name.clone())));
    Ok(steps)
}

/// Servers are found by their instances' tags, so theirs are passed on.
async fn apply(
    session: &Session,
    group: &GroupName,
    steps: &[Step],
    has_servers: bool,
    consent: Consent,
) -> Result<()> {
    let (groups, scaling) = (Adoption::new(session.aws().await?), session.scaling().await?);
    let plan: Vec<_> = steps.iter().map(|step| format!("{group}: {step}")).collect();
    let work = async || {
        for step in steps {
            match step {
                Step::Tag(key, value) => groups.put_tag(group, key, value, has_servers).await,
                Step::Untag(key) => groups.delete_tag(group, key).await,
                Step::Hook(name, kind) => {
                    groups.put_hook(group, name, *kind, HEARTBEAT_SECONDS, Verdict::Continue).await
                }
                Step::Admit(action) => scaling.answer(action, Verdict::Continue).await.map(drop),
                Step::Unhook(name) => {
                    clear(session, group).await?;
                    groups.delete_hook(group, name).await
                }
            }?;
        }
        Ok(())
    };
    session.console.carry_out(&plan, consent, work).await
}
