//! Everything that lasts from a program's first init to its last finalize.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use farside::{Job, Symmetric};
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
}

impl Runtime {
    /// Collective.
    pub fn start(job: Job, thread_level: c_int, has_profiler: bool) -> Result<()> {
        let job = Box::into_raw(Box::new(job));
        SHMEM_JOB.store(job, Release);
        // SAFETY: `stop` frees the job only after all that refers to it.
        let job = unsafe { &*job };
        let memory = SymmetricMemory::attach(job, globals::share())?;
        let teams = Teams::predefined(job, &memory)?;
        let is_inline = !has_profiler && job.raw().window(job.rank()).is_some();
        let default_context = Context::new(job, &memory, teams.world.clone(), is_inline);
        WORLD.open(&default_context, &memory);
        let (contexts, blocks) = Default::default();
        let runtime = Runtime { job, memory, teams, default_context, contexts, blocks, thread_level, is_inline };
        RUNTIME.store(Box::into_raw(Box::new(runtime)), Release);
        Ok(())
    }

    /// Gives the job back.
    ///
    /// # Safety
    /// `start` has succeeded, and no reference to the runtime is in use or will be.
    pub unsafe fn stop() -> Job {
        WORLD.close();
        let _no_hook_runs = HOOKS.write();
        // SAFETY: the caller's promise. Both came from boxes.
        unsafe {
            drop(Box::from_raw(RUNTIME.swap(std::ptr::null_mut(), AcqRel)));
            *Box::from_raw(SHMEM_JOB.swap(std::ptr::null_mut(), AcqRel))
        }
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
