//! Keeps the library's file descriptors apart from the program's.
//!
//! A program may run with 0 to 2 closed, or close descriptors that it did not open. The kernel hands out the lowest free
//! number, so ours are moved to high ones, which the program's next files do not get. Each is also checked before it is
//! used or closed, except on a data path: there the service thread finds the closing, and stops the conduits.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use rustix::fs::{Mode, OFlags};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit};

/// A number that is never open, so that every call on it fails with `EBADF`.
const NEVER_OPEN: RawFd = RawFd::MAX;
/// From `fcntl.h`; libc lacks them.
const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// How many times the program has been found to have closed descriptors of ours.
static CLOSINGS: AtomicUsize = AtomicUsize::new(0);
/// Whether the program closed standard error together with them, so that number 2 may now be one of its data files.
/// It holds until the next init.
pub(crate) static IS_STDERR_LOST: AtomicBool = AtomicBool::new(false);

/// Fills those of 0 to 2 that are closed, for good. Reading and writing them still fails with `EBADF`, and they are
/// closed again after `exec`.
pub(crate) fn fill_standard() {
    IS_STDERR_LOST.store(false, SeqCst);
    while let Some(filler) = filler().filter(|filler| filler.as_raw_fd() <= 2) {
        let _ = filler.into_raw_fd();
    }
}

fn filler() -> Option<OwnedFd> {
    rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Where the high numbers start. A program's `select` can still name those that are left above it.
fn lowest_high_number() -> RawFd {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(libc::FD_SETSIZE as u64);
    (limit * 3 / 4).max(3) as RawFd
}

/// Gives a descriptor a high number if one is free, or else any but 0 to 2.
pub(crate) fn move_high<T: From<OwnedFd> + Into<OwnedFd>>(open: T) -> T {
    let open: OwnedFd = open.into();
    let move_to = |lowest| (open.as_raw_fd() < lowest).then(|| fcntl_dupfd_cloexec(&open, lowest).ok()).flatten();
    move_to(lowest_high_number()).or_else(|| move_to(3)).unwrap_or(open).into()
}

/// Holds the low numbers while `open` runs, so that another library gets high ones. It should be quick.
pub(crate) fn opening_high<T>(open: impl FnOnce() -> T) -> T {
    let lowest = lowest_high_number();
    // Under a tight limit, too few numbers would be left.
    let first = if lowest < 96 { None } else { filler() };
    let copies = std::iter::from_fn(|| fcntl_dupfd_cloexec(first.as_ref()?, 0).ok());
    let _held: Vec<OwnedFd> = copies.take_while(|copy| copy.as_raw_fd() < lowest).collect();
    open()
}

/// The time between two closings of our descriptors by the program. A job lasts for one at most.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(usize);

impl Epoch {
    pub fn now() -> Epoch {
        Epoch(CLOSINGS.load(SeqCst))
    }

    pub fn is_over(self) -> bool {
        CLOSINGS.load(SeqCst) != self.0
    }

    /// Records that a descriptor of this epoch has been closed.
    fn end(self) {
        let _ = CLOSINGS.compare_exchange(self.0, self.0 + 1, SeqCst, SeqCst);
    }
}

/// Tells one open file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileId {
    device: u64,
    pub inode: u64,
    /// Every eventfd and epoll has the same inode, and a device can be opened twice. So ours are marked with a signal
    /// for `O_ASYNC`, which they never send.
    mark: libc::c_int,
}

impl FileId {
    /// `None` if the number is not open. It is safe in a signal handler, and after a fork.
    pub fn of(number: RawFd) -> Option<FileId> {
        // SAFETY: both calls take any number, and `fstat` fills in a `stat`, for which zeroes are valid.
        unsafe {
            let mut about: libc::stat = std::mem::zeroed();
            (libc::fstat(number, &mut about) == 0).then(|| {
                let is_socket = about.st_mode & libc::S_IFMT == libc::S_IFSOCK;
                let mark = if is_socket { 0 } else { libc::fcntl(number, F_GETSIG) };
                FileId { device: about.st_dev, inode: about.st_ino, mark }
            })
        }
    }
}

/// A socket or file at a high number. Each dereference checks it, and once the program has closed it, gives one on which
/// every call fails with `EBADF`.
pub(crate) struct Guarded<T> {
    open: ManuallyDrop<T>,
    closed: ManuallyDrop<T>,
    number: RawFd,
    /// `number`, until that is given up.
    unchecked: AtomicI32,
    file: Option<FileId>,
    epoch: Epoch,
}

impl<T: From<OwnedFd> + Into<OwnedFd> + AsRawFd> Guarded<T> {
    pub fn new(open: T) -> Guarded<T> {
        let (open, epoch) = (ManuallyDrop::new(move_high(open)), Epoch::now());
        let number = open.as_raw_fd();
        // A later job may get the same number, so the mark changes with the epoch.
        // SAFETY: the descriptor is ours.
        unsafe { libc::fcntl(number, F_SETSIG, 1 + (epoch.0 % 64) as libc::c_int) };
        // SAFETY: no file can have this number, and it is never closed.
        let closed = ManuallyDrop::new(T::from(unsafe { OwnedFd::from_raw_fd(NEVER_OPEN) }));
        Guarded { open, closed, number, unchecked: number.into(), file: FileId::of(number), epoch }
    }
}

impl<T> Guarded<T> {
    /// Whether the number still stands for our file. If not, the epoch ends.
    pub fn check(&self) -> bool {
        let is_ours = FileId::of(self.number) == self.file;
        if !is_ours {
            self.epoch.end();
        }
        is_ours
    }

    /// For a data path: the descriptor, without a system call.
    #[inline(always)]
    pub fn unchecked(&self) -> BorrowedFd<'_> {
        let number = self.unchecked.load(Relaxed);
        // SAFETY: the number is that of `open`, or one that no file can have. Neither is -1.
        unsafe {
            std::hint::assert_unchecked(number != -1);
            BorrowedFd::borrow_raw(number)
        }
    }

    /// Makes every call on [`unchecked`](Guarded::unchecked) fail. It does not ask whether the descriptor is still open,
    /// since the program may be half way through its closing.
    pub fn give_up(&self) {
        self.unchecked.store(NEVER_OPEN, SeqCst);
    }
}

/// The same for a number that another library keeps in `field`, which that library then never closes.
///
/// # Safety
/// `field` is writable.
pub(crate) unsafe fn give_up_foreign(field: *mut RawFd) {
    // SAFETY: the caller's promise.
    unsafe { AtomicI32::from_ptr(field) }.store(NEVER_OPEN, SeqCst);
}

impl<T> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        if self.check() { &self.open } else { &self.closed }
    }
}

impl<T: AsFd> AsFd for Guarded<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        (**self).as_fd()
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.check() {
            // SAFETY: nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.open) };
        }
    }
}
