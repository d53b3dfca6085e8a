//! Gives a forked child its own symmetric memory, which it would otherwise share with its parent.
//!
//! The parent makes the copy just before it forks, since it goes on writing afterwards. `system`, `popen` and
//! `posix_spawn` run none of this, and need none.

use std::cell::Cell;
use std::ffi::c_void;
use std::io::Write;
use std::ops::Range;

use super::globals;
use super::runtime::Runtime;

/// Private pages that hold what some shared ones held.
struct Snapshot {
    /// `MAP_FAILED` if there was no room.
    copy: *mut c_void,
    original: Range<usize>,
}

thread_local! {
    /// A global variable might itself be shared with the child. This has no destructor, so exit handlers can fork.
    static SNAPSHOTS: Cell<*mut Vec<Snapshot>> = const { Cell::new(std::ptr::null_mut()) };
}

/// The earlier this is called the better: the first handlers to be installed run last before a fork and first after it.
pub fn install_handlers() {
    // SAFETY: the handlers have the form that is asked for.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

extern "C" fn before() {
    let variables = globals::pages().iter().filter(|pages| pages.is_shared()).map(|pages| {
        let first = pages.memory().expose_provenance();
        Snapshot::take(first..first + pages.memory().len(), pages.touched())
    });
    let heap = Runtime::running().map(|runtime| {
        let live =
            |block: &farside::Symmetric<u8>| block.on(0).offset() as usize..block.on(0).offset() as usize + block.len();
        Snapshot::take(runtime.memory.heap(), runtime.blocks.lock().values().map(live).collect())
    });
    SNAPSHOTS.set(Box::into_raw(Box::new(variables.chain(heap).collect())));
}

fn take_snapshots() -> Vec<Snapshot> {
    // SAFETY: `before` has just stored a box, on this thread.
    *unsafe { Box::from_raw(SNAPSHOTS.replace(std::ptr::null_mut())) }
}

extern "C" fn in_parent() {
    for Snapshot { copy, original } in take_snapshots().into_iter().filter(|it| it.copy != libc::MAP_FAILED) {
        // SAFETY: nothing else knows the copy.
        unsafe { libc::munmap(copy, original.len()) };
    }
}

extern "C" fn in_child() {
    for Snapshot { copy, original } in take_snapshots() {
        let (length, flags) = (original.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: the copy holds what the pages held, and the child has no other thread.
        if copy == libc::MAP_FAILED
            || unsafe { libc::mremap(copy, length, length, flags, original.start) } == libc::MAP_FAILED
        {
            let _ =
                std::io::stderr().write_all(b"farside: error SYSTEM: no memory for a forked child's symmetric data\n");
            // SAFETY: it has no requirements.
            unsafe { libc::_exit(1) };
        }
    }
    globals::forget();
}

impl Snapshot {
    /// Only the bytes at the `used` offsets are copied. Each run of them starts on a word.
    fn take(original: Range<usize>, used: Vec<Range<usize>>) -> Snapshot {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
        // SAFETY: the kernel picks the address.
        let copy = unsafe { libc::mmap(std::ptr::null_mut(), original.len(), access, flags, -1, 0) };
        for offset in used.into_iter().filter(|_| copy != libc::MAP_FAILED).flat_map(|run| run.step_by(8)) {
            // SAFETY: both hold the offset. Others may be writing, and a sanitizer would refuse `memcpy` between variables.
            unsafe {
                let word = std::ptr::with_exposed_provenance::<u64>(original.start + offset).read_volatile();
                if word != 0 {
                    copy.byte_add(offset).cast::<u64>().write(word);
                }
            }
        }
        Snapshot { copy, original }
    }
}
