//! The waits and handlers under way on this rank, and the [`Status`] that is made of them.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::time::{Duration, Instant};

use super::locks::LockId;
use super::site::Site;
use super::teams::{NumberedCall, TeamWatch};
use super::watch::{Observed, Watch};
use crate::base::clock::Moment;
use crate::inspect::status::{CollectiveCall, Handling, Holding, Members, Stage, Status, Subject, Wait};

/// A program that was seen in the library this recently still counts as calling it.
const LATELY: Duration = Duration::from_millis(100);
/// A status has the calls of this many teams: the job's own, and those used last.
const MOST_TEAMS: usize = 32;
const SEEN: u32 = 1 << 31;

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Reason<'a> {
    /// Other members' parts in a collective call.
    Collective(&'a TeamWatch, NumberedCall),
    /// A lock, whose holder wakes the next.
    Lock(LockId),
    /// The word at this offset of the rank's own segment. A signal wakes the wait, and a plain put does not.
    Signal(u64),
    /// This rank's reply to a call.
    Reply(usize),
    /// Messages, on the handler thread, which is not stalled however long it waits.
    Work,
    /// Room in a queue of this rank's.
    Room(usize, Queue),
    /// Puts or gets to this rank.
    Transfer(usize),
    /// Any one of several events.
    Events,
    /// A condition that only handlers change.
    Messages,
    /// A condition that anything may change, such as a put, which wakes nobody.
    Condition,
    /// The acknowledgement of everything sent.
    Drain,
}

/// The queues that messages wait in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    Requests,
    Replies,
    /// Puts, gets, atomics and the library's own messages.
    Internal,
}

#[derive(Default)]
pub(super) struct Waits {
    next_id: u64,
    entries: Vec<Entry>,
}

struct Entry {
    id: u64,
    /// Its team, if it has one, really lives only as long as the [`Published`] that removes this entry.
    reason: Reason<'static>,
    site: Site,
    since: Moment,
    /// The same by the clock of the statistics, if they are kept.
    counted_since: Option<Instant>,
    /// The network's count of progress when it last changed, and when that was.
    progress: Option<(u64, Moment)>,
}

/// Keeps one wait in the rank's status.
pub(crate) struct Published<'a> {
    watch: &'a Watch,
    id: u64,
}

/// The message that one queue is delivering.
#[derive(Default)]
pub(crate) struct Delivery {
    /// 0, or the source plus 1. A sample adds `SEEN`, which a later one finds only if the same handler still runs.
    source: AtomicU32,
    tag: AtomicU16,
}

/// What earlier samples found. Ages come from sampling so that the program's threads never read the clock.
pub(super) struct Samples {
    /// The counts of collective calls and of waits.
    counts: (u64, u64),
    last_sign: Moment,
    deliveries: [Moment; 4],
    operator: Moment,
}

impl Default for Samples {
    fn default() -> Samples {
        let now = Moment::now();
        Samples { counts: (0, 0), last_sign: now, deliveries: [now; 4], operator: now }
    }
}

impl Delivery {
    #[inline(always)]
    pub fn begin(&self, tag: u16, source: usize) {
        self.tag.store(tag, Relaxed);
        self.source.store(source as u32 + 1, Relaxed);
    }

    #[inline(always)]
    pub fn end(&self) {
        self.source.store(0, Relaxed);
    }

    /// The tag and the source of the message, if there is one. `since` is set when it is first seen.
    fn sample(&self, since: &mut Moment, now: Moment) -> Option<(u16, usize)> {
        let word = Some(self.source.load(Relaxed)).filter(|&word| word != 0)?;
        if word & SEEN == 0 {
            let _ = self.source.compare_exchange(word, word | SEEN, Relaxed, Relaxed);
            *since = now;
        }
        Some((self.tag.load(Relaxed), (word & !SEEN) as usize - 1))
    }
}

/// The program's reduction operators, which run without a job at hand. Of several at once, it shows at most one.
pub(crate) static OPERATOR: Delivery = Delivery { source: AtomicU32::new(0), tag: AtomicU16::new(0) };

/// What a message runs.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    Handler(u8),
    /// With the call that registered it.
    Function(&'static Location<'static>),
    /// The library's own part of a typed call, such as taking its reply.
    Library,
}

pub(crate) fn function_name(registered: &Location<'_>) -> String {
    format!("the function from {}:{}", registered.file(), registered.line())
}

impl Callee {
    /// What the message with this tag runs, while it is the latest of its queue. A tag starts with the index of its
    /// handler, and index 0 is that of typed calls.
    fn of(rank: &dyn Observed, queue: Queue, is_far: bool, tag: u16) -> Callee {
        match tag as u8 {
            0 if queue == Queue::Replies => Callee::Library,
            0 => rank.running_function(is_far).map_or(Callee::Library, Callee::Function),
            index => Callee::Handler(index),
        }
    }

    pub fn name(self) -> String {
        match self {
            Callee::Handler(index) => format!("handler {index}"),
            Callee::Function(registered) => function_name(registered),
            Callee::Library => "farside's handler for calls".into(),
        }
    }
}

impl Watch {
    #[inline(always)]
    pub fn delivery(&self, queue: Queue, is_far: bool) -> &Delivery {
        &self.deliveries[2 * usize::from(is_far) + usize::from(queue == Queue::Replies)]
    }

    /// Shows the requests that the caller runs outside a conduit's delivery, while the result lives.
    pub fn add_handler_thread(&self) -> Arc<Delivery> {
        let (delivery, mut pooled) = (Arc::default(), self.pooled.lock());
        pooled.retain(|(delivery, _)| delivery.strong_count() > 0);
        pooled.push((Arc::downgrade(&delivery), Moment::now()));
        delivery
    }

    /// Adds a handler that has just returned to the trace.
    #[cold]
    pub fn trace_handler(
        &self,
        rank: &dyn Observed,
        (queue, is_far): (Queue, bool),
        tag: u16,
        (source, bytes): (usize, usize),
        began: Instant,
    ) {
        self.recorder
            .iter()
            .for_each(|recorder| recorder.add_handler(Callee::of(rank, queue, is_far, tag), source, bytes, began));
    }

    /// A collective call that a thread has been waiting in for at least `least`, with its team's id.
    pub fn lasting_collective(&self, least: Duration) -> Option<(Option<u64>, NumberedCall, Site)> {
        self.waits.lock().entries.iter().find_map(|entry| match entry.reason {
            Reason::Collective(team, call) if entry.since.elapsed() >= least => Some((team.id, call, entry.site)),
            _ => None,
        })
    }

    /// Shows a wait in the rank's status, until the result is dropped.
    ///
    /// # Safety
    /// If `reason` borrows a team, the result is dropped and not leaked: the service thread reads that team until then.
    #[cold]
    pub unsafe fn publish<'a>(&'a self, reason: Reason<'a>, site: Site) -> Published<'a> {
        // SAFETY: the entry is read only under the lock, and the caller's promise removes it within `'a`.
        let reason = unsafe { std::mem::transmute::<Reason<'a>, Reason<'static>>(reason) };
        let mut waits = self.waits.lock();
        waits.next_id += 1;
        let id = waits.next_id;
        let counted_since = self.is_counting().then(Instant::now);
        waits.entries.push(Entry { id, reason, site, since: Moment::now(), counted_since, progress: None });
        Published { watch: self, id }
    }

    pub fn sample(&self, rank: &dyn Observed) -> Status {
        let mut samples = self.samples.lock();
        let mut waits = self.waits.lock();
        let now = Moment::now();
        let counts = (self.stamp.load(Relaxed), waits.next_id);
        let mut entries: Vec<_> = waits.entries.iter_mut().collect();
        // The handler thread's polls are no sign of the program.
        let has_handler_thread = entries.iter().any(|entry| matches!(entry.reason, Reason::Work));
        entries.retain(|entry| !matches!(entry.reason, Reason::Work));
        let has_polled = rank.take_sign_of_polling() && !has_handler_thread;
        if has_polled || !entries.is_empty() || counts != samples.counts {
            (samples.counts, samples.last_sign) = (counts, now);
        }
        let waiting = entries.into_iter().map(|entry| describe_wait(rank, entry, now)).collect();
        drop(waits);

        let queues = [false, true].into_iter().flat_map(|is_far| [(Queue::Requests, is_far), (Queue::Replies, is_far)]);
        let handling = |((queue, is_far), since): (_, &mut Moment)| {
            let (tag, source) = self.delivery(queue, is_far).sample(since, now)?;
            Some(Handling {
                name: Callee::of(rank, queue, is_far, tag).name(),
                source: Some(source),
                lasted: now - *since,
            })
        };
        let mut handlers: Vec<_> = queues.zip(&mut samples.deliveries).filter_map(handling).collect();
        handlers.extend(self.pooled.lock().iter_mut().filter_map(|(delivery, since)| {
            let (tag, source) = delivery.upgrade()?.sample(since, now)?;
            // Which of several functions this thread runs is not kept.
            let name = if tag as u8 == 0 { "a remote function".into() } else { Callee::Handler(tag as u8).name() };
            Some(Handling { name, source: Some(source), lasted: now - *since })
        }));
        if OPERATOR.sample(&mut samples.operator, now).is_some() {
            handlers.push(Handling {
                name: "a reduction's operator".into(),
                source: None,
                lasted: now - samples.operator,
            });
        }
        let holding =
            |(lock, site): (LockId, Site)| Holding { home: lock.home, offset: lock.offset, site: site.text() };
        let stage = match (self.stage.lock().clone(), rank.failure()) {
            (stage @ Stage::Frozen(_), _) | (stage, None) => stage,
            (_, Some(failure)) => Stage::Failed(failure.to_string()),
        };
        let lasted = now - samples.last_sign;
        let (calls, locks) = (self.latest_calls(), self.held.list().into_iter().map(holding).collect());
        let unsent_items = rank.unsent_items();
        Status { unsent_items, stage, waits: waiting, handlers, calls, locks, lasted, is_polling: lasted < LATELY }
    }

    fn latest_calls(&self) -> Vec<CollectiveCall> {
        let teams: Vec<_> = self.teams.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        let mut teams: Vec<_> = teams.iter().map(|team| (&**team, team.calls())).collect();
        teams.sort_by_key(|(team, calls)| {
            (team.id.is_some(), std::cmp::Reverse(calls.last().map(|&(stamp, ..)| stamp)))
        });
        teams.truncate(MOST_TEAMS);
        let calls = teams.iter().flat_map(|(team, calls)| calls.iter().map(move |call| (team, call)));
        let mut calls: Vec<_> = calls.collect();
        calls.sort_by_key(|(_, (stamp, ..))| stamp);
        calls.into_iter().map(|(team, &(_, call, site))| describe_call(team, call, site)).collect()
    }
}

fn describe_wait(observed: &dyn Observed, entry: &mut Entry, now: Moment) -> Wait {
    let peer = |text: &str, peer| Subject::Peer(text.into(), peer);
    let anyone = |text: &str| Subject::Anyone(text.into());
    let site = entry.site.text();
    let subject = match entry.reason {
        Reason::Collective(team, call) => {
            let members = Members::new((0..team.size).map(&team.member).collect());
            Subject::Collective(describe_call(team, call, entry.site), members)
        }
        Reason::Lock(lock) => Subject::Lock(lock.home, lock.offset),
        Reason::Room(rank, Queue::Requests) => peer("room to send a request to", rank),
        Reason::Room(rank, Queue::Replies) => peer("room to reply to", rank),
        Reason::Room(rank, Queue::Internal) => peer("room to start a transfer with", rank),
        Reason::Transfer(rank) => peer("a put, get or atomic to", rank),
        Reason::Reply(rank) => peer("a reply from", rank),
        Reason::Signal(offset) => anyone(&format!("a signal at offset {offset}")),
        Reason::Events => anyone("one of several events"),
        Reason::Messages | Reason::Work => anyone("messages"),
        Reason::Condition => anyone("a condition"),
        Reason::Drain => anyone("messages to be delivered"),
    };
    let network = observed.describe_network(if let Subject::Peer(_, rank) = subject { Some(rank) } else { None });
    let moved = network.as_ref().map(|(_, state)| match entry.progress {
        Some(known @ (count, _)) if count == state.progress => known,
        Some(_) => (state.progress, now),
        None => (state.progress, entry.since),
    });
    entry.progress = moved;
    let quiet = now - moved.map_or(now, |(_, at)| at);
    Wait { subject, site, lasted: now - entry.since, network, quiet }
}

fn describe_call(
    team: &TeamWatch,
    NumberedCall { kind, sequence, root, bytes }: NumberedCall,
    site: Site,
) -> CollectiveCall {
    let (team, team_site) = (team.id.map(|id| (id, (team.member)(0))), team.made.load().text());
    CollectiveCall { team, team_site, sequence, kind: kind.name().into(), root, bytes, site: site.text() }
}

impl Drop for Published<'_> {
    #[cold]
    fn drop(&mut self) {
        let mut waits = self.watch.waits.lock();
        let Some(index) = waits.entries.iter().position(|entry| entry.id == self.id) else { return };
        let Entry { reason, site, counted_since, .. } = waits.entries.remove(index);
        drop(waits);
        let recorder = self.watch.recorder.as_ref().filter(|_| !matches!(reason, Reason::Work));
        if let Some((recorder, since)) = recorder.zip(counted_since) {
            recorder.add_wait(reason, site, since);
        }
    }
}
