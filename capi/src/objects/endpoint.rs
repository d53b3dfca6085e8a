//! A client's endpoints, each of which may have a segment bound to it.

use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

use super::directory::DIRECTORY;
use super::segment::Segment;
use crate::base::abi::{ClientData, Flags, common_queries};
use crate::base::error::{Result, fault};
use crate::base::job::job;

/// `GASNET_MAXEPS`.
pub const MOST_ENDPOINTS: usize = 64;

pub struct Endpoint {
    pub index: u16,
    flags: Flags,
    data: ClientData,
    segment: AtomicPtr<Segment>,
}

/// Those of the client, by index. None is ever destroyed.
pub struct Endpoints {
    first: &'static Endpoint,
    all: Mutex<Vec<&'static Endpoint>>,
}

impl Endpoints {
    pub fn new() -> Endpoints {
        let first = Endpoint::new(0, 0);
        Endpoints { first, all: Mutex::new(vec![first]) }
    }

    pub fn first(&self) -> &'static Endpoint {
        self.first
    }

    pub fn create(&self, flags: Flags) -> Result<&'static Endpoint> {
        let mut all = self.all.lock();
        if all.len() == MOST_ENDPOINTS {
            return Err(fault!(SegmentFull, "a client has at most {MOST_ENDPOINTS} endpoints"));
        }
        let endpoint = Endpoint::new(all.len() as u16, flags);
        all.push(endpoint);
        Ok(endpoint)
    }

    /// Takes a segment from the endpoints that it is bound to.
    pub fn unbind(&self, segment: &Segment) {
        for endpoint in self.all.lock().iter().filter(|endpoint| std::ptr::eq(endpoint.segment(), segment)) {
            endpoint.segment.store(std::ptr::null_mut(), Ordering::Release);
            DIRECTORY.remove(job().rank(), endpoint.index);
        }
    }
}

impl Endpoint {
    fn new(index: u16, flags: Flags) -> &'static Endpoint {
        Box::leak(Box::new(Endpoint { index, flags, data: ClientData::default(), segment: AtomicPtr::default() }))
    }

    pub fn segment(&self) -> *const Segment {
        self.segment.load(Ordering::Acquire)
    }

    pub fn bind(&self, segment: &Segment) -> Result<()> {
        let (none, address) = (std::ptr::null_mut(), std::ptr::from_ref(segment).cast_mut());
        if self.segment.compare_exchange(none, address, Ordering::AcqRel, Ordering::Acquire).is_err() {
            return Err(fault!(BadArgument, "endpoint {} has a segment already", self.index));
        }
        DIRECTORY.insert(job().rank(), self.index, segment.bound);
        Ok(())
    }
}

common_queries!(Endpoint, gex_EP_QueryFlags, gex_EP_QueryCData, gex_EP_SetCData);
