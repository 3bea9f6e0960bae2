//! Asking for effects, and trying them again.
//!
//! A step asks for an effect in every plan until a read shows its result. These methods decide whether it is sent.

use jiff::SignedDuration;

use super::{
    blocked::{Blocked, Step},
    context::Pass,
};
use crate::{
    Attempt, Effect, Outcome, Wait,
    timing::{EFFECTS_AT_ONCE, MAINTENANCE_RESEND_DELAY, MAX_LAG},
};

impl Pass<'_> {
    /// Sends an effect, unless the last attempt is too recent or its result has not been read yet. Returns what the
    /// step waits for meanwhile.
    pub fn perform(&mut self, effect: Effect) -> Blocked {
        let blocked = self.waiting_on(&effect);
        let is_due = self.last_attempt(&effect).is_none_or(|attempt| {
            let is_read_back = self.is_read_back(&effect, attempt);
            self.has_reached(attempt.retry) && is_read_back
        });
        if is_due {
            self.perform_now(effect);
        }
        blocked
    }

    /// Performs all the effects, and is blocked while there is any. A failure is reported ahead of mere waiting.
    pub fn perform_all(&mut self, effects: impl IntoIterator<Item = Effect>) -> Step {
        let blocked = effects.into_iter().map(|effect| self.perform(effect));
        blocked.max_by_key(|blocked| *blocked != Blocked::Briefly).map_or(Ok(()), Err)
    }

    /// Sends an effect at a fixed interval, whatever became of the last attempt.
    pub fn perform_every(&mut self, effect: Effect, interval: SignedDuration) -> Blocked {
        let blocked = self.waiting_on(&effect);
        if self.last_attempt(&effect).is_none_or(|last| self.has_reached(last.ended + interval)) {
            self.perform_now(effect);
        }
        blocked
    }

    /// Sends an effect, whatever became of earlier attempts.
    pub fn perform_now(&mut self, effect: Effect) {
        if effect.changes_node() {
            if !self.may_call_node() {
                return;
            }
            self.node_calls += 1;
        }
        self.effects.push(effect);
    }

    /// Whether this plan can send one more call that changes a node. Each is recorded before it is sent, and recording
    /// thousands that the executor would drop takes so long that their records are due again.
    pub fn may_call_node(&self) -> bool {
        self.node_calls < EFFECTS_AT_ONCE
    }

    /// The effects that this plan sends so far.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    /// Whether the last attempt at the effect's target succeeded.
    pub fn has_succeeded(&self, effect: &Effect) -> bool {
        self.last_attempt(effect).is_some_and(|attempt| attempt.outcome == Outcome::Done)
    }

    /// Why the result of an effect does not show yet.
    pub fn waiting_on(&self, effect: &Effect) -> Blocked {
        match self.last_attempt(effect).map(|attempt| &attempt.outcome) {
            Some(Outcome::Failed(fault)) => Wait::Refused(fault.clone()).into(),
            Some(Outcome::Done | Outcome::Declined) | None => Blocked::Briefly,
        }
    }

    /// This holder's last finished attempt at the effect's target.
    pub fn last_attempt(&self, effect: &Effect) -> Option<&Attempt> {
        self.observed.attempts.get(&effect.target())
    }

    /// Whether what has been read is recent enough to show the result of the attempt.
    fn is_read_back(&self, effect: &Effect, attempt: &Attempt) -> bool {
        let succeeded = attempt.outcome == Outcome::Done;
        match effect {
            Effect::Cordon(_)
            | Effect::Restore(_)
            | Effect::Exclude(..)
            | Effect::Drain(..)
            | Effect::CancelDrain(_)
            | Effect::RemoveNode(_) => self.nodes(attempt.ended).is_ok(),
            Effect::Stop(_) | Effect::Rerun(_) | Effect::Scale(_) => self.workload(attempt.ended, |_| true).is_ok(),
            Effect::RemoveAgent(_) => self.agents(attempt.ended).is_ok(),
            Effect::Replace(_) if succeeded => self.groups(attempt.ended + MAX_LAG).is_ok(),
            Effect::Maintain { .. } if succeeded => self.has_reached(attempt.ended + MAINTENANCE_RESEND_DELAY),
            _ => true,
        }
    }
}
