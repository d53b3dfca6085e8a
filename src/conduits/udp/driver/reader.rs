//! Reads the socket for all lanes, and hands each its datagrams.
//!
//! One thread reads at a time, which keeps datagrams in order, and no other waits for it. If it loses its CPU, a backup
//! reader takes over. That sets aside whatever would overtake the train that the first may be holding, and so does any
//! reader for a lane that is locked. So no lane is held up by the threads of another.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::super::protocol::{MICROSECOND, Time};
use super::super::socket::{Arrivals, SLOTS};
use super::Udp;
use super::lane::{LaneState, Protocol};
use crate::base::error::Result;
use crate::base::lane::{Lane, LaneSet};
use crate::conduits::conduit::Polled;

/// A poll stops receiving, and acknowledges, after this many bytes or system calls.
const POLL_BYTES: usize = 120 << 10;
const POLL_CALLS: usize = 4;
/// What one system call receives is part of a stream from this length.
const LARGE: usize = 16 << 10;
/// If the socket was empty this recently, a datagram that is there now is probably alone.
const JUST_NOW: Time = 5 * MICROSECOND;
/// A thread that has been reading for this long has probably lost its CPU.
const STALLED: Time = 500 * MICROSECOND;
/// How long a backup reader keeps its buffers.
const KEPT: Time = 50_000 * MICROSECOND;
/// The most bytes set aside. More are dropped, and will come again.
const MOST_SET_ASIDE: usize = 16 << 20;

#[derive(Default)]
pub struct Readers {
    /// That of the first reader, and those of its backup readers.
    turns: [CachePadded<Turn>; 3],
    /// The bytes in all lanes' `set_aside`.
    set_aside: AtomicUsize,
}

#[derive(Default)]
struct Turn {
    /// It is taken only with `try_lock`.
    reader: Mutex<Option<Reader>>,
    /// When and on which CPU its holder took it.
    since: AtomicU64,
    cpu: AtomicI32,
}

struct Reader {
    arrivals: Arrivals,
    /// When the socket was last found empty, if nothing has come since.
    empty_at: Option<Time>,
}

/// What one poll's reading has done.
pub struct Reading {
    is_backup: bool,
    /// When the last datagrams were read.
    pub now: Time,
    pub polled: Polled,
    /// The lanes that were given datagrams, and those of them that had a put with a message behind it.
    pub fed: LaneSet,
    pub signalled: LaneSet,
}

impl Readers {
    /// A backup reader is seldom needed, and its buffers take a megabyte.
    pub fn free_idle_backups(&self, now: Time) {
        let idle = self.turns[1..].iter().filter(|turn| now.saturating_sub(turn.since.load(Relaxed)) >= KEPT);
        idle.filter_map(|turn| turn.reader.try_lock()).for_each(|mut reader| *reader = None);
    }
}

impl Reading {
    #[inline]
    fn hand_over(&mut self, endpoint: &mut Protocol, train: &[u8]) {
        if endpoint.handle_datagrams(self.now, train) {
            self.polled = Polled::Progress;
        }
    }
}

impl Udp {
    /// Feeds the lanes what has arrived. `None` if another thread is doing that.
    #[inline]
    pub(super) fn read(&self, lanes: LaneSet, now: Time) -> Result<Option<Reading>> {
        // SAFETY: it has no requirements.
        let cpu = unsafe { libc::sched_getcpu() };
        for (number, turn) in self.readers.turns.iter().enumerate() {
            let Some(mut reader) = turn.reader.try_lock() else {
                // The service thread polls all lanes. It gets out of the way of a thread that it has interrupted.
                let has_displaced = lanes != LaneSet::ALL && cpu >= 0 && turn.cpu.load(Relaxed) == cpu;
                if has_displaced || now.saturating_sub(turn.since.load(Relaxed)) >= STALLED {
                    continue;
                }
                break;
            };
            turn.since.store(now, Relaxed);
            turn.cpu.store(cpu, Relaxed);
            let reader = reader.get_or_insert_with(|| Reader { arrivals: Arrivals::new(), empty_at: None });
            let (is_backup, fed, signalled) = (number > 0, LaneSet::NONE, LaneSet::NONE);
            let mut reading = Reading { is_backup, now, polled: Polled::Idle, fed, signalled };
            self.read_socket(reader, &mut reading)?;
            if is_backup || !self.take_up_all_set_aside(&mut reading)? {
                reading.polled = reading.polled.max(Polled::Contended);
            }
            return Ok(Some(reading));
        }
        Ok(None)
    }

    #[inline]
    fn read_socket(&self, reader: &mut Reader, reading: &mut Reading) -> Result<()> {
        let started = reading.now;
        let alone = reader.empty_at.take().is_some_and(|empty_at| started.saturating_sub(empty_at) < JUST_NOW);
        let (mut bytes, mut many) = (0, false);
        for call in 1..=POLL_CALLS {
            let count = self.socket.receive(&mut reader.arrivals, many);
            if count == 0 {
                reader.empty_at = Some(started);
                break;
            }
            reading.now = if call == 1 { started } else { self.now() };
            let received: usize = reader.arrivals.iter().map(<[u8]>::len).sum();
            bytes += received;
            for mut train in reader.arrivals.iter() {
                loop {
                    let (lane, datagrams) = self.station.split_by_lane(&mut train);
                    self.feed(lane, datagrams, reading)?;
                    if train.is_empty() {
                        break;
                    }
                }
            }
            // Asking again would delay the answer to a lone datagram.
            if (alone && bytes < LARGE) || (many && count < SLOTS) || bytes >= POLL_BYTES {
                break;
            }
            // Trains are taken one at a time, into the buffer that is already in the cache.
            many = received / count < LARGE;
        }
        Ok(())
    }

    #[inline]
    fn feed(&self, index: Lane, train: &[u8], reading: &mut Reading) -> Result<()> {
        let lane = self.lane(index);
        let endpoint = lane.lock_soon().filter(|endpoint| !(reading.is_backup && endpoint.is_early(train)));
        let Some(endpoint) = endpoint else {
            self.set_aside(lane, train);
            return Ok(());
        };
        reading.fed = reading.fed | index.into();
        self.step_locked(lane, endpoint, false, |endpoint| {
            // What is set aside came before this train, unless a backup reader read it while this thread was held up.
            if self.readers.set_aside.load(Relaxed) > 0 && endpoint.is_early(train) {
                self.take_up_set_aside(lane, endpoint, reading);
            }
            reading.hand_over(endpoint, train);
            if endpoint.take_signalled() {
                reading.signalled = reading.signalled | index.into();
            }
            lane.publish_messages(endpoint);
        })
    }

    #[cold]
    fn set_aside(&self, lane: &LaneState, train: &[u8]) {
        if !train.is_empty() && self.readers.set_aside.load(Relaxed) < MOST_SET_ASIDE {
            self.readers.set_aside.fetch_add(train.len(), Relaxed);
            lane.set_aside.push(train.to_vec());
        }
    }

    /// Says whether nothing is left.
    #[inline]
    fn take_up_all_set_aside(&self, reading: &mut Reading) -> Result<bool> {
        if self.readers.set_aside.load(Relaxed) == 0 {
            return Ok(true);
        }
        reading.now = self.now();
        for (index, lane) in self.lanes.among(LaneSet::ALL).filter(|(_, lane)| !lane.set_aside.is_empty()) {
            let Some(endpoint) = lane.endpoint.try_lock() else { continue };
            reading.fed = reading.fed | index.into();
            self.step_locked(lane, endpoint, false, |endpoint| self.take_up_set_aside(lane, endpoint, reading))?;
        }
        Ok(self.readers.set_aside.load(Relaxed) == 0)
    }

    #[cold]
    fn take_up_set_aside(&self, lane: &LaneState, endpoint: &mut Protocol, reading: &mut Reading) {
        for train in (0..lane.set_aside.len()).map_while(|_| lane.set_aside.pop()) {
            self.readers.set_aside.fetch_sub(train.len(), Relaxed);
            reading.hand_over(endpoint, &train);
        }
        lane.publish_messages(endpoint);
    }
}
