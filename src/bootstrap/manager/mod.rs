//! The process's connection to another launcher's process manager, which speaks PMI-1 or PMIx.
//!
//! A launcher takes a process that ends without a goodbye for dead, and kills the rest of the job. So the goodbye is
//! withheld exactly when the other ranks have not been told.

mod pmi;
mod pmix;

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

pub(super) use self::pmi::inherited_socket;
use self::pmi::{Pmi, Wire};
use self::pmix::Pmix;
use super::poller::Poller;
use super::starter::Starter;
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;
use crate::base::settings::Settings;
use crate::base::settings::table::MAX_RANKS;
use crate::base::worker::run_within;

/// How long a process that is ending waits for its launcher.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);

/// A process has one connection, which its jobs share, until it exits. PMI-1 cannot connect again. PMIx can, but the
/// server in Open MPI's `mpirun` then sometimes never completes the next fence.
static SESSION: Mutex<Session> =
    Mutex::new(Session { service: None, process: 0, jobs: 0, broadcasts: 0, abandoned: false, failure: None });
/// Whether the end of the connection would mean that the launcher has died under a job.
static IS_NEEDED: AtomicBool = AtomicBool::new(false);
/// Whether `at_exit` has run. An exit handler that was registered earlier may still finalize the job.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct Session {
    service: Option<Service>,
    /// The process that connected. A forked child must not use the connection.
    process: u32,
    jobs: usize,
    /// A key can be put only once, so each job has its own.
    broadcasts: usize,
    /// The latest job ended without the other ranks' knowledge.
    abandoned: bool,
    /// An exchange broke off, so the connection is out of step for good.
    failure: Option<Error>,
}

enum Service {
    Pmi(Pmi),
    Pmix(Box<Pmix>),
}

/// One job's use of the connection.
pub(super) struct ManagerClient {
    pub rank: usize,
    pub size: usize,
    wire: Option<Wire>,
    is_held: AtomicBool,
}

impl ManagerClient {
    pub fn take(starter: Starter, settings: &Settings, deadline: Moment) -> Result<ManagerClient> {
        static AT_EXIT: Once = Once::new();
        let session = &mut *SESSION.lock();
        session.failure.clone().map_or(Ok(()), Err)?;
        if ![0, std::process::id()].contains(&session.process) {
            return Err(Error::new(ErrorCode::Forked, "a forked child cannot join a job in its parent's place"));
        }
        let service = match (session.service.take(), starter) {
            (Some(service), _) => service,
            (None, Starter::Pmix) => Service::Pmix(Box::new(Pmix::connect(settings)?)),
            (None, starter) => Service::Pmi(Pmi::connect(starter == Starter::PmiPort, deadline)?),
        };
        let (rank, size, wire) = match session.service.insert(service) {
            Service::Pmi(pmi) => (pmi.rank, pmi.size, Some(pmi.wire)),
            Service::Pmix(pmix) => (pmix.rank(), pmix.size, None),
        };
        // SAFETY: the function stays valid for as long as the library is loaded, and does not unwind.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(at_exit) });
        if rank >= size || size > MAX_RANKS {
            return Err(failed(format!("the launcher calls this process rank {rank} of {size}")));
        }
        (session.process, session.jobs, session.abandoned) = (std::process::id(), session.jobs + 1, false);
        IS_NEEDED.store(true, SeqCst);
        Ok(ManagerClient { rank, size, wire, is_held: AtomicBool::new(true) })
    }

    /// Collective: rank 0's `text`, which has no spaces.
    pub fn broadcast(&self, text: &str, deadline: Moment) -> Result<String> {
        let session = &mut *SESSION.lock();
        session.broadcasts += 1;
        let (key, text) = (format!("farside-{}", session.broadcasts), (self.rank == 0).then_some(text));
        let heard = match &mut session.service {
            Some(Service::Pmi(pmi)) => pmi.broadcast(&key, text, deadline),
            Some(Service::Pmix(pmix)) => pmix.broadcast(&key, text, deadline),
            None => Err(failed("the process has left its launcher")),
        };
        heard.inspect_err(|error| session.failure = Some(error.clone()))
    }

    /// Makes `poller` wake when the launcher hangs up. libpmix has a thread of its own for that.
    pub fn register_with(&self, poller: &Poller) -> Result<()> {
        let added = self.wire.as_ref().and_then(Wire::descriptor).map_or(Ok(()), |socket| poller.add(socket));
        added.map_err(|cause| Error::system("watch the launcher's socket", cause))
    }

    pub fn end_if_orphaned(&self) {
        if self.wire.is_some_and(|wire| wire.is_cut()) {
            end_if_needed();
        }
    }

    pub fn give_back(&self, in_good_order: bool) {
        if !self.is_held.swap(false, SeqCst) {
            return;
        }
        let mut session = SESSION.lock();
        session.jobs -= 1;
        session.abandoned |= !in_good_order;
        IS_NEEDED.fetch_and(session.jobs > 0, SeqCst);
        drop(session);
        if IS_EXITING.load(SeqCst) {
            at_exit();
        }
    }
}

impl Drop for ManagerClient {
    fn drop(&mut self) {
        self.give_back(false);
    }
}

impl Session {
    fn say_goodbye(&mut self) {
        if self.process != std::process::id() || self.failure.is_some() {
            return;
        }
        IS_NEEDED.store(false, SeqCst);
        match self.service.take() {
            Some(Service::Pmi(pmi)) => pmi.finalize(Moment::now() + GOODBYE_TIMEOUT),
            Some(Service::Pmix(pmix)) => pmix.finalize(),
            None => {}
        }
    }
}

/// Says goodbye for a process that is about to `_exit` in an abort. Every rank then ends by itself with its output
/// flushed, and the launcher reports their code and not its own `SIGKILL`. It waits for no lock that its caller may hold.
pub(crate) fn say_goodbye() {
    if SESSION.try_lock().is_some_and(|session| session.service.is_none()) {
        return;
    }
    run_within(GOODBYE_TIMEOUT, || SESSION.lock().say_goodbye());
}

extern "C" fn at_exit() {
    IS_EXITING.store(true, SeqCst);
    if let Some(mut session) = SESSION.try_lock().filter(|session| session.jobs == 0 && !session.abandoned) {
        session.say_goodbye();
    }
}

fn end_if_needed() {
    if IS_NEEDED.load(SeqCst) {
        super::ending::end_without_launcher();
    }
}

fn failed(summary: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::PmiFailed, format!("{summary} (on {})", host_name()))
}

fn not_all_arrived(rank: usize) -> Error {
    let summary = format!("rank {rank} ({}) gave up waiting for the launcher's other tasks to call init", host_name());
    Error::new(ErrorCode::RankMissing, summary).fix("look for a task that ended early, or raise FARSIDE_JOIN_TIMEOUT")
}
