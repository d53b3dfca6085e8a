//! Finding running jobs, and asking them what they are doing.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::calls::{Answer, Calls, Question};
use super::directory::{Directory, Ticket};
use super::inquiry::inquire;
use crate::base::error::Result;
use crate::base::status::page::{Sighting, sight};
use crate::base::status::{Finding, Presence, Report, Stack};

/// A shorter wait is a job at work.
const NOTABLE: Duration = Duration::from_secs(1);
/// How long the ranks on a ticket have to give the directory.
const PATIENCE: Duration = Duration::from_millis(600);
/// How long a rank has to find the names on its stacks.
const NAMING: Duration = Duration::from_secs(60);

/// A job with ranks on this host.
pub struct RunningJob {
    /// The same on every host, and no secret.
    pub id: u64,
    /// The pages found here, by rank.
    sightings: Vec<Sighting>,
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
        let sightings: Vec<_> = pids.into_iter().flat_map(sight).map(|it| (ticket(&it), it)).collect();
        // A rank that has yet to learn its job's token goes with a job of its family that has.
        let formed: HashMap<u64, u64> =
            sightings.iter().filter_map(|(ticket, it)| Some((it.sheet.family, ticket.as_ref()?.token.job()))).collect();
        let mut jobs: BTreeMap<u64, Vec<Sighting>> = BTreeMap::new();
        for (ticket, sighting) in sightings {
            let family = sighting.sheet.family;
            let id = ticket.map(|ticket| ticket.token.job()).or(formed.get(&family).copied()).unwrap_or(family);
            jobs.entry(id).or_default().push(sighting);
        }
        jobs.values_mut().for_each(|sightings| sightings.sort_by_key(|sighting| sighting.sheet.rank));
        jobs.into_iter().map(|(id, sightings)| RunningJob { id, sightings }).collect()
    }

    /// The number of ranks, on all hosts.
    pub fn size(&self) -> usize {
        self.sightings[0].sheet.size
    }

    /// The process of each rank here. There is at least one.
    pub fn pids(&self) -> Vec<u32> {
        self.sightings.iter().map(|sighting| sighting.pid).collect()
    }

    /// Asks every rank. It takes about a second if some do not answer, and longer `with_stacks`.
    pub fn survey(&self, with_stacks: bool) -> Result<Survey> {
        let directory = self.directory()?;
        let nearby = self.sightings.iter().map(|sighting| (sighting.sheet.rank, sighting.pid)).collect();
        let findings = match &directory {
            Some(directory) => inquire(directory, &nearby, false)?,
            None => self.read_pages(),
        };
        let mut stacks = vec![None; if with_stacks { findings.len() } else { 0 }];
        if let Some(directory) = directory.filter(|_| with_stacks) {
            let mut calls = Calls::new(directory.token)?;
            let running = (0..findings.len()).filter(|&rank| findings[rank].presence == Presence::Running);
            running.for_each(|rank| calls.ask(directory.contact(rank), Question::Stacks, NAMING));
            for (rank, _, outcome) in calls {
                if let Ok(Answer::Stacks(theirs)) = outcome {
                    stacks[rank] = Some(theirs).filter(|theirs| !theirs.is_empty());
                }
            }
        }
        Ok(Survey { lines: Report::new(&findings, NOTABLE).lines().cloned().collect(), stacks })
    }

    /// From whichever answers first of the ranks that are running here, and of those that a few tickets name.
    fn directory(&self) -> Result<Option<Directory>> {
        let tickets =
            |is_stopped| self.sightings.iter().filter(move |it| it.is_stopped == is_stopped).filter_map(ticket);
        let tickets: Vec<Ticket> = tickets(false).take(2).chain(tickets(true).take(2)).collect();
        let Some(first) = tickets.first() else { return Ok(None) };
        let mut calls = Calls::new(first.token)?;
        let contacts: BTreeMap<_, _> = tickets.iter().flat_map(|ticket| ticket.contacts.iter().copied()).collect();
        contacts.into_iter().for_each(|contact| calls.ask(contact, Question::Directory, PATIENCE));
        Ok(calls.find_map(|(.., outcome)| if let Ok(Answer::Directory(it)) = outcome { Some(it) } else { None }))
    }

    /// For a job that has not formed, or in which nobody answers.
    fn read_pages(&self) -> Vec<Finding> {
        let has_formed = self.sightings.iter().any(|sighting| ticket(sighting).is_some());
        let presence = if has_formed { Presence::Unreachable } else { Presence::Unknown };
        let mut findings = vec![Finding { place: None, presence, status: None }; self.size()];
        for sighting in self.sightings.iter().filter(|sighting| sighting.sheet.rank < self.size()) {
            findings[sighting.sheet.rank] = sighting.clone().into();
        }
        findings
    }
}

fn ticket(sighting: &Sighting) -> Option<Ticket> {
    postcard::from_bytes(&sighting.sheet.ticket).ok()
}
