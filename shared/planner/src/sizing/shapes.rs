//! Learning the shapes of a group's nodes.
//!
//! The newest node of a type stands for the next. So if new nodes turn out not to suit some work, no more are launched
//! for it.

use std::{cmp::Reverse, collections::BTreeSet};

use super::seat::Seat;
use crate::{
    Fingerprint, Group, Read, Template,
    pass::Pass,
    stable_hash,
    timing::{ANY_AGE, IMAGES_POLL, SPARED_FOR},
    workload::{JobKind, NodeAddress, NodeSpec, Shape, Usage, Workload},
};

/// Each takes about 5 KB of an item.
const MAX_SHAPES: usize = 16;
/// System jobs are looked for on so many of the newest nodes, since the very newest may not have them yet.
const OVERHEAD_SAMPLE: usize = 5;

/// The shapes of the nodes that the group may launch, newest first.
pub fn learn(pass: &Pass<'_>, group: &Group, seats: &[Seat<'_>], workload: &Workload) -> Vec<Shape> {
    let mut live = Vec::from_iter(seats.iter().filter_map(|seat| Some((seat, &*seat.node?.0))));
    live.sort_by_key(|(seat, _)| Reverse(seat.arrived));
    let stored = pass.cluster.groups.shapes(&group.name);
    let types = BTreeSet::from_iter(live.iter().map(|(seat, _)| &seat.location.instance_type));

    let mut shapes = Vec::from_iter(stored.iter().filter(|shape| !types.contains(&shape.instance_type)).cloned());
    for instance_type in types {
        let own =
            Vec::from_iter(live.iter().copied().filter(|(seat, _)| seat.location.instance_type == *instance_type));
        let known = stored.iter().find(|shape| shape.instance_type == *instance_type);
        shapes.extend(newest(pass, group, &own, known, workload));
    }
    shapes.sort_by(|a, b| (b.launched, &a.instance_type).cmp(&(a.launched, &b.instance_type)));

    let (layout, latest) = (&group.layout, shapes.first().and_then(|shape| shape.template.clone()));
    let is_current = |shape: &Shape| shape.template.as_ref().is_some_and(|one| layout.launch_templates.contains(one));
    shapes.retain(|shape| shape.template == latest || is_current(shape));
    shapes.retain(|shape| layout.types.is_empty() || layout.types.contains_key(&shape.instance_type));
    shapes.truncate(MAX_SHAPES);
    for shape in &mut shapes {
        shape.weight = layout.types.get(&shape.instance_type).copied().unwrap_or(shape.weight).max(1);
    }
    shapes
}

/// The shape of one type, from its nodes, newest first, and from what was `known`.
fn newest(
    pass: &Pass<'_>,
    group: &Group,
    nodes: &[(&Seat<'_>, &NodeSpec)],
    known: Option<&Shape>,
    workload: &Workload,
) -> Option<Shape> {
    let (seat, node) = *nodes.first()?;
    let template = group.templates.get(seat.instance).cloned();
    // A newer node has come and gone. If it came from the same template, it may have been broken, and is forgotten in time.
    let outranks = |known: &&Shape| {
        known.launched > seat.arrived && (known.template != template || pass.now < known.launched + SPARED_FOR)
    };
    // Until EC2 has given a launch time, a node's registration stands in for it. So a node could outrank itself.
    let is_gone = |known: &&Shape| nodes.iter().all(|(_, node)| node.id != known.node.id);
    if let Some(known) = known.filter(outranks).filter(is_gone) {
        return Some(known.clone());
    }
    let warm = nodes.iter().find(|(seat, _)| !seat.is_warming_up).map(|(_, node)| *node);
    let model = warm.or(known.map(|known| &known.node)).filter(|_| seat.is_warming_up);
    let mut node = model.map_or_else(|| node.clone(), |model| node.matured(model));
    let sample = Vec::from_iter(nodes.iter().take(OVERHEAD_SAMPLE).map(|(_, node)| (*node, overhead(workload, node))));
    sample.iter().for_each(|(other, taken)| withhold(&mut node, other, taken));
    let overheads = sample.iter().map(|(_, taken)| taken.resources);
    let overheads = overheads.chain(known.map(|known| known.overhead).filter(|_| warm.is_none()));
    Some(Shape {
        instance_type: seat.location.instance_type.clone(),
        weight: seat.weight,
        zone: seat.location.zone.clone(),
        template,
        launched: seat.arrived,
        node: NodeSpec { takes_work: true, ..node },
        overhead: overheads.max_by_key(|taken| (taken.memory, taken.cpu)).unwrap_or_default(),
    })
}

fn overhead(workload: &Workload, node: &NodeSpec) -> Usage {
    let mut taken = Usage::default();
    let system = workload.on(&node.id).filter(|(copies, one)| copies.job.kind == JobKind::System && one.is_unmoved());
    system.for_each(|(_, one)| taken.add(&one.usage));
    taken
}

/// Takes out of a shape's node the devices and static ports that system jobs have `taken` on it, or on an `other` of its
/// type. They will on each new node too, so work that needs the same would get one node after another.
fn withhold(node: &mut NodeSpec, other: &NodeSpec, taken: &Usage) {
    node.devices.iter_mut().for_each(|model| model.ids.retain(|id| !taken.devices.contains(id)));
    for (ip, port) in &taken.ports {
        let Some(theirs) = other.addresses.iter().find(|one| one.ip == *ip && !one.dynamic.contains(port)) else {
            continue;
        };
        let is_alike = |own: &&mut NodeAddress| own.network == theirs.network && own.ip.is_ipv4() == ip.is_ipv4();
        let own = node.addresses.iter_mut().find(is_alike);
        if let Some(own) = own.filter(|own| !own.reserved.iter().any(|range| range.contains(port))) {
            own.reserved.push(*port..=*port);
        }
    }
}

/// Identifies what the group launches now, if no shape comes from that and it is still worth a node to learn one.
pub fn unlearnt(pass: &Pass<'_>, group: &Group, shapes: &[Shape]) -> Option<Fingerprint> {
    if shapes.is_empty() {
        return Some(Fingerprint::default());
    }
    let current = current_templates(pass, group)?;
    let is_learnt = shapes.iter().any(|shape| shape.template.as_ref().is_some_and(|one| current.contains(&one)));
    let names = Vec::from_iter(current.iter().map(|template| template.as_str())).join(" ");
    let fingerprint = Fingerprint::from(format!("{:016x}", stable_hash(&names)));
    let probed = pass.cluster.groups.record(&group.name).and_then(|record| record.probed.as_ref());
    (!is_learnt && probed != Some(&fingerprint)).then_some(fingerprint)
}

/// Only EC2 can say which version `$Latest` or `$Default` is.
fn current_templates<'p>(pass: &Pass<'p>, group: &'p Group) -> Option<Vec<&'p Template>> {
    let named = &group.layout.launch_templates;
    if named.iter().any(|template| template.as_str().contains('$')) {
        let (read, seen) = (Read::Images(group.name.clone()), pass.observed.images.get(&group.name));
        return Some(pass.poll(read, seen, ANY_AGE, IMAGES_POLL).ok()?.current.keys().collect());
    }
    Some(Vec::from_iter(named.iter().chain(&group.template))).filter(|templates| !templates.is_empty())
}
