//! What operators and other tools do.

use jiff::SignedDuration;
use muster_planner::{DisruptionReason, Drain, Notice, RollOrder, Scope};

use super::{World, trace};

impl World {
    /// Pauses or resumes Muster.
    pub fn set_paused(&mut self, paused: bool) {
        trace!(self, "an operator sets Muster's pause to {paused}");
        self.table.paused = paused.then_some(self.now);
        self.table.counter += 1;
    }

    /// Moves an instance's drain deadline to `by` from now.
    pub fn extend(&mut self, index: usize, by: SignedDuration) {
        trace!(self, "an operator gives {} another {by:#}", self.instances[index].id);
        let until = self.checker.extended.entry(index).or_insert(self.now);
        *until = (*until).max(self.now + by);
        self.store_notice(Notice::Extended {
            instance: self.instances[index].id.clone(),
            at: self.now,
            until: self.now + by,
        });
    }

    /// Asks for an instance to be replaced.
    pub fn ask_to_replace(&mut self, index: usize) {
        trace!(self, "an operator asks for {} to be replaced", self.instances[index].id);
        self.instances[index].replacement_requested.get_or_insert(self.now);
        self.store_notice(Notice::Advised {
            instance: self.instances[index].id.clone(),
            at: self.now,
            risk: DisruptionReason::Operator,
        });
    }

    /// Runs `muster roll` for a group, or cancels its roll.
    pub fn order_roll(&mut self, group: usize, cancels: bool) {
        let name = self.groups[group].name.clone();
        trace!(self, "an operator orders a roll of {name}, or cancels it: {cancels}");
        let order = RollOrder { group: name.clone(), at: self.now, by: "an operator".into(), cancels };
        self.table.roll_orders.insert(name, order);
        self.table.counter += 1;
        self.note_roll_order(group);
    }

    /// Mistypes the value of a group's role tag, or corrects it.
    pub fn set_bad_role(&mut self, group: usize, is_bad: bool) {
        trace!(self, "the role of {} is mistyped: {is_bad}", self.groups[group].name);
        self.groups[group].has_bad_role = is_bad;
        self.note_suspensions();
    }

    /// Makes an instance's record unreadable, or puts it back as it was.
    pub fn set_record_damaged(&mut self, index: usize, is_damaged: bool) {
        let (id, table) = (self.instances[index].id.clone(), &mut self.table);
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

    fn store_notice(&mut self, notice: Notice) {
        self.table.notices.insert(notice.key(), notice);
        self.table.counter += 1;
    }

    /// Cordons an instance's node as an operator would, and also drains it if `drain_within` gives a deadline.
    pub fn take_over_node(&mut self, index: usize, drain_within: Option<SignedDuration>) {
        let Some(id) = self.node_of(index).map(|node| node.listed.id.clone()) else { return };
        trace!(self, "an operator closes {id}, and drains it within {drain_within:?}");
        let now = self.now;
        self.instances[index].cordoned_by_operator = true;
        self.cordon(&id);
        if let Some(within) = drain_within {
            self.drain(&id, Drain { deadline: now + within, scope: Scope::Everything }, within, Some(now));
        }
        self.change_node(&id, |node| {
            (node.operator_cordon_at, node.listed.foreign_drain) = (Some(now), drain_within.map(|_| now))
        });
    }
}
