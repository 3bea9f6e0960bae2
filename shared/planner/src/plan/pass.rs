//! The state of one plan in the making. Every look at the world goes through it, so that what a step needed and
//! did not have becomes a read.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use jiff::{SignedDuration, Timestamp};

use super::{Facts, Plan};
use crate::{
    AgentId, Agents, Breaker, Change, Effect, Group, GroupName, Groups, InstanceId, LifecycleState, Machine, Member,
    NodeId, Nodes, Notice, Outcome, POOL_TAG, Phase, Pool, Read, Seen, Task, Wait,
};

/// Any answer will do, however old.
pub const EVER: Timestamp = Timestamp::MIN;

const GROUPS_POLL: SignedDuration = SignedDuration::from_secs(10);
const POOLS_POLL: SignedDuration = SignedDuration::from_secs(30);
/// A watch is renewed well within this, so an older answer means that it has stalled.
const WATCH_STALLED: SignedDuration = SignedDuration::from_secs(30);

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

/// The nodes and agents that belong to some member already.
pub struct Claimed<'a> {
    pub nodes: BTreeSet<&'a NodeId>,
    pub agents: BTreeSet<&'a AgentId>,
}

pub struct Pass<'a> {
    pub facts: Facts<'a>,
    pub now: Timestamp,
    plan: Plan,
    breakers: BTreeMap<GroupName, Breaker>,
    consumed: Vec<Notice>,
    claimed: OnceCell<Claimed<'a>>,
    updating: BTreeMap<GroupName, u32>,
}

impl<'a> Pass<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let (plan, breakers, consumed, claimed, updating) = Default::default();
        Self { facts, now: facts.now, plan, breakers, consumed, claimed, updating }
    }

    pub fn finish(mut self, members: Vec<Member>) -> Plan {
        let records = self.facts.records;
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

    pub fn breaker(&self, group: &GroupName) -> Breaker {
        let stored = self.breakers.get(group).or_else(|| self.facts.records.breakers.get(group));
        stored.cloned().unwrap_or_else(|| Breaker { group: group.clone(), ..Breaker::default() })
    }

    pub fn change_breaker(&mut self, group: &GroupName, change: impl FnOnce(&mut Breaker)) {
        let mut breaker = self.breaker(group);
        change(&mut breaker);
        if breaker != self.breaker(group) {
            self.breakers.insert(group.clone(), breaker);
        }
    }

    pub fn claimed(&self) -> &Claimed<'a> {
        let members = || self.facts.records.members.values();
        self.claimed.get_or_init(|| Claimed {
            nodes: members().flat_map(|member| &member.nodes).collect(),
            agents: members().flat_map(|member| &member.agents).collect(),
        })
    }

    /// How many of a group's members are being updated.
    pub fn updating(&mut self, group: &GroupName) -> &mut u32 {
        let members = self.facts.records.members.values().filter(|member| member.group == *group);
        self.updating
            .entry(group.clone())
            .or_insert_with(|| members.map(|member| u32::from(member.phase == Phase::Updating)).sum())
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
                Effect::Cordon(_) | Effect::Restore(_) | Effect::Drain(..) | Effect::RemoveNode(_) => {
                    self.nodes(attempt.ended).is_ok()
                }
                Effect::RemoveAgent(_) => self.agents(attempt.ended).is_ok(),
                Effect::Answer(..) | Effect::Bootstrap(..) | Effect::Signal(..) => true,
            };
            self.reached(attempt.retry) && read_back
        });
        if is_due {
            self.order(effect);
        }
        hold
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
                self.want(read, EVER);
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

    fn watch<T>(&mut self, read: Read, seen: Option<&'a Seen<T>>, as_of: Timestamp) -> Step<&'a T> {
        self.plan.watches.insert(read.clone());
        self.look(read, seen, as_of.max(self.now - WATCH_STALLED))
    }

    pub fn groups(&mut self, as_of: Timestamp) -> Step<&'a Groups> {
        self.poll(Read::Groups, Some(&self.facts.observed.groups), as_of, GROUPS_POLL)
    }

    /// When the groups were last read. That answer stays in use while later reads fail.
    pub fn listed_at(&self) -> Timestamp {
        self.facts.observed.groups.asked().unwrap_or(EVER)
    }

    /// The member's group, if it is still one of this cluster's.
    pub fn group(&self, member: &Member) -> Option<&'a Group> {
        self.facts.observed.groups.value()?.get(&member.group)
    }

    /// The state that the member's group gives it.
    pub fn state(&self, member: &Member) -> Option<LifecycleState> {
        self.group(member)?.instances.get(&member.instance).copied()
    }

    /// The settings of a pool, or `None` for an adopted group.
    pub fn pool(&mut self, group: &GroupName, as_of: Timestamp) -> Step<Option<&'a Pool>> {
        let pools = self.poll(Read::Pools, Some(&self.facts.observed.pools), as_of, POOLS_POLL)?;
        let tagged = self.facts.observed.groups.value().and_then(|groups| groups.get(group)?.pool.as_ref());
        let why = match (pools.get(tagged.unwrap_or(&group.as_str().into())), tagged) {
            (Some(Ok(pool)), _) => return Ok(Some(pool)),
            (None, None) => return Ok(None),
            (Some(Err(why)), _) => why.clone(),
            (None, Some(name)) => format!("{POOL_TAG}: the table has no pool {name:?}"),
        };
        Err(Wait::BadSettings(why).into())
    }

    pub fn machine(&mut self, id: &InstanceId, as_of: Timestamp, every: SignedDuration) -> Step<Option<&'a Machine>> {
        self.poll(Read::Machine(id.clone()), self.facts.observed.machines.get(id), as_of, every).map(Option::as_ref)
    }

    pub fn nodes(&mut self, as_of: Timestamp) -> Step<&'a Nodes> {
        self.watch(Read::Nodes, Some(&self.facts.observed.nodes), as_of)
    }

    pub fn tasks(&mut self, node: &NodeId) -> Step<&'a [Task]> {
        self.watch(Read::Tasks(node.clone()), self.facts.observed.tasks.get(node), EVER).map(Vec::as_slice)
    }

    /// The registry's agents, or `None` in a cluster without one.
    pub fn agents(&mut self, as_of: Timestamp) -> Step<Option<&'a Agents>> {
        self.look(Read::Agents, Some(&self.facts.observed.agents), as_of).map(Option::as_ref)
    }

    /// Reads the agents again `after` the last time.
    pub fn poll_agents(&mut self, after: SignedDuration) {
        self.want(Read::Agents, self.facts.observed.agents.asked().map_or(EVER, |asked| asked + after));
    }
}
