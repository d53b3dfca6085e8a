//! Finding running jobs, and asking them what they are doing.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::queries::{Answer, Queries, Question};
use super::statuses::collect_statuses;
use crate::base::error::Result;
use crate::bootstrap::{Contacts, Directory};
use crate::inspect::status::page::{Snapshot, read_pages};
use crate::inspect::status::{Finding, Presence, Report, Stack};

/// A shorter wait is a job at work.
const NOTABLE: Duration = Duration::from_secs(1);
/// How long the ranks that a page names have to give the directory.
const PATIENCE: Duration = Duration::from_millis(600);
/// How long a rank has to find the names on its stacks.
const NAMING: Duration = Duration::from_secs(60);

/// A job with ranks on this host.
pub struct RunningJob {
    /// The same on every host, and no secret.
    pub id: u64,
    /// The pages found here, by rank.
    snapshots: Vec<Snapshot>,
}

/// What a job's ranks are doing.
pub struct Survey {
    /// The conclusions, then the ranks.
    pub lines: Vec<String>,
    /// If they were asked for: each rank's stacks, or `None` if it gave none.
    pub stacks: Vec<Option<Vec<Stack>>>,
}

impl RunningJob {
    /// The jobs that have ranks among these processes, as far as this user may look into them.
    pub fn among(pids: impl IntoIterator<Item = u32>) -> Vec<RunningJob> {
        let snapshots: Vec<_> = pids.into_iter().flat_map(read_pages).map(|it| (contacts(&it), it)).collect();
        // A rank that has yet to learn its job's token goes with a job of its family that has.
        let formed: HashMap<u64, u64> = snapshots
            .iter()
            .filter_map(|(contacts, it)| Some((it.contents.family, contacts.as_ref()?.token.job())))
            .collect();
        let mut jobs: BTreeMap<u64, Vec<Snapshot>> = BTreeMap::new();
        for (contacts, snapshot) in snapshots {
            let family = snapshot.contents.family;
            let id = contacts.map(|contacts| contacts.token.job()).or(formed.get(&family).copied()).unwrap_or(family);
            jobs.entry(id).or_default().push(snapshot);
        }
        jobs.values_mut().for_each(|snapshots| snapshots.sort_by_key(|snapshot| snapshot.contents.rank));
        jobs.into_iter().map(|(id, snapshots)| RunningJob { id, snapshots }).collect()
    }

    /// The number of ranks, on all hosts.
    pub fn size(&self) -> usize {
        self.snapshots[0].contents.size
    }

    /// The process of each rank here. There is at least one.
    pub fn pids(&self) -> Vec<u32> {
        self.snapshots.iter().map(|snapshot| snapshot.pid).collect()
    }

    /// Asks every rank. It takes about a second if some do not answer, and longer `with_stacks`.
    pub fn survey(&self, with_stacks: bool) -> Result<Survey> {
        let directory = self.directory()?;
        let nearby = self.snapshots.iter().map(|snapshot| (snapshot.contents.rank, snapshot.pid)).collect();
        let findings = match &directory {
            Some(directory) => collect_statuses(directory, &nearby, false)?,
            None => self.read_pages(),
        };
        let mut stacks = vec![None; if with_stacks { findings.len() } else { 0 }];
        if let Some(directory) = directory.filter(|_| with_stacks) {
            let mut queries = Queries::new(directory.token)?;
            let running = (0..findings.len()).filter(|&rank| findings[rank].presence == Presence::Running);
            running.for_each(|rank| queries.ask(directory.contact(rank), Question::Stacks, NAMING));
            for (rank, _, outcome) in queries {
                if let Ok(Answer::Stacks(theirs)) = outcome {
                    stacks[rank] = Some(theirs).filter(|theirs| !theirs.is_empty());
                }
            }
        }
        Ok(Survey { lines: Report::new(&findings, NOTABLE).lines().cloned().collect(), stacks })
    }

    /// From whichever answers first of the ranks that are running here, and of those that a few pages name.
    fn directory(&self) -> Result<Option<Directory>> {
        let contact_lists =
            |is_stopped| self.snapshots.iter().filter(move |it| it.is_stopped == is_stopped).filter_map(contacts);
        let contact_lists: Vec<Contacts> = contact_lists(false).take(2).chain(contact_lists(true).take(2)).collect();
        let Some(first) = contact_lists.first() else { return Ok(None) };
        let mut queries = Queries::new(first.token)?;
        let contacts: BTreeMap<_, _> = contact_lists.iter().flat_map(|contacts| contacts.all.iter().copied()).collect();
        contacts.into_iter().for_each(|contact| queries.ask(contact, Question::Directory, PATIENCE));
        Ok(queries.find_map(|(.., outcome)| if let Ok(Answer::Directory(it)) = outcome { Some(it) } else { None }))
    }

    /// For a job that has not formed, or in which nobody answers.
    fn read_pages(&self) -> Vec<Finding> {
        let has_formed = self.snapshots.iter().any(|snapshot| contacts(snapshot).is_some());
        let presence = if has_formed { Presence::Unreachable } else { Presence::Unknown };
        let mut findings = vec![Finding { place: None, presence, status: None }; self.size()];
        for snapshot in self.snapshots.iter().filter(|snapshot| snapshot.contents.rank < self.size()) {
            findings[snapshot.contents.rank] = snapshot.clone().into();
        }
        findings
    }
}

fn contacts(snapshot: &Snapshot) -> Option<Contacts> {
    snapshot.contents.contacts.clone()
}
