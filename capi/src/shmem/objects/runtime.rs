//! Everything that lasts from a program's first init to its last finalize.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use farside::{Job, SharedJob, Symmetric};
use parking_lot::Mutex;

use super::context::{Context, Handle, WORLD};
use super::globals;
use super::memory::SymmetricMemory;
use super::team::{Team, Teams};
use crate::base::check::HOOKS;
use crate::base::error::{Fault, Result, fault};
use crate::base::process::SHMEM_JOB;

static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

pub struct Runtime {
    pub job: &'static Job,
    pub memory: SymmetricMemory,
    pub teams: Teams,
    pub default_context: Context,
    pub contexts: Mutex<BTreeMap<Handle, Arc<Context>>>,
    /// The heap's live blocks, by address.
    pub blocks: Mutex<BTreeMap<usize, Symmetric<u8>>>,
    pub thread_level: c_int,
    /// Whether the headers may copy to and from mapped memory themselves.
    is_inline: bool,
    /// What `job` refers to. It is last, so that it is dropped last.
    owner: SharedJob,
}

impl Runtime {
    /// Collective.
    pub fn start(job: Job, thread_level: c_int, has_profiler: bool) -> Result<()> {
        // It is leaked if the start fails, since `SHMEM_JOB` still names it.
        let owner = ManuallyDrop::new(SharedJob::from(job));
        let job = &raw const **owner;
        SHMEM_JOB.store(job.cast_mut(), Release);
        // SAFETY: the runtime keeps a handle to the job for as long as it refers to it.
        let job = unsafe { &*job };
        let memory = SymmetricMemory::attach(job, globals::share())?;
        let teams = Teams::predefined(job, &memory)?;
        let is_inline = !has_profiler && job.raw().window(job.rank()).is_some();
        let default_context = Context::new(job, &memory, teams.world.clone(), is_inline);
        WORLD.open(&default_context, &memory);
        let (contexts, blocks) = Default::default();
        let owner = ManuallyDrop::into_inner(owner);
        let runtime = Runtime { job, memory, teams, default_context, contexts, blocks, thread_level, is_inline, owner };
        RUNTIME.store(Box::into_raw(Box::new(runtime)), Release);
        Ok(())
    }

    /// Gives the job back.
    ///
    /// # Safety
    /// No reference to the runtime is in use or will be.
    pub unsafe fn stop() -> Option<SharedJob> {
        // SAFETY: the caller's promise. It came from a box.
        Runtime::close().map(|runtime| unsafe { Box::from_raw(runtime.as_ptr()) }.owner.clone())
    }

    /// Gives the job back and frees nothing, since other threads may be in a call, or reading the heap.
    pub fn abandon() -> Option<SharedJob> {
        // SAFETY: nothing frees it now.
        Runtime::close().map(|runtime| unsafe { runtime.as_ref() }.owner.clone())
    }

    /// Later calls, and hooks, find no runtime.
    fn close() -> Option<NonNull<Runtime>> {
        WORLD.close();
        let _no_hook_runs = HOOKS.write();
        SHMEM_JOB.store(std::ptr::null_mut(), Release);
        NonNull::new(RUNTIME.swap(std::ptr::null_mut(), AcqRel))
    }

    #[inline(always)]
    pub fn running() -> Option<&'static Runtime> {
        // SAFETY: OpenSHMEM allows no other call beside the finalize that frees it.
        unsafe { RUNTIME.load(Acquire).as_ref() }
    }

    pub fn add_context(&self, team: Arc<Team>) -> Handle {
        let context = Arc::new(Context::new(self.job, &self.memory, team, self.is_inline));
        let handle = Handle(Arc::as_ptr(&context));
        self.contexts.lock().insert(handle, context);
        handle
    }

    #[inline(always)]
    pub fn context(&self, handle: Handle) -> Result<&Context> {
        if handle == Handle::DEFAULT {
            return Ok(&self.default_context);
        }
        // SAFETY: handles come only from C, which gives one that it has not destroyed.
        unsafe { handle.0.as_ref() }.ok_or_else(|| fault!(BadArgument, "the context is SHMEM_CTX_INVALID"))
    }
}

#[inline(always)]
pub fn runtime() -> Result<&'static Runtime> {
    Runtime::running().ok_or_else(not_running)
}

#[cold]
fn not_running() -> Fault {
    fault!(NotAttached, "a call came before shmem_init, or after the last shmem_finalize")
}
