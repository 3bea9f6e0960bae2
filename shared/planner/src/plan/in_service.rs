//! Stage: keeps the members in service in order. It uncordons the nodes that no disruption wants cordoned any more, and
//! binds the nodes, agents and peers that a record lacks, so that they are known before they are needed.

use crate::{
    Member, Phase,
    actions::cordon,
    checks::lifecycle,
    identity::binding,
    pass::{Next, Pass, State, Step},
};

pub fn run(pass: &mut Pass<'_>) {
    pass.advance_all(wants, step);
}

fn wants(pass: &Pass<'_>, member: &Member) -> bool {
    // A member whose launch hook is still open has only just joined, and has yet to be looked for among the servers.
    let has_work =
        || cordon::is_needless(pass, member) || member.has_open_hook() || !binding::is_complete(pass, member);
    member.phase == Phase::InService
        && has_work()
        && pass.group(member).is_some()
        && !lifecycle::is_dry_run(pass, member)
}

fn step(pass: &mut Pass<'_>, member: &mut Member, _: &mut State) -> Step<Next> {
    let bound = binding::complete(pass, member);
    if cordon::is_needless(pass, member) {
        cordon::undo(pass, member)?;
    }
    bound.map(|()| Next::Stay)
}
