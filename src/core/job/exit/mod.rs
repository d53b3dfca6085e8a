//! The job-exit policy: when one rank's process exits, every rank's does, with the same status.
//!
//! A thread that asks to exit only stores its code, rings a bell and waits, so it may be in any state. A thread of the
//! library's does the rest: it agrees on the code, lets the program finish, and goes once all ranks are ready.

mod ending;
mod handlers;
mod last_thread;

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(super) use self::ending::hear_of_exit;
use self::last_thread::{LastThreadCheck, exit_if_abandoned};
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::settings::Settings;
use crate::base::settings::launch::GRACE;
use crate::base::wait::{Bell, NAP};
use crate::base::worker::Worker;
use crate::bootstrap::{end_process, exit_status};
use crate::core::engine::Engine;

/// How long the library's thread may give no sign of life before a thread that waits for it goes on alone.
const STUCK: Duration = Duration::from_secs(15);
const LONGEST_GRACE: Duration = Duration::from_secs(86400);

static POLICY: OnceLock<ExitPolicy> = OnceLock::new();
/// The process that has a job under the policy, or 0.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static BELL: Bell = Bell::new();
/// The first code that this process asked for.
static REQUESTED_CODE: Code = Code::new();
/// The code of a thread that is inside the C library's `exit`, and can run the remaining exit handlers.
static RETURNING: Code = Code::new();
/// The job's code, once it is known.
static VERDICT: Code = Code::new();
static IS_OVER: AtomicBool = AtomicBool::new(false);
/// The library's thread counts this up while it waits.
static SIGNS_OF_LIFE: AtomicU32 = AtomicU32::new(0);

/// Makes the end of one rank's process the end of the job, as GASNet's clients expect. It holds for the whole process.
///
/// While a job is running, [`exit`], the C library's `exit` and a return from C's `main` then end every rank, with the
/// first code that any rank gave, 0 included. The other ranks have a grace period in which to exit by themselves, or
/// `FARSIDE_GRACE` if that is set and longer. One that does not gets `SIGQUIT` if it has a handler for that, and the same
/// time again, and a warning names it. All output is flushed. If the job fails, each rank ends in the same way, with
/// status 1 unless it gives another that is not 0.
///
/// When the code is 0, a rank that is in its exit handlers takes as long as it needs, unless they wait in the library
/// for ranks that have exited. For handlers registered after init, `exit` must come from the thread that called init.
///
/// A forked child ends only itself. A [`Job`](crate::Job) that is dropped, as on return from Rust's `main`, is still
/// `PEER_LOST` to the others. Catching the C library's `exit` needs glibc.
///
/// ```
/// farside::raw::ExitPolicy::new().install()?;
/// let job = farside::init()?;
/// if job.rank() == 0 {
///     farside::raw::exit(0);
/// }
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ExitPolicy {
    grace: Duration,
    per_rank: Duration,
    most: Duration,
}

impl ExitPolicy {
    /// A policy whose grace period is a second.
    pub fn new() -> ExitPolicy {
        ExitPolicy { grace: Duration::from_secs(1), per_rank: Duration::ZERO, most: LONGEST_GRACE }
    }

    /// Sets the grace period, up to a day.
    pub fn grace(self, grace: Duration) -> ExitPolicy {
        ExitPolicy { grace: grace.min(LONGEST_GRACE), ..self }
    }

    /// Adds `each` to the grace period for every rank of the job, and keeps the sum within `most`.
    #[doc(hidden)]
    pub fn grace_per_rank(self, each: Duration, most: Duration) -> ExitPolicy {
        ExitPolicy { per_rank: each, most: most.min(LONGEST_GRACE), ..self }
    }

    /// Applies the policy to every job that this process starts from now on. It cannot be changed afterwards.
    pub fn install(self) -> Result<()> {
        let installed = POLICY.get_or_init(|| {
            catch_exit();
            self.clone()
        });
        if *installed == self {
            Ok(())
        } else {
            Err(Error::new(ErrorCode::BadArgument, "this process already has another exit policy"))
        }
    }

    /// The grace period of a job with this many ranks, given the settings in the process's environment.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let policy = farside::raw::ExitPolicy::new().grace_per_rank(Duration::from_millis(500), Duration::from_secs(60));
    /// assert_eq!([4, 1000].map(|ranks| policy.grace_for(ranks).as_secs()), [3, 60]);
    /// ```
    #[doc(hidden)]
    pub fn grace_for(&self, ranks: usize) -> Duration {
        self.grace_with(ranks, &Settings::load(&[]))
    }

    fn grace_with(&self, ranks: usize, settings: &Settings) -> Duration {
        let grown = self.grace.saturating_add(self.per_rank.saturating_mul(ranks.try_into().unwrap_or(u32::MAX)));
        let given = if settings.is_given(&GRACE) { settings.get(&GRACE) } else { Duration::ZERO };
        grown.min(self.most).max(given)
    }
}

impl Default for ExitPolicy {
    fn default() -> ExitPolicy {
        ExitPolicy::new()
    }
}

/// One-sided: under an [`ExitPolicy`], ends every rank with `code`, unless another code came first. It takes no lock,
/// so any thread may call it at any time, from a message handler or a signal handler too. No exit handler runs.
///
/// Without a job under that policy, it flushes the output of this process and ends only that. That takes memory and a
/// thread, and so is not for a signal handler.
pub fn exit(code: i32) -> ! {
    if PROCESS.load(SeqCst) != std::process::id() {
        end_process(code);
    }
    // An exit handler may call this, after the job has ended.
    if !IS_OVER.load(SeqCst) {
        await_end(code);
    }
    leave(VERDICT.get().unwrap_or(code))
}

fn catch_exit() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn on_exit(hook: extern "C" fn(c_int, *mut libc::c_void), argument: *mut libc::c_void) -> c_int;
        }
        extern "C" fn hook(code: c_int, _: *mut libc::c_void) {
            if PROCESS.load(SeqCst) == std::process::id() {
                // The C library has taken the hook off its list, and another thread's `exit` would go straight through.
                if !IS_OVER.load(SeqCst) && RETURNING.get().is_none() {
                    catch_exit();
                }
                RETURNING.offer(code);
                await_end(code);
                // The C library goes on to end the process with the low 8 bits of its code.
                match VERDICT.get().filter(|&verdict| exit_status(verdict) != code as u8) {
                    // SAFETY: in glibc a handler may call `exit`, which runs the remaining ones with the new code.
                    Some(0) if IS_OVER.load(SeqCst) => unsafe { libc::exit(0) },
                    Some(verdict) => leave(verdict),
                    None => {}
                }
            }
        }
        // SAFETY: the hook has the form that `on_exit` asks for.
        unsafe { on_exit(hook, std::ptr::null_mut()) };
    }
}

/// It gives up if the library's thread is stuck, as behind a lock that a signal has caught this thread holding.
fn await_end(code: i32) {
    REQUESTED_CODE.offer(code);
    BELL.ring();
    loop {
        let signs = SIGNS_OF_LIFE.load(SeqCst);
        if nap_until(STUCK, || IS_OVER.load(SeqCst)) || SIGNS_OF_LIFE.load(SeqCst) == signs {
            return;
        }
    }
}

fn show_life() {
    SIGNS_OF_LIFE.fetch_add(1, SeqCst);
}

fn leave(code: i32) -> ! {
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(exit_status(code).into()) }
}

fn nap_until(patience: Duration, is_over: impl Fn() -> bool) -> bool {
    let began = Moment::now();
    while !is_over() {
        let Some(rest) = (began + patience).rest() else { return false };
        std::thread::sleep(rest.min((began.elapsed() / 16).max(NAP)));
    }
    true
}

/// The thread that carries out the policy for one job.
pub(super) struct ExitThread(Worker);

impl ExitThread {
    /// `None` unless the process has the policy.
    pub fn start(engine: &Arc<Engine>, settings: Settings) -> Result<Option<ExitThread>> {
        engine.register(0..0, Arc::new(LastThreadCheck));
        let (Some(policy), engine) = (POLICY.get(), engine.clone()) else { return Ok(None) };
        let worker = Worker::spawn("farside-exit", move |stop| {
            let is_due =
                || REQUESTED_CODE.get().is_some() || VERDICT.get().is_some() || engine.require_alive().is_err();
            BELL.sleep_until(|| is_due() || stop.load(SeqCst));
            if !stop.load(SeqCst) || is_due() {
                ending::follow(&engine, policy, &settings);
            }
        })?;
        handlers::watch_this_thread();
        PROCESS.store(std::process::id(), SeqCst);
        Ok(Some(ExitThread(worker)))
    }

    /// Tells the thread, if there is one, that the job has failed.
    pub fn ring() {
        BELL.ring();
    }

    /// Once the job has failed, the thread goes on without it, so that the program can still give its own code.
    pub fn stop(self, has_failed: bool) {
        if has_failed {
            return;
        }
        self.0.stop(ExitThread::ring);
        PROCESS.store(0, SeqCst);
    }
}

/// An exit code that is set once.
struct Code(AtomicI64);

impl Code {
    const fn new() -> Code {
        Code(AtomicI64::new(i64::MAX))
    }

    fn offer(&self, code: i32) {
        let _ = self.0.compare_exchange(i64::MAX, code.into(), SeqCst, SeqCst);
    }

    fn get(&self) -> Option<i32> {
        self.0.load(SeqCst).try_into().ok()
    }
}
