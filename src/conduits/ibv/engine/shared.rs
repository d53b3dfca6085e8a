//! What the lanes, the inbox and the connector all use. Little of it changes after init.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::Atomicity;
use super::connector::Handshake;
use super::directory::{Directory, FailedEnd, Path};
use super::lane::request::{Held, Operation, Request};
use super::regions::{Registration, Registry, RemoteSegments};
use super::resources::Resources;
use crate::base::error::{Error, ErrorCode, Result};
use crate::conduits::ibv::memlock;
use crate::conduits::ibv::survey::Fault;
use crate::conduits::ibv::verbs::{CallError, CompletionQueue, Region, abi};

pub struct Shared {
    pub resources: Resources,
    pub directory: Directory,
    pub atomicity: Atomicity,
    pub segments: RemoteSegments,
    pub registry: Registry,
    /// This rank's lone segments. They come and go unannounced, so no transfer relies on them for its local memory.
    pub exposed: Mutex<HashMap<u32, Registration>>,
    pub tasks: Tasks,
    /// Every lane's completion queues, each with its rail, for the service thread to arm.
    pub send_completions: Mutex<Vec<(usize, Arc<CompletionQueue>)>>,
    /// Something has happened that the next poll has to report as progress.
    pub has_news: AtomicBool,
    /// Only the connector changes it.
    pub failed_ends: RwLock<Vec<FailedEnd>>,
    /// The first error, from which all later ones follow.
    pub failure: OnceLock<Error>,
}

/// One of this rank's connections or, together with a rank, one of that rank's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConnectionId {
    pub lane: u8,
    pub index: u32,
}

/// Work for the connector.
pub enum Task {
    /// A lane has been made, and needs bounce buffers.
    Equip(u8),
    /// A closed connection has got a request.
    Open(ConnectionId),
    /// A connection that is closing has nothing posted any more.
    Drained(ConnectionId),
    /// A work request has ended in error.
    Failed(ConnectionId),
    Heard(usize, Box<Handshake>),
}

#[derive(Default)]
pub struct Tasks {
    queue: Mutex<VecDeque<Task>>,
    /// Either the service thread sees this before it parks, or the thread that set it sees that it has parked.
    is_occupied: AtomicBool,
}

impl Tasks {
    #[cold]
    pub fn add(&self, task: Task) {
        let mut queue = self.queue.lock();
        queue.push_back(task);
        self.is_occupied.store(true, SeqCst);
    }

    pub fn take(&self) -> Option<Task> {
        let mut queue = self.queue.lock();
        self.is_occupied.store(queue.len() > 1, SeqCst);
        queue.pop_front()
    }

    #[inline]
    pub fn is_occupied(&self) -> bool {
        self.is_occupied.load(SeqCst)
    }
}

impl Shared {
    pub fn new(resources: Resources, directory: Directory, atomicity: Atomicity) -> Shared {
        let (registry, exposed, tasks, send_completions, has_news, failed_ends, failure) = Default::default();
        let segments = RemoteSegments::new();
        Shared {
            resources,
            directory,
            atomicity,
            segments,
            registry,
            exposed,
            tasks,
            send_completions,
            has_news,
            failed_ends,
            failure,
        }
    }

    pub fn report_progress(&self) {
        self.has_news.store(true, SeqCst);
    }
}

/// Paths and keys.
impl Shared {
    pub fn works(&self, path: Path) -> bool {
        !self.failed_ends.read().iter().any(|end| end.is_on(path))
    }

    /// The best path that has not failed. If all have, each `attempt` gets the next.
    pub fn choose_path(&self, lane: u8, peer: usize, needs_home: bool, attempt: usize) -> Path {
        let mut paths = self.directory.paths(lane, peer);
        paths.retain(|&path| !needs_home || self.directory.leads_home(peer, path));
        paths.iter().copied().find(|&path| self.works(path)).unwrap_or(paths[attempt % paths.len()])
    }

    /// The paths that share a large transfer. There are none if all have failed.
    pub fn stripe_paths(&self, lane: u8, peer: usize) -> Vec<Path> {
        let mut paths = self.directory.paths(lane, peer);
        paths.truncate(self.directory.width(peer));
        paths.retain(|&path| self.works(path));
        paths
    }

    /// The peer's rail at the end of a path to it, and the number of its XRC queue there.
    pub fn far_end(&self, peer: usize, path: Path) -> (usize, u32) {
        self.directory.rail_of(peer, path.port).expect("the path leads to this peer")
    }

    /// Fills in what depends on a request's path.
    #[inline]
    pub fn address(&self, request: &mut Request, (rail, queue): (usize, u32)) {
        let segment =
            request.lone.as_deref().or_else(|| self.segments.attached(request.peer as usize, request.segment));
        request.remote_key = segment.map_or(0, |segment| segment.key(request.remote, rail));
        request.remote_queue = queue;
    }

    /// Registers a put's or get's own memory on one rail. No lock should be held.
    ///
    /// # Safety
    /// The memory stays valid as long as the request lives.
    pub unsafe fn register(&self, request: &mut Request, rail: usize) -> Result<(), CallError> {
        let (length, domain) = (request.length as usize, &self.resources.domains[rail]);
        request.held = Held::Nothing;
        if !memlock::fits(self.resources.allowance(), length) {
            return Err(CallError { call: "ibv_reg_mr", errno: libc::ENOMEM });
        }
        let access = if matches!(request.operation, Operation::Put) { 0 } else { abi::IBV_ACCESS_LOCAL_WRITE };
        // SAFETY: the caller's promise, since the request holds the region.
        let region = unsafe { Region::new(domain, request.local, length, access | self.resources.local_ordering) }?;
        request.local_keys[rail] = region.local_key;
        request.held = Held::Registration(Box::new(region));
        Ok(())
    }
}

/// Errors.
impl Shared {
    /// Keeps the first error, and returns it.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    #[cold]
    pub fn call_failed(&self, rail: usize, peer: Option<usize>, cause: CallError) -> Error {
        self.broken(rail, peer, &format!("{} failed", cause.call), cause.to_string())
    }

    /// The error for something that went wrong with no remedy, unless the rail's own failure explains it.
    #[cold]
    pub fn broken(&self, rail: usize, peer: Option<usize>, what: &str, detail: String) -> Error {
        if let Err(error) = self.check_rail(rail, peer) {
            return self.fail(error.evidence(detail));
        }
        let fix = "look for the driver's messages in `dmesg` on both hosts, and run `farside doctor` there";
        let summary = format!("{what} on {}{}", self.directory.name(self.directory.rank), self.connection_to(peer));
        self.fail(
            Fault::new(ErrorCode::IbvFailed, detail, fix).into_error(summary, &self.resources.rails[rail].rail.name),
        )
    }

    /// Looks at a rail's port again, and gives the error if it cannot be used now.
    pub fn check_rail(&self, rail: usize, peer: Option<usize>) -> Result<()> {
        self.resources.rails[rail].rail.refresh(&self.directory.name(self.directory.rank), &self.connection_to(peer))
    }

    fn connection_to(&self, peer: Option<usize>) -> String {
        peer.map_or_else(String::new, |peer| format!(", on the connection to {}", self.directory.name(peer)))
    }
}
