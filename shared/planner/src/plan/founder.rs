//! Choosing the server that starts a cluster.

use crate::{Member, Pool, checks::founding, pass::Pass};

/// Makes the member the founder if the cluster has no trace of another, and says whether it is to found it now.
pub fn choose(pass: &mut Pass<'_>, member: &mut Member, pool: &Pool) -> bool {
    if !pool.may_found() || !member.phase.is_launching() || !member.nodes.is_empty() {
        return false;
    }
    if !member.founder && founding::may_found(pass) {
        (member.founder, pass.has_founder) = (true, true);
    }
    member.founder
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        Bootstrap, Cause, Facts, Group, JoinSettings, LifecycleState, LifecycleState::*, Observed, Phase, Recipe,
        Records, Role, ServerSettings, Settings,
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
