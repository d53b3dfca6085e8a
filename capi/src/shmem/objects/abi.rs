//! The small types that this layer shares with `shmem_backend.h` and the headers.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::{Fault, Result, fault};

static IS_EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It has no destructor, so an exit handler can use it.
    static IS_EXITING_HERE: Cell<bool> = const { Cell::new(false) };
}

/// `farside_shmem_caller`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    name: *const c_char,
    return_address: usize,
}

impl Caller {
    /// Runs a call's body. Reports show the call meanwhile, and an error ends the job and names it.
    #[inline(always)]
    pub fn runs<T>(self, body: impl FnOnce() -> Result<T>) -> T {
        // SAFETY: the name is a literal of the typed library's, which is never unloaded.
        let name = unsafe { CStr::from_ptr(self.name) };
        farside::raw::with_caller(name, self.return_address, || body().unwrap_or_else(|fault| Caller::fail(fault)))
    }

    /// This thread is ending the process, and the job with it.
    pub fn note_exit() {
        IS_EXITING_HERE.set(true);
        IS_EXITING.store(true, SeqCst);
    }

    /// A call that fails because another thread has called `exit` is no mistake, and waits for the process to end.
    #[cold]
    fn fail(fault: Fault) -> ! {
        while IS_EXITING.load(SeqCst) && !IS_EXITING_HERE.get() {
            std::thread::park();
        }
        fault.end_job()
    }
}

/// `enum farside_shmem_operation`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the typed library makes these")]
pub enum Operation {
    Load,
    Store,
    Swap,
    CompareSwap,
    Add,
    Multiply,
    Least,
    Greatest,
    And,
    Or,
    Xor,
}

/// `enum farside_shmem_class`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the typed library makes these")]
pub enum Class {
    Unsigned,
    Signed,
    Floating,
}

/// `farside_shmem_type`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Type {
    pub class: Class,
    pub bytes: u32,
}

/// The bytes of `count` elements.
#[inline(always)]
pub fn length_of(count: usize, each: usize) -> Result<usize> {
    count.checked_mul(each).filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(|| too_many(count, each))
}

#[cold]
fn too_many(count: usize, each: usize) -> Fault {
    fault!(BadArgument, "no array has {} elements of {each} bytes", count as isize)
}
