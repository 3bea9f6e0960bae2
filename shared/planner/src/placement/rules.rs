//! All the checks of one copy against one node, with what they have to remember from one copy to the next.

use std::collections::HashMap;

use super::{
    constraint::{Doubt, Matcher, resolve},
    node::{Check, Demand, Obstacle},
};
use crate::{
    JobId, Need,
    workload::{Allocation, Distinct, NodeSpec, Usage, Workload},
};

/// Names the copies that one `distinct` constraint counts: those of a job or of one group, by a property.
type TallyKey<'a> = (&'a JobId, Option<&'a str>, &'a str);

pub struct Rules<'a> {
    workload: &'a Workload,
    matcher: Matcher,
    /// How many copies have each value of a property.
    tallies: HashMap<TallyKey<'a>, HashMap<String, usize>>,
}

impl<'a> Rules<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self { workload, matcher: Matcher::default(), tallies: HashMap::new() }
    }

    /// Checks what the node has in common with its class.
    pub fn check_class(&mut self, demand: Demand<'a>, node: &NodeSpec) -> Result<Option<Doubt>, Obstacle> {
        let mut check = Check { matcher: &mut self.matcher, demand, node, doubt: demand.doubt() };
        check.class().map(|()| check.doubt)
    }

    /// Checks a node of a suitable class, and returns what the copy would hold there.
    pub fn check_node(
        &mut self,
        demand: Demand<'a>,
        node: &NodeSpec,
        used: &Usage,
    ) -> Result<(Usage, Option<Doubt>), Obstacle> {
        let mut check = Check { matcher: &mut self.matcher, demand, node, doubt: None };
        check.own_traits(self.workload)?;
        let usage = check.assign(used)?;
        let doubt = check.doubt;
        for (number, distinct) in demand.requirements().distinct.iter().enumerate() {
            let obstacle = Obstacle(Need::Distinct, number);
            let value = resolve(node, &distinct.property).ok_or(obstacle)?;
            let is_vacated = self.vacated(demand, distinct) == Some(value);
            let sharing = self.tally(demand, distinct).get(value).copied().unwrap_or_default();
            // Scaling updates the job's copies in place, and Nomad counts each as running and as about to be placed.
            let is_scaled = demand.is_extra() && (1..distinct.limit).contains(&sharing);
            let again =
                if is_scaled { values(self.workload, demand, distinct).filter(|own| *own == value).count() } else { 0 };
            if sharing.saturating_sub(is_vacated.into()) + again >= distinct.limit {
                return Err(obstacle);
            }
        }
        Ok((usage, doubt))
    }

    /// Counts the copy as placed on the node or, with a `change` of -1, takes that back.
    pub fn count(&mut self, demand: Demand<'a>, node: &NodeSpec, change: isize) {
        for distinct in &demand.requirements().distinct {
            let changes = [(resolve(node, &distinct.property), change), (self.vacated(demand, distinct), -change)];
            for (value, change) in changes.into_iter().filter_map(|(value, change)| Some((value?, change))) {
                let count = self.tally(demand, distinct).entry(value.to_owned()).or_default();
                *count = count.saturating_add_signed(change);
            }
        }
    }

    /// The value of the property that the copy to be replaced gives up.
    fn vacated(&self, demand: Demand<'a>, distinct: &'a Distinct) -> Option<&'a str> {
        value_for(self.workload, demand.replaces?, distinct)
    }

    fn tally(&mut self, demand: Demand<'a>, distinct: &'a Distinct) -> &mut HashMap<String, usize> {
        let (copies, workload) = (demand.copies, self.workload);
        let key = (&copies.job.id, (!distinct.is_job_wide).then_some(copies.name), distinct.property.as_str());
        self.tallies.entry(key).or_insert_with(|| {
            let mut tally = HashMap::new();
            for value in values(workload, demand, distinct) {
                *tally.entry(value.to_owned()).or_default() += 1;
            }
            tally
        })
    }
}

/// The values of the property that the copies under a `distinct` constraint take up now.
fn values<'a>(workload: &'a Workload, demand: Demand<'a>, distinct: &'a Distinct) -> impl Iterator<Item = &'a str> {
    let counted = if distinct.is_job_wide { workload.allocations_of(&demand.copies.job.id) } else { demand.copies.all };
    counted.iter().filter_map(move |one| value_for(workload, one, distinct))
}

/// The value of the property that an allocation takes up, if it has not ended.
fn value_for<'a>(workload: &'a Workload, allocation: &Allocation, distinct: &'a Distinct) -> Option<&'a str> {
    let (node, _) = workload.node(&allocation.node).filter(|_| allocation.holds_room())?;
    resolve(node, &distinct.property)
}
