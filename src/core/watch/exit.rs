//! The job-exit policy: when one rank's process exits, every rank's does, with the same status.
//!
//! A thread that asks to exit only stores its code, rings a bell and waits, so it may be in any state. A thread of the
//! library's does the rest: it agrees on the code, lets the program finish, and goes once all ranks are ready.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::wait::{Bell, NAP, run_within};
use crate::bootstrap::{end_process, exit_status, farewell, flush_output};
use crate::core::runtime::Runtime;
use crate::core::service::Worker;

/// How long output may take to be read.
const FLUSHING: Duration = Duration::from_secs(2);
/// How long exit handlers may take, and how much longer than the protocol's own bounds a caller waits.
const SLACK: Duration = Duration::from_secs(10);

static POLICY: OnceLock<ExitPolicy> = OnceLock::new();
/// The process that has a job under the policy, or 0.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static BELL: Bell = Bell::new();
/// The first code that this process asked for.
static WISH: Code = Code::new();
/// The code of a thread that is inside the C library's `exit`, and can run the remaining exit handlers.
static RETURNING: Code = Code::new();
/// The job's code, once it is known.
static VERDICT: Code = Code::new();
static IS_OVER: AtomicBool = AtomicBool::new(false);

/// Makes the end of one rank's process the end of the job, as GASNet's clients expect. It holds for the whole process.
///
/// While a job is running, [`exit`], the C library's `exit` and a return from C's `main` then end every rank, with the
/// first code that any rank gave, 0 included. The other ranks have a grace period in which to exit by themselves. One
/// that does not gets `SIGQUIT` if it has a handler for that, and the same time again. All output is flushed.
/// If the job fails, each rank ends in the same way, with status 1 unless it gives another that is not 0.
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
}

impl ExitPolicy {
    /// A policy whose grace period is a second.
    pub fn new() -> ExitPolicy {
        ExitPolicy { grace: Duration::from_secs(1) }
    }

    /// Sets the grace period, up to a day.
    pub fn grace(self, grace: Duration) -> ExitPolicy {
        ExitPolicy { grace: grace.min(Duration::from_secs(86400)) }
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

    /// The longest that a rank can take from hearing of an exit to being ready.
    fn longest(&self) -> Duration {
        2 * (self.grace + FLUSHING) + Duration::from_secs(1)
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
                VERDICT.get().filter(|&verdict| exit_status(verdict) != code as u8).inspect(|&verdict| leave(verdict));
            }
        }
        // SAFETY: the hook has the form that `on_exit` asks for.
        unsafe { on_exit(hook, std::ptr::null_mut()) };
    }
}

/// It gives up if the library's thread is stuck, as behind a lock that a signal has caught this thread holding.
fn await_end(code: i32) {
    WISH.offer(code);
    BELL.ring();
    nap_until(POLICY.get().map_or(SLACK, |policy| policy.longest() + SLACK), || IS_OVER.load(SeqCst));
}

fn leave(code: i32) -> ! {
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(exit_status(code).into()) }
}

fn nap_until(patience: Duration, is_over: impl Fn() -> bool) -> bool {
    let deadline = Moment::now() + patience;
    while !is_over() && !deadline.has_passed() {
        std::thread::sleep(NAP);
    }
    is_over()
}

/// The thread that carries out the policy for one job.
pub(crate) struct Usher(Worker);

impl Usher {
    /// `None` unless the process has the policy.
    pub(in crate::core) fn start(runtime: &Arc<Runtime>) -> Result<Option<Usher>> {
        let (Some(policy), runtime) = (POLICY.get(), runtime.clone()) else { return Ok(None) };
        let worker = Worker::spawn("farside-exit", move |stop| {
            let is_due = || WISH.get().is_some() || VERDICT.get().is_some() || runtime.require_alive().is_err();
            BELL.sleep_until(|| is_due() || stop.load(SeqCst));
            if !stop.load(SeqCst) || is_due() {
                runtime.follow(policy);
            }
        })?;
        PROCESS.store(std::process::id(), SeqCst);
        Ok(Some(Usher(worker)))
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
        self.0.stop(Usher::ring);
        PROCESS.store(0, SeqCst);
    }
}

impl Runtime {
    /// For the service thread: the job exits with `code`.
    pub fn hear_of_exit(&self, code: i32) {
        if PROCESS.load(SeqCst) != std::process::id() {
            self.depart(code, &ExitPolicy::new());
            end_process(code);
        }
        VERDICT.offer(code);
        BELL.ring();
    }

    fn follow(&self, policy: &ExitPolicy) -> ! {
        let agreed = VERDICT.get().or_else(|| self.control.agree_on_exit(WISH.get()?));
        agreed.inspect(|&code| VERDICT.offer(code));
        let has_exited = || nap_until(policy.grace, || WISH.get().is_some());
        if !has_exited() && send_quit() {
            has_exited();
        }
        let code = agreed.or(WISH.get().filter(|&code| code != 0)).unwrap_or(1);
        VERDICT.offer(code);
        match agreed {
            Some(code) => self.depart(code, policy),
            None => flush_output(Some(FLUSHING)),
        }
        farewell();
        if RETURNING.get() == Some(code) {
            IS_OVER.store(true, SeqCst);
            nap_until(SLACK, || false);
        }
        end_process(code)
    }

    fn depart(&self, code: i32, policy: &ExitPolicy) {
        flush_output(Some(FLUSHING));
        // A thread that a signal has brought to `exit` may hold a lock that the record needs.
        if let Some(witness) = self.control.desk.witness().filter(|_| self.watch.has_ledger()) {
            self.control.send_record(run_within(FLUSHING, move || witness.record()).unwrap_or_default());
        }
        self.routes.activity.while_asleep(|| self.control.depart(policy.longest()));
        self.publish_records();
        self.control.announce_exit(code);
    }
}

/// Says whether the program has a handler, and so was sent the signal.
fn send_quit() -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and the signal goes to this process alone.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGQUIT, std::ptr::null(), &mut action);
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) && libc::kill(libc::getpid(), libc::SIGQUIT) == 0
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
