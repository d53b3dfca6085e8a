//! The named barrier over the whole job, in one step or two.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};

use farside::{ErrorCode, PendingBarrier};
use parking_lot::Mutex;

use crate::base::abi::{NOT_READY, OK, Out};
use crate::base::error::{Fault, OrEndJob, fatal, fault};
use crate::base::job::job;
use crate::base::site::Site;

const ANONYMOUS: c_int = 1;
const MISMATCH: c_int = 2;
/// No name is this large.
const NAMELESS: u64 = u64::MAX;

/// The barrier that this rank has arrived at and not yet waited for.
static NOTIFIED: Mutex<Option<PendingBarrier<'static>>> = Mutex::new(None);
static LAST_NAME: AtomicU64 = AtomicU64::new(NAMELESS);

fn name(id: c_int, flags: c_int) -> Option<u64> {
    (flags & ANONYMOUS == 0).then_some(u64::from(id as u32))
}

#[inline(always)]
fn arrive(id: c_int, flags: c_int) -> PendingBarrier<'static> {
    if flags & MISMATCH == 0 { job().start_barrier(name(id, flags)) } else { job().raw().start_failing_barrier() }
        .or_end_job()
}

/// What to tell a caller who waited with `id` and `flags`, of a barrier that has passed with this name or failed.
#[inline(always)]
fn verdict(outcome: farside::Result<Option<u64>>, id: c_int, flags: c_int) -> c_int {
    let agreed = match outcome {
        Ok(agreed) => agreed,
        Err(error) => return mismatch(Some(error)),
    };
    LAST_NAME.store(agreed.unwrap_or(NAMELESS), Ordering::Relaxed);
    let is_match = flags & MISMATCH == 0 && agreed.zip(name(id, flags)).is_none_or(|(agreed, own)| agreed == own);
    if is_match { OK } else { mismatch(None) }
}

/// Programs use this answer to compare values, so it is not printed. Any other error ends the job.
#[cold]
fn mismatch(error: Option<farside::Error>) -> c_int {
    match error {
        None => fault!(BarrierMismatch, "the wait for a barrier does not match its name"),
        Some(error) if error.code() == ErrorCode::BarrierMismatch => Fault::from(error),
        Some(error) => Fault::from(error).end_job(),
    }
    .returned_quietly()
}

fn take_notified() -> PendingBarrier<'static> {
    let pending = NOTIFIED.lock().take();
    pending.unwrap_or_else(|| fatal!(BadArgument, "a wait for a barrier needs a gasnet_barrier_notify before it"))
}

#[unsafe(no_mangle)]
extern "C" fn farside_barrier(id: c_int, flags: c_int, site: Site) -> c_int {
    verdict(site.during(|| arrive(id, flags).wait_for_name()), id, flags)
}

#[unsafe(no_mangle)]
extern "C" fn farside_barrier_notify(id: c_int, flags: c_int, site: Site) {
    let pending = site.during(|| arrive(id, flags));
    *NOTIFIED.lock() = Some(pending);
}

#[unsafe(no_mangle)]
extern "C" fn farside_barrier_wait(id: c_int, flags: c_int, site: Site) -> c_int {
    verdict(site.during(|| take_notified().wait_for_name()), id, flags)
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_barrier_try(id: c_int, flags: c_int) -> c_int {
    let mut pending = take_notified();
    match pending.test() {
        Ok(false) => {
            *NOTIFIED.lock() = Some(pending);
            job().raw().poll_politely().or_end_job();
            NOT_READY
        }
        outcome => verdict(outcome.map(|_| pending.name()), id, flags),
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_barrier_result(id: Out<c_int>) -> c_int {
    let name = Some(LAST_NAME.load(Ordering::Relaxed)).filter(|&name| name != NAMELESS);
    name.map(|name| id.set(name as c_int)).is_none().into()
}
