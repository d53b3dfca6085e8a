//! Starting and ending.

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use farside::{ErrorClass, ErrorCode, SharedJob};
use parking_lot::Mutex;

use super::variables;
use crate::base::abi::Out;
use crate::base::check::checker;
use crate::base::error::{Fault, OrEndJob, Result, fault};
use crate::base::process::any_job;
use crate::shmem::objects::abi::Caller;
use crate::shmem::objects::runtime::{Runtime, runtime};
use crate::shmem::objects::{fork, globals};

pub const THREAD_MULTIPLE: c_int = 3;

/// The inits that have had no finalize.
static DEPTH: Mutex<usize> = Mutex::new(0);
/// The process that started the job.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Runs as the typed library is loaded.
#[unsafe(no_mangle)]
extern "C" fn farside_shmem_prepare() {
    unsafe extern "C" {
        fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        fork::install_handlers();
        // SAFETY: the hook has the form that `on_exit` asks for.
        unsafe { on_exit(end_with_process, std::ptr::null_mut()) };
        globals::share();
    });
}

/// A PE that exits without finalizing does so now, as `start_pes` promises. If it has failed, it ends the job.
extern "C" fn end_with_process(status: c_int, _: *mut c_void) {
    match Runtime::running().filter(|_| PROCESS.load(Relaxed) == std::process::id()) {
        Some(runtime) if status != 0 => runtime.job.abort(status),
        Some(_) => {
            Caller::note_exit();
            farside::raw::with_call_site(c"the end of the program", || finalize(Runtime::abandon()).or_end_job());
        }
        None => {}
    }
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_init(
    caller: Caller,
    level: c_int,
    provided: Out<c_int>,
    has_profiler: c_int,
    must_succeed: c_int,
) -> c_int {
    caller.runs(|| match start(level, has_profiler != 0) {
        Ok(()) => {
            provided.set(runtime()?.thread_level);
            Ok(0)
        }
        Err(fault) if must_succeed == 0 => Ok(fault.returned()),
        Err(fault) => Err(fault),
    })
}

fn start(level: c_int, has_profiler: bool) -> Result<()> {
    let mut depth = DEPTH.lock();
    if !(0..=THREAD_MULTIPLE).contains(&level) {
        return Err(fault!(BadArgument, "{level} is not one of SHMEM_THREAD_*"));
    }
    if *depth == 0 {
        if any_job().is_some() {
            return Err(fault!(Unsupported, "a process can use GASNet or OpenSHMEM, and not both"));
        }
        let builder = variables::builder()?;
        // A forked child has to share them again, and can only before the job has threads.
        globals::share();
        Runtime::start(builder.init().map_err(|error| Fault::from(error).reported(true))?, level, has_profiler)?;
        PROCESS.store(std::process::id(), Relaxed);
        let runtime = runtime()?;
        variables::report(runtime.job, runtime.memory.heap().len());
    }
    *depth += 1;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_finalize(caller: Caller) {
    caller.runs(|| {
        let mut depth = DEPTH.lock();
        // A forked child runs its parent's exit handlers.
        let Some(runtime) = Runtime::running().filter(|_| PROCESS.load(Relaxed) == std::process::id()) else {
            return Ok(());
        };
        *depth -= 1;
        if *depth > 0 {
            return Ok(runtime.job.flush().and_then(|()| runtime.job.barrier())?);
        }
        // SAFETY: OpenSHMEM allows no other call beside its last finalize.
        finalize(unsafe { Runtime::stop() })
    })
}

fn finalize(job: Option<SharedJob>) -> Result<()> {
    let Some(job) = job else { return Ok(()) };
    // The job has printed any error that is not this PE's own, and every PE has the race checker's.
    let is_first = job.rank() == 0;
    let is_reported = |code: ErrorCode| code.class() != ErrorClass::BadArg || code == ErrorCode::DataRace && !is_first;
    job.finalize().map_err(|error| Fault::from(error.clone()).reported(is_reported(error.code())))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_exit(status: c_int) -> ! {
    let status = if status == 0 { checker().is_some_and(|it| it.has_findings() == Ok(true)).into() } else { status };
    any_job().map_or_else(|| std::process::exit(status), |job| job.abort(status))
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_is_running() -> c_int {
    Runtime::running().is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn farside_shmem_thread_level(caller: Caller) -> c_int {
    caller.runs(|| Ok(runtime()?.thread_level))
}
