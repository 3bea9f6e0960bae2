//! Takes in events. Those of other clusters are dropped, facts that only an event carries are stored as notices, and
//! the holder is woken.

use std::rc::Rc;

use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared, try_join_all},
    join, try_join,
};
use jiff::Timestamp;
use muster_planner::{
    Action, Cause, FaultKind, GroupName, Groups, InstanceId, Member, Mode, Node, Notice, Phase, first_drains,
    timing::{GROUP_CONFIRMATION_AGE, MAX_HOOK_TIMEOUT, SPOT_FIRST_DRAIN_TIMEOUT},
};
use tracing::{debug, info};

use crate::{
    context::Context,
    event::Event,
    log,
    ports::{aws::Scaling, call::Result},
};

/// A lazy listing of the cluster's groups. It is read only for an instance without a managed record, and at most once
/// for each event.
type Listing<'a> = Shared<LocalBoxFuture<'a, Result<Rc<Groups>>>>;

/// Takes in one event, and returns whether the cluster needs reconciling. It is safe to repeat.
pub async fn ingest(cx: &Context<'_>, event: &Event) -> Result<bool> {
    let listing = async {
        let mut groups = cx.scaling.groups().await?;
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
            return handle_spot_warning(cx, &with_plausible_time(notice, cx.now()), listing).await;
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
    | Notice::Requested { at, .. }
    | Notice::Ended { at, .. }) = &mut notice;
    // A time in the future, or from before any pending hook could have begun, cannot be right. An old placeholder would
    // make the hook look overdue.
    if !(now - MAX_HOOK_TIMEOUT..=now).contains(at) {
        *at = now;
    }
    notice
}

/// Stores the notice if it concerns this cluster and adds to what is on record. Returns whether it was stored.
async fn store(cx: &Context<'_>, notice: &Notice, listing: &Listing<'_>) -> Result<bool> {
    let is_new = match notice {
        Notice::Ended { instance, .. } => any_unfinished(cx, std::slice::from_ref(instance)).await?,
        Notice::Interrupted { .. }
        | Notice::Advised { .. }
        | Notice::Cancelled { .. }
        | Notice::Extended { .. }
        | Notice::Requested { .. } => {
            match member(cx, notice.instance()).await? {
                Some(member) if is_authoritative(&member) => !member.already_knows(notice),
                // If the listing fails, store the notice anyway. The planner checks again whether the instance is
                // Muster's.
                _ => listing.clone().await.map_or(true, |groups| {
                    groups.listing(notice.instance()).is_some_and(|(group, _)| group.mode != Mode::Observe)
                }),
            }
        }
        Notice::Hook { action, .. } if !action.hook.is_ours() => false,
        Notice::Hook { action, at, .. } => is_new_hook(cx, notice, action, *at).await?,
    };
    if is_new {
        cx.ports.store.add_notice(notice).await?;
    }
    Ok(is_new)
}

async fn is_new_hook(cx: &Context<'_>, notice: &Notice, action: &Action, at: Timestamp) -> Result<bool> {
    let member = member(cx, &action.instance).await;
    // If the record shows that the group is managed, Auto Scaling is not asked. That saves a call for each event of a
    // burst.
    let proves_ours = |member: &Member| member.managed && member.group == action.group && member.unlisted.is_none();
    let is_ours = match &member {
        Ok(Some(member)) if proves_ours(member) => Ok(true),
        _ => is_managed(cx, &action.group).await,
    };
    match is_ours {
        Ok(true) => cx.hooks.track(action, at),
        Ok(false) => return Ok(false),
        // If the check fails, store the notice anyway, since only the event has the hook's token. The planner checks
        // again.
        Err(_) => {}
    }
    Ok(!member?.is_some_and(|member| member.already_knows(notice) && member.open_hooks().next().is_none()))
}

/// Whether Muster manages the group. New instances have no records, and each event of a scale-out may reach another
/// invocation. So they share Auto Scaling's answer through the table.
async fn is_managed(cx: &Context<'_>, name: &GroupName) -> Result<bool> {
    let (store, now) = (cx.ports.store, cx.now());
    let confirmed = store.group_confirmed(name).await;
    if matches!(confirmed, Ok(Some(at)) if now.duration_since(at).abs() < GROUP_CONFIRMATION_AGE) {
        return Ok(true);
    }
    let is_managed = cx.scaling.group(name).await?.is_some_and(|group| group.mode != Mode::Observe);
    if is_managed && confirmed.is_ok() {
        _ = store.confirm_group(name, now).await.inspect_err(log::fault);
    }
    Ok(is_managed)
}

/// Stores a Spot warning, and drains the node at once. This is the only effect that is sent without the lease: the
/// holder may have crashed, and the warning leaves too little time to wait for another.
async fn handle_spot_warning(cx: &Context<'_>, notice: &Notice, listing: Listing<'_>) -> Result<bool> {
    let member = match member(cx, notice.instance()).await? {
        Some(member) if member.already_knows(notice) => return Ok(false),
        Some(member) if is_authoritative(&member) => Some(member),
        _ => match listing.await {
            Ok(groups) if groups.listing(notice.instance()).is_some() => {
                match provisional_member(cx, &groups, notice) {
                    None => return Ok(false),
                    member => member,
                }
            }
            // A listing may still omit an instance whose node has registered. So the warning is dropped only if the
            // orchestrator does not know the instance either.
            Ok(_) if !may_have_node(cx, notice.instance()).await => return Ok(false),
            _ => None,
        },
    };
    let (stored, drains) = join!(cx.ports.store.add_notice(notice), async {
        let (Some(member), Some(reclaim)) = (&member, notice.reclaim()) else { return Ok(Vec::new()) };
        let (paused, nodes) =
            join!(cx.ports.store.paused(), cx.until(cx.now() + SPOT_FIRST_DRAIN_TIMEOUT, nodes(cx, member)));
        // If the nodes cannot be read, no drain is sent here. The holder sends it once it sees the notice.
        let nodes = nodes.and_then(|nodes| nodes.inspect_err(log::fault).ok()).unwrap_or_default();
        paused.map(|paused| if paused.is_some() { Vec::new() } else { first_drains(member, &nodes, reclaim) })
    });
    // The drain is sent even if the notice could not be stored. The caller then retries the whole event.
    let sent = drains.iter().flatten().map(async |(node, drain)| cx.ports.orchestrator()?.drain(node, *drain).await);
    let (drained, bumped) =
        join!(cx.until(cx.now() + SPOT_FIRST_DRAIN_TIMEOUT, try_join_all(sent)), cx.ports.store.bump());
    if let Some(Err(fault)) = drained {
        log::fault(&fault);
    }
    stored.and(drains).and(bumped).map(|()| true)
}

/// The nodes bound to the member. If none is bound yet, those that match the member and are bound to no other.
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

/// Whether the record alone shows if a notice matters. One that is not managed may be out of date, since its group's
/// tags may have changed since the last pass.
fn is_authoritative(member: &Member) -> bool {
    member.managed || member.phase.is_finished()
}

/// A temporary record for the notice's instance, if a group that Muster manages lists the instance. It is never stored.
fn provisional_member(cx: &Context<'_>, groups: &Groups, notice: &Notice) -> Option<Member> {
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

/// Reads a member. A record that this release cannot parse counts as absent, since no retry would help.
async fn member(cx: &Context<'_>, instance: &InstanceId) -> Result<Option<Member>> {
    match cx.ports.store.member(instance).await {
        Err(fault) if fault.kind == FaultKind::Invalid => Ok(None),
        result => result,
    }
}
