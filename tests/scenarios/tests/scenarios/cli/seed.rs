//! Records for the command to show, with no function to change them.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use muster_planner::{Cause, Hook, HookDestination, HookKind, Member, Phase, Role, Wait};
use muster_sandbox::Aws;
use serde_json::json;

pub const SERVING: &str = "i-03f1a9c27be45d810";
pub const JOINING: &str = "i-0b72e4d1c09a8f356";
pub const DRAINING: &str = "i-0c5d8e7f21b3a4960";
pub const GONE: &str = "i-0e94b06a3d7c1f528";

/// So many minutes from now, and early enough that a slow test still reads the same number.
pub fn minutes(count: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(count * 60 + if count > 0 { 59 } else { 0 })
}

pub fn member(id: &str, phase: Phase, cause: Cause, at: Timestamp) -> Result<Member> {
    let member = Member::new(id.parse()?, "workers".into(), phase, cause, at);
    Ok(Member { roles: [Role::NomadClient].into(), managed: true, ..member })
}

pub fn store(aws: &Aws, member: &Member) -> Result<()> {
    aws.table().put(&format!("member#{}", member.instance), member)
}

pub fn last_pass(aws: &Aws, at: Timestamp) -> Result<()> {
    aws.table().put("lease", &json!({ "epoch": 7, "holder": "earlier", "until": at, "at": at }))
}

pub fn draining() -> Result<Member> {
    let mut member = member(DRAINING, Phase::Joining, Cause::Launched, minutes(-190))?;
    member.enter(Phase::InService, Cause::Joined, minutes(-189));
    member.enter(Phase::Cordoned, Cause::Terminating, minutes(-12));
    member.enter(Phase::Draining, Cause::AllCordoned, minutes(-12));
    member.nodes.insert("5d1c9f0e-7b42-a6c3-18e5-c0de4f2b9a71".into());
    member.hooks.push(Hook {
        name: "muster-terminate".into(),
        kind: HookKind::Terminate,
        course: HookDestination::Usual,
        token: None,
        since: minutes(-12),
        limit: Some(minutes(477)),
        end: None,
    });
    let reason = Wait::TasksRunning(["default/render.main[0] (9e3b71c4)"].into_iter().collect());
    Ok(Member { deadline: Some(minutes(47)), reason: Some(reason), ..member })
}

/// An account whose cluster has one instance of each kind above.
pub async fn account() -> Result<Aws> {
    let aws = Aws::start().await?;
    let joining = member(JOINING, Phase::Joining, Cause::Launched, minutes(-1))?;
    store(&aws, &Member { reason: Some(Wait::NodeNotReady), ..joining })?;
    store(&aws, &member(SERVING, Phase::InService, Cause::Joined, minutes(-3060))?)?;
    store(&aws, &member(GONE, Phase::CleanedUp, Cause::Gone, minutes(-30))?)?;
    store(&aws, &draining()?)?;
    last_pass(&aws, Timestamp::now()).map(|()| aws)
}
