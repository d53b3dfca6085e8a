//! A segment: the attached one, or memory that this rank has exposed alone.

use farside::raw::Exposed;

use super::directory::Bound;
use crate::base::abi::{ClientData, Flags, PAGE_SIZE, common_queries};
use crate::base::error::{Result, fault};
use crate::base::job::job;

pub struct Segment {
    pub bound: Bound,
    flags: Flags,
    data: ClientData,
    /// `None` for the attached segment.
    pub exposed: Option<Exposed>,
    /// The memory, if it is not the client's own.
    _pages: Option<Pages>,
}

impl Segment {
    pub fn attached(bound: Bound) -> Segment {
        Segment { bound, flags: 0, data: ClientData::default(), exposed: None, _pages: None }
    }

    /// Exposes the client's memory or, if `address` is null, new memory.
    ///
    /// # Safety
    /// The client lends its memory until it destroys the segment, which must be idle then.
    pub unsafe fn create(address: *mut u8, length: usize, flags: Flags) -> Result<Segment> {
        let pages = address.is_null().then(|| Pages::new(length)).transpose()?;
        let memory = pages.as_ref().map_or(std::ptr::slice_from_raw_parts_mut(address, length), |pages| pages.0);
        // SAFETY: the caller's promise, or the memory is ours and the segment keeps it.
        let exposed = unsafe { job().raw().expose(memory) }?;
        let bound = Bound { base: memory.cast::<u8>() as usize, memory: exposed.memory() };
        Ok(Segment { bound, flags, data: ClientData::default(), exposed: Some(exposed), _pages: pages })
    }

    pub fn ticket(&self) -> &[u8] {
        self.exposed.as_ref().map_or(&[], Exposed::ticket)
    }
}

/// Zeroed memory that is committed as it is touched.
struct Pages(*mut [u8]);

impl Pages {
    fn new(length: usize) -> Result<Pages> {
        let length = length.checked_next_multiple_of(PAGE_SIZE).unwrap_or(usize::MAX);
        let (protection, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs nothing.
        match unsafe { libc::mmap(std::ptr::null_mut(), length, protection, kind, -1, 0) } {
            libc::MAP_FAILED => {
                Err(fault!(System, "cannot map a segment of {length} bytes: {}", std::io::Error::last_os_error()))
            }
            base => Ok(Pages(std::ptr::slice_from_raw_parts_mut(base.cast(), length))),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and is not exposed.
        unsafe { libc::munmap(self.0.cast(), self.0.len()) };
    }
}

common_queries!(Segment, gex_Segment_QueryFlags, gex_Segment_QueryCData, gex_Segment_SetCData);
