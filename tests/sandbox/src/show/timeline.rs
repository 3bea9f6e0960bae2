//! Prints what happens to each instance as it happens, from both sides: AWS's and Muster's.

use std::{collections::BTreeSet, convert::Infallible, fmt::Display, sync::Mutex, time::Duration};

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use jiff::Timestamp;
use muster_planner::Member;

use super::GROUP;
use crate::{Aws, EventKind, HookRun, lock};

const REFRESH: Duration = Duration::from_millis(100);

pub struct Timeline {
    start: Timestamp,
    printed: Mutex<BTreeSet<Entry>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    at: Timestamp,
    /// An instance or the group.
    subject: String,
    source: &'static str,
    text: String,
}

impl Timeline {
    pub fn new() -> Self {
        Self { start: Timestamp::now(), printed: Mutex::default() }
    }

    /// Prints new entries for as long as `work` runs.
    pub async fn during<T>(&self, aws: &Aws, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = tokio::select! {
            result = work => result,
            Err(error) = self.follow(aws) => Err(error),
        };
        self.catch_up(aws)?;
        result
    }

    /// Prints a heading, below all that has happened so far.
    pub fn announce(&self, aws: &Aws, heading: impl Display) -> Result<()> {
        self.catch_up(aws)?;
        println!("\n{heading}");
        Ok(())
    }

    async fn follow(&self, aws: &Aws) -> Result<Infallible> {
        loop {
            self.catch_up(aws)?;
            tokio::time::sleep(REFRESH).await;
        }
    }

    fn catch_up(&self, aws: &Aws) -> Result<()> {
        let mut printed = lock(&self.printed);
        for entry in entries(aws)? {
            if !printed.contains(&entry) {
                let seconds = entry.at.duration_since(self.start).as_secs_f64();
                println!("{seconds:>7.1}s  {:<19}  {:<6}  {}", entry.subject, entry.source, entry.text);
                printed.insert(entry);
            }
        }
        Ok(())
    }
}

fn entries(aws: &Aws) -> Result<BTreeSet<Entry>> {
    let mut entries = BTreeSet::new();
    let mut add = |at, subject: &dyn Display, source, text| {
        entries.insert(Entry { at, subject: subject.to_string(), source, text })
    };
    for (at, desired) in aws.resizes(GROUP) {
        add(at, &GROUP, "Muster", format!("raises the desired capacity to {desired}"));
    }
    for call in aws.calls_to("TerminateInstanceInAutoScalingGroup").into_iter().filter(|call| call.error.is_none()) {
        let lowers = call.parameters["ShouldDecrementDesiredCapacity"] == "true";
        if let Some(instance) = call.parameters["InstanceId"].as_str().filter(|_| lowers) {
            add(call.at, &instance, "Muster", "has it terminated, and the desired capacity lowered".into());
        }
    }
    for event in aws.events().emitted() {
        match event.kind {
            EventKind::State("pending") => add(event.at, &event.instance, "AWS", "launched".into()),
            EventKind::State("terminated") => add(event.at, &event.instance, "AWS", "terminated".into()),
            EventKind::State(_)
            | EventKind::Hook(_)
            | EventKind::Interruption
            | EventKind::Rebalance
            | EventKind::Retirement => continue,
        };
    }
    for instance in aws.all_instances() {
        for HookRun { name, began, end, .. } in instance.hooks() {
            add(began, instance.id(), "AWS", format!("hook {name} waits"));
            let Some(end) = end else { continue };
            let how = if end.answer().is_some() { "answered" } else { "ended unanswered, as" };
            add(end.at, instance.id(), "AWS", format!("hook {name} {how} {}", end.verdict));
        }
    }
    for Member { instance, history, .. } in aws.table().members()? {
        for transition in history {
            add(transition.at, &instance, "Muster", format!("{}: {}", transition.phase, transition.cause));
        }
    }
    Ok(entries)
}

/// The membership table.
pub fn membership(members: &[Member]) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(["INSTANCE", "GROUP", "ROLE", "NODE", "PHASE", "REASON"]);
    for member in members {
        let cause = member.history.last().map(|transition| transition.cause.to_string());
        table.add_row([
            member.instance.to_string(),
            member.group.to_string(),
            member.roles.iter().map(ToString::to_string).collect::<Vec<_>>().join("+"),
            member.nodes.iter().map(|node| format!("{node:.8}")).collect::<Vec<_>>().join(" "),
            member.phase.to_string(),
            member.reason.as_ref().map(ToString::to_string).or(cause).unwrap_or_default(),
        ]);
    }
    table.trim_fmt()
}
