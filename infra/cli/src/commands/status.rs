//! `muster status`.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdout},
    time::Duration,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use muster_aws::{ItemKind, UnreadableItem};
use muster_planner::{Fault, Finding, Group, GroupName, GroupRecord, Level, Member, Phase, Records, Removal, Surge};
use muster_reconciler::ports::{Scaling, Store};
use serde_json::{Value, json};

use crate::{
    activity,
    console::{BAD, BOLD, Console, NOTABLE, PLAIN},
    departure,
    session::Session,
    unreadable::{self, can_read},
    words::{raised, reason, span},
};

const WATCH_EVERY: Duration = Duration::from_secs(2);
/// The schedule fires each minute.
const SILENT_AFTER: SignedDuration = SignedDuration::from_mins(3);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Keep it up to date
    #[arg(long, short)]
    watch: bool,
    /// Also show instances that are gone, and why each left and what became of its work
    #[arg(long, short)]
    all: bool,
}

pub async fn run(session: &Session, Args { watch, all }: Args) -> Result<()> {
    let (console, mut shown) = (&session.console, Status::read(session, all).await?);
    let redraws = watch && !console.json && stdout().is_terminal();
    console.verbatim(if redraws { CLEAR_SCREEN } else { "" });
    shown.print(console);
    if !watch {
        return Ok(());
    }
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        match Status::read(session, all).await {
            Ok(status)
                if redraws
                    || status.members != shown.members
                    || status.surges != shown.surges
                    || status.notes != shown.notes
                    || status.problems != shown.problems =>
            {
                console.verbatim(if redraws { CLEAR_SCREEN } else { "" });
                status.print(console);
                shown = status;
            }
            Ok(_) => {}
            Err(error) => console.warn(&format!("{error:#}")),
        }
    }
}

pub struct Status {
    cluster: String,
    paused: Option<Timestamp>,
    last_pass: Option<Timestamp>,
    members: Vec<Member>,
    surges: Vec<Surge>,
    groups: BTreeMap<GroupName, GroupRecord>,
    shows_departures: bool,
    /// What Muster is doing to the groups, unless it is among the problems.
    notes: Vec<Finding>,
    problems: Vec<String>,
}

impl Status {
    pub async fn read(session: &Session, all: bool) -> Result<Self> {
        let (cluster, table, scaling) = (session.cluster().await?, session.table().await?, session.scaling().await?);
        let (inspected, paused, last_pass, groups) =
            futures::join!(table.inspect(), table.paused(), table.last_pass(), scaling.groups());
        let (paused, (records, unreadable), last_pass) = (paused?, inspected?, last_pass?);
        let records = Records { paused, ..records };
        let mut problems = problems(&records, &unreadable, last_pass, &groups);
        let findings = activity::findings(&records, &Vec::from_iter(groups.iter().flatten()));
        let (faults, notes): (Vec<_>, _) = findings.into_iter().partition(|finding| finding.level == Level::Fault);
        problems.extend(faults.iter().map(in_one_line));
        let mut members: Vec<_> = records.members.into_values().filter(|one| all || !one.phase.is_finished()).collect();
        // What waits comes last, where a long list leaves the eye.
        members.sort_by_key(|member| {
            (member.reason.is_some() || member.condition.is_some(), member.group.clone(), member.phase)
        });
        let surges = records.surges.into_values().collect();
        let (paused, groups) = (records.paused, records.groups);
        Ok(Self { cluster, paused, last_pass, members, surges, groups, shows_departures: all, notes, problems })
    }

    pub fn print(&self, console: &Console) {
        let now = Timestamp::now();
        let row = |member: &Member| {
            let style = match member {
                _ if member.phase == Phase::Failed || member.down_since().is_some() => BAD,
                Member { reason: None, condition: None, .. } => PLAIN,
                _ => NOTABLE,
            };
            let lasted = span(now.duration_since(member.since));
            (
                style,
                [
                    member.instance.to_string(),
                    member.group.to_string(),
                    member.phase.to_string(),
                    lasted,
                    self.why(member),
                ],
            )
        };
        let header = (BOLD, ["INSTANCE", "GROUP", "PHASE", "FOR", "WAITING BECAUSE"].map(String::from));
        console.table(&Vec::from_iter([header].into_iter().chain(self.members.iter().map(row))));
        if self.shows_departures {
            self.print_departures(console);
        }
        self.surges.iter().for_each(|surge| console.line(NOTABLE, &raised(surge)));
        for note in &self.notes {
            console.line(if note.level == Level::Ok { PLAIN } else { NOTABLE }, &in_one_line(note));
        }
        let (count, waiting) = (self.members.len(), self.members.iter().filter(|one| one.reason.is_some()).count());
        console.line(PLAIN, &format!("{}: {count} on record, {waiting} waiting", self.cluster));
        self.problems.iter().for_each(|problem| console.line(BAD, problem));
        console.document(&json!({
            "cluster": self.cluster,
            "paused": self.paused,
            "last_pass": self.last_pass,
            "instances": Value::from_iter(self.members.iter().map(|member| summary(member, self.removal(member)))),
            "surges": self.surges,
            "notes": self.notes,
            "problems": self.problems,
        }));
    }

    fn removal(&self, member: &Member) -> Option<Removal> {
        activity::removal(self.groups.get(&member.group), &member.instance)
    }

    /// A departure has a cause of its own, so a removal is named only while the instance is in service.
    fn why(&self, member: &Member) -> String {
        let removal = self.removal(member).filter(|_| member.phase == Phase::InService);
        let state = removal.map(|removal| activity::removal_text(removal).to_owned());
        let state = state.or(member.condition.map(|condition| condition.kind.to_string()));
        let waits =
            member.reason.as_ref().map(ToString::to_string).or(member.failure.as_ref().map(ToString::to_string));
        Vec::from_iter(state.into_iter().chain(waits)).join("; ")
    }

    fn print_departures(&self, console: &Console) {
        let row = |member: &Member| {
            let is_cut_short = member.left.is_some() || member.outcome.as_ref()?.has_cut_work_short();
            Some((if is_cut_short { BAD } else { PLAIN }, [member.instance.to_string(), departure::brief(member)?]))
        };
        let rows = Vec::from_iter(self.members.iter().filter_map(row));
        if !rows.is_empty() {
            console.line(PLAIN, "");
            console.table(&[vec![(BOLD, ["INSTANCE", "LAST DEPARTURE"].map(String::from))], rows].concat());
        }
    }
}

fn in_one_line(Finding { what, fix, .. }: &Finding) -> String {
    fix.as_ref().map_or_else(|| what.clone(), |fix| format!("{what}; {fix}"))
}

pub fn summary(member: &Member, removal: Option<Removal>) -> Value {
    let condition =
        member.condition.map(|one| json!({ "code": one.kind, "since": one.since, "text": one.kind.to_string() }));
    let removal = removal.map(|one| json!({ "code": one.reason, "stage": one.stage, "since": one.since, "text": activity::removal_text(one) }));
    json!({
        "instance": member.instance,
        "group": member.group,
        "roles": member.roles,
        "phase": member.phase,
        "since": member.since,
        "deadline": member.deadline,
        "reason": member.reason.as_ref().map(reason),
        "failure": member.failure.as_ref().map(reason),
        "condition": condition,
        "removal": removal,
        "departure": departure::document(member),
    })
}

/// Why nothing may be happening, if the function seems not to run.
pub fn silence(last_pass: Option<Timestamp>) -> Option<String> {
    match last_pass {
        None => Some("The function has not run yet. Run `muster doctor`.".into()),
        Some(at) if at + SILENT_AFTER < Timestamp::now() => {
            Some(format!("The function last ran at {at:.0}. Run `muster doctor`."))
        }
        Some(_) => None,
    }
}

/// That a group's instances are not all listed, and why.
pub fn incomplete(group: &Group) -> Option<String> {
    group.incomplete.as_ref().map(|fault| format!("{}: its warm pool cannot be seen: {}", group.name, fault.detail))
}

fn problems(
    records: &Records,
    unreadable: &[UnreadableItem],
    last_pass: Option<Timestamp>,
    groups: &Result<Vec<Group>, Fault>,
) -> Vec<String> {
    let mut problems =
        Vec::from_iter(silence(last_pass).filter(|_| last_pass.is_some() || can_read(unreadable, ItemKind::Lease)));
    let paused = records.paused.filter(|_| can_read(unreadable, ItemKind::Pause));
    problems.extend(paused.map(|since| format!("Paused since {since:.0}. Run `muster resume`.")));
    let open = records.breakers.values().filter(|breaker| breaker.is_open());
    problems.extend(
        open.map(|breaker| {
            format!("{}: its breaker is open. Mend its launches, and run `muster resume`.", breaker.group)
        }),
    );
    problems.extend(unreadable.iter().map(|item| in_one_line(&unreadable::finding(item))));
    problems.extend(groups.as_ref().err().map(|fault| format!("The groups cannot be read. {fault}")));
    for group in groups.iter().flatten() {
        problems.extend(group.problems.iter().map(|problem| format!("{}: {problem}", group.name)));
        problems.extend(incomplete(group));
        let unknown = group
            .instances
            .keys()
            .filter(|id| !records.members.contains_key(id) && !records.unreadable.contains_key(id));
        problems.extend(unknown.map(|instance| format!("{instance} of {} has no record yet.", group.name)));
    }
    problems
}
