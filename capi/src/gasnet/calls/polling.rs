//! Polling, and the wait of `GASNET_BLOCKUNTIL`.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use farside::raw::Waiter;

use crate::base::abi::OK;
use crate::base::error::{OrEndJob, fault, status};
use crate::base::job::job;
use crate::base::site::Site;

#[unsafe(no_mangle)]
extern "C" fn gasnet_AMPoll() -> c_int {
    job().raw().poll_politely().or_end_job();
    OK
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_set_waitmode(mode: c_int) -> c_int {
    status(|| {
        if (0..=2).contains(&mode) { Ok(()) } else { Err(fault!(BadArgument, "{mode} is not a GASNET_WAIT_* mode")) }
    })
}

// It lives in a `struct farside_waiter`, on the client's stack.
const _: () =
    assert!(size_of::<Waiter<'_>>() <= size_of::<[u64; 32]>() && align_of::<Waiter<'_>>() <= align_of::<u64>());

#[unsafe(no_mangle)]
extern "C" fn farside_wait_begin(place: &mut MaybeUninit<Waiter<'static>>, site: Site) {
    place.write(site.during(|| job().raw().waiter()).or_end_job());
}

#[unsafe(no_mangle)]
extern "C" fn farside_wait_step(waiter: &mut Waiter<'static>) {
    waiter.step().or_end_job();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_wait_end(waiter: *mut Waiter<'static>) {
    // SAFETY: `GASNET_BLOCKUNTIL` has begun the wait, and ends it once.
    unsafe { waiter.drop_in_place() };
}
