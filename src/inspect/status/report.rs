//! The text of `farside where` and of a stall report: conclusions, then the ranks, with like ones grouped.

use std::collections::HashMap;
use std::time::Duration;

use super::page::Snapshot;
use super::{PeerState, Stage, Status, Subject, Wait, at, conclusions, seconds};
use crate::base::error::name_ranks;
use crate::base::machine::host_name;

/// Beyond this many groups, the smallest and least suspect are counted and not shown.
const MOST_GROUPS: usize = 40;

/// What asking one rank gave.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    /// Its host's name and its process id, if they are known.
    pub place: Option<(String, u32)>,
    pub presence: Presence,
    /// From the rank, or else from its page.
    pub status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    Running,
    /// By a signal or a debugger, about this long ago.
    Stopped(Duration),
    /// Its host took the call, and nobody there could say more.
    Silent,
    Unreachable,
    Gone,
    /// The job has not formed, so there is no way to ask.
    Unknown,
}

pub(crate) struct Report {
    /// Never empty. The likeliest cause is first.
    pub conclusions: Vec<String>,
    pub rows: Vec<String>,
}

impl Report {
    /// `findings` are by rank. A wait shorter than `least` leads to no conclusion.
    pub fn new(findings: &[Finding], least: Duration) -> Report {
        Report { conclusions: conclusions::draw(findings, least), rows: rows(findings) }
    }

    pub fn lines(&self) -> impl Iterator<Item = &String> {
        self.conclusions.iter().chain(&self.rows)
    }
}

impl From<Snapshot> for Finding {
    fn from(Snapshot { pid, is_stopped, age, contents }: Snapshot) -> Finding {
        let presence = if is_stopped { Presence::Stopped(age) } else { Presence::Running };
        // What a stopped rank was doing did not go on.
        let status = if is_stopped { contents.status } else { contents.status.aged(age) };
        Finding { place: Some((host_name(), pid)), presence, status: Some(status) }
    }
}

impl Finding {
    /// How it stands, to follow "which", if that is more than running.
    pub(super) fn trouble(&self) -> Option<&'static str> {
        match (self.presence, self.status.as_ref().map(|status| &status.stage)) {
            (Presence::Stopped(_), _) => Some("is stopped"),
            (Presence::Silent, _) => Some("does not answer"),
            (Presence::Unreachable, _) => Some("is out of reach"),
            (Presence::Gone, _) => Some("has ended"),
            (Presence::Unknown, _) => Some("has not joined on this host"),
            (_, Some(Stage::Frozen(_))) => Some("is frozen"),
            (_, Some(Stage::Failed(_))) => Some("has failed"),
            _ => None,
        }
    }

    pub(super) fn waits(&self) -> &[Wait] {
        self.status.as_ref().map_or(&[], |status| &status.waits)
    }

    /// Whether it is only waiting, and so is no cause.
    pub(super) fn is_bystander(&self) -> bool {
        let is_handling = self.status.as_ref().is_some_and(|status| !status.handlers.is_empty());
        self.trouble().is_none() && !self.waits().is_empty() && !is_handling
    }

    /// One line for each thing that it does. `time` spells a duration, so that grouping can leave them out.
    fn describe(&self, time: &dyn Fn(Duration) -> String) -> Vec<String> {
        let mut lines = self.status.as_ref().map(|status| describe(status, time)).unwrap_or_default();
        let heading = match self.presence {
            Presence::Running => return lines,
            Presence::Stopped(since) => format!("stopped for about {}", time(since)),
            Presence::Silent => "no answer, though its host takes the call: stopped, or starved of CPU".into(),
            Presence::Unreachable => "no answer from its host: down, cut off, or behind a firewall".into(),
            Presence::Gone => "ended".into(),
            Presence::Unknown => "not yet in init, or on another host".into(),
        };
        match lines.first_mut() {
            Some(first) => *first = format!("{heading}; last seen: {first}"),
            None => lines.push(heading),
        }
        lines
    }
}

fn describe(status: &Status, time: &dyn Fn(Duration) -> String) -> Vec<String> {
    let mut lines = Vec::new();
    match &status.stage {
        Stage::Failed(error) => lines.push(format!("still running after {error}")),
        Stage::Frozen(event) => lines.push(format!("frozen for a debugger after {event}")),
        _ => {}
    }
    for handling in &status.handlers {
        let source = handling.source.map(|source| format!(", on a message from rank {source}")).unwrap_or_default();
        lines.push(format!("in {} for {}{source}", handling.name, time(handling.lasted)));
    }
    for wait in &status.waits {
        let (subject, site) = (&wait.subject, at(&wait.site));
        lines.push(match (subject, &status.stage) {
            (Subject::Step(_), Stage::Init) => "init, waiting for other ranks".into(),
            (Subject::Step(_), Stage::Exiting) => "exit, waiting for other ranks".into(),
            (Subject::Collective(..), _) => format!("{subject}{site}"),
            (_, Stage::Finalizing) => format!("finalize{site}, waiting for {subject}"),
            _ => format!("waiting for {subject}{site}"),
        });
        lines.extend(wait.network.as_ref().map(|(peer, state)| describe_peer(*peer, state, time(wait.quiet))));
    }
    if lines.is_empty() {
        let since = status.calls.last().map(|call| format!(", since {call}{}", at(&call.site)));
        let (since, lasted) = (since.unwrap_or_else(|| ", since init".into()), time(status.lasted));
        lines.push(match status.stage {
            Stage::Init => "in init".into(),
            Stage::Finalizing => "in finalize".into(),
            _ if status.is_polling => format!("calling farside without a long wait{since}"),
            _ => format!("outside farside for {lasted}{since}"),
        });
    }
    for lock in status.locks.iter().take(4) {
        let taken = lock.site.as_ref().map(|site| format!(", taken at {site}")).unwrap_or_default();
        lines.push(format!("holding {}{taken}", Subject::Lock(lock.home, lock.offset)));
    }
    lines.extend((status.unsent_items > 0).then(|| "holding aggregated items that it has not sent".into()));
    lines.dedup();
    lines
}

fn describe_peer(peer: usize, state: &PeerState, quiet: String) -> String {
    let [requests, replies, internal] = state.credits.map(|(left, most)| format!("{left}/{most}"));
    let retries = state.retries.map(|retries| format!(", {retries} retries")).unwrap_or_default();
    let remark = if state.remark.is_empty() { String::new() } else { format!(", {}", state.remark) };
    format!(
        "  to rank {peer}: credits {requests} request, {replies} reply, {internal} internal; {} outstanding{retries}\
         {remark}; no progress for {quiet}",
        state.outstanding
    )
}

fn rows(findings: &[Finding]) -> Vec<String> {
    let (mut groups, mut known): (Vec<Vec<usize>>, HashMap<Vec<String>, usize>) = Default::default();
    for (rank, finding) in findings.iter().enumerate() {
        let index = *known.entry(finding.describe(&|_| String::new())).or_insert(groups.len());
        groups.resize(groups.len().max(index + 1), Vec::new());
        groups[index].push(rank);
    }
    let mut hidden = Vec::new();
    if groups.len() > MOST_GROUPS {
        groups.sort_by_key(|ranks| {
            let finding = &findings[ranks[0]];
            (finding.trouble().is_none(), finding.is_bystander(), std::cmp::Reverse(ranks.len()))
        });
        hidden = groups.split_off(MOST_GROUPS).concat();
        hidden.sort_unstable();
    }
    // The ranks to look at come last, next to the prompt.
    groups.sort_by_key(|ranks| (!findings[ranks[0]].is_bystander(), ranks[0]));

    let mut table: Vec<(String, Vec<String>)> = Vec::new();
    for ranks in &groups {
        let finding = &findings[ranks[0]];
        let mut lines = finding.describe(&seconds);
        if let Some((host, pid)) = finding.place.as_ref().filter(|_| ranks.len() == 1 || !finding.is_bystander()) {
            lines[0] = match ranks[..] {
                [_] => format!("{host} pid {pid}: {}", lines[0]),
                _ => format!("{} (rank {} is {host} pid {pid})", lines[0], ranks[0]),
            };
        }
        table.push((name_ranks(ranks.iter().copied()), lines));
    }
    if !hidden.is_empty() {
        table.push((name_ranks(hidden), vec!["in other states".into()]));
    }
    let width = table.iter().map(|(ranks, _)| ranks.len()).max().unwrap_or(0);
    let row = |(ranks, lines): (String, Vec<String>)| {
        let labels = std::iter::once(ranks).chain(std::iter::repeat(String::new()));
        labels.zip(lines).map(move |(label, line)| format!("{label:width$}  {line}"))
    };
    table.into_iter().flat_map(row).collect()
}
