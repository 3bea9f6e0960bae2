//! One read of the cluster's nodes, allocations and jobs, indexed once so that each plan can use it cheaply.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    allocation::Allocation,
    copies::Copies,
    job::{Job, JobKind},
    node::{NodeSpec, Usage},
    requirements::CsiVolume,
};
use crate::{Fault, JobId, NodeId};

/// Which jobs a read is to describe. Of all other jobs it gives only the room that they take.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadScope {
    /// The jobs that have allocations on these nodes.
    pub nodes: BTreeSet<NodeId>,
    /// And these jobs, which have a surge.
    pub jobs: BTreeSet<JobId>,
    /// And every other job that runs or waits for room. One that only runs may be some minutes old, unless its
    /// allocations show a change.
    pub everything: bool,
}

/// What an adapter has read.
#[derive(Debug, Clone, Default)]
pub struct WorkloadParts {
    /// What was asked for.
    pub scope: WorkloadScope,
    /// Every node that is not down.
    pub nodes: Vec<Arc<NodeSpec>>,
    /// Every allocation, except those that have finished by themselves.
    pub allocations: Vec<Allocation>,
    /// The jobs in scope that exist.
    pub jobs: Vec<Job>,
    /// The CSI volumes of the copies on the nodes in scope, by namespace and id. One that cannot be read is missing.
    pub volumes: BTreeMap<(Arc<str>, String), CsiVolume>,
    /// Why a scope of everything has only its own nodes' jobs and its surges'. Drains need no more than those.
    pub omission: Option<Fault>,
}

/// The cluster's work and its room at one moment.
#[derive(Debug, Clone)]
pub struct Workload {
    scope: WorkloadScope,
    /// The jobs in scope, sorted by id, each with its allocations sorted by group.
    jobs: Vec<(Job, Vec<Allocation>)>,
    job_indexes: HashMap<JobId, usize>,
    /// Where in `jobs` the allocations of each node in scope are.
    by_node: HashMap<NodeId, Vec<(usize, usize)>>,
    size: usize,
    pub(crate) nodes: Vec<(Arc<NodeSpec>, Usage)>,
    pub(crate) node_indexes: HashMap<NodeId, usize>,
    /// The nodes that take work, grouped so that no job in scope can tell the nodes of a class apart by its pool,
    /// datacenters, drivers, network mode or ordinary constraints.
    pub(crate) classes: Vec<Vec<usize>>,
    /// The properties in which the nodes of a class agree.
    compared: BTreeSet<String>,
    pub(crate) volumes: BTreeMap<(Arc<str>, String), CsiVolume>,
    pub(crate) omission: Option<Fault>,
}

impl From<WorkloadParts> for Workload {
    fn from(WorkloadParts { scope, nodes, allocations, mut jobs, volumes, omission }: WorkloadParts) -> Self {
        let node_indexes: HashMap<_, _> = nodes.iter().enumerate().map(|(at, node)| (node.id.clone(), at)).collect();
        let compared = compared_properties(&jobs);
        let (classes, size) = (classes(&nodes, &compared), allocations.len());
        let mut nodes: Vec<_> = nodes.into_iter().map(|node| (node, Usage::default())).collect();
        jobs.sort_by(|a, b| a.id.cmp(&b.id));
        let job_indexes: HashMap<_, _> = jobs.iter().enumerate().map(|(at, job)| (job.id.clone(), at)).collect();
        let mut jobs: Vec<(Job, Vec<Allocation>)> = jobs.into_iter().map(|job| (job, Vec::new())).collect();
        for allocation in allocations {
            if let Some(&node) = node_indexes.get(&allocation.node).filter(|_| allocation.holds_room()) {
                nodes[node].1.add(&allocation.usage);
            }
            if let Some(&job) = job_indexes.get(&allocation.job) {
                jobs[job].1.push(allocation);
            }
        }

        let described = scope.nodes.iter().chain(node_indexes.keys().filter(|_| scope.everything));
        let mut by_node: HashMap<_, _> = described.map(|node| (node.clone(), Vec::new())).collect();
        for (job, (_, all)) in jobs.iter_mut().enumerate() {
            all.sort_by(|a, b| (&a.group, a.index, &a.id).cmp(&(&b.group, b.index, &b.id)));
            for (at, allocation) in all.iter().enumerate() {
                by_node.get_mut(&allocation.node).into_iter().for_each(|there| there.push((job, at)));
            }
        }
        Self { scope, jobs, job_indexes, by_node, size, nodes, node_indexes, classes, compared, volumes, omission }
    }
}

fn compared_properties(jobs: &[Job]) -> BTreeSet<String> {
    let constraints = jobs.iter().flat_map(|job| job.groups.values()).flat_map(|group| &group.requirements.constraints);
    let compared = constraints.filter(|one| !one.is_about_one_node()).flat_map(|one| one.properties());
    compared.chain(["node.pool", "node.datacenter"]).map(str::to_owned).collect()
}

/// What the nodes of one class have in common.
pub(crate) type ClassKey<'n> = (Vec<Option<&'n String>>, &'n BTreeSet<String>, &'n BTreeSet<String>);

fn class_key<'n>(node: &'n NodeSpec, compared: &BTreeSet<String>) -> ClassKey<'n> {
    (compared.iter().map(|name| node.properties.get(name)).collect(), &node.drivers, &node.network_modes)
}

fn classes(nodes: &[Arc<NodeSpec>], compared: &BTreeSet<String>) -> Vec<Vec<usize>> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for (at, node) in nodes.iter().enumerate().filter(|(_, node)| node.takes_work) {
        classes.entry(class_key(node, compared)).or_default().push(at);
    }
    classes.into_values().collect()
}

impl Workload {
    /// The same workload, as a token with every right would see it.
    pub fn with_all_rights(mut self) -> Self {
        self.jobs.iter_mut().for_each(|(job, _)| (job.may_stop, job.may_scale) = (true, true));
        self
    }

    /// What was asked for.
    pub fn scope(&self) -> &WorkloadScope {
        &self.scope
    }

    /// How many allocations had to be read.
    pub fn size(&self) -> usize {
        self.size
    }

    /// When an allocation of a job in scope last changed.
    pub fn last_change(&self) -> Option<Timestamp> {
        self.jobs.iter().flat_map(|(_, all)| all).map(|allocation| allocation.changed).max()
    }

    /// A task group of a job in scope, if both exist.
    pub fn copies(&self, job: &JobId, group: &str) -> Option<Copies<'_>> {
        self.copies_at(*self.job_indexes.get(job)?, group)
    }

    fn copies_at(&self, job: usize, group: &str) -> Option<Copies<'_>> {
        let (job, all) = &self.jobs[job];
        let (name, spec) = job.groups.get_key_value(group)?;
        let start = all.partition_point(|one| *one.group < *group);
        let end = all.partition_point(|one| *one.group <= *group);
        Some(Copies { job, name, spec, all: &all[start..end] })
    }

    /// The task groups of services and batch jobs that have copies waiting for room. More nodes help no other kind.
    pub fn queued(&self) -> impl Iterator<Item = Copies<'_>> {
        let is_placed_anywhere = |job: &&Job| matches!(job.kind, JobKind::Service | JobKind::Batch) && !job.is_stopped;
        self.jobs.iter().map(|(job, _)| job).filter(is_placed_anywhere).flat_map(|job| {
            job.groups.iter().filter(|(_, group)| group.queued > 0).filter_map(|(name, _)| self.copies(&job.id, name))
        })
    }

    /// The task groups of the services in scope.
    pub(crate) fn services(&self) -> impl Iterator<Item = Copies<'_>> {
        let jobs = self.jobs.iter().map(|(job, _)| job).filter(|job| job.kind == JobKind::Service && !job.is_stopped);
        jobs.flat_map(|job| job.groups.keys().filter_map(|name| self.copies(&job.id, name)))
    }

    /// A node that is not down, and what is in use on it.
    pub fn node(&self, id: &NodeId) -> Option<&(Arc<NodeSpec>, Usage)> {
        self.nodes.get(*self.node_indexes.get(id)?)
    }

    pub(crate) fn class_key<'n>(&self, node: &'n NodeSpec) -> ClassKey<'n> {
        class_key(node, &self.compared)
    }

    /// The allocations of all the groups of a job in scope.
    pub(crate) fn allocations_of(&self, job: &JobId) -> &[Allocation] {
        self.job_indexes.get(job).map_or(&[], |at| &self.jobs[*at].1)
    }

    /// The allocations on a node in scope, each with its group. Those of a stopped job, or of a group that was removed
    /// or scaled to zero, are left out, since they stop in any case.
    pub fn on<'a>(&'a self, node: &NodeId) -> impl Iterator<Item = (Copies<'a>, &'a Allocation)> + use<'a> {
        self.all_on(node).filter(|(copies, _)| copies.is_wanted())
    }

    /// Like [`Self::on`], with the allocations of the groups that their owners have stopped.
    pub(crate) fn all_on<'a>(&'a self, node: &NodeId) -> impl Iterator<Item = (Copies<'a>, &'a Allocation)> + use<'a> {
        self.by_node.get(node).into_iter().flatten().filter_map(|&(job, at)| {
            let allocation = &self.jobs[job].1[at];
            Some((self.copies_at(job, &allocation.group)?, allocation))
        })
    }
}
