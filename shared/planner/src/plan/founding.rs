//! Choosing the server that starts a cluster. A second one would split it, so any sign of a first forbids that.

use crate::{InstanceId, LifecycleState, Member, Phase, Pool, Recipe, pass::Pass, timing::ANY_AGE};

/// Makes the member the founder if the cluster has no trace of another, and says whether it is to found it now.
pub fn choose(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) -> bool {
    if !pool.may_found() || !member.phase.is_launching() || !member.nodes.is_empty() {
        return false;
    }
    // A server that has been sent its script may have joined without being seen.
    let may_have_begun = |other: &Member| {
        other.founder || (other.is_server() && other.bootstrap.as_ref().is_some_and(|sent| sent.command.is_some()))
    };
    if !member.founder && !pass.has_founder && is_unseen(pass) && !living(pass).any(may_have_begun) {
        (member.founder, pass.has_founder) = (true, true);
    }
    member.founder
}

/// Whether the member was to join a cluster that has never answered. No read will show it empty, and it keeps any
/// other from founding one until it has gone.
pub fn is_stillborn(pass: &mut Pass<'_>, member: &Member) -> bool {
    pass.observed.nodes.fault.is_some()
        && member.nodes.is_empty()
        && is_unseen(pass)
        && matches!(pass.pool(&member.group, ANY_AGE), Ok(Some(Pool { recipe: Recipe::Join(_), .. })))
}

fn living<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Member> + use<'a> {
    let is_gone = |one: &Member| one.phase.is_finished() || (one.phase == Phase::Released && one.unlisted.is_some());
    pass.facts.records.members.values().filter(move |one| !is_gone(one))
}

/// Whether no instance has a node, or has ever served. The groups are asked too, since the table may be newer than they.
fn is_unseen(pass: &Pass<'_>) -> bool {
    let records = pass.facts.records;
    let never_served = |(id, state): (&InstanceId, &LifecycleState)| match records.members.get(id) {
        Some(one) => {
            one.history.iter().zip(0..).all(|(step, number)| step.number == number && step.phase != Phase::InService)
        }
        None => state.is_launching() || state.is_warm(),
    };
    let groups = pass.listed_groups();
    // A group whose roles cannot be read may be anything.
    let nodes = groups.filter(|group| group.roles.is_empty() || group.roles.iter().any(|role| role.takes_work()));
    records.unreadable.is_empty()
        && living(pass).all(|one| one.nodes.is_empty())
        && nodes.flat_map(|group| &group.instances).all(never_served)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        Bootstrap, Cause, Facts, Group, JoinSettings, LifecycleState::*, Observed, Records, Role, ServerSettings,
        Settings,
    };

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn manager(number: u8, phase: Phase) -> Member {
        let member =
            Member::new(format!("i-0000000{number}").parse().unwrap(), "managers".into(), phase, Cause::Found, NOW);
        Member { roles: [Role::SwarmManager].into(), ..member }
    }

    /// How many of two new managers found a swarm, beside a third instance that is listed, on record, or both.
    fn founders(state: Option<LifecycleState>, record: Option<Member>) -> usize {
        let mut new = [1, 2].map(|number| manager(number, Phase::Bootstrapping));
        let third = state.map(|state| (manager(3, Phase::Joining).instance, state));
        let listed = new.iter().map(|one| (one.instance.clone(), PendingWait)).chain(third).collect();
        let group = Group::new("managers".into(), |key| (key == crate::ROLE_TAG).then_some("swarm-manager"), listed);
        let mut observed = Observed::default();
        observed.groups.update(Ok(vec![group].into()), NOW);
        let members = new.iter().cloned().chain(record).map(|one| (one.instance.clone(), one)).collect();
        let records = Records { members, ..Records::default() };

        let server =
            Some(ServerSettings { may_found: true, credentials: None, port: 2376, address_pool: String::new() });
        let settings = JoinSettings { server, installs: true, before: None, after: None };
        let pool = Pool::with_recipe("managers".into(), Recipe::Join(settings.into()));
        let mut pass = Pass::new(Facts {
            records: &records,
            notices: &[],
            observed: &observed,
            settings: Settings::default(),
            now: NOW,
        });
        new.iter_mut().map(|one| usize::from(choose(&mut pass, one, &pool))).sum()
    }

    #[test]
    fn one_founds_where_nothing_is_left_of_another_cluster() {
        let gone =
            Member { nodes: ["old".into()].into(), unlisted: Some(NOW), founder: true, ..manager(3, Phase::Released) };
        for (state, record) in [(None, None), (Some(WarmStopped), None), (Some(PendingWait), None), (None, Some(gone))]
        {
            assert_eq!(founders(state, record.clone()), 1, "{state:?} {record:?}");
        }
    }

    #[test]
    fn none_founds_beside_any_trace_of_one() {
        let joining = || manager(3, Phase::Bootstrapping);
        let sent = Bootstrap { sent: NOW, command: Some("command".into()), recipe: "recipe".into(), succeeded: None };
        for (state, record) in [
            (Some(InService), None),
            (Some(TerminatingWait), Some(manager(3, Phase::InService))),
            (Some(PendingWait), Some(Member { founder: true, ..joining() })),
            (Some(PendingWait), Some(Member { bootstrap: Some(sent), ..joining() })),
            (None, Some(Member { nodes: ["node".into()].into(), ..manager(3, Phase::Draining) })),
        ] {
            assert_eq!(founders(state, record.clone()), 0, "{state:?} {record:?}");
        }
    }
}
