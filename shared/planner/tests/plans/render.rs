//! A plan as a few lines of text.

use std::collections::BTreeSet;

use jiff::Timestamp;
use muster_planner::{Change, Member, Plan, Records};
use serde_json::json;

/// The fields that [`member_lines`] shows in words.
const SHOWN: [&str; 8] = ["phase", "since", "history", "reason", "deadline", "failure", "left", "rehearsals"];

/// The writes, the effects, and the reads that are due at once. Polls and timers are left out.
pub fn render(records: &Records, plan: &Plan, now: Timestamp) -> String {
    let mut lines = Vec::new();
    for change in &plan.changes {
        match change {
            Change::Member(member) => lines.extend(member_lines(records.members.get(&member.instance), member)),
            Change::Breaker(breaker) => lines.push(format!("store breaker {}", json!(breaker))),
            Change::Surge(surge) => lines.push(format!("store the surge of {}, from {}", surge.job, surge.count)),
            Change::EndSurge(surge) => lines.push(format!("delete the surge of {}", surge.job)),
            Change::Consume(notice) => lines.push(format!("delete notice {}", notice.key())),
        }
    }
    lines.extend(plan.effects.iter().map(|effect| format!("do: {effect}")));
    lines.extend(plan.reads.iter().filter(|(_, due)| **due <= now).map(|(read, _)| format!("read: {read:?}")));
    lines.push(if plan.holding { "keep the lease" } else { "release the lease" }.to_owned());
    lines.join("\n").replace("i-0000000", "i-").replace("2027-01-15T", "")
}

fn member_lines(before: Option<&Member>, member: &Member) -> Vec<String> {
    let mut lines = vec![format!("store {}", member.instance)];
    lines.extend(member.transitions_after(before).map(|step| format!("  -> {}: {}", step.phase, step.cause)));
    lines.extend(member.reason.iter().map(|reason| format!("  waits: {reason}")));
    lines.extend(member.deadline.iter().map(|deadline| format!("  deadline: {deadline}")));
    lines.extend(member.failure.iter().map(|failure| format!("  failure: {failure}")));
    lines.extend(member.left.iter().map(|left| format!("  left: {left}")));
    lines.extend(member.rehearsals.iter().map(|action| format!("  {action}")));
    if let Some(before) = before {
        let (old, new) = (json!(before), json!(member));
        let mut fields: Vec<_> = [&old, &new].into_iter().filter_map(|one| one.as_object()).flatten().collect();
        fields.retain(|(field, _)| old[field] != new[field] && !SHOWN.contains(&field.as_str()));
        let changed: BTreeSet<_> = fields.into_iter().map(|(field, _)| field.as_str()).collect();
        lines.extend((!changed.is_empty()).then(|| format!("  also changed: {}", Vec::from_iter(changed).join(", "))));
    }
    lines
}
