//! Nomad's calls for single allocations and jobs: what Muster reads of them, and how it changes them.

use std::sync::Arc;

use jiff::Timestamp;
use muster_planner::{
    AllocationId, JobId, NodeStatus, Rescale,
    workload::{
        self, Constraint, Deployment, Desired, Distinct, NodeSpec, Requirements, Resources, Status, TaskGroup, Usage,
        Workload, WorkloadParts, WorkloadScope,
    },
};

use super::{
    Allocation, JobKind, Node, World,
    jobs::{Job, Mover},
    scheduler::Place,
    trace,
};

/// Every job has one group.
const GROUP: &str = "main";

fn job_id(job: usize) -> JobId {
    JobId { namespace: "default".into(), name: format!("job-{job}").into() }
}

impl World {
    pub(crate) fn workload(&self, scope: &WorkloadScope) -> Workload {
        let ids = Vec::from_iter((0..self.nomad.jobs.len()).map(job_id));
        let is_up = |node: &&Node| !node.purged && node.listed.status != NodeStatus::Silent;
        let listed = self.nomad.nodes.iter().flat_map(|node| node.allocations.iter().map(move |one| (node, one)));
        let allocations =
            listed.filter(|(_, one)| !one.collected).map(|(node, one)| self.describe_allocation(node, one, &ids));
        let allocations = Vec::from_iter(allocations);
        let is_in_scope = |id: &JobId| {
            scope.everything
                || scope.jobs.contains(id)
                || allocations.iter().any(|one| one.job == *id && scope.nodes.contains(&one.node))
        };
        let jobs = ids.iter().enumerate().filter(|(job, id)| !self.nomad.jobs[*job].is_collected() && is_in_scope(id));
        Workload::from(WorkloadParts {
            scope: scope.clone(),
            nodes: self.nomad.nodes.iter().filter(is_up).map(|node| Arc::new(self.describe_node(node))).collect(),
            jobs: jobs.map(|(job, id)| self.describe_job(job, id, scope)).collect(),
            allocations,
            ..WorkloadParts::default()
        })
    }

    fn describe_node(&self, node: &Node) -> NodeSpec {
        NodeSpec {
            id: node.listed.id.clone(),
            takes_work: node.is_eligible(),
            properties: [
                ("node.unique.id".into(), node.listed.id.to_string()),
                ("node.class".into(), self.group_of(node.instance).capacity.class.into()),
            ]
            .into(),
            resources: Resources {
                memory: self.room_of(self.instances[node.instance].machine_type) as u64,
                ..Resources::default()
            },
            ..NodeSpec::default()
        }
    }

    fn describe_job(&self, index: usize, id: &JobId, scope: &WorkloadScope) -> workload::Job {
        let job = &self.nomad.jobs[index];
        let of_class =
            |class: &str| Constraint { left: "${node.class}".into(), operator: "=".into(), right: class.into() };
        let distinct_hosts = || Distinct { property: "${node.unique.id}".into(), limit: 1, is_job_wide: false };
        let group = TaskGroup {
            count: job.count,
            max_parallel: job.options.max_parallel,
            may_rerun: job.options.may_rerun,
            has_checks: true,
            surge: (job.options.surge && job.is_service()).then_some(Ok(())),
            surge_mark: job.surge_mark.clone(),
            do_not_disrupt: job.options.do_not_disrupt,
            queued: if scope.everything && self.nomad.blocked.iter().any(|(job, _)| *job == index) {
                self.queued(index)
            } else {
                0
            },
            requirements: Requirements {
                datacenters: vec!["*".into()],
                constraints: job.options.class.map(of_class).into_iter().collect(),
                distinct: job.options.distinct_hosts.then(distinct_hosts).into_iter().collect(),
                resources: size(job),
                ..Requirements::default()
            }
            .into(),
        };
        workload::Job {
            id: id.clone(),
            kind: match job.spec.kind {
                JobKind::Service(_) => workload::JobKind::Service,
                JobKind::Batch(_) => workload::JobKind::Batch,
                JobKind::System => workload::JobKind::System,
            },
            is_stopped: false,
            version: job.version,
            modify_index: job.version,
            groups: [(GROUP.into(), group)].into(),
            may_stop: self.may_stop_allocations,
            may_scale: self.may_stop_allocations,
            deployment: job.deployment,
        }
    }

    fn describe_allocation(&self, node: &Node, one: &Allocation, ids: &[JobId]) -> workload::Allocation {
        let job = &self.nomad.jobs[one.job];
        workload::Allocation {
            id: one.name.as_str().into(),
            job: ids[one.job].clone(),
            group: GROUP.into(),
            index: one.index,
            node: node.listed.id.clone(),
            version: job.version,
            created: one.created,
            changed: one.changed,
            desired: one.desired,
            status: match one {
                Allocation { has_failed: true, .. } => Status::Failed,
                Allocation { is_lost: true, .. } => Status::Lost,
                Allocation { reported: true, .. } => Status::Complete,
                _ => Status::Running,
            },
            is_healthy: one.verdict(self.now),
            is_canary: false,
            is_retry: one.is_retry,
            usage: Usage { resources: size(job), ..Usage::default() },
        }
    }

    pub(crate) fn find_allocation(&self, id: &AllocationId) -> Option<Place> {
        let find = |node: &Node| node.allocations.iter().position(|one| one.name == id.as_str() && !one.collected);
        self.nomad.nodes.iter().enumerate().find_map(|(at, node)| Some((at, find(node)?)))
    }

    /// Marks a copy to move. The scheduler acts on that at once, or within a second.
    pub(crate) fn stop_allocation(&mut self, place: Place, read: Timestamp) {
        if self.allocation(place).desired == Desired::Run && self.allocation(place).holds_room() {
            let is_surging = self.nomad.jobs[self.allocation(place).job].surge_mark.is_some();
            self.change_allocation(place, |one| {
                (one.desired, one.mover) = (Desired::Move, Some(Mover::Muster(read)));
                one.was_stopped_for_surge = is_surging && one.flaw.is_some();
            });
        }
        if self.rng.chance(0.7) {
            self.advance_nomad();
        }
    }

    pub(crate) fn rerun_allocation(&mut self, place: Place) {
        if self.allocation(place).desired == Desired::Dropped {
            self.change_allocation(place, |one| one.desired = Desired::Moved);
        }
    }

    /// The job that would be scaled, unless it has changed or has a deployment.
    pub(crate) fn scalable(&self, rescale: &Rescale) -> Option<usize> {
        let job = (0..self.nomad.jobs.len()).find(|job| job_id(*job) == rescale.job)?;
        let Job { version, deployment, .. } = self.nomad.jobs[job];
        (version == rescale.job_index && deployment != Deployment::Active).then_some(job)
    }

    pub(crate) fn scale(&mut self, job: usize, count: usize, mark: Option<String>) {
        self.nomad.jobs[job].surge_mark = mark;
        self.change_job(job, count);
        self.advance_nomad();
    }

    /// Has a job's owner scale it. Nomad refuses that during a deployment.
    pub fn scale_job(&mut self, job: usize, count: usize) {
        if self.nomad.jobs[job].deployment != Deployment::Active {
            trace!(self, "the owner of job-{job} scales it to {count}");
            (self.nomad.jobs[job].own_count, self.nomad.jobs[job].disturbed) = (count, self.now);
            self.scale(job, count, None);
        }
    }

    /// Has a job's owner register it again: with the count of its file, or with the count that it has now.
    pub fn deploy_job(&mut self, job: usize, preserves_count: bool) {
        trace!(self, "the owner of job-{job} deploys it, and preserves its count: {preserves_count}");
        let own = &mut self.nomad.jobs[job];
        own.disturbed = self.now;
        let count = if preserves_count { own.count } else { own.own_count };
        self.change_job(job, count);
    }
}

fn size(job: &Job) -> Resources {
    Resources {
        memory: if job.spec.kind == JobKind::System { 0 } else { job.options.size as u64 },
        ..Resources::default()
    }
}
