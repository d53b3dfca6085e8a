//! What `FARSIDE_STATS` and `FARSIDE_TRACE` keep on each rank, and the record of it that goes to the rank that prints.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::site::Site;
use super::timeline::SHORTEST_EVENT;
use super::waits::{Callee, Reason};
use crate::base::settings::Settings;
use crate::base::settings::table::STATS;
use crate::base::settings::watch::{CHECK, TRACE, TRACE_SIZE};

/// How many pairs the summary names.
pub(super) const BUSIEST: usize = 5;

/// Operations, and their bytes or nanoseconds.
pub(super) type Sum = (u64, u64);

pub(super) struct Recorder {
    has_stats: bool,
    /// The most events to keep: 0 without a trace.
    capacity: usize,
    opened: (Instant, SystemTime),
    tallies: Mutex<Tallies>,
}

#[derive(Default)]
struct Tallies {
    kinds: [Sum; Kind::ALL.len()],
    peers: HashMap<usize, Sum>,
    waits: BTreeMap<&'static str, Sum>,
    /// In the order of their ends.
    events: VecDeque<Event<Label, Option<Site>>>,
    dropped: u64,
}

#[derive(Clone, Copy)]
enum Label {
    Operation(Kind),
    Wait(&'static str),
    Handler(Callee),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Event<L, S> {
    pub label: L,
    pub site: S,
    pub thread: u32,
    /// Nanoseconds since the recorder opened.
    pub start: u64,
    /// None for an instant.
    pub length: Option<u64>,
    pub peer: Option<u32>,
    pub bytes: u64,
}

/// One rank's statistics and trace.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub rank: usize,
    pub host: String,
    pub has_stats: bool,
    pub opened: SystemTime,
    pub lasted: Duration,
    /// By [`Kind`].
    pub kinds: Vec<Sum>,
    pub paths: Vec<(String, Sum)>,
    pub waits: Vec<(String, Sum)>,
    pub counters: Vec<(String, u64)>,
    pub busiest: Vec<(usize, Sum)>,
    /// Labels and sites are indices into `texts`.
    pub events: Vec<Event<usize, Option<usize>>>,
    pub texts: Vec<String>,
    pub dropped: u64,
}

impl Recorder {
    /// `None` if nothing is to be kept.
    pub fn new(settings: &Settings, size: usize) -> Option<Recorder> {
        let (has_stats, has_trace) = (settings.get(&STATS), settings.get(&TRACE).is_some());
        let capacity = if has_trace { settings.get(&TRACE_SIZE) as usize / size / SHORTEST_EVENT } else { 0 };
        let opened = (Instant::now(), SystemTime::now());
        // The race checker needs every operation to take the counted path.
        (has_stats || has_trace || settings.get(&CHECK)).then(|| Recorder {
            has_stats,
            capacity,
            opened,
            tallies: Mutex::default(),
        })
    }

    pub fn add_operation(&self, kind: Kind, peer: Option<usize>, bytes: usize) {
        let mut tallies = self.tallies.lock();
        add(&mut tallies.kinds[kind as usize], (1, bytes as u64));
        // These are made of puts, gets, atomics or messages, which are counted too.
        let is_compound = matches!(kind, Kind::Lock | Kind::Call);
        if let Some(peer) = peer.filter(|_| !is_compound) {
            add(tallies.peers.entry(peer).or_default(), (1, bytes as u64));
        }
        self.push(&mut tallies, Label::Operation(kind), None, None, peer, bytes);
    }

    /// Counts a piece of a collective, whose call has been counted already.
    pub fn add_to_pair(&self, peer: usize, bytes: usize) {
        add(self.tallies.lock().peers.entry(peer).or_default(), (1, bytes as u64));
    }

    pub fn add_wait(&self, reason: Reason<'_>, site: Site, since: Instant) {
        let (name, peer) = match reason {
            Reason::Collective(_, call) => (call.kind.name(), None),
            Reason::Lock(lock) => ("lock", Some(lock.home)),
            Reason::Room(peer, _) => ("room to send", Some(peer)),
            Reason::Transfer(peer) => ("put, get or atomic", Some(peer)),
            Reason::Events => ("put, get or atomic", None),
            Reason::Reply(peer) => ("reply", Some(peer)),
            Reason::Signal(_) => ("signal", None),
            Reason::Messages | Reason::Work => ("messages", None),
            Reason::Condition => ("condition", None),
            Reason::Drain => ("delivery", None),
        };
        let mut tallies = self.tallies.lock();
        add(tallies.waits.entry(name).or_default(), (1, since.elapsed().as_nanos() as u64));
        self.push(&mut tallies, Label::Wait(name), Some(site), Some(since), peer, 0);
    }

    pub fn add_handler(&self, handler: Callee, source: usize, bytes: usize, began: Instant) {
        self.push(&mut self.tallies.lock(), Label::Handler(handler), None, Some(began), Some(source), bytes);
    }

    fn push(
        &self,
        tallies: &mut Tallies,
        label: Label,
        site: Option<Site>,
        since: Option<Instant>,
        peer: Option<usize>,
        bytes: usize,
    ) {
        thread_local!(static THREAD: u32 = rustix::thread::gettid().as_raw_nonzero().get() as u32);
        if self.capacity == 0 {
            return;
        }
        if tallies.events.len() == self.capacity {
            tallies.events.pop_front();
            tallies.dropped += 1;
        }
        let nanoseconds = |at: Instant| (at - self.opened.0).as_nanos() as u64;
        let end = nanoseconds(Instant::now());
        let start = since.map_or(end, nanoseconds);
        let (length, thread, peer) = (since.map(|_| end - start), THREAD.with(|&id| id), peer.map(|peer| peer as u32));
        tallies.events.push_back(Event { label, site, thread, start, length, peer, bytes: bytes as u64 });
    }

    /// The caller adds the paths and the conduits' counters.
    pub fn record(&self, rank: usize, host: String) -> Record {
        let tallies = self.tallies.lock();
        let mut busiest: Vec<_> = tallies.peers.iter().map(|(&peer, &sum)| (peer, sum)).collect();
        busiest.sort_by_key(|&(peer, (operations, bytes))| (std::cmp::Reverse((bytes, operations)), peer));
        busiest.truncate(BUSIEST);
        let (mut texts, mut known) = (Vec::new(), HashMap::new());
        let mut index = |text: String| {
            *known.entry(text).or_insert_with_key(|text| {
                texts.push(text.clone());
                texts.len() - 1
            })
        };
        let convert = |&Event { label, site, thread, start, length, peer, bytes }: &Event<Label, Option<Site>>| {
            let label = index(match label {
                Label::Operation(kind) => kind.name().into(),
                Label::Wait(name) => format!("wait: {name}"),
                Label::Handler(handler) => handler.name(),
            });
            Event { label, site: site.and_then(Site::text).map(&mut index), thread, start, length, peer, bytes }
        };
        let events = tallies.events.iter().map(convert).collect();
        Record {
            rank,
            host,
            has_stats: self.has_stats,
            opened: self.opened.1,
            lasted: self.opened.0.elapsed(),
            kinds: tallies.kinds.to_vec(),
            paths: Vec::new(),
            waits: tallies.waits.iter().map(|(&name, &sum)| (name.into(), sum)).collect(),
            counters: Vec::new(),
            busiest,
            events,
            texts,
            dropped: tallies.dropped,
        }
    }
}

pub(super) fn add(sum: &mut Sum, more: Sum) {
    *sum = (sum.0 + more.0, sum.1.saturating_add(more.1));
}
