//! An instance's host name and address, and proving that something found under them is the instance's own.

use jiff::Timestamp;

use crate::{
    Host, MachineState, Member, Wait,
    pass::{Blocked, Pass, Step},
    shortened,
    timing::{ABSENCE_TIMEOUT, ANY_AGE, DEAD_AGENT_DETECTION, EC2_STATE_LAG, MACHINE_POLL},
};

/// An agent that loses its data directory at each start registers a new node each time. A record keeps this many ids.
pub const MAX_IDS: usize = 50;

/// The instance's launch time, address and host name: from the record, or else from EC2.
fn look_up(pass: &Pass<'_>, member: &Member) -> Step<Host> {
    if let Some(host) = &member.host {
        return Ok(host.clone());
    }
    let machine = pass.machine(&member.instance, ANY_AGE, MACHINE_POLL)?.ok_or(Wait::NotDescribed)?;
    if machine.state == MachineState::Running && machine.host.address.is_none() {
        return Err(Wait::NotDescribed.into());
    }
    Ok(machine.host.clone())
}

/// The instance's host, or `None` if it ended before EC2 was first asked and EC2 has forgotten it.
pub fn look_up_unless_forgotten(pass: &Pass<'_>, member: &Member) -> Step<Option<Host>> {
    let is_forgotten = || member.phase.is_leaving() && pass.has_reached(member.leaving_since() + ABSENCE_TIMEOUT);
    match look_up(pass, member) {
        Err(Blocked::On(Wait::NotDescribed)) if is_forgotten() => Ok(None),
        host => host.map(Some),
    }
}

/// Looks the host up and stores it, since EC2 drops a terminated instance's address.
pub fn record(pass: &Pass<'_>, member: &mut Member) -> Step<Host> {
    Ok(member.host.insert(look_up(pass, member)?).clone())
}

/// Like [`record`], but `None` for an instance that EC2 has forgotten.
pub fn record_unless_forgotten(pass: &Pass<'_>, member: &mut Member) -> Step<Option<Host>> {
    member.host = look_up_unless_forgotten(pass, member)?;
    Ok(member.host.clone())
}

/// Records a node, agent or peer that may be the member's, and returns when it was first seen.
pub fn record_candidate(pass: &Pass<'_>, member: &mut Member, candidate: &str) -> Timestamp {
    if member.candidates.len() >= MAX_IDS && !member.candidates.contains_key(candidate) {
        member.candidates.clear();
    }
    *member.candidates.entry(candidate.to_owned()).or_insert(pass.now)
}

/// By this time, the agents of an earlier instance at the member's address have been found dead.
pub fn predecessor_dead_by(member: &Member) -> Timestamp {
    member.host.as_ref().map_or(ANY_AGE, |host| host.launched + DEAD_AGENT_DETECTION)
}

/// Decides whether `candidate`, which is alive under the member's host name or address, is the member's own.
///
/// It could be a dead predecessor's that still looks alive, so the member must be old enough to rule that out. It could
/// be a successor's, so EC2 must report the member as running well after the candidate was first seen.
pub fn confirm_match(pass: &Pass<'_>, member: &mut Member, name: &str, candidate: &str) -> Step<bool> {
    record(pass, member)?;
    let first_seen = record_candidate(pass, member, candidate);
    let decided_at = (first_seen + EC2_STATE_LAG).max(predecessor_dead_by(member));
    if !pass.has_reached(decided_at) {
        return Err(Wait::Namesake(shortened(name)).into());
    }
    match pass.machine(&member.instance, decided_at, MACHINE_POLL)? {
        Some(machine) => Ok(machine.state == MachineState::Running),
        None if pass.has_reached(first_seen + ABSENCE_TIMEOUT) => Ok(false),
        None => Err(Wait::NotDescribed.into()),
    }
}
