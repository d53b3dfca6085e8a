//! Memory that a rank makes alone, and that its neighbours can still map. It lies in a file without a name, which they
//! open through the owner's entry in `/proc`.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{FallocateFlags, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use super::descriptors::Guarded;
use super::error::{Error, ErrorCode, Result};
use super::memory::{self, Mapping, whole_pages};
use super::process::listed_id;

/// Whole pages that ranks on this host can map, once they are [exposed](crate::raw::RawJob::expose_shareable). Where
/// they cannot, as from another PID namespace, their puts and gets travel as messages.
pub struct Shareable {
    mapping: Mapping,
    length: usize,
    /// `None` if the system gave no file.
    file: Option<Guarded<OwnedFd>>,
    process: u32,
}

/// How a neighbour finds the file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileAddress {
    path: String,
    identity: (u64, u64),
}

impl Shareable {
    /// At least `length` zeroes, which are committed as they are touched.
    pub fn new(length: usize) -> Result<Shareable> {
        if !(1..=isize::MAX as usize).contains(&length) {
            return Err(Error::new(ErrorCode::BadArgument, format!("no memory has {length} bytes")));
        }
        let length = whole_pages(length);
        let file = memory::create("farside-shareable", length).ok();
        let mapping = file.as_ref().map_or_else(|| Mapping::private(length), |file| Mapping::new(file, length))?;
        Ok(Shareable { mapping, length, file: file.map(Guarded::new), process: std::process::id() })
    }

    /// The pages, which are valid until this is dropped.
    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.mapping.at(0), self.length)
    }

    pub(crate) fn address(&self) -> Option<FileAddress> {
        let file = self.file.as_ref().filter(|file| file.check())?.unchecked();
        let identity = identity(rustix::fs::fstat(file).ok()?);
        Some(FileAddress { path: format!("/proc/{}/fd/{}", listed_id(), file.as_raw_fd()), identity })
    }
}

impl Drop for Shareable {
    /// Frees the pages, although a neighbour may still have the file mapped.
    fn drop(&mut self) {
        if let Some(file) = self.file.as_ref().filter(|file| file.check() && self.process == std::process::id()) {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(file.unchecked(), hole, 0, self.length as u64);
        }
    }
}

impl std::fmt::Debug for Shareable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Shareable {{ {} bytes }}", self.length)
    }
}

impl FileAddress {
    /// `None` unless the path leads to that very file, and it has `length` bytes.
    pub fn map(&self, length: usize) -> Option<Mapping> {
        let is_it = |about: Stat| identity(about) == self.identity && about.st_size as u64 >= length as u64;
        // Opening another process's device or pipe could have effects.
        is_it(rustix::fs::stat(&self.path).ok()?).then_some(())?;
        let file = rustix::fs::open(&self.path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok()?;
        is_it(rustix::fs::fstat(&file).ok()?).then(|| Mapping::new(file, length).ok())?
    }
}

fn identity(about: Stat) -> (u64, u64) {
    (about.st_dev, about.st_ino)
}
