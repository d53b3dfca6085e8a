//! Finding out what every rank of a job is doing.
//!
//! Each rank is asked directly, so no rank stands between the asker and another. For one that does not answer at once,
//! its status page is read: by the asker if it is on that host, or else by a rank there that did answer.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::calls::{Answer, Calls, Question, Silence};
use super::directory::{Directory, Ticket};
use crate::base::clock::Moment;
use crate::base::error::Result;
use crate::base::status::page::{Sighting, sight};
use crate::base::status::{Finding, Presence};

/// How long a rank has to answer.
const PATIENCE: Duration = Duration::from_millis(1000);
/// How long it has before its page is read.
const MOMENT: Duration = Duration::from_millis(100);

/// `nearby` has the process ids of ranks as this process sees them, which in a container may not be the directory's.
pub(crate) fn inquire(directory: &Directory, nearby: &HashMap<usize, u32>, for_report: bool) -> Result<Vec<Finding>> {
    let unheard = |rank| {
        let place = Some((directory.host(rank).to_owned(), pid_of(directory, nearby, rank)));
        Finding { place, presence: Presence::Unknown, status: None }
    };
    let mut inquiry = Inquiry {
        directory,
        nearby,
        calls: Calls::new(directory.token)?,
        findings: (0..directory.size()).map(unheard).collect(),
        informants: HashMap::new(),
        doubtful: HashSet::new(),
        looked_up: HashSet::new(),
    };
    for rank in 0..directory.size() {
        inquiry.calls.ask(directory.contact(rank), Question::Status { for_report }, PATIENCE);
    }
    while !inquiry.calls.is_idle() {
        let (until, slow) = (Moment::now() + MOMENT, inquiry.calls.ringing().collect::<HashSet<_>>());
        while let Some((rank, question, outcome)) = inquiry.calls.next_before(Some(until)) {
            inquiry.hear(rank, question, outcome);
        }
        let ringing = inquiry.calls.ringing().filter(|rank| slow.is_empty() || slow.contains(rank));
        inquiry.doubtful.extend(ringing.collect::<Vec<_>>());
        inquiry.look_up_pages();
    }
    Ok(inquiry.findings)
}

struct Inquiry<'a> {
    directory: &'a Directory,
    nearby: &'a HashMap<usize, u32>,
    calls: Calls,
    findings: Vec<Finding>,
    /// By host: a rank there that has answered.
    informants: HashMap<usize, usize>,
    /// Ranks whose pages are wanted, and those for whose pages somebody has been asked or need not be.
    doubtful: HashSet<usize>,
    looked_up: HashSet<usize>,
}

impl Inquiry<'_> {
    fn hear(&mut self, rank: usize, question: Question, outcome: Result<Answer, Silence>) {
        match (question, outcome) {
            (Question::Status { .. }, Ok(Answer::Status(status))) => {
                (self.findings[rank].presence, self.findings[rank].status) = (Presence::Running, Some(status));
                self.informants.entry(self.directory.host_index(rank)).or_insert(rank);
                self.looked_up.insert(rank);
                self.calls.cancel(|_, question| matches!(question, &Question::Peek(of) if of == rank));
            }
            (Question::Status { .. }, Err(silence)) if self.findings[rank].status.is_none() => {
                self.findings[rank].presence = match silence {
                    Silence::Refused => Presence::Gone,
                    Silence::Ignored => Presence::Silent,
                    Silence::Unreachable => Presence::Unreachable,
                };
                self.doubtful.insert(rank);
            }
            (Question::Peek(of), Ok(Answer::Sighting(Some(sighting)))) => self.see(of, sighting),
            _ => {}
        }
    }

    fn look_up_pages(&mut self) {
        for rank in std::mem::take(&mut self.doubtful) {
            if self.looked_up.contains(&rank) {
                continue;
            }
            let pid = pid_of(self.directory, self.nearby, rank);
            if let Some(sighting) = peek(self.directory, rank, pid) {
                self.see(rank, sighting);
            } else if let Some(&informant) = self.informants.get(&self.directory.host_index(rank)) {
                self.calls.ask(self.directory.contact(informant), Question::Peek(rank), PATIENCE / 2);
            } else {
                self.doubtful.insert(rank);
                continue;
            }
            self.looked_up.insert(rank);
        }
    }

    fn see(&mut self, rank: usize, sighting: Sighting) {
        // One that is running may yet give a fresher answer.
        if sighting.is_stopped {
            self.calls.cancel(|asked, _| asked == rank);
        }
        self.findings[rank] = Finding { place: self.findings[rank].place.take(), ..Finding::from(sighting) };
    }
}

fn pid_of(directory: &Directory, nearby: &HashMap<usize, u32>, rank: usize) -> u32 {
    nearby.get(&rank).copied().unwrap_or(directory.pid(rank))
}

/// The page of `rank`, if the process `pid` on this host is that rank of this job.
pub(crate) fn peek(directory: &Directory, rank: usize, pid: u32) -> Option<Sighting> {
    let is_ours = |ticket: &[u8]| postcard::from_bytes::<Ticket>(ticket).is_ok_and(|it| it.token == directory.token);
    sight(pid).into_iter().find(|Sighting { sheet, .. }| {
        // A rank that stopped just as the job formed has no ticket yet.
        let is_early = sheet.ticket.is_empty() && sheet.family == directory.family;
        sheet.rank == rank && (is_ours(&sheet.ticket) || is_early)
    })
}
