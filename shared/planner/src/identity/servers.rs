//! Which members and groups share a Raft group with a server.

use std::collections::BTreeSet;

use crate::{Group, Member, pass::Pass};

/// The other servers of any of the member's Raft groups.
pub fn others<'p>(pass: &'p Pass<'_>, member: &'p Member) -> impl Iterator<Item = &'p Member> {
    let raft_groups = member.raft_groups();
    let others = pass.cluster.members().filter(|other| other.instance != member.instance);
    others.filter(move |other| other.raft_groups().iter().any(|raft_group| raft_groups.contains(raft_group)))
}

/// The Auto Scaling groups that have such servers, by their tags or by what their members run.
pub fn groups<'a>(pass: &Pass<'a>, member: &Member) -> impl Iterator<Item = &'a Group> + use<'a> {
    let raft_groups = member.raft_groups();
    let living = others(pass, member).filter(|other| !other.phase.is_finished());
    let known: BTreeSet<_> = living.map(|other| other.group.clone()).chain([member.group.clone()]).collect();
    pass.listed_groups().filter(move |group| {
        known.contains(&group.name)
            || group.roles.iter().filter_map(|role| role.raft_group()).any(|one| raft_groups.contains(&one))
    })
}

/// Whether all those groups have a desired capacity of 0. A group that is no longer listed proves nothing.
pub fn are_scaled_to_zero(pass: &Pass<'_>, member: &Member) -> bool {
    pass.group(member).is_some() && groups(pass, member).all(|group| group.desired == Some(0))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{Cause, Facts, Observed, Phase, ROLE_TAG, Records, Role, Settings};

    #[test]
    fn servers_are_scaled_to_zero_only_if_their_own_group_is_listed_and_all_say_so() {
        let now = Timestamp::UNIX_EPOCH;
        let server = Member::new("i-00000001".parse().unwrap(), "own".into(), Phase::Drained, Cause::Found, now);
        let server = Member { roles: [Role::NomadServer].into(), ..server };
        let cases: [(&[_], _); 5] = [
            (&[], false),
            (&[("other", Some(0))], false),
            (&[("own", None)], false),
            (&[("own", Some(0)), ("other", Some(1))], false),
            (&[("own", Some(0)), ("other", Some(0))], true),
        ];
        for (listed, expected) in cases {
            let tags = |key: &str| (key == ROLE_TAG).then_some("nomad-server");
            let groups =
                listed.iter().map(|&(name, desired)| Group { desired, ..Group::new(name.into(), tags, [].into()) });
            let mut observed = Observed::default();
            observed.groups.update(Ok(groups.collect::<Vec<_>>().into()), now);
            let (records, settings) = (&Records::default(), Settings::default());
            let pass = Pass::new(Facts { records, notices: &[], observed: &observed, settings, now });
            assert_eq!(are_scaled_to_zero(&pass, &server), expected, "{listed:?}");
        }
    }
}
