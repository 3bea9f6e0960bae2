//! A drain's deadline. Its clock runs only while a read shows the drain to be in force, or Muster is moving the work
//! itself. So no outage or crash can use up a task's time to move.

use jiff::{SignedDuration, Timestamp};

use crate::{
    Drain, Member, Node, Scope,
    checks::deadlines,
    pass::{DrainClock, Pass},
    timing::{
        DRAIN_DEADLINE_TOLERANCE, MAX_HOOK_TIMEOUT, MAX_TEND_INTERVAL, MIN_TEND_INTERVAL, NO_DRAIN_DEADLINE,
        STALLED_DRAIN_TIMEOUT,
    },
};

impl DrainClock {
    /// The clock of a drain that has not been sent yet.
    pub fn new(pass: &Pass<'_>, member: &Member) -> Self {
        Self {
            scope: Scope::Work,
            force_at: pass.now + deadlines::drain_duration(pass, member),
            stopped_since: Some(pass.now),
        }
    }

    /// Stops the clock, and returns for how long it has stood.
    pub fn stop(&mut self, now: Timestamp) -> SignedDuration {
        now.duration_since(*self.stopped_since.get_or_insert(now))
    }

    /// Starts the clock, and gives back the time for which it stood, up to a whole drain from now. A later deadline
    /// than that is a time of day that an operator has chosen, and stays.
    pub fn start(&mut self, pass: &Pass<'_>, member: &Member) {
        if let Some(since) = self.stopped_since.take() {
            let whole_drain = pass.now + deadlines::drain_duration(pass, member);
            self.force_at = self.force_at.max((self.force_at + pass.now.duration_since(since)).min(whole_drain));
        }
    }

    /// Runs the clock while Muster moves the work itself, and records now and then that it is there to do so.
    pub fn tend(&mut self, pass: &Pass<'_>, member: &mut Member) {
        self.start(pass, member);
        self.shorten(pass, member);
        let interval = tend_interval(pass, member);
        let tended = member.moves.tended.filter(|tended| pass.now < *tended + interval).unwrap_or(pass.now);
        member.moves.tended = Some(tended);
        pass.wake_at(tended + interval);
    }

    /// Stops the clock from when Muster ceased to [tend](Self::tend) it, as in a pause or after a crash.
    pub fn discount_absence(&mut self, pass: &Pass<'_>, member: &mut Member) {
        let interval = tend_interval(pass, member);
        if let Some(tended) = member.moves.tended.take_if(|tended| pass.now > *tended + interval * 2) {
            self.stop(tended + interval);
        }
    }

    /// When the deadline comes if the clock runs from now on.
    pub fn projected_deadline(mut self, pass: &Pass<'_>, member: &Member) -> Timestamp {
        self.start(pass, member);
        self.shorten(pass, member).deadline
    }

    /// Moves the deadline out to that of someone else's drain, or to the time that `muster extend` has given.
    pub fn lengthen(&mut self, member: &Member, nodes: &[&Node]) {
        let foreign = nodes.iter().filter(|node| node.foreign_drain.is_some()).filter_map(|node| node.drain);
        let foreign = foreign.map(|drain| drain.deadline.min(member.leaving_since() + NO_DRAIN_DEADLINE));
        self.force_at = foreign.chain(self.extension(member)).fold(self.force_at, Ord::max);
    }

    /// Brings the deadline forward to what the hook or a Spot warning allows, and returns the drain to put in force.
    pub fn shorten(&mut self, pass: &Pass<'_>, member: &Member) -> Drain {
        if let Some(latest) = deadlines::latest(pass, member, self.scope) {
            self.force_at = self.force_at.min(latest.max(pass.now));
        }
        Drain { scope: self.scope, deadline: self.force_at }
    }

    /// Whether the node has a drain, from anyone, that does what this one would.
    pub fn is_in_force(&self, member: &Member, node: &Node, now: Timestamp) -> bool {
        node.drain.is_some_and(|drain| {
            // Before there is a hook, nothing calls for an endless drain to be given an end.
            let ends_in_time = drain.deadline <= self.force_at || self.force_at > now + MAX_HOOK_TIMEOUT;
            let lacks_extension =
                |until: Timestamp| drain.deadline < until.min(self.force_at) - DRAIN_DEADLINE_TOLERANCE;
            let has_stalled = drain.deadline < now - STALLED_DRAIN_TIMEOUT;
            ends_in_time
                && !self.extension(member).is_some_and(lacks_extension)
                && !has_stalled
                && drain.scope >= self.scope
        })
    }

    /// The time that an operator has given the work.
    fn extension(&self, member: &Member) -> Option<Timestamp> {
        member.extended.filter(|_| self.scope == Scope::Work && member.reclaim.is_none())
    }
}

fn tend_interval(pass: &Pass<'_>, member: &Member) -> SignedDuration {
    (deadlines::drain_duration(pass, member) / 10).clamp(MIN_TEND_INTERVAL, MAX_TEND_INTERVAL)
}
