//! Memory that a rank makes alone, and that its neighbours can still map. It lies in a file without a name, which they
//! open through the owner's entry in `/proc`.

use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{FallocateFlags, SeekFrom};

use super::descriptors::Guarded;
use super::error::{Error, ErrorCode, Result};
use super::file_address::FileAddress;
use super::memory::{self, Mapping, whole_pages};
use super::threads::process_has_one_thread;

/// Whole pages that ranks on this host can map, once they are [exposed](crate::raw::RawJob::expose_shareable). Where
/// they cannot, as from another PID namespace, their puts and gets travel as messages.
#[doc(hidden)]
pub struct Shareable {
    first: usize,
    length: usize,
    /// `None` if the pages are the program's own, and outlive this.
    mapping: Option<Mapping>,
    /// `None` if the system gave no file.
    file: Option<Guarded<OwnedFd>>,
    process: u32,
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
        let (first, process) = (mapping.at(0).expose_provenance(), std::process::id());
        Ok(Shareable { first, length, mapping: Some(mapping), file: file.map(Guarded::new), process })
    }

    /// Pages that the program already has, such as those of its global variables. They keep their address and their
    /// contents. They stay [unshared](Shareable::unshared) if there is another thread, which might be writing to them.
    ///
    /// A forked child shares them with its parent, unless it maps a copy in their place.
    ///
    /// # Safety
    /// They are whole, private, writable pages that last as long as the process, and no signal handler writes to them.
    pub unsafe fn over(pages: *mut [u8]) -> Shareable {
        let page = rustix::param::page_size();
        let move_into = |file: &OwnedFd| {
            // These may be the pages of this library's variables too, so nothing here changes one.
            for offset in (0..pages.len()).step_by(page) {
                // SAFETY: the caller's promise, and there is no other thread.
                let words: &[u64] = unsafe { std::slice::from_raw_parts(pages.byte_add(offset).cast(), page / 8) };
                if words.iter().fold(0, |bits, word| bits | word) != 0 {
                    let written = rustix::io::pwrite(file, bytemuck::cast_slice(words), offset as u64);
                    (written == Ok(page)).then_some(())?;
                }
            }
            // SAFETY: the file now holds what the pages hold.
            unsafe { Mapping::replace(pages, file) }.ok()
        };
        let file = process_has_one_thread().then(|| memory::create("farside-globals", pages.len()).ok()).flatten();
        let mut shareable = Shareable::unshared(pages);
        shareable.file = file.filter(|file| move_into(file).is_some()).map(Guarded::new);
        shareable
    }

    /// Memory that stays as it is, so that neighbours reach it by messages.
    pub fn unshared(memory: *mut [u8]) -> Shareable {
        let (first, length) = (memory.expose_provenance(), memory.len());
        Shareable { first, length, mapping: None, file: None, process: std::process::id() }
    }

    /// Whether the pages lie in a file that a neighbour could map.
    pub fn is_shared(&self) -> bool {
        self.file.is_some()
    }

    /// The offsets of the bytes that may not be zero. Reading any other would commit its page.
    pub fn touched(&self) -> Vec<Range<usize>> {
        let can_seek = |file: BorrowedFd<'_>| rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok();
        let Some(file) = self.file.as_ref().filter(|file| file.check() && can_seek(file.unchecked())) else {
            return Vec::from_iter(Some(0..self.length));
        };
        let find = |from: SeekFrom| rustix::fs::seek(file.unchecked(), from).ok().map(|offset| offset as usize);
        let run_from = |offset: usize| {
            let start = find(SeekFrom::Data(offset as u64))?;
            Some(start..find(SeekFrom::Hole(start as u64)).unwrap_or(self.length))
        };
        std::iter::successors(run_from(0), |run| run_from(run.end)).collect()
    }

    /// The pages, which are valid until this is dropped.
    pub fn memory(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.first), self.length)
    }

    pub(crate) fn address(&self) -> Option<FileAddress> {
        FileAddress::of(self.file.as_ref().filter(|file| file.check())?.unchecked()).ok()
    }
}

impl Drop for Shareable {
    /// Frees the pages, although a neighbour may still have the file mapped.
    fn drop(&mut self) {
        let is_owner = self.mapping.is_some() && self.process == std::process::id();
        if let Some(file) = self.file.as_ref().filter(|file| is_owner && file.check()) {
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
