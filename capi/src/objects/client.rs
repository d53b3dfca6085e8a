//! The process's one job and one client, which last until it exits.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicUsize, Ordering};

use farside::Job;

use crate::abi::{ClientData, Flags, common_queries};
use crate::directory::Directory;
use crate::endpoint::Endpoints;
use crate::error::{Result, fault, valid};
use crate::system::Topology;
use crate::team::Team;
use crate::threads::Threads;

/// `struct farside_process`: what inline code reads. A program that links to the shared library may hold it at the size
/// that it had then, so it can never grow.
#[repr(C)]
pub struct Process {
    world: AtomicPtr<Team>,
    rank: AtomicU32,
    size: AtomicU32,
    max_medium: AtomicUsize,
    pub tracking: AtomicI32,
    _spare: [u32; 57],
}

const _: () = assert!(size_of::<Process>() == 256);

#[unsafe(export_name = "farside_process")]
pub static PROCESS: Process = Process {
    world: AtomicPtr::new(std::ptr::null_mut()),
    rank: AtomicU32::new(0),
    size: AtomicU32::new(0),
    max_medium: AtomicUsize::new(0),
    tracking: AtomicI32::new(0),
    _spare: [0; 57],
};

pub static JOB: OnceLock<Job> = OnceLock::new();
static CLIENT: OnceLock<Client> = OnceLock::new();

pub struct Client {
    pub name: CString,
    pub flags: Flags,
    pub data: ClientData,
    pub world: &'static Team,
    pub endpoints: Endpoints,
    pub directory: Directory,
    pub topology: Topology,
    pub threads: Threads,
}

impl Client {
    /// Makes this the process's client.
    pub fn install(self) -> &'static Client {
        let (client, job) = (CLIENT.get_or_init(|| self), job());
        PROCESS.rank.store(job.rank() as u32, Ordering::Relaxed);
        PROCESS.size.store(job.size() as u32, Ordering::Relaxed);
        PROCESS.max_medium.store(job.max_medium(), Ordering::Relaxed);
        PROCESS.world.store(std::ptr::from_ref(client.world).cast_mut(), Ordering::Release);
        client
    }
}

pub fn try_job() -> Option<&'static Job> {
    JOB.get()
}

#[inline(always)]
pub fn job() -> &'static Job {
    JOB.get().unwrap_or_else(|| too_early().end_job())
}

pub fn try_client() -> Result<&'static Client> {
    CLIENT.get().ok_or_else(too_early)
}

#[inline(always)]
pub fn client() -> &'static Client {
    CLIENT.get().unwrap_or_else(|| too_early().end_job())
}

/// This process's rank, if it is known yet.
pub fn rank() -> Option<usize> {
    try_job().map(Job::rank)
}

#[cold]
fn too_early() -> crate::error::Fault {
    fault!(NotAttached, "a call came before gex_Client_Init or gasnet_init had succeeded")
}

common_queries!(Client, gex_Client_QueryFlags, gex_Client_QueryCData, gex_Client_SetCData);

#[unsafe(no_mangle)]
extern "C" fn gex_Client_QueryName(client: Option<&Client>) -> *const c_char {
    valid(client).name.as_ptr()
}
