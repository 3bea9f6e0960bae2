//! Stage: cordons every node that is leaving or is about to, so that no drain moves work onto one.

mod leaving;

use crate::{actions::cordon, checks::barrier::Barrier, pass::Pass, plan::disruption::shield};

pub fn run(pass: &mut Pass<'_>) -> Barrier {
    let mut uncordoned = Vec::new();
    for instance in pass.select(leaving::wants) {
        if !leaving::cordon(pass, &instance) {
            uncordoned.push(instance);
        }
    }
    let undecided = shield::decide(pass);
    for instance in pass.select(|_, member| member.shielded.is_some()) {
        pass.update(&instance, |pass, member| {
            if cordon::apply(pass, member).is_err() && !cordon::keeps_failing(member) {
                uncordoned.push(member.instance.clone());
            }
        });
    }
    Barrier { uncordoned: uncordoned.into_iter().collect(), undecided }
}
