//! Runs a stage's step on a member. This is the only code that moves a member from one state to another.
#![expect(clippy::disallowed_fields, clippy::disallowed_methods, reason = "this is the driver that the lints protect")]

use super::{
    blocked::Step,
    context::Pass,
    state::{Launch, Leave, State},
};
use crate::{Cause, DepartureReason, InstanceId, Member, Phase, RemainingTasks, Wait, timing::REPLAN_DELAY};

/// No path through a stage has more transitions. The bound keeps a mistake from hanging the function.
const MAX_TRANSITIONS: usize = 8;

/// What a step wants to become of its member.
#[derive(Debug, Clone)]
pub enum Next {
    /// This stage has nothing more to do for the member.
    Stay,
    /// Go on to another state.
    Enter(State, Cause),
    /// Begin to leave. What an earlier departure recorded is forgotten.
    Depart(DepartureReason, Leave, Cause),
    /// Go on leaving, but for another reason, as when an instance in standby is terminated.
    Redirect(DepartureReason),
    /// Stop waiting for the member's tasks, and record that they may still run.
    GiveUp(Wait),
    /// End the departure. `from` is where the member has been, which Muster may not have seen it leave for.
    Return { from: Option<DepartureReason>, to: State, cause: Cause },
}

impl Next {
    pub fn launch(launch: Launch, cause: Cause) -> Self {
        Self::Enter(State::Launching(launch), cause)
    }

    pub fn leave(leave: Leave, cause: Cause) -> Self {
        Self::Enter(State::Leaving(leave), cause)
    }
}

/// A *step* is one stage's work on one member. It may change the record's lasting fields and the current state's own
/// data, and returns the transition that it wants.
impl Pass<'_> {
    /// The instances of the members that a stage wants. The others are not even copied, which keeps a plan for
    /// thousands of idle members cheap.
    pub fn select(&self, wants: impl Fn(&Self, &Member) -> bool) -> Vec<InstanceId> {
        self.cluster.members().filter(|member| wants(self, member)).map(|member| member.instance.clone()).collect()
    }

    /// [Advances](Self::advance) every member that the stage wants.
    pub fn advance_all(
        &mut self,
        wants: impl Fn(&Self, &Member) -> bool,
        mut step: impl FnMut(&mut Self, &mut Member, &mut State) -> Step<Next>,
    ) {
        for instance in self.select(wants) {
            self.advance(&instance, &mut step);
        }
    }

    /// Repeats the step until the member stays in its state, or is blocked.
    pub fn advance(
        &mut self,
        instance: &InstanceId,
        mut step: impl FnMut(&mut Self, &mut Member, &mut State) -> Step<Next>,
    ) {
        if (0..MAX_TRANSITIONS).all(|_| self.step_once(instance, &mut step)) {
            self.wake_at(self.now + REPLAN_DELAY);
        }
    }

    /// Runs the step once, and says whether it has moved the member.
    pub fn step_once(
        &mut self,
        instance: &InstanceId,
        mut step: impl FnMut(&mut Self, &mut Member, &mut State) -> Step<Next>,
    ) -> bool {
        let Some(mut member) = self.cluster.member(instance).cloned() else { return false };
        let mut state = State::load(&member, self.now);
        let next = step(self, &mut member, &mut state);
        state.save(&mut member);
        let has_moved = next.clone().is_ok_and(|next| self.apply(&mut member, next));
        self.cluster.put(member, has_moved, next.err());
        has_moved
    }

    /// Runs a step that neither moves the member nor gives it a reason to wait.
    pub fn update(&mut self, instance: &InstanceId, mut change: impl FnMut(&mut Self, &mut Member)) {
        self.step_once(instance, |pass, member, _| {
            change(pass, member);
            Ok(Next::Stay)
        });
    }

    fn apply(&self, member: &mut Member, next: Next) -> bool {
        let now = self.now;
        match next {
            Next::Stay => return false,
            Next::Enter(state, cause) => {
                member.enter(state.phase(), cause, now);
                state.save(member);
                // A member is found in the warm pool before its launch hook shows that it has yet to be prepared.
                member.departure.take_if(|_| state.phase().is_launching());
                member.expires_at = state.phase().is_finished().then(|| now + self.settings.retention);
            }
            Next::Depart(reason, leave, cause) => {
                let state = State::Leaving(leave);
                member.depart(reason, state.phase(), cause, now);
                state.save(member);
            }
            Next::Redirect(reason) => member.departure.iter_mut().for_each(|departure| departure.motive = reason),
            Next::GiveUp(wait) => {
                member.enter(Phase::Drained, Cause::Overdue, now);
                member.outcome_mut().announced = false;
                member.left = Some(match wait {
                    Wait::TasksRunning(tasks) | Wait::NodeSilent(tasks) => RemainingTasks::Tasks(tasks),
                    wait => RemainingTasks::Unknown(wait),
                });
            }
            Next::Return { from, to, cause } => {
                member.return_from(from, to.phase(), cause, now);
                to.save(member);
                if to.phase().is_launching() {
                    (member.bootstrap, member.failure, member.signal) = (None, None, None);
                }
            }
        }
        true
    }
}
