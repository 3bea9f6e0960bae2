//! A leaving member with no node. Before it counts as drained, Muster makes sure that it has no node under another
//! name, and will not have one in a moment.

use jiff::SignedDuration;

use crate::{
    Cause, HookKind, Member, Wait,
    checks::deadlines,
    identity::{host, nodes, shared_node},
    pass::{Blocked, DrainWait, Leave, Next, Pass, Step},
    shortened,
    timing::{AGENT_STARTUP_WINDOW, ANY_AGE},
};

pub fn step(pass: &Pass<'_>, member: &mut Member, wait: &mut DrainWait) -> Step<Next> {
    // It runs second copies of another instance's tasks, and only a drain of that instance's node would stop them.
    if let Some((owner, _)) = shared_node::first_owner(pass, member) {
        return Ok(Next::GiveUp(Wait::SharedNode(owner)));
    }
    let host_matches = if member.takes_work() { nodes::match_host(pass, member)? } else { Vec::new() };
    let unproven = host_matches.first().map(|node| Wait::Namesake(shortened(&node.name)));
    // A purged node whose agent is connected registers again at once. One that stays away is down, and may run tasks.
    let has_lost_node = !member.seen_empty && member.nodes.difference(&member.former_nodes).next().is_some();
    match unproven.or(has_lost_node.then_some(Wait::NodeDown)) {
        Some(doubt) => await_drain_deadline(pass, member, wait, doubt),
        None => await_registration(pass, member, wait),
    }
}

/// Tasks may run that Muster cannot see, so the member is held for as long as its drain could have taken.
fn await_drain_deadline(pass: &Pass<'_>, member: &Member, wait: &mut DrainWait, doubt: Wait) -> Step<Next> {
    let deadline =
        (member.leaving_since() + deadlines::drain_duration(pass, member)).max(member.extended.unwrap_or(ANY_AGE));
    wait.ends_by = Some(deadline);
    let give_up_at = deadline + pass.settings.stop_grace;
    if !pass.has_reached(give_up_at) {
        return Err(doubt.into());
    }
    pass.nodes(give_up_at)?;
    Ok(Next::GiveUp(doubt))
}

fn await_registration(pass: &Pass<'_>, member: &mut Member, wait: &mut DrainWait) -> Step<Next> {
    let grace_ends = member.since + choose_grace(pass, member)?;
    wait.ends_by = Some(grace_ends);
    if !pass.has_reached(grace_ends) {
        return Err(Wait::NodeMayRegister.into());
    }
    nodes::bind_by_id(pass, member, grace_ends)?;
    member.left = None;
    Ok(Next::leave(Leave::Drained, Cause::NoNode))
}

/// Chooses how long to wait for a node to register.
fn choose_grace(pass: &Pass<'_>, member: &mut Member) -> Step<SignedDuration> {
    // A failed launch has had its time to join, and a launch into the warm pool is watched after its release.
    let has_had_its_time = member.is_warming() || (member.failure.is_some() && member.is_held_by(HookKind::Launch));
    let may_register = if !member.nodes.is_empty() {
        // A purged node whose agent still runs registers again.
        true
    } else if !member.takes_work() || has_had_its_time {
        false
    } else if host::record(pass, member) == Err(Blocked::Briefly) {
        return Err(Blocked::Briefly);
    } else {
        member.arrived().is_none_or(|arrived| member.since < arrived + AGENT_STARTUP_WINDOW)
    };
    Ok(if may_register { pass.settings.registration_grace } else { SignedDuration::ZERO })
}
