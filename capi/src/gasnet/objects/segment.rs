//! A segment: the attached one, or memory that this rank has exposed alone.

use farside::raw::{Exposed, Shareable};

use super::directory::Bound;
use crate::base::abi::{ClientData, Flags, common_queries};
use crate::base::error::Result;
use crate::base::job::job;

pub struct Segment {
    pub bound: Bound,
    flags: Flags,
    data: ClientData,
    /// `None` for the attached segment.
    pub exposed: Option<Exposed>,
    /// The memory, if it is not the client's own.
    _pages: Option<Shareable>,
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
        let pages = address.is_null().then(|| Shareable::new(length)).transpose()?;
        let memory = pages.as_ref().map_or(std::ptr::slice_from_raw_parts_mut(address, length), Shareable::memory);
        // SAFETY: the caller's promise, or the memory is ours and the segment keeps it.
        let exposed = unsafe {
            pages.as_ref().map_or_else(|| job().raw().expose(memory), |pages| job().raw().expose_shareable(pages))
        }?;
        let bound = Bound { base: memory.cast::<u8>() as usize, memory: exposed.memory() };
        Ok(Segment { bound, flags, data: ClientData::default(), exposed: Some(exposed), _pages: pages })
    }

    pub fn ticket(&self) -> &[u8] {
        self.exposed.as_ref().map_or(&[], Exposed::ticket)
    }
}

common_queries!(Segment, gex_Segment_QueryFlags, gex_Segment_QueryCData, gex_Segment_SetCData);
