//! Contexts, each of which is a lane and a team, and what the headers' inline code reads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};

use farside::Job;
use farside::raw::Lane;

use super::memory::SymmetricMemory;
use super::team::Team;

/// `struct farside_shmem_context`.
#[repr(C)]
struct Reach {
    windows: AtomicUsize,
    pes: AtomicU32,
}

/// `struct farside_shmem_world`. It changes only inside init and finalize.
#[repr(C)]
pub struct World {
    default: Reach,
    own: [AtomicUsize; 2],
    my_pe: AtomicI32,
    is_all_here: AtomicI32,
    _spare: [u64; 11],
}

const _: () = assert!(size_of::<World>() == 128);

#[unsafe(export_name = "farside_shmem_world")]
pub static WORLD: World = World {
    default: Reach { windows: AtomicUsize::new(0), pes: AtomicU32::new(0) },
    own: [const { AtomicUsize::new(0) }; 2],
    my_pe: AtomicI32::new(0),
    is_all_here: AtomicI32::new(0),
    _spare: [0; 11],
};

impl World {
    pub fn open(&self, default: &Context, memory: &SymmetricMemory) {
        let pes = default.reach.pes.load(Relaxed);
        self.own.iter().zip(memory.own_addresses()).for_each(|(own, address)| own.store(address, Relaxed));
        self.my_pe.store(default.team.members.rank() as i32, Relaxed);
        self.is_all_here.store((pes > 0 && memory.is_all_here()).into(), Relaxed);
        self.default.windows.store(default.reach.windows.load(Relaxed), Relaxed);
        self.default.pes.store(pes, Relaxed);
    }

    /// Whether no operation is ever outstanding, or needs to be seen to complete.
    #[inline]
    pub fn is_all_here(&self) -> bool {
        self.is_all_here.load(Relaxed) != 0
    }

    pub fn close(&self) {
        self.default.pes.store(0, Relaxed);
        self.is_all_here.store(0, Relaxed);
    }
}

/// `shmem_ctx_t`: the address of a [`Context`], or one of two small numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub *const Context);

// SAFETY: a context may be used from any thread.
unsafe impl Send for Handle {}

impl Handle {
    pub const INVALID: Handle = Handle(std::ptr::null());
    pub const DEFAULT: Handle = Handle(std::ptr::without_provenance(1));
}

#[repr(C)]
pub struct Context {
    reach: Reach,
    pub lane: Lane<'static>,
    /// It owns the windows.
    pub team: Arc<Team>,
}

impl Context {
    pub fn new(job: &'static Job, memory: &SymmetricMemory, team: Arc<Team>, is_inline: bool) -> Context {
        let windows = if is_inline { team.windows(job, memory) } else { &[] };
        let reach = Reach { windows: windows.as_ptr().expose_provenance().into(), pes: (windows.len() as u32).into() };
        Context { reach, lane: job.raw().open_lane(), team }
    }
}
