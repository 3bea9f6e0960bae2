//! An event only wakes the reconciler: what concerns others is dropped, and what only the event knows is stored.

use futures::{future::try_join_all, join};
use jiff::{SignedDuration, Timestamp};
use muster_planner::{Action, FaultKind, InstanceId, Member, Mode, Notice, first_drains};
use tracing::{debug, info};

use crate::{Event, context::Context, log, ports::Result};

/// No hook waits longer, so no event's time can matter further back.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(48);
const FIRST_DRAIN_PATIENCE: SignedDuration = SignedDuration::from_secs(3);

/// Takes in one event, and says whether it calls for a pass. It is safe to repeat.
pub async fn admit(cx: &Context<'_>, event: &Event) -> Result<bool> {
    let concerns_us = match event {
        Event::Tick => return Ok(true),
        Event::Ignored(what) => {
            info!(event = what, "nothing to do");
            return Ok(false);
        }
        Event::Hint(instances) => any_unfinished(cx, instances).await?,
        Event::Notice(notice @ Notice::Interrupted { .. }) => {
            return interrupt(cx, &with_plausible_time(notice, cx.now())).await;
        }
        Event::Notice(notice) => store(cx, &with_plausible_time(notice, cx.now())).await?,
        Event::Notices(notices) => {
            let stored = notices.iter().map(async |notice| store(cx, &with_plausible_time(notice, cx.now())).await);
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
    | Notice::Extended { at, .. }
    | Notice::Ended { at, .. }) = &mut notice;
    // A time from before any hook could have begun is a placeholder, and must not make the hook look overdue.
    if !(now - LONGEST_WAIT..=now).contains(at) {
        *at = now;
    }
    notice
}

async fn store(cx: &Context<'_>, notice: &Notice) -> Result<bool> {
    let is_news = match notice {
        Notice::Ended { instance, .. } => any_unfinished(cx, std::slice::from_ref(instance)).await?,
        Notice::Interrupted { .. } | Notice::Advised { .. } | Notice::Extended { .. } => {
            addressee(cx, notice).await?.is_some()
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
async fn interrupt(cx: &Context<'_>, notice: &Notice) -> Result<bool> {
    let Some((member, reclaim)) = addressee(cx, notice).await?.zip(notice.reclaim()) else { return Ok(false) };
    let orchestrator = cx.ports.orchestrator;
    let nodes = cx.until(cx.now() + FIRST_DRAIN_PATIENCE, orchestrator.nodes_by_id(&member.nodes));
    let (stored, paused, nodes) = join!(cx.ports.store.add_notice(notice), cx.ports.store.paused(), nodes);
    stored?;
    let nodes = if paused?.is_some() { None } else { nodes };
    let drain = async {
        let drains = first_drains(&member, &nodes.transpose()?.unwrap_or_default(), reclaim);
        try_join_all(drains.iter().map(|(node, drain)| orchestrator.drain(node, *drain))).await
    };
    let (drained, bumped) = join!(cx.until(cx.now() + FIRST_DRAIN_PATIENCE, drain), cx.ports.store.bump());
    // The holder makes up for a failure.
    if let Some(Err(fault)) = drained {
        log::fault(&fault);
    }
    bumped.map(|()| true)
}

/// The member that a notice is news to.
async fn addressee(cx: &Context<'_>, notice: &Notice) -> Result<Option<Member>> {
    Ok(member(cx, notice.instance()).await?.filter(|member| member.managed && !member.already_knows(notice)))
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
