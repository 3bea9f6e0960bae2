//! Run Command, and the wrapper's rule that a script runs once however often it is sent.

use jiff::Timestamp;
use muster_planner::{Fingerprint, InstanceId, MachineState, Run, RunStatus, Service};

use super::{World, trace};

/// A pool's script on one instance.
#[derive(Debug, Clone, Default)]
pub struct Script {
    pub recipe: Fingerprint,
    /// When each command was taken.
    pub sent: Vec<Timestamp>,
    /// When it ends, and whether in success.
    pub end: Option<(Timestamp, bool)>,
}

impl World {
    pub(crate) fn takes_commands(&self, place: usize, as_of: Timestamp) -> bool {
        let instance = &self.instances[place];
        instance.power.at(as_of) == Some(MachineState::Running)
            && as_of >= instance.host.launched + instance.nature.ssm_after
    }

    pub(crate) fn is_online(&mut self, id: &InstanceId) -> bool {
        let as_of = self.weather.as_of(Service::Ssm, self.now, &mut self.dice);
        self.find(id).is_some_and(|place| self.takes_commands(place, as_of))
    }

    /// Says whether the command was taken.
    pub(crate) fn send_script(&mut self, id: &InstanceId, recipe: &Fingerprint) -> bool {
        let Some(place) = self.find(id).filter(|&place| self.takes_commands(place, self.now)) else { return false };
        let Some(pool) = self.judge_bootstrap(place) else { return false };
        let instance = &mut self.instances[place];
        if instance.script.recipe != *recipe {
            instance.script = Script { recipe: recipe.clone(), ..Script::default() };
        }
        let (takes, limit) = (instance.nature.script_takes, pool.script_timeout);
        instance
            .script
            .end
            .get_or_insert((self.now + takes.min(limit), !instance.nature.script_fails && takes < limit));
        instance.script.sent.push(self.now);
        true
    }

    pub(super) fn advance_script(&mut self, place: usize) {
        let instance = &mut self.instances[place];
        if let (None, Some((end, true))) = (instance.joins, instance.script.end)
            && self.now >= end
        {
            trace!(self, "the script succeeds on {}", instance.id);
            instance.joins = Some(end + instance.nature.joins_after);
        }
    }

    pub(crate) fn list_runs(&mut self, since: Timestamp) -> Vec<Run> {
        let as_of = self.weather.as_of(Service::Ssm, self.now, &mut self.dice);
        let mut runs = Vec::new();
        for instance in &self.instances {
            let status = match instance.script.end.filter(|(end, _)| *end <= as_of) {
                Some((_, true)) => RunStatus::Succeeded,
                Some((_, false)) => RunStatus::Failed,
                None => RunStatus::Unfinished,
            };
            let listed = instance.script.sent.iter().filter(|sent| (since..=as_of).contains(sent));
            let run = |sent: &Timestamp| Run {
                instance: instance.id.clone(),
                command: sent.to_string().into(),
                taken: *sent,
                recipe: instance.script.recipe.clone(),
                status,
            };
            runs.extend(listed.map(run));
        }
        runs
    }
}
