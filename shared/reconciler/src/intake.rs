//! An event only wakes the reconciler: what concerns others is dropped, and what only the event knows is stored.

use std::rc::Rc;

use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared, try_join_all},
    join, try_join,
};
use jiff::Timestamp;
use muster_planner::{
    Action, Cause, FaultKind, Groups, InstanceId, Member, Mode, Node, Notice, Phase, first_drains,
    timing::{MAX_HOOK_TIMEOUT, SPOT_FIRST_DRAIN_TIMEOUT},
};
use tracing::{debug, info};

use crate::{Event, context::Context, log, ports::call::Result};

/// The cluster's groups. They are read only for an instance with no managed record, and once for a whole event.
type Listing<'a> = Shared<LocalBoxFuture<'a, Result<Rc<Groups>>>>;

/// Takes in one event, and says whether it calls for a pass. It is safe to repeat.
pub async fn admit(cx: &Context<'_>, event: &Event) -> Result<bool> {
    let listing = async {
        let mut groups = cx.ports.scaling.groups().await?;
        groups.iter_mut().for_each(|group| _ = group.confine_to(cx.settings.orchestrator));
        Ok(Rc::new(Groups::from(groups)))
    };
    let listing: Listing<'_> = listing.boxed_local().shared();
    let concerns_us = match event {
        Event::Tick => return Ok(true),
        Event::Ignored(what) => {
            info!(event = what, "nothing to do");
            return Ok(false);
        }
        Event::Hint(instances) => any_unfinished(cx, instances).await?,
        Event::Notice(notice @ Notice::Interrupted { .. }) => {
            return interrupt(cx, &with_plausible_time(notice, cx.now()), listing).await;
        }
        Event::Notice(notice) => store(cx, &with_plausible_time(notice, cx.now()), &listing).await?,
        Event::Notices(notices) => {
            let stored =
                notices.iter().map(async |notice| store(cx, &with_plausible_time(notice, cx.now()), &listing).await);
            try_join_all(stored).await?.contains(&true)
        }
    };
    if concerns_us {
        cx.ports.store.bump().await?;
    } else {
        debug!("the event is not news of this cluster");
    }
    Ok(concerns_us)
}

fn with_plausible_time(notice: &Notice, now: Timestamp) -> Notice {
    let mut notice = notice.clone();
    let (Notice::Hook { at, .. }
    | Notice::Interrupted { at, .. }
    | Notice::Advised { at, .. }
    | Notice::Cancelled { at, .. }
    | Notice::Extended { at, .. }
    | Notice::Ended { at, .. }) = &mut notice;
    // A time from before any hook could have begun is a placeholder, and must not make the hook look overdue.
    if !(now - MAX_HOOK_TIMEOUT..=now).contains(at) {
        *at = now;
    }
    notice
}

async fn store(cx: &Context<'_>, notice: &Notice, listing: &Listing<'_>) -> Result<bool> {
    let is_news = match notice {
        Notice::Ended { instance, .. } => any_unfinished(cx, std::slice::from_ref(instance)).await?,
        Notice::Interrupted { .. } | Notice::Advised { .. } | Notice::Cancelled { .. } | Notice::Extended { .. } => {
            match member(cx, notice.instance()).await? {
                Some(member) if speaks_for_itself(&member) => !member.already_knows(notice),
                // The notice must not be lost for want of a listing, which the planner makes again.
                _ => listing.clone().await.map_or(true, |groups| {
                    groups.listing(notice.instance()).is_some_and(|(group, _)| group.mode != Mode::Observe)
                }),
            }
        }
        Notice::Hook { action, .. } if !action.hook.is_ours() => false,
        Notice::Hook { action, at, .. } => is_new_hook(cx, notice, action, *at).await?,
    };
    if is_news {
        cx.ports.store.add_notice(notice).await?;
    }
    Ok(is_news)
}

async fn is_new_hook(cx: &Context<'_>, notice: &Notice, action: &Action, at: Timestamp) -> Result<bool> {
    let member = member(cx, &action.instance).await;
    // A record spares Auto Scaling a call for each of a burst of events.
    let vouches = |member: &Member| member.managed && member.group == action.group && member.unlisted.is_none();
    let is_ours = match &member {
        Ok(Some(member)) if vouches(member) => Ok(true),
        _ => cx
            .ports
            .scaling
            .group(&action.group)
            .await
            .map(|group| group.is_some_and(|group| group.mode != Mode::Observe)),
    };
    match is_ours {
        Ok(true) => cx.heart.track(action, at),
        Ok(false) => return Ok(false),
        // The token must not be lost for want of this check, which the planner repeats.
        Err(_) => {}
    }
    Ok(!member?.is_some_and(|member| member.already_knows(notice) && member.open_hooks().next().is_none()))
}

/// The one change that needs no lease: a Spot warning's own drain cannot wait for a holder that may be dead.
async fn interrupt(cx: &Context<'_>, notice: &Notice, listing: Listing<'_>) -> Result<bool> {
    let member = match member(cx, notice.instance()).await? {
        Some(member) if member.already_knows(notice) => return Ok(false),
        Some(member) if speaks_for_itself(&member) => Some(member),
        _ => match listing.await {
            Ok(groups) if groups.listing(notice.instance()).is_some() => match newcomer(cx, &groups, notice) {
                None => return Ok(false),
                member => member,
            },
            // A listing may lack an instance for a while after its node has registered.
            Ok(_) if !may_have_node(cx, notice.instance()).await => return Ok(false),
            _ => None,
        },
    };
    let (stored, drains) = join!(cx.ports.store.add_notice(notice), async {
        let (Some(member), Some(reclaim)) = (&member, notice.reclaim()) else { return Ok(Vec::new()) };
        let (paused, nodes) =
            join!(cx.ports.store.paused(), cx.until(cx.now() + SPOT_FIRST_DRAIN_TIMEOUT, nodes(cx, member)));
        // The holder makes up for a failure.
        let nodes = nodes.and_then(|nodes| nodes.inspect_err(log::fault).ok()).unwrap_or_default();
        paused.map(|paused| if paused.is_some() { Vec::new() } else { first_drains(member, &nodes, reclaim) })
    });
    // The drain goes out even if the notice could not be stored, which is then tried again.
    let sent = drains.iter().flatten().map(async |(node, drain)| cx.ports.orchestrator()?.drain(node, *drain).await);
    let (drained, bumped) =
        join!(cx.until(cx.now() + SPOT_FIRST_DRAIN_TIMEOUT, try_join_all(sent)), cx.ports.store.bump());
    if let Some(Err(fault)) = drained {
        log::fault(&fault);
    }
    stored.and(drains).and(bumped).map(|()| true)
}

/// The nodes that may be the member's. With none on record, that is every node that is on nobody else's.
async fn nodes(cx: &Context<'_>, member: &Member) -> Result<Vec<Node>> {
    let orchestrator = cx.ports.orchestrator()?;
    if !member.nodes.is_empty() {
        return orchestrator.nodes_by_id(&member.nodes).await;
    }
    let ((mut nodes, _), records) = try_join!(orchestrator.nodes(None), cx.ports.store.records())?;
    let others = || records.members.values().filter(|other| other.instance != member.instance);
    nodes.retain(|node| member.owns(node) && !others().any(|other| other.nodes.contains(&node.id)));
    Ok(nodes)
}

async fn may_have_node(cx: &Context<'_>, instance: &InstanceId) -> bool {
    let read = async { cx.ports.orchestrator()?.nodes(None).await };
    let nodes = cx.until(cx.now() + SPOT_FIRST_DRAIN_TIMEOUT, read).await;
    !matches!(nodes, Some(Ok((nodes, _))) if nodes.iter().all(|node| node.instance.as_ref() != Some(instance)))
}

/// A record that is not managed may be out of date: its group's tags may have changed since the last pass.
fn speaks_for_itself(member: &Member) -> bool {
    member.managed || member.phase.is_finished()
}

/// Stands in for the record of an instance, if a group that Muster manages lists it.
fn newcomer(cx: &Context<'_>, groups: &Groups, notice: &Notice) -> Option<Member> {
    let (group, _) = groups.listing(notice.instance()).filter(|(group, _)| group.mode == Mode::Manage)?;
    Some(Member::new(notice.instance().clone(), group.name.clone(), Phase::InService, Cause::Found, cx.now()))
}

async fn any_unfinished(cx: &Context<'_>, instances: &[InstanceId]) -> Result<bool> {
    for instance in instances {
        if member(cx, instance).await?.is_some_and(|member| !member.phase.is_finished()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A record that this release cannot read tells it nothing, and no retry will change that.
async fn member(cx: &Context<'_>, instance: &InstanceId) -> Result<Option<Member>> {
    match cx.ports.store.member(instance).await {
        Err(fault) if fault.kind == FaultKind::Invalid => Ok(None),
        result => result,
    }
}
