//! Memory that ranks share: files without a name, and mappings of them.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{NonNull, null_mut};

use bytesize::ByteSize;
use rustix::fs::{MemfdFlags, Mode, OFlags, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use crate::base::descriptors::move_high;
use crate::base::error::{Error, ErrorCode, Result};

/// Where files in memory come from if a sandbox refuses `memfd_create`. They have no name there either.
pub(crate) const DEV_SHM: &str = "/dev/shm";

/// The size of a huge page on x86-64, and on aarch64 with 4 KiB pages.
const HUGE_PAGE: usize = 2 << 20;
/// The most files in one mapping.
pub(crate) const MAX_STRIPES: usize = 16;
/// Less than this is faulted in too quickly to be worth a file of its own.
const LEAST_STRIPE: usize = 64 << 20;

/// How many files a segment of `length` bytes should be. A page fault takes a lock of its file's, so with one file all
/// of a host's threads would fault in turn.
pub(crate) fn stripes_for(length: usize) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(MAX_STRIPES, |limit| limit as usize / 64);
    // The room in `/dev/shm` is checked for each file by itself.
    let most = if room_without_memfd().is_some() { 1 } else { descriptors.clamp(1, MAX_STRIPES) };
    (length / LEAST_STRIPE).clamp(1, most)
}

/// The files for [`Mapping::striped`]. `count` is 1, or comes from [`stripes_for`].
pub(crate) fn create_stripes(label: &str, length: usize, count: usize) -> Result<Vec<OwnedFd>> {
    stripes(length, count).map(|stripe| create(label, stripe.len())).collect()
}

fn stripes(length: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    let each = length.div_ceil(count).next_multiple_of(HUGE_PAGE);
    (0..length).step_by(each).map(move |start| start..length.min(start + each))
}

/// A zero-filled memory file. `label` shows in `/proc` and nowhere else.
pub(crate) fn create(label: &str, length: usize) -> Result<OwnedFd> {
    let file = match memfd_create(label, MemfdFlags::CLOEXEC) {
        Err(refusal) if is_refusal(refusal) => create_in_dev_shm(length, refusal)?,
        file => file.map_err(|cause| Error::system("create a memfd", cause))?,
    };
    set_length(move_high(file), length)
}

fn set_length(file: OwnedFd, length: usize) -> Result<OwnedFd> {
    // Growing a file past this limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < length as u64) {
        return Err(Error::system(format_args!("make {} of shared memory", ByteSize(length as u64)), Errno::FBIG)
            .fix("raise the limit on file size with `ulimit -f`, or set FARSIDE_SHARED_MEMORY=off"));
    }
    ftruncate(&file, length as u64).map_err(|cause| Error::system("size a memfd", cause))?;
    Ok(file)
}

fn is_refusal(cause: Errno) -> bool {
    ![Errno::MFILE, Errno::NFILE, Errno::NOMEM].contains(&cause)
}

fn create_in_dev_shm(length: usize, refusal: Errno) -> Result<OwnedFd> {
    let file =
        match rustix::fs::open(DEV_SHM, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR) {
            // Touching a page for which there is no room would raise SIGBUS.
            Ok(_) if free_in_dev_shm().is_some_and(|free| free < length as u64) => Err(Errno::NOSPC),
            file => file,
        };
    file.map_err(|cause| {
        let summary = format!("cannot make shared memory: memfd_create is refused, and {DEV_SHM} says: {cause}");
        Error::new(ErrorCode::System, summary)
            .evidence(format!("memfd_create: {refusal}"))
            .fix(format!(
                "allow memfd_create in the seccomp profile, or provide {} in {DEV_SHM}",
                ByteSize(length as u64)
            ))
            .fix("to run without shared memory, set FARSIDE_SHARED_MEMORY=off")
    })
}

/// `None` also if it has no limit.
fn free_in_dev_shm() -> Option<u64> {
    let about = rustix::fs::statvfs(DEV_SHM).ok().filter(|about| about.f_blocks > 0)?;
    Some(about.f_bavail.saturating_mul(about.f_frsize))
}

/// The bytes that are free in `/dev/shm`, if [`create`] would have to use it.
pub(crate) fn room_without_memfd() -> Option<u64> {
    memfd_create("farside-probe", MemfdFlags::CLOEXEC).is_err_and(is_refusal).then(free_in_dev_shm)?
}

pub(crate) fn whole_pages(length: usize) -> usize {
    length.next_multiple_of(rustix::param::page_size())
}

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const SHARED: MapFlags = MapFlags::SHARED.union(MapFlags::NORESERVE);

/// A writable mapping. Pages are committed when first touched.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping hands out only a raw pointer, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Shares the first `length` bytes of a file, which is not 0.
    pub fn new(file: impl AsFd, length: usize) -> Result<Mapping> {
        // SAFETY: the kernel picks the address, so no existing memory changes.
        Mapping::adopt(unsafe { mmap(null_mut(), length, ACCESS, SHARED, file, 0) }, length)
    }

    /// Shares `length` bytes, in whole pages, of files from [`create_stripes`]. It starts on a huge page, and on
    /// any power of two up to a gibibyte that divides the length. So equal segments inside it are aligned alike.
    pub fn striped(files: &[OwnedFd], length: usize) -> Result<Mapping> {
        // A limit on address space may leave no room for the alignment.
        let whole = Mapping::reserve_aligned(length).or_else(|_| Mapping::reserve(length))?;
        for (file, stripe) in files.iter().zip(stripes(length, files.len())) {
            // SAFETY: it replaces a part of `whole`, which nothing uses yet.
            unsafe { mmap(whole.at(stripe.start).cast(), stripe.len(), ACCESS, SHARED | MapFlags::FIXED, file, 0) }
                .map_err(|cause| Error::system(format_args!("map {} bytes", stripe.len()), cause))?;
        }
        Ok(whole)
    }

    /// Like `striped`, for a rank that has nobody to hand the files to and so can do without them.
    pub fn unshared(label: &str, length: usize, count: usize) -> Result<Mapping> {
        let create = |stripe: Range<usize>| {
            set_length(move_high(memfd_create(label, MemfdFlags::CLOEXEC).ok()?), stripe.len()).ok()
        };
        match stripes(length, count).map(create).collect::<Option<Vec<_>>>() {
            Some(files) => Mapping::striped(&files, length),
            // SAFETY: as in `new`.
            None => Mapping::adopt(unsafe { mmap_anonymous(null_mut(), length, ACCESS, SHARED) }, length),
        }
    }

    /// Addresses without memory.
    fn reserve(length: usize) -> Result<Mapping> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: as in `new`.
        Mapping::adopt(unsafe { mmap_anonymous(null_mut(), length, ProtFlags::empty(), flags) }, length)
    }

    fn reserve_aligned(length: usize) -> Result<Mapping> {
        let alignment = HUGE_PAGE.max(1 << length.trailing_zeros().min(30));
        let room = std::mem::ManuallyDrop::new(Mapping::reserve(length.saturating_add(alignment))?);
        let part = |range: Range<usize>| Mapping::adopt(Ok(room.at(range.start).cast()), range.len());
        let start = room.base.align_offset(alignment);
        drop((part(0..start), part(start + length..room.length)));
        part(start..start + length)
    }

    /// Asks for huge pages, which the system grants if its settings for shared memory allow.
    pub fn prefer_huge_pages(&self) {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { madvise(self.base.as_ptr().cast(), self.length, Advice::LinuxHugepage) };
    }

    /// Lets go of the file, and leaves zeroes in its place. Neighbouring such mappings merge into one.
    pub fn blank(&self) {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: the range is this mapping's, and stays writable.
        let _ = unsafe { mmap_anonymous(self.base.as_ptr().cast(), self.length, ACCESS, flags) };
    }

    /// Maps `length` zeroes, which is not 0, for this process alone.
    pub fn private(length: usize) -> Result<Mapping> {
        // SAFETY: as in `new`.
        Mapping::adopt(unsafe { mmap_anonymous(null_mut(), length, ACCESS, MapFlags::PRIVATE) }, length)
    }

    /// Puts the start of a file in the place of `pages`, for good.
    ///
    /// # Safety
    /// They are whole pages. The file holds what they hold, and nothing writes them during the call.
    pub unsafe fn replace(pages: *mut [u8], file: impl AsFd) -> Result<(), Errno> {
        // SAFETY: the caller's promise, so no content changes.
        unsafe { mmap(pages.cast(), pages.len(), ACCESS, SHARED | MapFlags::FIXED, file, 0) }.map(drop)
    }

    fn adopt(base: Result<*mut std::ffi::c_void, Errno>, length: usize) -> Result<Mapping> {
        let base = base.map_err(|cause| {
            let error = Error::system(format_args!("map {length} bytes"), cause);
            match getrlimit(Resource::As).current {
                Some(_) => error.fix("raise the limit on address space with `ulimit -v`"),
                None => error,
            }
        })?;
        Ok(Mapping { base: NonNull::new(base.cast()).expect("mmap never picks address 0"), length })
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// The address of the byte at `offset`.
    pub fn at(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.length);
        self.base.as_ptr().wrapping_add(offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever holds a pointer into the mapping also keeps the mapping alive.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.length) };
    }
}
