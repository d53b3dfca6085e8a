//! What a rank's threads note as they go, for the service thread to read.

use std::fs::File;
use std::io::BufWriter;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::locks::Held;
use super::recorder::{Record, Recorder};
use super::teams::TeamWatch;
use super::traffic::{Counters, Traffic};
use super::waits::{Delivery, Samples, Waits};
use super::{summary, timeline};
use crate::base::clock::Moment;
use crate::base::descriptors::move_high;
use crate::base::diagnostics::{Diagnostics, Level};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::framing::to_bytes;
use crate::base::machine::host_name;
use crate::base::settings::Settings;
use crate::base::settings::watch::{CHECK, TRACE, TRACE_SIZE};
use crate::inspect::status::{PeerState, Stage};

/// What a status needs to know of the layers above. No method waits for the program.
pub(crate) trait Observed: Send + Sync {
    fn watch(&self) -> &Watch;
    fn traffic(&self) -> Traffic;
    fn failure(&self) -> Option<Error>;
    /// Whether the program has polled since the last call.
    fn take_sign_of_polling(&self) -> bool;
    /// How the network's exchange stands with `peer` or, without one, with a peer that owes an acknowledgement.
    fn describe_network(&self, peer: Option<usize>) -> Option<(usize, PeerState)>;
    /// Where the function that is running for a neighbour, or else for another rank, was registered.
    fn running_function(&self, is_far: bool) -> Option<&'static Location<'static>>;
    fn unsent_items(&self) -> u64;
    /// Whether the network conduit brings an answer from `rank` within `patience`. `None` if it cannot tell.
    fn is_answered_by(&self, rank: usize, patience: Duration) -> Option<bool>;
}

pub(crate) struct Watch {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) settings: Settings,
    pub(super) diagnostics: Diagnostics,
    /// Counts this rank's collective calls.
    pub(super) stamp: AtomicU64,
    pub(super) teams: Mutex<Vec<Weak<TeamWatch>>>,
    pub(super) held: Held,
    /// Requests and replies, through shared memory and then over the network.
    pub(super) deliveries: CachePadded<[Delivery; 4]>,
    /// Those of the threads that run requests side by side, each with the time that its handler was first seen.
    pub(super) pooled: Mutex<Vec<(Weak<Delivery>, Moment)>>,
    pub(super) waits: Mutex<Waits>,
    pub(super) samples: Mutex<Samples>,
    pub(super) stage: Mutex<Stage>,
    pub counters: Counters,
    pub(super) recorder: Option<Recorder>,
    /// Absolute, since the program may change its directory.
    trace: Option<PathBuf>,
}

impl Watch {
    /// Rank 0 makes sure now that it can write the trace, and not after hours.
    pub fn new(rank: usize, size: usize, settings: &Settings, diagnostics: &Diagnostics) -> Result<Watch> {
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
            rank,
            size,
            settings: settings.clone(),
            diagnostics: diagnostics.clone(),
            counters: Counters::default(),
            stamp: AtomicU64::new(0),
            teams: Mutex::default(),
            held: Held::default(),
            deliveries: Default::default(),
            pooled: Mutex::default(),
            waits: Mutex::default(),
            samples: Mutex::default(),
            stage: Mutex::new(Stage::Running),
            recorder: Recorder::new(settings, size),
            trace: settings.get(&TRACE).map(prepare).transpose()?,
        })
    }

    pub fn collective_calls(&self) -> u64 {
        self.stamp.load(Ordering::Relaxed)
    }

    /// Whether statistics or a trace are being kept, or races checked, so that no operation may take a short cut past the counting.
    #[inline(always)]
    pub fn is_counting(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn checks_races(&self) -> bool {
        self.settings.get(&CHECK)
    }

    pub fn set_stage(&self, stage: Stage) {
        *self.stage.lock() = stage;
    }

    /// This rank's statistics and trace, or nothing.
    pub fn record(&self, traffic: Traffic) -> Vec<u8> {
        let Some(recorder) = &self.recorder else { return Vec::new() };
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
            ..recorder.record(self.rank, host_name())
        };
        to_bytes(&record)
    }

    /// Prints the statistics and writes the trace of the ranks that gave these records.
    pub fn publish_records(&self, records: Vec<Vec<u8>>) {
        let mut records: Vec<Record> = records.into_iter().filter_map(|it| postcard::from_bytes(&it).ok()).collect();
        records.sort_by_key(|record| record.rank);
        let counted: Vec<&Record> = records.iter().filter(|record| record.has_stats).collect();
        if !counted.is_empty() {
            self.diagnostics.insist(Level::Info, format_args!("{}", summary::render(&counted, self.size)));
        }
        if let Some(path) = self.trace.as_ref().filter(|_| !records.is_empty()) {
            self.write_trace(path, &records);
        }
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
