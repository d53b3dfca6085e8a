//! A client's endpoints. Each may have a segment bound to it, and each after the first has a lane of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside::raw::{Lane, LaneGuard};

use super::directory::DIRECTORY;
use super::segment::Segment;
use crate::base::abi::{ClientData, Flags, common_queries};
use crate::base::error::{Result, fault};
use crate::base::job::job;

/// `GASNET_MAXEPS`.
pub const MOST_ENDPOINTS: usize = 64;
/// `GEX_EP_CAPABILITY_AM` and `GEX_EP_CAPABILITY_ALL`.
pub const MESSAGES: u32 = 0x02;
pub const ALL_CAPABILITIES: u32 = 0x1f;

pub struct Endpoint {
    pub index: u16,
    pub takes_messages: bool,
    /// Operations from the first endpoint go on their thread's lane.
    lane: Option<Lane<'static>>,
    flags: Flags,
    data: ClientData,
    segment: AtomicPtr<Segment>,
}

/// Those of the client, by index. None is ever destroyed.
pub struct Endpoints([OnceLock<&'static Endpoint>; MOST_ENDPOINTS]);

impl Endpoints {
    pub fn new() -> Endpoints {
        let endpoints = Endpoints([const { OnceLock::new() }; MOST_ENDPOINTS]);
        endpoints.0[0].get_or_init(|| Endpoint::new(0, ALL_CAPABILITIES, 0));
        endpoints
    }

    pub fn first(&self) -> &'static Endpoint {
        self.get(0).expect("`new` has made it")
    }

    pub fn get(&self, index: u16) -> Option<&'static Endpoint> {
        self.0.get(usize::from(index))?.get().copied()
    }

    pub fn create(&self, capabilities: u32, flags: Flags) -> Result<&'static Endpoint> {
        let claim = |(index, place): (u16, &OnceLock<_>)| {
            let mut made = None;
            place.get_or_init(|| *made.insert(Endpoint::new(index, capabilities, flags)));
            made
        };
        let made = (0..).zip(&self.0).find_map(claim);
        made.ok_or_else(|| fault!(SegmentFull, "a client has at most {MOST_ENDPOINTS} endpoints"))
    }

    /// Takes a segment from the endpoints that it is bound to.
    pub fn unbind(&self, segment: &Segment) {
        for endpoint in self.0.iter().filter_map(OnceLock::get).filter(|it| std::ptr::eq(it.segment(), segment)) {
            endpoint.segment.store(std::ptr::null_mut(), Ordering::Release);
            DIRECTORY.remove(job().rank(), endpoint.index);
        }
    }
}

impl Endpoint {
    fn new(index: u16, capabilities: u32, flags: Flags) -> &'static Endpoint {
        let (takes_messages, lane) = (capabilities & MESSAGES != 0, (index > 0).then(|| job().raw().open_lane()));
        let (data, segment) = Default::default();
        Box::leak(Box::new(Endpoint { index, takes_messages, lane, flags, data, segment }))
    }

    /// Puts this thread's operations on the endpoint's lane while the result lives.
    #[inline(always)]
    pub fn enter(&self) -> Option<LaneGuard> {
        self.lane.as_ref().map(Lane::enter)
    }

    pub fn require_messages(&self) -> Result<()> {
        let lacks = || fault!(Unsupported, "endpoint {} was created without GEX_EP_CAPABILITY_AM", self.index);
        self.takes_messages.then_some(()).ok_or_else(lacks)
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
