//! `FARSIDE_BACKTRACE` and `FARSIDE_FREEZE`: what a rank does on abort, panic or a fatal signal.
//!
//! The handlers are installed by the first job that asks, and stay. Outside such a job they only pass the event on.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::stacks::{Calls, catch, name_frames, thread_id};
use super::watch::Watch;
use crate::base::diagnostics::Level;
use crate::base::error::Result;
use crate::base::machine::host_name;
use crate::base::process::listed_id;
use crate::base::settings::watch::{BACKTRACE, FREEZE};
use crate::base::wait::{Bell, NAP};
use crate::base::worker::Worker;
use crate::inspect::status::Stage;

pub(crate) const FATAL: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGABRT, "SIGABRT"),
];
/// How many naps a crashed thread waits for its stack to be printed. It may hold a lock that printing needs.
const PATIENCE: u32 = 20_000;

static JOB: Mutex<Weak<Watch>> = Mutex::new(Weak::new());
/// The process whose job asked, or 0. A forked child has no thread to print for it.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static PREVIOUS: OnceLock<[libc::sigaction; FATAL.len()]> = OnceLock::new();
/// The first thread to crash takes the calls, and rings.
static TRAIL: Calls = Calls::new();
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static BELL: Bell = Bell::new();
static MAY_DIE: AtomicBool = AtomicBool::new(false);
static IS_FROZEN: AtomicBool = AtomicBool::new(false);

/// The thread that prints for one that has crashed.
pub(crate) struct CrashThread(Worker);

impl CrashThread {
    /// `None` unless the settings ask for it.
    pub fn start(watch: &Arc<Watch>) -> Result<Option<CrashThread>> {
        if !watch.settings.get(&BACKTRACE) && !watch.settings.get(&FREEZE) {
            return Ok(None);
        }
        *JOB.lock() = Arc::downgrade(watch);
        let watch = watch.clone();
        let worker = Worker::spawn("farside-crash", move |stop| {
            BELL.sleep_until(|| stop.load(SeqCst) || TRAIL.is_full.load(Acquire));
            if let Some((_, name)) = FATAL.iter().find(|(signal, _)| *signal == SIGNAL.load(SeqCst)) {
                let is_frozen = examine(&watch, &format!("got {name}"), TRAIL.thread.load(SeqCst), &TRAIL);
                if is_frozen { &IS_FROZEN } else { &MAY_DIE }.store(true, Release);
            }
        })?;
        PROCESS.store(std::process::id(), SeqCst);
        provide_signal_stack();
        PREVIOUS.get_or_init(|| {
            let previous = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                previous(panic);
                let job = || JOB.lock().upgrade();
                (PROCESS.load(SeqCst) == std::process::id())
                    .then(job)
                    .flatten()
                    .inspect(|job| examine_self(job, "panicked"));
            }));
            FATAL.map(|(signal, _)| catch(signal, on_signal, libc::SA_ONSTACK))
        });
        Ok(Some(CrashThread(worker)))
    }

    pub fn stop(self) {
        PROCESS.store(0, SeqCst);
        self.0.stop(|| BELL.ring());
    }
}

/// Does what the settings ask for a thread that has aborted or panicked.
pub(crate) fn examine_self(watch: &Watch, event: &str) {
    if watch.settings.get(&BACKTRACE) || watch.settings.get(&FREEZE) {
        let calls = Calls::new();
        // SAFETY: the context is null.
        unsafe { calls.fill(std::ptr::null()) };
        if examine(watch, event, thread_id(), &calls) {
            freeze();
        }
    }
}

/// Says whether the thread is to freeze.
fn examine(watch: &Watch, event: &str, thread: i32, calls: &Calls) -> bool {
    let (rank, host, pid) = (watch.rank, host_name(), listed_id());
    let heading = format!("farside: rank {rank} ({host} pid {pid} thread {thread}) {event}");
    if watch.settings.get(&BACKTRACE) {
        let mut frames = name_frames(&calls.addresses());
        let is_ours = |frame: &String| frame.contains("examine_self") || frame.contains("__rust_end_short_backtrace");
        frames.drain(..frames.iter().rposition(is_ours).map_or(0, |last| last + 1));
        let lines = frames.iter().enumerate().map(|(depth, frame)| format!("\n[rank {rank}] #{depth:<2} {frame}"));
        watch.diagnostics.insist(Level::Error, format_args!("{heading}{}", lines.collect::<String>()));
    }
    let is_frozen = watch.settings.get(&FREEZE);
    if is_frozen {
        // Yama lets only a process's ancestors trace it, unless it says otherwise.
        let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
        watch.set_stage(Stage::Frozen(format!("it {event}")));
        let advice = format!("on {host}, run: gdb -p {pid} -ex 'thread find {thread}' -ex 'thread apply all bt'");
        watch.diagnostics.insist(Level::Error, format_args!("{heading}, and is frozen\n  {advice}"));
    }
    is_frozen
}

fn freeze() -> ! {
    loop {
        std::thread::sleep(Duration::from_secs(3600));
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if PROCESS.load(SeqCst) == std::process::id() {
        if TRAIL.thread.compare_exchange(0, thread_id(), SeqCst, SeqCst).is_ok() {
            SIGNAL.store(signal, SeqCst);
            // SAFETY: this is the signal handler.
            unsafe { TRAIL.fill(context) };
            BELL.ring();
        }
        for _ in (0..PATIENCE).take_while(|_| !MAY_DIE.load(Acquire)) {
            if IS_FROZEN.load(Acquire) {
                freeze();
            }
            std::thread::sleep(NAP);
        }
    }
    // The signal now does what it would have done: a fault comes again on return, and any other is sent again.
    let previous = FATAL.iter().position(|&(fatal, _)| fatal == signal).and_then(|index| Some(PREVIOUS.get()?[index]));
    // SAFETY: a zeroed `sigaction` is the default, any other came from `sigaction`, and `info` is the kernel's.
    unsafe {
        let mut previous = previous.unwrap_or(std::mem::zeroed());
        let is_sent = (*info).si_code <= 0;
        // Rust's own handler expects the fault to come again, and would swallow a signal that was only sent.
        if is_sent && matches!(signal, libc::SIGSEGV | libc::SIGBUS) {
            previous = std::mem::zeroed();
        }
        libc::sigaction(signal, &previous, std::ptr::null_mut());
        if is_sent {
            libc::raise(signal);
        }
    }
}

/// Gives this thread room for the handler after its stack has overflowed. The memory stays the thread's for good.
fn provide_signal_stack() {
    const ROOM: usize = 64 << 10;
    // SAFETY: a zeroed `stack_t` is valid, and the new stack is never freed.
    unsafe {
        let mut current: libc::stack_t = std::mem::zeroed();
        libc::sigaltstack(std::ptr::null(), &mut current);
        if current.ss_size < ROOM {
            let stack =
                libc::stack_t { ss_sp: vec![0_u8; ROOM].leak().as_mut_ptr().cast(), ss_flags: 0, ss_size: ROOM };
            libc::sigaltstack(&stack, std::ptr::null_mut());
        }
    }
}
