//! The running conduit. It has three parts, each with its own lock:
//!
//! - the lanes, which send;
//! - the inbox, which receives;
//! - the connector, which opens, closes and repairs connections.
//!
//! The connector may take a lane's lock or the inbox's, and a lane the inbox's. Neither of those is held across a
//! handler, a wait, a registration or a change to a queue pair. A lane's is held across a post, which is a system call
//! only where software plays the device.

mod connector;
mod directory;
mod header;
mod inbox;
mod lane;
mod pool;
mod regions;
mod registering;
mod resources;
mod shared;
#[cfg(all(test, target_env = "gnu"))]
mod simulation;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(super) use self::connector::ControlPlane;
pub(super) use self::directory::{Directory, Group, GroupPort, RankPorts};
pub(super) use self::lane::send_queue::FenceTarget;
pub(super) use self::resources::{Needs, RailResources, Resources, connection_share};

use self::connector::Connector;
use self::inbox::Inbox;
use self::lane::connection::Status;
use self::lane::{Lanes, SendLane};
use self::shared::{Shared, Task};
use super::rail::REMOTE_ACCESS;
use super::verbs::abi;
use crate::base::address::Address;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::lane::{Lane, LaneSet};
use crate::conduits::conduit::{
    Class, Conduit, Incoming, Limits, Mode, NicAtomics, NicOp, Outgoing, Polled, Sleep, Started, Stream, Transfers,
};
use crate::conduits::refusals::Refusals;
use crate::inspect::status::PeerState;

/// Events take a system call to read, so a program that never sleeps looks at them and the timers once in so many polls.
const POLLS_PER_TICK: u32 = 1024;

/// All lanes share the inbox. So where there are several, only one in so many of a thread's polls looks at it as long as
/// they find completions.
const POLLS_PER_INBOX: u32 = 32;

thread_local!(static POLLS: Cell<u32> = const { Cell::new(0) });

/// What an HCA's atomics are atomic with. A job has the least of its ports'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Atomicity {
    #[default]
    None,
    /// Others of the same HCA.
    Device,
    /// Those of CPUs too.
    Global,
}

impl Atomicity {
    /// What peers may do to segments and through queue pairs. A device without atomics may refuse the flag.
    fn access(self) -> u32 {
        REMOTE_ACCESS | if self == Atomicity::None { 0 } else { abi::IBV_ACCESS_REMOTE_ATOMIC }
    }
}

/// What the conduit needs of the job around it.
pub(super) struct Surroundings {
    pub control: Arc<dyn ControlPlane>,
    pub diagnostics: Diagnostics,
    /// How long a connection may be out of order.
    pub patience: Option<Duration>,
    /// The same on every rank.
    pub secret: [u8; 32],
}

pub(super) struct Ibv {
    connector: CachePadded<Mutex<Connector>>,
    lanes: Arc<Lanes>,
    inbox: Arc<Inbox>,
    shared: Arc<Shared>,
    is_halted: AtomicBool,
    has_warned_of_bouncing: AtomicBool,
    keeps_puts_in_order: bool,
    diagnostics: Diagnostics,
    secret: [u8; 32],
}

impl Ibv {
    pub fn new(resources: Resources, directory: Directory, atomicity: Atomicity, job: Surroundings) -> Result<Ibv> {
        let Surroundings { control, diagnostics, patience, secret } = job;
        let shared = Arc::new(Shared::new(resources, directory, atomicity));
        let (lanes, inbox) = (Arc::new(Lanes::new(&shared)?), Arc::new(Inbox::new(&shared)?));
        let connector =
            Mutex::new(Connector::new((&shared, &lanes, &inbox), patience, control, diagnostics.clone())).into();
        let (is_halted, has_warned_of_bouncing) = Default::default();
        let keeps_puts_in_order = shared.directory.keeps_puts_in_order();
        Ok(Ibv {
            connector,
            lanes,
            inbox,
            shared,
            is_halted,
            has_warned_of_bouncing,
            keeps_puts_in_order,
            diagnostics,
            secret,
        })
    }

    #[inline]
    fn is_running(&self) -> Result<bool> {
        let is_running = !self.is_halted.load(Relaxed);
        self.shared.failure.get().filter(|_| is_running).map_or(Ok(is_running), |error| Err(error.clone()))
    }

    /// Kept apart, so that the usual put has few registers to save.
    #[inline(never)]
    unsafe fn try_put_on_carrier(
        &self,
        to: Address,
        source: *const u8,
        length: usize,
        mode: Mode,
    ) -> Result<Option<Started>> {
        // SAFETY: the caller's promise, as for `try_put`.
        unsafe { self.lanes.get_or_make(mode.lane).try_put(to, source, length, mode) }
    }

    /// What it achieves is reported as news, by this poll or the next.
    #[inline(never)]
    fn run_connector(&self, ticks: bool) -> Result<Polled> {
        let Some(mut connector) = self.connector.try_lock() else { return Ok(Polled::Contended) };
        if !connector.is_halted {
            let outcome = connector.work().and_then(|()| if ticks { connector.tick() } else { Ok(()) });
            outcome.map_err(|error| self.shared.fail(error))?;
        }
        Ok(Polled::Idle)
    }
}

impl Conduit for Ibv {
    fn limits(&self) -> Limits {
        Limits { max_message: self.shared.resources.max_message }
    }

    fn try_send(&self, lane: Lane, peer: usize, message: Outgoing<'_>) -> Result<bool> {
        self.lanes.get_or_make(lane).try_send(peer, message, &self.inbox)
    }

    fn has_room(&self, lane: Lane, peer: usize, class: Class, length: usize) -> Result<bool> {
        self.lanes.get_or_make(lane).has_room(peer, class, length)
    }

    fn poll(&self, lanes: LaneSet) -> Result<Polled> {
        if !self.is_running()? {
            return Ok(Polled::Idle);
        }
        let mut polled =
            self.lanes.among(lanes).try_fold(Polled::Idle, |all, lane| Result::Ok(all.max(lane.poll()?)))?;
        let polls = POLLS.replace(POLLS.get().wrapping_add(1));
        if polled != Polled::Progress || !self.lanes.are_several() || polls.is_multiple_of(POLLS_PER_INBOX) {
            polled = polled.max(self.inbox.poll(&self.lanes)?);
        }
        polled = polled.max(self.inbox.send_notices(&self.lanes)?);
        if self.shared.tasks.is_occupied() || polls.is_multiple_of(POLLS_PER_TICK) {
            polled = polled.max(self.run_connector(polls.is_multiple_of(POLLS_PER_TICK))?);
        }
        let has_news = self.shared.has_news.load(Relaxed) && self.shared.has_news.swap(false, SeqCst);
        Ok(if has_news { Polled::Progress } else { polled })
    }

    fn receive(&self, class: Class, deliver: &mut dyn FnMut(Incoming<'_>)) -> Polled {
        self.inbox.deliver(class, deliver)
    }

    fn push(&self, lanes: LaneSet) -> Result<()> {
        self.lanes.among(lanes).try_for_each(SendLane::push)?;
        if self.inbox.send_notices(&self.lanes)? == Polled::Progress {
            self.shared.report_progress();
        }
        Ok(())
    }

    fn arm(&self) -> Result<Sleep<'_>> {
        if !self.is_running()? {
            return Ok(Sleep::default());
        }
        let (shared, mut descriptors) = (&self.shared, Vec::new());
        for (index, rail) in shared.resources.rails.iter().enumerate() {
            rail.channel
                .clear()
                .and_then(|()| rail.arrivals.arm())
                .map_err(|cause| shared.call_failed(index, None, cause))?;
            descriptors.extend([rail.channel.descriptor(), rail.rail.device.events()]);
        }
        let queues = shared.send_completions.lock().clone();
        queues
            .iter()
            .try_for_each(|(rail, queue)| queue.arm().map_err(|cause| shared.call_failed(*rail, None, cause)))?;
        self.run_connector(true)?;
        // The thread that has the connector also has the events, which would keep their descriptors readable.
        let Some(connector) = self.connector.try_lock() else {
            return Ok(Sleep { descriptors: Vec::new(), deadline: Some(Instant::now() + crate::base::wait::NAP) });
        };
        let deadline = connector.deadline().map(|deadline| Instant::now() + deadline.rest().unwrap_or_default());
        Ok(Sleep { descriptors, deadline })
    }

    fn is_drained(&self) -> bool {
        // After an error, the wait goes on to the poll that reports it.
        self.lanes.iter().all(|lane| lane.state.lock().is_drained().unwrap_or(false))
    }

    fn handle_control(&self, source: usize, bytes: &[u8]) -> Result<()> {
        let handshake = postcard::from_bytes(bytes).map_err(|_| {
            Error::new(
                ErrorCode::VersionMismatch,
                format!("rank {source} sent a connection request that makes no sense"),
            )
        })?;
        self.shared.tasks.add(Task::Heard(source, handshake));
        self.run_connector(false).map(drop)
    }

    fn give_up_descriptors(&self) {
        self.shared.resources.rails.iter().for_each(|rail| rail.channel.give_up_descriptors());
    }

    fn halt(&self) {
        self.is_halted.store(true, SeqCst);
        self.connector.lock().halt();
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let lanes: Vec<_> = self.lanes.iter().map(|lane| lane.state.lock().counts).collect();
        let (connector, sum) =
            (self.connector.lock().counts, |count: fn(&lane::Counts) -> u64| lanes.iter().map(count).sum());
        vec![
            ("connections", connector.opened),
            ("connections on the shared receive queue", connector.on_shared_queue),
            ("connections closed for room", connector.evicted),
            ("connections repaired", connector.repaired),
            ("credit notices", sum(|counts| counts.notices)),
            ("bounced transfers", sum(|counts| counts.bounced)),
            ("zero-copy transfers", sum(|counts| counts.zero_copy)),
            ("registrations for one transfer", sum(|counts| counts.registered)),
            ("transfers paged on demand", sum(|counts| counts.paged)),
            ("stripes on other rails", sum(|counts| counts.stripes)),
            ("NIC atomics", sum(|counts| counts.atomics)),
        ]
    }

    /// It describes the first lane that has something for the peer, or else the first that has used it.
    fn describe(&self, peer: Option<usize>) -> Option<(usize, PeerState)> {
        let describe = |lane: &SendLane| {
            let state = lane.state.lock();
            let awaited = || state.connections.iter().find_map(|its| Some(its.requests.front()?.peer as usize));
            let peer = peer.or_else(awaited)?;
            let (stream, credits) = (state.find_stream(peer)?, &lane.published.credits[peer]);
            let remark = match stream.connection.map(|index| &state.connections[index]) {
                Some(connection) if connection.status == Status::Failed => "a request has failed".into(),
                Some(connection) if connection.posted > 0 => {
                    format!("{} work requests unacknowledged", connection.posted)
                }
                Some(connection) if connection.unposted > 0 => "not connected yet".into(),
                _ => String::new(),
            };
            let credits = [0, 1, 2].map(|class| {
                (credits.count(class), credits.count(class).max(stream.most_credits[class].into()).max(1))
            });
            let progress = u64::from(stream.progress) + self.inbox.state.lock().lender.progress_of(peer);
            Some((
                peer,
                PeerState { credits, outstanding: stream.issued - stream.completed, retries: None, progress, remark },
            ))
        };
        self.lanes.iter().filter_map(describe).min_by_key(|(_, state)| state.remark.is_empty())
    }
}

impl Transfers for Ibv {
    unsafe fn try_put(&self, to: Address, source: *const u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.lanes.get_own(mode.lane) {
                Some(lane) => lane.try_put(to, source, length, mode),
                None => self.try_put_on_carrier(to, source, length, mode),
            }
        }
    }

    unsafe fn try_get(&self, from: Address, target: *mut u8, length: usize, mode: Mode) -> Result<Option<Started>> {
        // SAFETY: the caller's promise.
        unsafe { self.lanes.get_or_make(mode.lane).try_get(from, target, length, mode) }
    }

    fn stream(&self, lane: Lane, peer: usize) -> Stream {
        self.lanes.get(lane).map_or_else(Stream::default, |lane| lane.published.streams.get(peer))
    }

    /// Every batch ends in a signalled request, so sending it is enough.
    fn hasten(&self, lane: Lane, _peer: usize, _sequence: u64) -> Result<()> {
        self.lanes.get(lane).map_or(Ok(()), SendLane::push)
    }

    fn lanes(&self) -> LaneSet {
        self.lanes.used()
    }

    fn outstanding(&self, lane: Lane) -> Vec<(usize, u64)> {
        self.lanes.get(lane).filter(|lane| lane.is_busy()).map_or_else(Vec::new, |lane| lane.state.lock().outstanding())
    }

    fn refusals(&self, lane: Lane) -> Option<&Refusals> {
        self.lanes.get(lane).map(|lane| &lane.published.refusals)
    }
}

impl NicAtomics for Ibv {
    fn agree_with_cpus(&self) -> bool {
        self.shared.atomicity == Atomicity::Global
    }

    unsafe fn try_atomic(&self, at: Address, op: NicOp, result: *mut u8, mode: Mode) -> Result<Option<u64>> {
        // SAFETY: the caller's promise.
        unsafe { self.lanes.get_or_make(mode.lane).try_atomic(at, op, result, mode.awaited) }
    }
}
