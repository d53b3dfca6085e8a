//! What a rank is doing, as plain data: on its status page, in its answer to `farside where`, and in a stall report.

mod conclusions;
pub(crate) mod page;
mod report;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::report::{Finding, Presence, Report};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub stage: Stage,
    /// One for each thread that waits, oldest first.
    pub waits: Vec<Wait>,
    pub handlers: Vec<Handling>,
    /// The latest collective calls on each team, and last of all the latest of any.
    pub calls: Vec<CollectiveCall>,
    pub locks: Vec<Holding>,
    /// Items that have been pushed to aggregators, and wait for their batches to fill.
    pub unsent_items: u64,
    /// How long the program has been doing what `is_polling` says.
    pub lasted: Duration,
    /// Whether it keeps calling the library, or has left it alone.
    pub is_polling: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    #[default]
    Init,
    Running,
    Finalizing,
    /// It has exited under an exit policy, and waits for ranks that are still at it.
    Exiting,
    /// It has this error, and has yet to end.
    Failed(String),
    /// It waits for a debugger after this event.
    Frozen(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub subject: Subject,
    pub site: Option<String>,
    pub lasted: Duration,
    /// The peer that a wait on the network depends on most, and how the exchange with it stands.
    pub network: Option<(usize, PeerState)>,
    /// Since that exchange last moved.
    pub quiet: Duration,
}

/// What a wait is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Subject {
    Collective(CollectiveCall, Members),
    /// A step over the control tree, by its number.
    Step(u64),
    Lock(usize, u64),
    /// Something of this rank's. The text ends in a word that "rank 5" can follow.
    Peer(String, usize),
    /// Something that any rank may bring about.
    Anyone(String),
}

/// A collective call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CollectiveCall {
    /// Its id and first member. The job's own sequence of barriers has none.
    pub team: Option<(u64, usize)>,
    /// The call that made the team.
    pub team_site: Option<String>,
    pub sequence: u32,
    pub kind: String,
    pub root: Option<u32>,
    pub bytes: u64,
    pub site: Option<String>,
}

/// What the members' parts in one collective call have in common, even if they disagree.
pub(crate) type CallId = (Option<(u64, usize)>, u32);

/// A team's ranks, as runs with a first rank, a stride and a count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Members(Vec<(usize, usize, usize)>);

/// Code of the program's that the library has called: a handler, or a reduction's operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handling {
    /// Such as "handler 7". It can follow "in".
    pub name: String,
    /// The sender of a handler's message.
    pub source: Option<usize>,
    pub lasted: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub home: usize,
    pub offset: u64,
    pub site: Option<String>,
}

/// How a network conduit's exchange with one peer stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PeerState {
    /// What this rank may still send, and the most: for requests, replies and internal messages.
    pub credits: [(u32, u32); 3],
    /// Puts, gets and atomics that have not completed.
    pub outstanding: u64,
    /// Attempts to draw an answer since the last one came, if the conduit can see them.
    pub retries: Option<u64>,
    /// Changes whenever the peer acknowledges or sends anything.
    pub progress: u64,
    /// Anything else worth knowing, such as "not connected yet".
    pub remark: String,
}

/// One thread's calls, innermost first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// The thread's name.
    pub thread: String,
    /// Each has a function and, if they are known, a file and a line.
    pub frames: Vec<String>,
}

impl Members {
    pub fn new(mut ranks: Vec<usize>) -> Members {
        ranks.sort_unstable();
        let mut runs: Vec<(usize, usize, usize)> = Vec::new();
        for rank in ranks {
            match runs.last_mut() {
                Some((first, stride, count @ 1)) => (*stride, *count) = (rank - *first, 2),
                Some((first, stride, count)) if *first + *stride * *count == rank => *count += 1,
                _ => runs.push((rank, 1, 1)),
            }
        }
        Members(runs)
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|&(first, stride, count)| (0..count).map(move |step| first + step * stride))
    }
}

impl CollectiveCall {
    pub fn id(&self) -> CallId {
        (self.team, self.sequence)
    }

    /// What every member has to agree on.
    fn terms(&self) -> String {
        let root = self.root.map(|root| format!(" with root {root}")).unwrap_or_default();
        let bytes = if self.bytes > 0 { format!(" of {} bytes", self.bytes) } else { String::new() };
        format!("{}{bytes}{root}", self.kind)
    }
}

impl fmt::Display for CollectiveCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Each of these is several barriers, whose numbers would only puzzle.
        if self.team.is_none() && ["attach", "finalize"].contains(&self.kind.as_str()) {
            return f.write_str(&self.kind);
        }
        write!(f, "{} {}", self.kind, self.sequence)?;
        match (self.team, &self.team_site) {
            (None, _) => Ok(()),
            (Some((0, _)), _) => f.write_str(" of the world team"),
            (Some((_, first)), Some(site)) => write!(f, " of rank {first}'s team from {site}"),
            // The low half of an id counts the teams that its first member has asked for.
            (Some((id, first)), None) => write!(f, " of rank {first}'s team number {}", id as u32),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Collective(call, _) => call.fmt(f),
            Subject::Step(_) => f.write_str("a step of init, attach or finalize"),
            Subject::Lock(home, offset) => write!(f, "the lock at offset {offset} of rank {home}"),
            Subject::Peer(text, peer) => write!(f, "{text} rank {peer}"),
            Subject::Anyone(text) => f.write_str(text),
        }
    }
}

impl Status {
    /// The status as it would be now, had nothing happened for `time`.
    pub fn aged(mut self, time: Duration) -> Status {
        self.lasted += time;
        self.waits.iter_mut().for_each(|wait| (wait.lasted, wait.quiet) = (wait.lasted + time, wait.quiet + time));
        self.handlers.iter_mut().for_each(|handling| handling.lasted += time);
        self
    }
}

/// " at FILE:LINE", or nothing.
fn at(site: &Option<String>) -> String {
    site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default()
}

fn seconds(time: Duration) -> String {
    if time < Duration::from_secs(10) {
        format!("{:.1} s", time.as_secs_f64())
    } else {
        format!("{} s", time.as_secs())
    }
}
