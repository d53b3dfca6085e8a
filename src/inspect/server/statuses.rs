//! Finding out what every rank of a job is doing.
//!
//! Each rank is asked directly, so no rank stands between the asker and another. For one that does not answer at once,
//! its status page is read: by the asker if it is on that host, or else by a rank there that did answer.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::queries::{Answer, Queries, Question, Silence};
use crate::base::clock::Moment;
use crate::base::error::Result;
use crate::bootstrap::Directory;
use crate::inspect::status::page::{Snapshot, read_pages};
use crate::inspect::status::{Finding, Presence};

/// How long a rank has to answer.
const PATIENCE: Duration = Duration::from_millis(1000);
/// How long it has before its page is read.
const MOMENT: Duration = Duration::from_millis(100);

/// `nearby` has the process ids of ranks as this process sees them, which in a container may not be the directory's.
pub(crate) fn collect_statuses(
    directory: &Directory,
    nearby: &HashMap<usize, u32>,
    for_report: bool,
) -> Result<Vec<Finding>> {
    let unheard = |rank| {
        let place = Some((directory.host(rank).to_owned(), pid_of(directory, nearby, rank)));
        Finding { place, presence: Presence::Unknown, status: None }
    };
    let mut collection = Collection {
        directory,
        nearby,
        queries: Queries::new(directory.token)?,
        findings: (0..directory.size()).map(unheard).collect(),
        responders: HashMap::new(),
        doubtful: HashSet::new(),
        looked_up: HashSet::new(),
    };
    for rank in 0..directory.size() {
        collection.queries.ask(directory.contact(rank), Question::Status { for_report }, PATIENCE);
    }
    while !collection.queries.is_idle() {
        let (until, slow) = (Moment::now() + MOMENT, collection.queries.in_flight().collect::<HashSet<_>>());
        while let Some((rank, question, outcome)) = collection.queries.next_before(Some(until)) {
            collection.hear(rank, question, outcome);
        }
        let in_flight = collection.queries.in_flight().filter(|rank| slow.is_empty() || slow.contains(rank));
        collection.doubtful.extend(in_flight.collect::<Vec<_>>());
        collection.look_up_pages();
    }
    Ok(collection.findings)
}

struct Collection<'a> {
    directory: &'a Directory,
    nearby: &'a HashMap<usize, u32>,
    queries: Queries,
    findings: Vec<Finding>,
    /// By host: a rank there that has answered.
    responders: HashMap<usize, usize>,
    /// Ranks whose pages are wanted, and those for whose pages somebody has been asked or need not be.
    doubtful: HashSet<usize>,
    looked_up: HashSet<usize>,
}

impl Collection<'_> {
    fn hear(&mut self, rank: usize, question: Question, outcome: Result<Answer, Silence>) {
        match (question, outcome) {
            (Question::Status { .. }, Ok(Answer::Status(status))) => {
                (self.findings[rank].presence, self.findings[rank].status) = (Presence::Running, Some(status));
                self.responders.entry(self.directory.host_index(rank)).or_insert(rank);
                self.looked_up.insert(rank);
                self.queries.cancel(|_, question| matches!(question, &Question::ReadPage(of) if of == rank));
            }
            (Question::Status { .. }, Err(silence)) if self.findings[rank].status.is_none() => {
                self.findings[rank].presence = match silence {
                    Silence::Refused => Presence::Gone,
                    Silence::Ignored => Presence::Silent,
                    Silence::Unreachable => Presence::Unreachable,
                };
                self.doubtful.insert(rank);
            }
            (Question::ReadPage(of), Ok(Answer::Snapshot(Some(snapshot)))) => self.see(of, snapshot),
            _ => {}
        }
    }

    fn look_up_pages(&mut self) {
        for rank in std::mem::take(&mut self.doubtful) {
            if self.looked_up.contains(&rank) {
                continue;
            }
            let pid = pid_of(self.directory, self.nearby, rank);
            if let Some(snapshot) = read_page(self.directory, rank, pid) {
                self.see(rank, snapshot);
            } else if let Some(&responder) = self.responders.get(&self.directory.host_index(rank)) {
                self.queries.ask(self.directory.contact(responder), Question::ReadPage(rank), PATIENCE / 2);
            } else {
                self.doubtful.insert(rank);
                continue;
            }
            self.looked_up.insert(rank);
        }
    }

    fn see(&mut self, rank: usize, snapshot: Snapshot) {
        // One that is running may yet give a fresher answer.
        if snapshot.is_stopped {
            self.queries.cancel(|asked, _| asked == rank);
        }
        self.findings[rank] = Finding { place: self.findings[rank].place.take(), ..Finding::from(snapshot) };
    }
}

fn pid_of(directory: &Directory, nearby: &HashMap<usize, u32>, rank: usize) -> u32 {
    nearby.get(&rank).copied().unwrap_or(directory.pid(rank))
}

/// The page of `rank`, if the process `pid` on this host is that rank of this job.
pub(crate) fn read_page(directory: &Directory, rank: usize, pid: u32) -> Option<Snapshot> {
    read_pages(pid).into_iter().find(|Snapshot { contents, .. }| {
        // A rank that stopped just as the job formed has no token yet.
        let is_ours =
            contents.contacts.as_ref().map_or(contents.family == directory.family, |it| it.token == directory.token);
        contents.rank == rank && is_ours
    })
}
