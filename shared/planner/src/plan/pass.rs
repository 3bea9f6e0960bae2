//! The state of one plan in the making. Every look at the world goes through it, so that what a step needed and
//! did not have becomes a read.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::{SignedDuration, Timestamp};

use super::{Facts, Plan, in_flight};
use crate::{
    AgentId, Breaker, Change, Effect, GroupName, InstanceId, Member, NodeId, Notice, Outcome, PeerId, Read, Seen, Wait,
    timing::{ANY_AGE, MAINTENANCE_RESEND_DELAY, MAX_LAG, WATCH_MAX_AGE},
};

/// Why a step cannot go on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    /// A read or an effect is under way. That passes too soon to be worth storing.
    Reading,
    /// Something that the operator should see.
    On(Wait),
}

impl From<Wait> for Hold {
    fn from(wait: Wait) -> Self {
        Self::On(wait)
    }
}

/// A step either moves its member, or finds nothing to do, or holds.
pub type Step<T = ()> = Result<T, Hold>;

/// The nodes, agents and peers that belong to some member already.
pub struct Claimed<'a> {
    /// Each node, with the members that have it on record.
    pub nodes: HashMap<&'a NodeId, Vec<&'a Member>>,
    pub agents: BTreeSet<&'a AgentId>,
    pub peers: BTreeSet<&'a PeerId>,
}

/// The members of a group that are counted against a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tally {
    Updating,
    MovingWork,
    GivenUp,
    Serving,
    Away,
    Launching,
}

pub struct Pass<'a> {
    pub facts: Facts<'a>,
    pub now: Timestamp,
    plan: Plan,
    breakers: BTreeMap<GroupName, Breaker>,
    consumed: Vec<Notice>,
    claimed: OnceCell<Claimed<'a>>,
    tallies: BTreeMap<(Tally, GroupName), usize>,
    /// The server whose turn this plan has made it.
    pub chosen_server: Option<InstanceId>,
    /// Whether this plan has chosen who starts the cluster.
    pub has_founder: bool,
}

impl<'a> Pass<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let (plan, breakers, consumed, claimed, tallies, chosen_server, has_founder) = Default::default();
        Self { facts, now: facts.now, plan, breakers, consumed, claimed, tallies, chosen_server, has_founder }
    }

    pub fn finish(mut self, mut members: Vec<Member>) -> Plan {
        let records = self.facts.records;
        in_flight::record(&self, &self.plan.effects, &mut members);
        self.plan.holding |= members.iter().any(|member| member.open_hooks().next().is_some());
        let changed = members.into_iter().filter(|member| records.members.get(&member.instance) != Some(member));
        // A commit may stop half way: a breaker must not miss a launch, and a notice goes only once it is on record.
        self.plan.changes.extend(self.breakers.into_values().map(Change::Breaker));
        self.plan.changes.extend(changed.map(Box::new).map(Change::Member));
        self.plan.changes.extend(self.consumed.into_iter().map(Change::Consume));
        self.plan
    }

    /// Keeps the holder from letting go.
    pub fn stay(&mut self) {
        self.plan.holding = true;
    }

    /// Whether `time` has come. If not, there will be a plan when it does.
    pub fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
        }
        self.now >= time
    }

    /// Whether the member's hooks are about to reach their global timeout.
    pub fn out_of_time(&mut self, member: &Member) -> bool {
        member.limit().is_some_and(|limit| self.reached(limit))
    }

    /// Stores a reason for a member that is not planned for.
    pub fn note(&mut self, stored: &Member, wait: &Wait) {
        if stored.reason.as_ref() != Some(wait) {
            self.plan.changes.push(Change::Member(Box::new(Member { reason: Some(wait.clone()), ..stored.clone() })));
        }
    }

    pub fn consume(&mut self, notice: &Notice) {
        self.consumed.push(notice.clone());
    }

    /// A group's breaker. One that cannot be read forbids all that a breaker can.
    pub fn breaker(&self, group: &GroupName) -> Breaker {
        if self.facts.records.unreadable_breakers.contains_key(group) {
            let (abandoned, starved) = (Breaker::OPENS_AT, Some(Timestamp::MAX));
            return Breaker { group: group.clone(), abandoned, starved, ..Breaker::default() };
        }
        let stored = self.breakers.get(group).or_else(|| self.facts.records.breakers.get(group));
        stored.cloned().unwrap_or_else(|| Breaker { group: group.clone(), ..Breaker::default() })
    }

    pub fn change_breaker(&mut self, group: &GroupName, change: impl FnOnce(&mut Breaker)) {
        let mut breaker = self.breaker(group);
        change(&mut breaker);
        if breaker != self.breaker(group) && !self.facts.records.unreadable_breakers.contains_key(group) {
            self.breakers.insert(group.clone(), breaker);
        }
    }

    pub fn claimed(&self) -> &Claimed<'a> {
        let members = || self.facts.records.members.values();
        self.claimed.get_or_init(|| Claimed {
            nodes: members().fold(HashMap::new(), |mut owners, member| {
                member.nodes.iter().for_each(|node| owners.entry(node).or_default().push(member));
                owners
            }),
            agents: members().flat_map(|member| &member.agents).collect(),
            // A server's disk, and so its id, may pass to its successor.
            peers: members().filter(|member| !member.phase.is_finished()).flat_map(|member| &member.peers).collect(),
        })
    }

    /// What a group's records count for together. A step that adds to that says so here, for the steps after it.
    pub fn tally<N: Into<usize>>(
        &mut self,
        tally: Tally,
        group: &GroupName,
        counts: impl Fn(&mut Self, &Member) -> N,
    ) -> &mut usize {
        let key = (tally, group.clone());
        let members = self.facts.records.members.values().filter(|member| member.group == *group);
        let count = match self.tallies.get(&key) {
            Some(count) => *count,
            None => members.map(|member| counts(self, member).into()).sum(),
        };
        self.tallies.entry(key).or_insert(count)
    }

    /// Asks for an effect whatever became of earlier attempts.
    pub fn order(&mut self, effect: Effect) {
        self.plan.effects.push(effect);
    }

    /// Asks for an effect, unless an earlier attempt is too recent or its result has yet to be read.
    pub fn perform(&mut self, effect: Effect) -> Hold {
        let hold = self.trouble(&effect);
        let is_due = self.facts.observed.attempts.get(&effect.target()).is_none_or(|attempt| {
            let read_back = match &effect {
                Effect::Cordon(_)
                | Effect::Restore(_)
                | Effect::Exclude(..)
                | Effect::Drain(..)
                | Effect::RemoveNode(_) => self.nodes(attempt.ended).is_ok(),
                Effect::RemoveAgent(_) => self.agents(attempt.ended).is_ok(),
                Effect::Replace(_) if attempt.outcome == Outcome::Done => self.groups(attempt.ended + MAX_LAG).is_ok(),
                Effect::Maintain { .. } if attempt.outcome == Outcome::Done => {
                    self.reached(attempt.ended + MAINTENANCE_RESEND_DELAY)
                }
                _ => true,
            };
            self.reached(attempt.retry) && read_back
        });
        if is_due {
            self.order(effect);
        }
        hold
    }

    /// Asks for an effect again `every` so often, whatever became of the last attempt.
    pub fn repeat(&mut self, effect: Effect, every: SignedDuration) -> Hold {
        let hold = self.trouble(&effect);
        if self.facts.observed.attempts.get(&effect.target()).is_none_or(|last| self.reached(last.ended + every)) {
            self.order(effect);
        }
        hold
    }

    /// Asks for all the effects, and holds while there is any.
    pub fn perform_all(&mut self, effects: impl IntoIterator<Item = Effect>) -> Step {
        let holds: Vec<_> = effects.into_iter().map(|effect| self.perform(effect)).collect();
        holds.into_iter().max_by_key(|hold| *hold != Hold::Reading).map_or(Ok(()), Err)
    }

    /// Whether the last attempt at an effect's target went this way.
    pub fn went(&self, effect: &Effect, outcome: &Outcome) -> bool {
        self.facts.observed.attempts.get(&effect.target()).is_some_and(|attempt| attempt.outcome == *outcome)
    }

    /// Why an effect that is wanted does not show yet.
    pub fn trouble(&self, effect: &Effect) -> Hold {
        match self.facts.observed.attempts.get(&effect.target()).map(|attempt| &attempt.outcome) {
            Some(Outcome::Failed(fault)) => Wait::Refused(fault.clone()).into(),
            Some(Outcome::Done | Outcome::Declined) | None => Hold::Reading,
        }
    }

    /// Asks for a read that begins at `due` or later.
    pub fn want(&mut self, read: Read, due: Timestamp) {
        self.plan.reads.entry(read).and_modify(|earliest| *earliest = due.min(*earliest)).or_insert(due);
    }

    /// The answer to a read that began at `as_of` or later. A failed read hides all earlier answers.
    pub fn look<T>(&mut self, read: Read, seen: Option<&'a Seen<T>>, as_of: Timestamp) -> Step<&'a T> {
        match seen {
            Some(Seen { fault: Some(fault), .. }) => {
                self.want(read, ANY_AGE);
                Err(Wait::Unreadable(fault.clone()).into())
            }
            Some(Seen { last: Some((value, asked)), .. }) if *asked >= as_of => Ok(value),
            _ => {
                self.want(read, as_of);
                Err(Hold::Reading)
            }
        }
    }

    /// Like [`Self::look`], and asks again `every` so often.
    pub fn poll<T>(
        &mut self,
        read: Read,
        seen: Option<&'a Seen<T>>,
        as_of: Timestamp,
        every: SignedDuration,
    ) -> Step<&'a T> {
        if let Some(asked) = seen.and_then(Seen::asked) {
            self.want(read.clone(), asked + every);
        }
        self.look(read, seen, as_of)
    }

    /// Like [`Self::look`], and keeps the answer current.
    pub fn watch<T>(&mut self, read: Read, seen: Option<&'a Seen<T>>, as_of: Timestamp) -> Step<&'a T> {
        self.plan.watches.insert(read.clone());
        self.look(read, seen, as_of.max(self.now - WATCH_MAX_AGE))
    }
}
