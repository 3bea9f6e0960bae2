//! What operators and other tools do.

use jiff::SignedDuration;
use muster_planner::{DisruptionReason, Drain, Notice, Scope};

use super::{World, trace};

impl World {
    /// Pauses Muster, or lets it go on.
    pub fn set_paused(&mut self, paused: bool) {
        trace!(self, "an operator sets Muster's pause to {paused}");
        self.table.paused = paused.then_some(self.now);
        self.table.counter += 1;
    }

    /// Moves an instance's deadline to so long from now.
    pub fn extend(&mut self, place: usize, by: SignedDuration) {
        trace!(self, "an operator gives {} another {by:#}", self.instances[place].id);
        let until = self.judge.extended.entry(place).or_insert(self.now);
        *until = (*until).max(self.now + by);
        self.order(Notice::Extended { instance: self.instances[place].id.clone(), at: self.now, until: self.now + by });
    }

    /// Asks for an instance to be replaced.
    pub fn ask_to_replace(&mut self, place: usize) {
        trace!(self, "an operator asks for {} to be replaced", self.instances[place].id);
        self.instances[place].ordered.get_or_insert(self.now);
        self.order(Notice::Advised {
            instance: self.instances[place].id.clone(),
            at: self.now,
            risk: DisruptionReason::Operator,
        });
    }

    /// Mistypes the value of a group's role, or mends it.
    pub fn set_bad_role(&mut self, group: usize, is_bad: bool) {
        trace!(self, "the role of {} is mistyped: {is_bad}", self.groups[group].name);
        self.groups[group].has_bad_role = is_bad;
        self.note_suspensions();
    }

    /// Makes an instance's record unreadable, or puts it back as it was.
    pub fn set_record_damaged(&mut self, place: usize, is_damaged: bool) {
        let (id, table) = (self.instances[place].id.clone(), &mut self.table);
        trace!(self, "the record of {id} is damaged: {is_damaged}");
        if is_damaged {
            table.damaged.extend(table.records.members.remove_entry(&id));
            table.records.unreadable.insert(id, "it is damaged".into());
        } else {
            table.records.members.extend(table.damaged.remove_entry(&id));
            table.records.unreadable.remove(&id);
        }
        self.note_suspensions();
    }

    /// Makes a group's breaker unreadable, or deletes it.
    pub fn set_breaker_damaged(&mut self, group: usize, is_damaged: bool) {
        let (name, records) = (self.groups[group].name.clone(), &mut self.table.records);
        trace!(self, "the breaker of {name} is damaged: {is_damaged}");
        records.breakers.remove(&name);
        records.unreadable_breakers.remove(&name);
        records.unreadable_breakers.extend(is_damaged.then(|| (name, "it is from a newer release".into())));
    }

    fn order(&mut self, notice: Notice) {
        self.table.notices.insert(notice.key(), notice);
        self.table.counter += 1;
    }

    /// Closes an instance's node, and drains it within so long if that is given.
    pub fn take_over_node(&mut self, place: usize, drain_within: Option<SignedDuration>) {
        let Some(id) = self.node_of(place).map(|node| node.listed.id.clone()) else { return };
        trace!(self, "an operator closes {id}, and drains it within {drain_within:?}");
        let now = self.now;
        self.instances[place].meddled = true;
        self.cordon(&id);
        if let Some(within) = drain_within {
            self.drain(&id, Drain { deadline: now + within, scope: Scope::Everything }, within);
        }
        self.change_node(&id, |node| {
            (node.taken_over, node.listed.foreign_drain) = (Some(now), drain_within.map(|_| now))
        });
    }
}
