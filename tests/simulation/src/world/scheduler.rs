//! Nomad's scheduler: it places, moves, reschedules and removes copies, and watches deployments.

use jiff::SignedDuration;
use muster_planner::workload::{Deployment, Desired};

use super::{
    MachineType, World,
    jobs::{Allocation, Flaw, Job, JobKind, JobOptions, JobSpec, Mover},
    trace,
};
use crate::{secs, time::LONG_AGO};

const CRASHES_AFTER: SignedDuration = secs(2);
const RESCHEDULE_DELAY: SignedDuration = secs(20);
const PROGRESS_DEADLINE: SignedDuration = secs(70);
/// How long a deployment takes to judge a healthy copy that it keeps.
const MIN_HEALTHY_TIME: SignedDuration = secs(3);

/// Where a copy is: its node's index, and its own on that node.
pub(crate) type Place = (usize, usize);

impl World {
    /// Submits a job.
    pub fn run_job(&mut self, spec: JobSpec) {
        self.run_job_with(spec, JobOptions::default());
    }

    /// Submits a job, and returns its index.
    pub fn run_job_with(&mut self, spec: JobSpec, options: JobOptions) -> usize {
        trace!(self, "job-{} is {spec:?} with {options:?}", self.nomad.jobs.len());
        let count = if let JobKind::Service(count) | JobKind::Batch(count) = spec.kind { count } else { 1 };
        self.nomad.jobs.push(Job {
            spec,
            options,
            count,
            own_count: count,
            version: 1,
            surge_mark: None,
            deployment: Deployment::Settled,
            deployed: self.now,
            flaw: None,
            disturbed: LONG_AGO,
            places: Vec::new(),
        });
        self.nomad.jobs.len() - 1
    }

    /// A job's count.
    pub fn count_of(&self, job: usize) -> usize {
        self.nomad.jobs[job].count
    }

    /// The options that a job was submitted with.
    pub fn options_of(&self, job: usize) -> &JobOptions {
        &self.nomad.jobs[job].options
    }

    /// How many copies of a job really serve.
    pub fn healthy_copies(&self, job: usize) -> usize {
        self.copies_of(job).filter(|(_, one)| one.is_healthy(self.now)).count()
    }

    /// Gives the job's new copies a flaw, or makes them sound again.
    pub fn set_flaw(&mut self, job: usize, flaw: Option<Flaw>) {
        trace!(self, "new copies of job-{job} have the flaw {flaw:?}");
        self.nomad.jobs[job].flaw = flaw;
    }

    pub(crate) fn copies_of(&self, job: usize) -> impl Iterator<Item = (Place, &Allocation)> {
        self.nomad.jobs[job].places.iter().map(|place| (*place, self.allocation(*place)))
    }

    pub(crate) fn allocation(&self, (node, at): Place) -> &Allocation {
        &self.nomad.nodes[node].allocations[at]
    }

    pub(super) fn change_allocation(&mut self, (node, at): Place, change: impl FnOnce(&mut Allocation)) {
        let node = &mut self.nomad.nodes[node];
        change(&mut node.allocations[at]);
        (node.allocations[at].changed, node.modify_index) = (self.now, node.modify_index + 1);
    }

    /// Makes a new version of a job. Its copies are updated in place.
    pub(super) fn change_job(&mut self, job: usize, count: usize) {
        let (now, own) = (self.now, &mut self.nomad.jobs[job]);
        (own.count, own.version) = (count, own.version + 1);
        if own.options.deploys {
            (own.deployment, own.deployed) = (Deployment::Active, now);
            for place in self.places(job, |one| one.desired == Desired::Run && one.flaw.is_none()) {
                self.change_allocation(place, |one| one.judged = one.judged.max(now + MIN_HEALTHY_TIME));
            }
        }
    }

    /// Brings the job's copies up to date, and returns whether all of them have a node.
    pub(super) fn schedule_job(&mut self, job: usize) -> bool {
        if self.nomad.jobs[job].spec.kind == JobKind::System {
            let lacks_copy = |node: &super::Node| node.is_eligible() && node.copies(job) == 0;
            while let Some(node) = self.nomad.nodes.iter().position(lacks_copy) {
                self.start_copy(job, node, 0);
            }
            return true;
        }
        if self.nomad.jobs[job].is_collected() {
            return true;
        }
        self.finish_batch_work(job);
        let retries = self.advance_crashes(job);
        self.remove_surplus(job);
        for place in self.places(job, |one| one.desired == Desired::Move) {
            self.move_copy(place);
        }
        self.watch_deployment(job);

        let counted = |world: &World| {
            Vec::from_iter(world.copies_of(job).filter(|(_, one)| one.is_counted()).map(|(_, one)| one.index))
        };
        let Job { count, own_count, deployment, .. } = self.nomad.jobs[job];
        while self.copies_of(job).filter(|(_, one)| one.is_counted()).count() < count {
            let taken = counted(self);
            let index = (0..).find(|index| !taken.contains(index)).unwrap_or_default();
            // A failed deployment places no more of its own copies.
            let is_extra = taken.len() >= own_count;
            let Some(place) = (deployment != Deployment::Failed || !is_extra).then(|| self.place(job, index)).flatten()
            else {
                return false;
            };
            self.change_allocation(place, |one| one.is_retry = retries.contains(&index));
            if !is_extra || !retries.is_empty() {
                self.nomad.room_shrank = self.now;
            }
        }
        true
    }

    fn places(&self, job: usize, fits: impl Fn(&Allocation) -> bool) -> Vec<Place> {
        self.copies_of(job).filter(|(_, one)| fits(one)).map(|(place, _)| place).collect()
    }

    fn finish_batch_work(&mut self, job: usize) {
        let (now, Some(runs_for)) = (self.now, self.nomad.jobs[job].options.runs_for) else { return };
        for place in self.places(job, |one| one.desired == Desired::Run && now >= one.created + runs_for) {
            trace!(self, "{} has finished", self.nomad.nodes[place.0].allocations[place.1].name);
            self.change_allocation(place, |one| {
                one.stop(Desired::Stopped, now);
                one.ends = Some(now);
            });
            let own = &mut self.nomad.jobs[job];
            (own.count, own.own_count) = (own.count - 1, own.own_count - 1);
        }
    }

    /// How many copies of a job wait for room.
    pub fn queued(&self, job: usize) -> usize {
        let own = &self.nomad.jobs[job];
        let count = match own.spec.kind {
            JobKind::System => 0,
            _ if own.deployment == Deployment::Failed => own.count.min(own.own_count),
            _ => own.count,
        };
        let missing = count.saturating_sub(self.copies_of(job).filter(|(_, one)| one.is_counted()).count());
        if missing > 0 && self.nodes_for(job).next().is_none() { missing } else { 0 }
    }

    /// Fails the copies that crash, and returns the indexes of those that are to be rescheduled now.
    fn advance_crashes(&mut self, job: usize) -> Vec<u32> {
        let (now, mut retries) = (self.now, Vec::new());
        for place in self.places(job, |one| one.flaw == Some(Flaw::Crash) && one.desired == Desired::Run) {
            let Allocation { created, has_failed, index, .. } = *self.allocation(place);
            if !has_failed && now >= created + CRASHES_AFTER {
                self.change_allocation(place, |one| {
                    (one.has_failed, one.reported, one.ordered, one.ends) = (true, true, Some(now), Some(now));
                });
            } else if now >= created + RESCHEDULE_DELAY && self.nomad.jobs[job].deployment != Deployment::Failed {
                self.change_allocation(place, |one| one.stop(Desired::Stopped, now));
                retries.push(index);
            }
        }
        retries
    }

    /// A lower count removes the copies that are marked to move, and then those with the highest index.
    fn remove_surplus(&mut self, job: usize) {
        let now = self.now;
        while self.copies_of(job).filter(|(_, one)| one.is_counted()).count() > self.nomad.jobs[job].count {
            let counted = self.copies_of(job).filter(|(_, one)| one.is_counted());
            let Some((place, _)) = counted.max_by_key(|(_, one)| (one.desired == Desired::Move, one.index)) else {
                return;
            };
            trace!(self, "{} is surplus", self.nomad.nodes[place.0].allocations[place.1].name);
            self.change_allocation(place, |one| one.stop(Desired::Stopped, now));
        }
    }

    /// Stops a copy that is marked to move, whether or not its replacement finds a node.
    fn move_copy(&mut self, old: Place) {
        let (now, Allocation { job, index, mover, flaw, ready, name, .. }) = (self.now, self.allocation(old).clone());
        let was_healthy = flaw.is_none() && now >= ready;
        trace!(self, "{name} is stopped, to move");
        self.change_allocation(old, |one| one.stop(Desired::Moved, now));
        let is_placed = self.place(job, index).is_some();
        match mover.filter(|_| self.nomad.jobs[job].is_service() && self.nomad.nodes[old.0].listed.cordoned) {
            Some(Mover::Muster(read)) if was_healthy => self.check_room(old, is_placed, read),
            Some(Mover::Muster(_)) => {}
            _ => self.nomad.room_shrank = now,
        }
    }

    fn watch_deployment(&mut self, job: usize) {
        if self.nomad.jobs[job].deployment != Deployment::Active {
            return;
        }
        let is_good = |one: &Allocation| one.desired == Desired::Run && one.verdict(self.now) == Some(true);
        let healthy = self.copies_of(job).filter(|(_, one)| is_good(one)).count();
        let own = &mut self.nomad.jobs[job];
        if healthy >= own.count || self.now >= own.deployed + PROGRESS_DEADLINE {
            own.deployment = if healthy >= own.count { Deployment::Settled } else { Deployment::Failed };
            self.checker.failed_deployments.extend((healthy < own.count).then_some(job));
            trace!(self, "the deployment of job-{job} is {:?}", self.nomad.jobs[job].deployment);
        }
    }

    /// How much of a node's capacity is free.
    pub(crate) fn free_room(&self, node: usize) -> usize {
        let work = self.nomad.nodes[node].allocations.iter().filter(|one| one.holds_room() && !self.is_system(one));
        let room = self.room_of(self.instances[self.nomad.nodes[node].instance].machine_type);
        room.saturating_sub(work.map(|one| self.nomad.jobs[one.job].options.size).sum())
    }

    /// The capacity of a node of this type.
    pub fn room_of(&self, machine_type: MachineType) -> usize {
        self.node_capacity.saturating_mul(machine_type.size)
    }

    /// The nodes that could take a copy of the job now.
    pub(crate) fn nodes_for(&self, job: usize) -> impl Iterator<Item = usize> {
        let JobOptions { size, distinct_hosts, class, .. } = self.nomad.jobs[job].options;
        (0..self.nomad.nodes.len()).filter(move |&at| {
            let node = &self.nomad.nodes[at];
            node.is_eligible()
                && class.is_none_or(|class| class == self.group_of(node.instance).capacity.class)
                && self.free_room(at) >= size
                && !(distinct_hosts && node.allocations.iter().any(|one| one.job == job && one.holds_room()))
        })
    }

    /// Where room is limited, any node that fits may be chosen, since Nomad scores only a few.
    fn place(&mut self, job: usize, index: u32) -> Option<Place> {
        let nodes = Vec::from_iter(self.nodes_for(job));
        let node = match self.node_capacity {
            usize::MAX => nodes.into_iter().min_by_key(|&node| self.nomad.nodes[node].copies(job)),
            _ if self.packs_bins => self.best_fit(job, nodes),
            _ => self.rng.pick(nodes),
        };
        Some(self.start_copy(job, node?, index))
    }

    fn start_copy(&mut self, job: usize, at: usize, index: u32) -> Place {
        let node = &mut self.nomad.nodes[at];
        let name = format!("job-{job}@{}#{}", node.listed.id, node.placed);
        trace!(self, "{name} starts as [{index}]");
        node.allocations.push(Allocation::new(job, &self.nomad.jobs[job], name, index, self.now));
        (node.modify_index, node.placed) = (node.modify_index + 1, node.placed + 1);
        let (place, places) = ((at, node.allocations.len() - 1), &mut self.nomad.jobs[job].places);
        places.insert(places.partition_point(|other| *other < place), place);
        place
    }
}
