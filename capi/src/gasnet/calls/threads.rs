//! What a client may ask about threads, and the one that runs handlers.

use std::ffi::{c_char, c_int, c_uint, c_void};

use farside::ErrorClass;

use super::system::farside_conduit;
use crate::base::abi::{Flags, OK, Out, flag};
use crate::base::error::{Fault, fault, given, require_no_flags};
use crate::base::job::job;
use crate::gasnet::objects::client::{Client, client};

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryMaxThreads() -> u64 {
    // There is no limit, and this is a number that a client's `int` can hold.
    if client().is_single_threaded { 1 } else { c_int::MAX as u64 }
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryHiddenAMConcurrencyLevel() -> c_int {
    client().has_receive_thread.into()
}

/// `gex_ProgressThreadInfo_t`.
#[repr(C)]
struct ProgressThread {
    devices: *const c_char,
    roles: c_uint,
    run: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_QueryProgressThreads(
    client: Option<&Client>,
    count: Out<c_uint>,
    first: Out<*const ProgressThread>,
    flags: Flags,
) -> c_int {
    const RECEIVES: c_uint = 1;
    let client = given(client.filter(|_| count.is_wanted() && first.is_wanted()));
    let client = match require_no_flags("gex_System_QueryProgressThreads", flags).and(client) {
        Ok(client) => client,
        Err(fault) => return fault.returned(),
    };
    if client.flags & flag::DEFER_THREADS == 0 {
        fault!(BadArgument, "the client was not made with GEX_FLAG_DEFER_THREADS").returned();
        // The specification asks for this class.
        return ErrorClass::Resource as c_int;
    }
    let thread = ProgressThread {
        devices: farside_conduit(),
        roles: RECEIVES,
        run: receive,
        argument: std::ptr::from_ref(client).cast_mut().cast(),
    };
    count.set(client.has_receive_thread.into());
    first.set(Box::leak(Box::new(thread)));
    OK
}

extern "C" fn receive(_: *mut c_void) -> *mut c_void {
    let Err(error) = job().raw().run_handlers();
    Fault::from(error).end_job()
}
