//! Tells the library's threads from the program's, by counting them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::process::Status;

static STARTED: AtomicUsize = AtomicUsize::new(0);
static ENDED: AtomicUsize = AtomicUsize::new(0);
/// Threads of a test harness, which make no calls.
static IDLE: AtomicUsize = AtomicUsize::new(0);

/// A thread counts as the library's while it holds one of these.
pub(super) struct OurThread(());

impl OurThread {
    pub fn enter() -> OurThread {
        // A forked child has none of its parent's threads.
        extern "C" fn forget_all() {
            ENDED.store(STARTED.load(SeqCst), SeqCst);
        }
        if STARTED.fetch_add(1, SeqCst) == 0 {
            // SAFETY: the handler only uses atomics.
            unsafe { libc::pthread_atfork(None, None, Some(forget_all)) };
        }
        OurThread(())
    }
}

impl Drop for OurThread {
    fn drop(&mut self) {
        ENDED.fetch_add(1, SeqCst);
    }
}

/// For a thread of ours in which another library has started threads that last: counts those as ours too. They have
/// inherited its name.
pub(crate) fn adopt_namesakes() {
    let Ok(name) = std::fs::read("/proc/thread-self/comm") else { return };
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let namesakes = threads.filter(|thread| std::fs::read(thread.path().join("comm")).is_ok_and(|it| it == name));
    STARTED.fetch_add(namesakes.count().saturating_sub(1), SeqCst);
}

/// Whether every thread of the program has ended. Without `/proc` it cannot tell, and says no.
pub(crate) fn only_ours_are_left() -> bool {
    // This link goes with the main thread, and takes no descriptor to read.
    if std::fs::read_link("/proc/self/exe").is_ok() {
        return false;
    }
    // The main thread stays in the count, as a zombie.
    program_threads() == Some((1, true))
}

/// Whether the program has one thread that can make calls. Without `/proc` it cannot tell, and says no.
pub(crate) fn program_has_one_thread() -> bool {
    program_threads() == Some((1 + IDLE.load(SeqCst), false))
}

/// The same, if the library has no thread either.
pub(crate) fn process_has_one_thread() -> bool {
    STARTED.load(SeqCst) <= ENDED.load(SeqCst) && program_has_one_thread()
}

/// For a test that runs alone in its process: the other threads there only wait for it.
pub(crate) fn ignore_other_threads() {
    IDLE.store(program_threads().map_or(0, |(count, _)| count - 1), SeqCst);
}

/// At least the number of the program's threads, and whether the main one has ended.
fn program_threads() -> Option<(usize, bool)> {
    // Each thread that is counted here was alive for the whole of the kernel's count.
    let started = STARTED.load(SeqCst);
    let status = Status::own()?;
    let ours = started.saturating_sub(ENDED.load(SeqCst));
    Some((
        status.field("Threads:")?.parse::<usize>().ok()?.checked_sub(ours)?,
        status.field("State:")?.starts_with('Z'),
    ))
}
