//! Gives a forked child its own symmetric memory, which it would otherwise share with its parent.
//!
//! The parent makes the copy just before it forks, since it goes on writing afterwards. `system`, `popen` and
//! `posix_spawn` run none of this, and need none.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;

use farside::Symmetric;

use super::globals;
use super::runtime::Runtime;
use crate::base::check::HOOKS;

/// Private pages that hold what some shared ones held.
struct Snapshot {
    /// `MAP_FAILED` if there was no room.
    copy: *mut c_void,
    original: Range<usize>,
    /// The offsets that are worth copying. Each run of them starts on a word.
    used: Vec<Range<usize>>,
}

thread_local! {
    /// A global variable might itself be shared with the child. This has no destructor, so exit handlers can fork.
    static SNAPSHOTS: Cell<*mut Vec<Snapshot>> = const { Cell::new(std::ptr::null_mut()) };
}

/// The earlier this is called the better: the first handlers to be installed run last before a fork and first after it.
pub fn install_handlers() {
    // `before` allocates, so it has to run before an allocator's own handler takes its locks. That is installed at first use.
    drop(std::hint::black_box(Box::new(0_u8)));
    // SAFETY: the handlers have the form that is asked for.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// An allocator's state may be among the variables. So nothing is allocated or freed from the first copy until the child
/// has its own pages.
extern "C" fn before() {
    let plan = |original: Range<usize>, used| Snapshot { copy: libc::MAP_FAILED, original, used };
    let variables = globals::pages().iter().filter(|pages| pages.is_shared()).map(|pages| {
        let first = pages.memory().expose_provenance();
        plan(first..first + pages.memory().len(), pages.touched())
    });
    let mut snapshots: Box<Vec<Snapshot>> = Box::new(variables.collect());
    let count = snapshots.len();
    // Another thread may be finalizing. The lock may be among the variables, so it is free again before they are copied.
    let keeps_runtime = HOOKS.read();
    if let Some(runtime) = Runtime::running() {
        let heap = runtime.memory.heap();
        let live =
            |(&address, block): (&usize, &Symmetric<u8>)| address - heap.start..address - heap.start + block.len();
        snapshots.push(plan(heap.clone(), runtime.blocks.lock().iter().map(live).collect()));
        snapshots[count].take();
    }
    drop(keeps_runtime);
    snapshots[..count].iter_mut().for_each(Snapshot::take);
    SNAPSHOTS.set(Box::into_raw(snapshots));
}

fn finish(use_up: impl Fn(&Snapshot)) {
    // SAFETY: `before` has just stored a box, on this thread.
    unsafe { Box::from_raw(SNAPSHOTS.replace(std::ptr::null_mut())) }.iter().for_each(use_up);
}

extern "C" fn in_parent() {
    // SAFETY: nothing else knows the copy.
    finish(|it| _ = (it.copy != libc::MAP_FAILED).then(|| unsafe { libc::munmap(it.copy, it.original.len()) }));
}

extern "C" fn in_child() {
    finish(|&Snapshot { copy, ref original, .. }| {
        let (length, flags) = (original.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: the copy holds what the pages held, and the child has no other thread.
        let replace = || unsafe { libc::mremap(copy, length, length, flags, original.start) };
        if copy == libc::MAP_FAILED || replace() == libc::MAP_FAILED {
            let message = "farside: error SYSTEM: no memory for a forked child's symmetric data\n";
            // SAFETY: the text has that length. Another thread of the parent's may have held the lock on `stderr`.
            unsafe {
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(1);
            }
        }
    });
    globals::forget();
}

impl Snapshot {
    fn take(&mut self) {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
        // SAFETY: the kernel picks the address.
        self.copy = unsafe { libc::mmap(std::ptr::null_mut(), self.original.len(), access, flags, -1, 0) };
        for offset in self.used.iter().filter(|_| self.copy != libc::MAP_FAILED).flat_map(|run| run.clone().step_by(8))
        {
            // SAFETY: both hold the offset. Others may be writing, and a sanitizer would refuse `memcpy` between variables.
            unsafe {
                let word = std::ptr::with_exposed_provenance::<u64>(self.original.start + offset).read_volatile();
                if word != 0 {
                    self.copy.byte_add(offset).cast::<u64>().write(word);
                }
            }
        }
    }
}
