//! Promise 11: no healthy copy is stopped without room for it, or while its service's replacements fail.

use jiff::{SignedDuration, Timestamp};
use muster_planner::{Scope, Service, workload::Desired};

use super::{Excuse, hooks::TIME_TO_ACT};
use crate::{
    Outage, secs,
    world::{Allocation, Owner, Place, World},
};

/// A copy may be stopped on a workload that is this old, and the call may take a moment to go out.
const MAX_READ_AGE: SignedDuration = secs(25);
/// A drain that leaves no more time than this is the one that the deadline sends.
const NO_TIME_LEFT: SignedDuration = secs(6);
/// Muster gives up on the workload after this many failed reads in a row.
const MAX_FAILED_READS: u32 = 10;

/// What was true when an invocation last read the workload.
#[derive(Debug, Clone)]
pub struct Reading {
    pub at: Timestamp,
    /// For each job, whether it had its count of healthy copies.
    whole: Vec<bool>,
    /// For each job, how much room other work would have to take before no copy fitted on an instance that stays.
    slack: Vec<usize>,
    /// For each node, the room that its services will take elsewhere, and whether a drain was moving them already.
    to_move: Vec<(usize, bool)>,
}

impl World {
    pub(crate) fn reading(&self) -> Reading {
        let jobs = || 0..self.nomad.jobs.len();
        let to_move = self.nomad.nodes.iter().map(|node| {
            let services = node.allocations.iter().filter(|one| self.is_unmoved_service(one) && !node.purged);
            (services.map(|one| self.nomad.jobs[one.job].options.size).sum(), node.listed.drain.is_some())
        });
        Reading {
            at: self.now,
            whole: jobs().map(|job| self.is_whole(job)).collect(),
            slack: jobs().map(|job| self.slack(job)).collect(),
            to_move: to_move.collect(),
        }
    }

    /// Whether the reading had room for another copy of the job, beside the work of the drains that ran then or that
    /// Muster has sent since.
    fn had_room(&self, job: usize, reading: &Reading) -> bool {
        let claims = reading.to_move.iter().zip(&self.nomad.nodes).filter(|((_, was_draining), node)| {
            *was_draining || self.checker.last_drain.get(&node.instance).is_some_and(|at| *at >= reading.at)
        });
        reading.slack[job] > claims.map(|((size, _), _)| size).sum()
    }

    /// The copies of services that Nomad's own drains have yet to move.
    fn claimed_by_drains(&self) -> impl Iterator<Item = &Allocation> {
        let drained = self.nomad.nodes.iter().filter(|node| node.listed.drain.is_some() && !node.purged);
        drained.flat_map(|node| &node.allocations).filter(|one| self.is_unmoved_service(one))
    }

    fn is_unmoved_service(&self, one: &Allocation) -> bool {
        self.nomad.jobs[one.job].is_service() && one.desired == Desired::Run && one.holds_room()
    }

    fn slack(&self, job: usize) -> usize {
        let staying = self.nodes_for(job).filter(|&node| self.instances[self.nomad.nodes[node].instance].is_staying());
        let to_rule_out = staying.map(|node| self.free_room(node) - self.nomad.jobs[job].options.size + 1);
        to_rule_out.fold(0, usize::saturating_add)
    }

    pub(crate) fn note_workload_read(&mut self, has_succeeded: bool) {
        self.note_sizing();
        let checker = &mut self.checker;
        checker.failed_workload_reads = if has_succeeded { 0 } else { checker.failed_workload_reads + 1 };
        if checker.failed_workload_reads >= MAX_FAILED_READS {
            checker.workload_given_up = Some(self.now);
        }
    }

    pub(super) fn is_whole(&self, job: usize) -> bool {
        self.healthy_copies(job) >= self.nomad.jobs[job].count
    }

    /// Whether every group that says it takes work is being emptied.
    fn is_ending(&self) -> bool {
        self.groups.iter().zip(&self.capacities).all(|(group, size)| {
            let can_grow = group.scales() && group.capacity.max > 0;
            group.owner == Owner::Stranger || !group.says_it_takes_work() || (size.desired.get() == 0 && !can_grow)
        })
    }

    pub(super) fn note_ending(&mut self) {
        if self.is_ending() {
            self.checker.last_ending = Some(self.now + secs(1));
        }
    }

    /// Whether the listing that Muster had at `sent` may have shown the whole cluster being scaled to zero.
    pub(super) fn may_be_ending(&self, sent: Timestamp) -> bool {
        let stale_until = self.last_outage(&[Service::AutoScaling], sent).max(self.checker.last_halt());
        self.is_ending() || self.checker.last_ending.is_some_and(|at| at.max(stale_until) + MAX_READ_AGE >= sent)
    }

    pub(crate) fn check_stop(&mut self, place: Place, reading: Option<&Reading>, sent: Timestamp) {
        let (one, index) = (self.allocation(place).clone(), self.nomad.nodes[place.0].instance);
        let job = &self.nomad.jobs[one.job];
        let is_hung_in_surge = one.flaw.is_some() && job.surge_mark.is_some();
        if one.desired != Desired::Run || !one.holds_room() || is_hung_in_surge {
            return;
        }
        let is_service = job.is_service();
        if !self.check_move(index, is_service, sent) {
            return;
        }
        if self.is_scaled_in(index, sent) {
            self.check_emptying(place, reading, sent);
        }
        let is_stale = reading.is_none_or(|reading| reading.at.max(self.checker.last_halt()) + MAX_READ_AGE < sent);
        self.check(11, index, is_stale.then_some("had a copy stopped on an old reading"), &[]);
        if !is_service {
            self.check_rerun(place);
            let node = &self.nomad.nodes[place.0].listed;
            let theirs = node.foreign_drain.and(node.drain).map(|drain| drain.deadline - self.clock_margin());
            let deadline = theirs.into_iter().fold(self.earliest_deadline(index, sent), Ord::min);
            let is_early = sent + NO_TIME_LEFT < deadline && !self.is_out_of_time(index, NO_TIME_LEFT, sent);
            return self.check(1, index, is_early.then_some("had batch work stopped before its deadline"), &[]);
        }
        if let Some(reading) = reading.filter(|_| one.is_healthy(self.now) && !self.may_be_ending(sent)) {
            self.check_spare(index, &one, reading, sent);
        }
    }

    /// The service was whole, and keeps the healthy copies that its job asks for.
    fn check_spare(&mut self, index: usize, one: &Allocation, reading: &Reading, sent: Timestamp) {
        let (job, left) = (&self.nomad.jobs[one.job], self.healthy_copies(one.job) - 1);
        let was_whole = reading.whole[one.job] || self.is_whole(one.job);
        // Muster cannot know that a copy serves before Nomad has judged it.
        let was_unjudged = one.judged > reading.at;
        let at_once = job.options.max_parallel.min(job.count - 1).max(1);
        let can_surge =
            job.options.surge && self.had_room(one.job, reading) && !self.checker.failed_deployments.contains(&one.job);
        let broken = if !was_whole {
            Some("had a copy stopped while its service lacked a healthy one")
        } else if left + at_once < job.count {
            Some("had more copies stopped at once than the job allows")
        } else {
            (can_surge && left < job.own_count).then_some("had a copy stopped before its extra copy was healthy")
        };
        let excuses =
            [(Excuse::RecentChange, job.disturbed >= reading.at), (Excuse::Unjudged, was_unjudged), self.is_late(sent)];
        self.check(11, index, broken, &excuses);
    }

    /// The scheduler has just stopped a healthy copy at Muster's call.
    pub(crate) fn check_room(&mut self, old: Place, is_placed: bool, read: Timestamp) {
        let (index, job) = (self.nomad.nodes[old.0].instance, self.allocation(old).job);
        if !(self.group_of(index).waits_for_room || self.is_scaled_in(index, read)) || self.may_be_ending(read) {
            return;
        }
        let is_covered = self.healthy_copies(job) >= self.nomad.jobs[job].own_count;
        let excuses = [
            (Excuse::RecentChange, self.nomad.room_shrank.max(self.nomad.jobs[job].disturbed) >= read),
            self.is_late(read),
        ];
        self.check(11, index, (!is_placed && !is_covered).then_some("had a copy stopped that found no room"), &excuses);
    }

    /// A drain stops every service on its node. So it comes at the deadline, or else only from a token that cannot stop
    /// copies one by one, and then only if they all fit.
    pub(super) fn check_handover(
        &mut self,
        index: usize,
        scope: Scope,
        remaining: SignedDuration,
        reading: Option<&Reading>,
        sent: Timestamp,
    ) {
        let Some(node) = self.node_of(index).filter(|node| node.listed.drain.is_none() && scope == Scope::Work) else {
            return;
        };
        let is_service = |one: &&Allocation| self.is_unmoved_service(one);
        let own = node.allocations.iter().filter(is_service).count();
        let is_serving = node.allocations.iter().filter(is_service).any(|one| one.is_healthy(self.now));
        let is_due = remaining <= NO_TIME_LEFT || self.instances[index].reclaim.is_some();
        if !is_serving || is_due || self.may_be_ending(sent) || self.instances[index].was_cut_off(sent - TIME_TO_ACT) {
            return;
        }
        let claimed = self.claimed_by_drains().count();
        let open = (0..self.nomad.nodes.len()).filter(|&at| self.nomad.nodes[at].is_eligible());
        let free = open.map(|at| self.free_room(at)).fold(0, usize::saturating_add);
        let broken = match self.may_stop_allocations {
            true => Some("was drained with a service on it, which Muster should have moved itself"),
            false => {
                (self.group_of(index).waits_for_room && own + claimed > free).then_some("was drained with no room")
            }
        };
        let is_filtered =
            self.weather.last(sent, |outage| outage == Outage::Filtered(Service::Nomad)) + MAX_READ_AGE >= sent;
        let is_changed =
            reading.is_some_and(|reading| self.nomad.room_shrank >= reading.at && !self.may_stop_allocations);
        let excuses = [
            (
                Excuse::RoomUnknown,
                is_filtered || self.checker.workload_given_up.is_some_and(|at| at + MAX_READ_AGE >= sent),
            ),
            (Excuse::RecentChange, is_changed),
            (Excuse::OutOfTime, self.may_be_out_of_time(index)),
            self.is_late(sent),
        ];
        self.check(11, index, broken, &excuses);
    }

    /// Muster only ever adds one copy to the owner's count, and takes it away only if the service can spare it.
    pub(crate) fn check_scale(&mut self, job: usize, count: usize, reading: Option<&Reading>, sent: Timestamp) {
        let (own, healthy) = (&self.nomad.jobs[job], self.healthy_copies(job));
        let Some(((node, _), last)) =
            self.copies_of(job).filter(|(_, one)| one.desired == Desired::Run).max_by_key(|(_, one)| one.index)
        else {
            return;
        };
        let index = self.nomad.nodes[node].instance;
        let is_foreign = !own.options.surge || !(own.own_count..=own.own_count + 1).contains(&count);
        let counted = self.copies_of(job).filter(|(_, one)| one.desired == Desired::Run).count();
        let loses_copy = counted > count && last.is_healthy(self.now) && healthy <= count;
        let is_recent = |reading: &Reading| {
            own.disturbed.max(self.nomad.room_shrank) >= reading.at
                || self.copies_of(job).any(|(_, one)| one.created >= reading.at)
        };
        let excuses = [(Excuse::RecentChange, reading.is_some_and(is_recent)), self.is_late(sent)];
        self.check(5, index, is_foreign.then(|| format!("had job-{job} scaled away from its owner's count")), &[]);
        self.check(
            11,
            index,
            loses_copy.then(|| format!("lost a copy of job-{job} that it needed, to a restored count")),
            &excuses,
        );
    }

    /// A job whose count is not its owner's, or whose surge is still on record.
    pub(super) fn unrestored_count(&self) -> Option<String> {
        let raised = self.nomad.jobs.iter().position(|job| job.count != job.own_count);
        let on_record =
            self.table.records.surges.keys().next().map(|job| format!("the surge of {job} is still on record"));
        raised.map(|job| format!("job-{job} still has Muster's count")).or(on_record)
    }
}
