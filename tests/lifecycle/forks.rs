//! A rank's children, forked or started by `system`, leave its job alone.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use farside::ErrorCode;
use farside::testing::{self, Test};

use crate::descriptors::with_spare_descriptors;
use crate::{entries, eventually};

fn sockets(pid: i32) -> usize {
    let targets = entries(&format!("/proc/{pid}/fd")).into_iter().filter_map(|path| fs::read_link(path).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

/// Gives `things` to a forked child, which must pass `check`, and then back to the caller.
fn lend_to_a_child<T>(things: T, check: impl FnOnce(T) -> bool) -> T {
    // SAFETY: the child only drops what it is given, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: `_exit` has no requirements.
        unsafe { libc::_exit(i32::from(!check(things))) };
    }
    let mut status = -1;
    // SAFETY: `status` is writable.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    things
}

#[test]
fn a_job_survives_system_and_a_forked_child_that_finalizes_it() {
    Test::new(2).run_unjoined(|_| {
        let inherited = sockets(std::process::id() as i32);
        let job = farside::init()?;
        let script = format!("[ $(ls -l /proc/$$/fd | grep -c 'socket\\|farside-st') = {inherited} ]\0");
        // SAFETY: the command is a valid C string.
        assert_eq!(unsafe { libc::system(script.as_ptr().cast()) }, 0);
        let job = lend_to_a_child(job, |job| job.finalize().is_err_and(|error| error.code() == ErrorCode::Forked));
        job.barrier()?;
        job.finalize()
    });
}

#[test]
fn a_forked_child_that_drops_handles_releases_and_sends_nothing() {
    static ITEMS: AtomicUsize = AtomicUsize::new(0);
    for conduit in ["smp", "udp"] {
        Test::new(2).set("FARSIDE_CONDUIT", conduit).set("FARSIDE_SHARED_MEMORY", conduit == "smp").run(|job| {
            let (lock, word) = (job.alloc_lock()?, job.alloc::<u64>(1)?.on(1));
            let counter = job.aggregator(|_, items: &[u8]| {
                ITEMS.fetch_add(items.len(), SeqCst);
                Ok(())
            })?;
            let mut guard = None;
            if job.rank() == 0 {
                counter.push(1, 7)?;
                let held = job.lock(lock)?;
                let fetch = job.atomics().start_fetch(farside::AtomicOp::Add, word.at(0), 5)?;
                let handles = (held, counter, fetch, job.start_get(word, vec![0])?);
                let (held, counter, fetch, get) = lend_to_a_child(handles, |_dropped| true);
                assert_eq!((fetch.wait()?, get.wait()?.len()), (0, 1));
                counter.flush()?;
                guard = Some(held);
            }
            job.quiesce()?;
            if job.rank() == 1 {
                assert_eq!((job.try_lock(lock)?.is_none(), ITEMS.load(SeqCst), job.load(word.at(0))?), (true, 1, 5));
            }
            job.barrier()?;
            drop(guard);
            Ok(())
        });
    }
}

#[test]
fn a_forked_child_does_not_hold_its_ranks_links() {
    testing::run(2, |job| {
        // SAFETY: the child only sleeps until it is killed.
        let child = with_spare_descriptors(Some(0), || unsafe { libc::fork() });
        if child == 0 {
            std::thread::sleep(Duration::from_secs(100));
            std::process::abort();
        }
        eventually(|| sockets(child) + 1 == sockets(std::process::id() as i32));
        // SAFETY: the process is our child.
        let ended = unsafe { (libc::kill(child, libc::SIGKILL), libc::waitpid(child, std::ptr::null_mut(), 0)) };
        assert_eq!(ended, (0, child));
        job.barrier()
    });
}
