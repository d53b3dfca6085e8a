//! Memory that ranks share: files without a name, and mappings of them.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{NonNull, null_mut};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::base::descriptors::move_high;
use crate::base::error::{Error, Result};

/// A zero-filled memory file. `label` shows in `/proc` and nowhere else.
pub(crate) fn create(label: &str, length: usize) -> Result<OwnedFd> {
    let file = memfd_create(label, MemfdFlags::CLOEXEC).map_err(|cause| Error::system("create a memfd", cause))?;
    // Growing a file past this limit would raise SIGXFSZ.
    if rustix::process::getrlimit(rustix::process::Resource::Fsize).current.is_some_and(|limit| limit < length as u64) {
        return Err(Error::system(format_args!("make {length} bytes of shared memory"), rustix::io::Errno::FBIG)
            .fix("raise the limit on file size with `ulimit -f`"));
    }
    ftruncate(&file, length as u64).map_err(|cause| Error::system("size a memfd", cause))?;
    Ok(move_high(file))
}

pub(crate) fn whole_pages(length: usize) -> usize {
    length.next_multiple_of(rustix::param::page_size())
}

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
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory changes.
        let base = unsafe { mmap(null_mut(), length, access, MapFlags::SHARED | MapFlags::NORESERVE, file, 0) }
            .map_err(|cause| {
                Error::system(format_args!("map {length} bytes of shared memory"), cause)
                    .fix("lower FARSIDE_SEGMENT_SIZE, or raise the limit on address space with `ulimit -v`")
            })?;
        Ok(Mapping { base: NonNull::new(base.cast()).expect("mmap never picks address 0"), length })
    }

    /// Maps `length` zeroes, which is not 0, for this process alone.
    pub fn private(length: usize) -> Result<Mapping> {
        // SAFETY: as in `new`.
        let base = unsafe { mmap_anonymous(null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) }
            .map_err(|cause| Error::system(format_args!("map {length} bytes"), cause))?;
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
