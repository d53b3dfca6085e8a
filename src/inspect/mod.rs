//! Watching a job: what this rank is doing, its stacks, statistics and trace, and how it ends on a crash or an exit.

mod crash;
#[path = "../core/job/exit/mod.rs"]
mod exit;
mod kind;
mod ledger;
mod locks;
mod site;
mod stacks;
mod summary;
mod teams;
mod timeline;
mod waits;

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

pub(crate) use self::crash::Coroner;
pub use self::exit::{ExitPolicy, exit};
pub(crate) use self::exit::{Usher, exit_if_abandoned};
pub(crate) use self::kind::Kind;
use self::ledger::{Ledger, Record};
use self::locks::Held;
pub(crate) use self::locks::LockId;
pub(crate) use self::site::Site;
pub use self::site::with_call_site;
pub(crate) use self::teams::{Collective, TeamWatch};
use self::waits::{Callee, Delivery, Samples, Waits};
pub(crate) use self::waits::{OPERATOR, Published};
use super::internal::tag;
use super::runtime::Runtime;
use crate::base::clock::Moment;
use crate::base::descriptors::move_high;
use crate::base::diagnostics::Level;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;
use crate::base::settings::Settings;
use crate::base::settings::watch::{TRACE, TRACE_SIZE};
use crate::base::status::{Stack, Stage, Status};
use crate::base::wait::NAP;
use crate::bootstrap::desk::Witness;
use crate::conduits::conduit::Incoming;

/// What the program's threads note as they go, for the service thread to read.
pub(crate) struct Watch {
    /// Counts this rank's collective calls.
    stamp: AtomicU64,
    job: TeamWatch,
    teams: Mutex<Vec<Weak<TeamWatch>>>,
    held: Held,
    /// Requests and replies, through shared memory and then over the network.
    deliveries: CachePadded<[Delivery; 4]>,
    waits: Mutex<Waits>,
    samples: Mutex<Samples>,
    stage: Mutex<Stage>,
    ledger: Option<Ledger>,
    /// Absolute, since the program may change its directory.
    trace: Option<PathBuf>,
}

impl Watch {
    /// Rank 0 makes sure now that it can write the trace, and not after hours.
    pub fn new(rank: usize, size: usize, settings: &Settings) -> Result<Watch> {
        let prepare = |path: String| {
            let prepared = std::path::absolute(&path).and_then(|path| match rank {
                0 => File::options().append(true).create(true).open(&path).map(|_| path),
                _ => Ok(path),
            });
            prepared.map_err(|cause| {
                Error::new(ErrorCode::BadSetting, format!("cannot write FARSIDE_TRACE {path:?}: {cause}"))
            })
        };
        Ok(Watch {
            stamp: AtomicU64::new(0),
            job: TeamWatch::new(None, size, Box::new(|rank| rank)),
            teams: Mutex::default(),
            held: Held::default(),
            deliveries: Default::default(),
            waits: Mutex::default(),
            samples: Mutex::default(),
            stage: Mutex::new(Stage::Running),
            ledger: Ledger::new(settings, size),
            trace: settings.get(&TRACE).map(prepare).transpose()?,
        })
    }

    pub fn collective_calls(&self) -> u64 {
        self.stamp.load(Ordering::Relaxed)
    }

    /// Whether statistics or a trace are wanted.
    pub fn has_ledger(&self) -> bool {
        self.ledger.is_some()
    }

    pub(super) fn add_operation(&self, kind: Kind, peer: Option<usize>, bytes: usize) {
        self.ledger.iter().for_each(|ledger| ledger.add_operation(kind, peer, bytes));
    }

    pub(super) fn add_to_pair(&self, peer: usize, bytes: usize) {
        self.ledger.iter().for_each(|ledger| ledger.add_to_pair(peer, bytes));
    }

    #[cold]
    pub(super) fn add_handler(&self, callee: Callee, message: Incoming<'_>, began: Instant) {
        self.ledger.iter().for_each(|ledger| ledger.add_handler(callee, message.source, message.bytes.len(), began));
    }
}

/// Lets a thread of the library's that runs the program's handlers take the signals that show its stack.
pub(super) fn admit_stack_signals() {
    // SAFETY: a zeroed `sigset_t` is valid, and the calls only read and write it.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        for signal in crash::FATAL.map(|(signal, _)| signal).into_iter().chain([stacks::SIGNAL]) {
            libc::sigaddset(&mut signals, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut());
    }
}

impl Runtime {
    pub fn set_stage(&self, stage: Stage) {
        *self.watch.stage.lock() = stage;
    }

    /// Comes before the job's last step, after which rank 0 can call `publish_records`.
    pub fn send_record(&self) {
        self.control.send_record(self.record());
    }

    pub fn publish_records(&self) {
        Witness::publish(self, self.control.take_records());
    }

    fn write_trace(&self, path: &PathBuf, records: &[Record]) {
        let limit = self.settings.get(&TRACE_SIZE) as usize;
        // Writing past the limit on file size would raise SIGXFSZ.
        let allowed = rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX);
        let limit = limit.min(allowed.try_into().unwrap_or(usize::MAX)).max(4 << 10);
        let written = File::create(path)
            .map(move_high)
            .and_then(|file| timeline::write(&mut BufWriter::new(file), records, limit));
        let path = path.display();
        match written {
            Ok(0) => self.diagnostics.info(format_args!("wrote the trace {path}")),
            Ok(dropped) => self.diagnostics.warn(format_args!(
                "the trace {path} lacks {dropped} early events; to keep more, raise FARSIDE_TRACE_SIZE"
            )),
            Err(cause) => self.diagnostics.warn(format_args!("cannot write the trace {path}: {cause}")),
        }
    }
}

impl Witness for Runtime {
    fn status(&self) -> Status {
        self.sample()
    }

    fn stacks(&self) -> Vec<Stack> {
        stacks::of_all_threads()
    }

    fn is_answered_by(&self, rank: usize, patience: Duration) -> Option<bool> {
        let network = self.routes.network.as_ref().filter(|_| self.require_alive().is_ok())?;
        let progress = || network.describe(Some(rank)).map(|(_, state)| state.progress);
        let (before, deadline) = (progress()?, Moment::now() + patience);
        self.post(rank, tag::PING, &[]);
        self.routes.activity.wake_service();
        while !deadline.has_passed() {
            std::thread::sleep(10 * NAP);
            if progress().is_some_and(|now| now != before) {
                return Some(true);
            }
        }
        self.require_alive().ok().map(|()| false)
    }

    fn record(&self) -> Vec<u8> {
        let Some(ledger) = &self.watch.ledger else { return Vec::new() };
        let traffic = self.traffic();
        let paths = [
            ("mapped copies", traffic.mapped),
            ("network transfers", traffic.native),
            ("transfers in messages", traffic.relayed),
            ("messages in memory", traffic.near_messages),
            ("network messages", traffic.far_messages),
            ("collectives in memory", traffic.near_collectives),
            ("network collectives", traffic.far_collectives),
        ];
        let record = Record {
            paths: paths.map(|(name, tally)| (name.into(), (tally.operations, tally.bytes))).into(),
            counters: traffic.events.into_iter().map(|(name, count)| (name.into(), count)).collect(),
            ..ledger.record(self.rank, host_name())
        };
        postcard::to_stdvec(&record).expect("our types always serialize")
    }

    fn publish(&self, records: Vec<Vec<u8>>) {
        let mut records: Vec<Record> = records.into_iter().filter_map(|it| postcard::from_bytes(&it).ok()).collect();
        records.sort_by_key(|record| record.rank);
        let counted: Vec<&Record> = records.iter().filter(|record| record.has_stats).collect();
        if !counted.is_empty() {
            self.diagnostics.insist(Level::Info, format_args!("{}", summary::render(&counted, self.size)));
        }
        if let Some(path) = self.watch.trace.as_ref().filter(|_| !records.is_empty()) {
            self.write_trace(path, &records);
        }
    }
}
