//! The waits and handlers under way on this rank, and the [`Status`] that is made of them.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::time::{Duration, Instant};

use super::site::Site;
use super::teams::{Collective, TeamWatch};
use crate::am::typed::{TYPED, function_name};
use crate::base::clock::Moment;
use crate::base::status::{Call, Handling, Holding, Members, PeerState, Stage, Status, Subject, Wait};
use crate::conduits::conduit::Class;
use crate::core::runtime::Runtime;
use crate::core::wait::Reason;

/// A program that was seen in the library this recently still counts as calling it.
const LATELY: Duration = Duration::from_millis(100);
/// A status has the calls of this many teams: those used last.
const MOST_TEAMS: usize = 32;
const SEEN: u32 = 1 << 31;

#[derive(Default)]
pub(super) struct Waits {
    next_id: u64,
    entries: Vec<Entry>,
}

struct Entry {
    id: u64,
    /// Really borrowed from the [`Published`] that removes it.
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
    runtime: &'a Runtime,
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
pub(in crate::core) enum Callee {
    Handler(u8),
    /// With the call that registered it.
    Function(&'static Location<'static>),
    /// The library's own part of a typed call, such as taking its reply.
    Library,
}

impl Callee {
    pub fn name(self) -> String {
        match self {
            Callee::Handler(index) => format!("handler {index}"),
            Callee::Function(registered) => function_name(registered),
            Callee::Library => "farside's handler for calls".into(),
        }
    }
}

impl Runtime {
    #[inline(always)]
    pub fn delivery(&self, class: Class, is_far: bool) -> &Delivery {
        &self.watch.deliveries[2 * usize::from(is_far) + usize::from(class == Class::Reply)]
    }

    /// What the message with this tag runs, while it is the latest of its queue.
    pub(in crate::core) fn callee(&self, class: Class, is_far: bool, tag: u16) -> Callee {
        // A user message's tag starts with the index of its handler.
        match tag as u8 {
            index if index != TYPED.index() => Callee::Handler(index),
            _ if class == Class::Reply => Callee::Library,
            _ => self.handlers.typed.running(is_far).map_or(Callee::Library, Callee::Function),
        }
    }

    /// # Safety
    /// If `reason` borrows anything, the result is dropped and not leaked.
    #[cold]
    pub unsafe fn publish<'a>(&'a self, reason: Reason<'a>, site: Site) -> Published<'a> {
        // SAFETY: the entry is read only under the lock, and the caller's promise removes it within `'a`.
        let reason = unsafe { std::mem::transmute::<Reason<'a>, Reason<'static>>(reason) };
        let mut waits = self.watch.waits.lock();
        waits.next_id += 1;
        let id = waits.next_id;
        let counted_since = self.watch.has_ledger().then(Instant::now);
        waits.entries.push(Entry { id, reason, site, since: Moment::now(), counted_since, progress: None });
        Published { runtime: self, id }
    }

    pub(super) fn sample(&self) -> Status {
        let mut samples = self.watch.samples.lock();
        let mut waits = self.watch.waits.lock();
        let now = Moment::now();
        let counts = (self.watch.stamp.load(Relaxed), waits.next_id);
        let mut entries: Vec<_> = waits.entries.iter_mut().collect();
        // The handler thread's polls are no sign of the program.
        let has_handler_thread = entries.iter().any(|entry| matches!(entry.reason, Reason::Work));
        entries.retain(|entry| !matches!(entry.reason, Reason::Work));
        let has_polled = self.routes.activity.take_sign_of_polling() && !has_handler_thread;
        if has_polled || !entries.is_empty() || counts != samples.counts {
            (samples.counts, samples.last_sign) = (counts, now);
        }
        let waiting = entries.into_iter().map(|entry| self.describe_wait(entry, now)).collect();
        drop(waits);

        let queues = [false, true].into_iter().flat_map(|is_far| [(Class::Request, is_far), (Class::Reply, is_far)]);
        let handling = |((class, is_far), since): (_, &mut Moment)| {
            let (tag, source) = self.delivery(class, is_far).sample(since, now)?;
            Some(Handling { name: self.callee(class, is_far, tag).name(), source: Some(source), lasted: now - *since })
        };
        let mut handlers: Vec<_> = queues.zip(&mut samples.deliveries).filter_map(handling).collect();
        if OPERATOR.sample(&mut samples.operator, now).is_some() {
            handlers.push(Handling {
                name: "a reduction's operator".into(),
                source: None,
                lasted: now - samples.operator,
            });
        }
        let holding =
            |(lock, site): (super::LockId, Site)| Holding { home: lock.home, offset: lock.offset, site: site.text() };
        let stage = match (self.watch.stage.lock().clone(), self.require_alive()) {
            (stage @ Stage::Frozen(_), _) | (stage, Ok(())) => stage,
            (_, Err(failure)) => Stage::Failed(failure.to_string()),
        };
        let lasted = now - samples.last_sign;
        let (calls, locks) = (self.latest_calls(), self.watch.held.list().into_iter().map(holding).collect());
        let unsent_items = self.handlers.typed.unsent_items();
        Status { unsent_items, stage, waits: waiting, handlers, calls, locks, lasted, is_polling: lasted < LATELY }
    }

    fn latest_calls(&self) -> Vec<Call> {
        let teams: Vec<_> = self.watch.teams.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        let mut teams: Vec<_> = teams.iter().map(|team| (&**team, team.calls())).collect();
        teams.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.last().map(|&(stamp, ..)| stamp)));
        teams.truncate(MOST_TEAMS);
        teams.push((&self.watch.job, self.watch.job.calls()));
        let calls = teams.iter().flat_map(|(team, calls)| calls.iter().map(move |call| (team, call)));
        let mut calls: Vec<_> = calls.collect();
        calls.sort_by_key(|(_, (stamp, ..))| stamp);
        calls.into_iter().map(|(team, &(_, call, site))| describe_call(team, call, site)).collect()
    }

    fn describe_wait(&self, entry: &mut Entry, now: Moment) -> Wait {
        let peer = |text: &str, peer| Subject::Peer(text.into(), peer);
        let anyone = |text: &str| Subject::Anyone(text.into());
        let site = entry.site.text();
        let subject = match entry.reason {
            Reason::Collective(kind, sequence) => {
                let call = Call {
                    team: None,
                    team_site: None,
                    sequence,
                    kind: kind.into(),
                    root: None,
                    bytes: 0,
                    site: site.clone(),
                };
                Subject::Collective(call, Members::all(self.size))
            }
            Reason::Team(team, call) => {
                let members = Members::new((0..team.size).map(&team.member).collect());
                Subject::Collective(describe_call(team, call, entry.site), members)
            }
            Reason::Lock(lock) => Subject::Lock(lock.home, lock.offset),
            Reason::Room(rank, Class::Request) => peer("room to send a request to", rank),
            Reason::Room(rank, Class::Reply) => peer("room to reply to", rank),
            Reason::Room(rank, Class::Internal) => peer("room to start a transfer with", rank),
            Reason::Transfer(rank) => peer("a put, get or atomic to", rank),
            Reason::Reply(rank) => peer("a reply from", rank),
            Reason::Signal(offset) => anyone(&format!("a signal at offset {offset}")),
            Reason::Events => anyone("one of several events"),
            Reason::Messages | Reason::Work => anyone("messages"),
            Reason::Condition => anyone("a condition"),
            Reason::Drain => anyone("messages to be delivered"),
        };
        let network = self.describe_network(if let Subject::Peer(_, rank) = subject { Some(rank) } else { None });
        let moved = network.as_ref().map(|(_, state)| match entry.progress {
            Some(known @ (count, _)) if count == state.progress => known,
            Some(_) => (state.progress, now),
            None => (state.progress, entry.since),
        });
        entry.progress = moved;
        let quiet = now - moved.map_or(now, |(_, at)| at);
        Wait { subject, site, lasted: now - entry.since, network, quiet }
    }

    fn describe_network(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        let is_near = peer.is_some_and(|peer| peer >= self.size || self.routes.smp.reaches(peer));
        self.routes.network.as_ref().filter(|_| !is_near)?.describe(peer)
    }
}

fn describe_call(team: &TeamWatch, Collective { kind, sequence, root, bytes }: Collective, site: Site) -> Call {
    let (team, team_site) = (team.id.map(|id| (id, (team.member)(0))), team.made.load().text());
    Call { team, team_site, sequence, kind: kind.name().into(), root, bytes, site: site.text() }
}

impl Drop for Published<'_> {
    #[cold]
    fn drop(&mut self) {
        let mut waits = self.runtime.watch.waits.lock();
        let Some(index) = waits.entries.iter().position(|entry| entry.id == self.id) else { return };
        let Entry { reason, site, counted_since, .. } = waits.entries.remove(index);
        drop(waits);
        let ledger = self.runtime.watch.ledger.as_ref().filter(|_| !matches!(reason, Reason::Work));
        if let Some((ledger, since)) = ledger.zip(counted_since) {
            ledger.add_wait(reason, site, since);
        }
    }
}
