//! Completion channels, completion queues, shared receive queues and XRC domains.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use super::{CallError, CallResult, Device, Handle, ProtectionDomain, abi, created, never_block, status};
use crate::base::descriptors::{give_up_foreign, opening_high};

/// A descriptor that armed completion queues make readable.
pub struct CompletionChannel {
    channel: Handle<abi::CompChannel>,
    /// The interrupt that its queues use.
    vector: u32,
    device: Arc<Device>,
}

impl CompletionChannel {
    pub fn new(device: &Arc<Device>, vector: u32) -> CallResult<Arc<CompletionChannel>> {
        // SAFETY: the context is open.
        let channel = opening_high(|| unsafe { (device.library.ibv_create_comp_channel)(device.context.0) });
        let channel =
            CompletionChannel { channel: created("ibv_create_comp_channel", channel)?, vector, device: device.clone() };
        never_block(channel.descriptor())?;
        Ok(Arc::new(channel))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw((*self.channel.0).fd) }
    }

    /// Keeps libibverbs from using or closing this descriptor, and the device's.
    pub fn give_up_descriptors(&self) {
        // SAFETY: the channel is live, and libibverbs reads the field at each use.
        unsafe { give_up_foreign(&raw mut (*self.channel.0).fd) };
        self.device.give_up_descriptors();
    }

    /// Takes and acknowledges every event.
    pub fn clear(&self) -> CallResult<()> {
        let (library, mut queue, mut context) = (&self.device.library, null_mut(), null_mut());
        loop {
            // SAFETY: the channel is live and both results are writable.
            let result = unsafe { (library.ibv_get_cq_event)(self.channel.0, &mut queue, &mut context) };
            match status("ibv_get_cq_event", result) {
                // SAFETY: a queue cannot be destroyed until its events are acknowledged.
                Ok(()) => unsafe { (library.ibv_ack_cq_events)(queue, 1) },
                Err(CallError { errno: libc::EAGAIN | libc::EINTR, .. }) => return Ok(()),
                Err(failure) => return Err(failure),
            }
        }
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        // SAFETY: every queue on the channel holds a reference to it, so none is left.
        unsafe { (self.device.library.ibv_destroy_comp_channel)(self.channel.0) };
    }
}

pub struct CompletionQueue {
    pub(super) queue: Handle<abi::Opaque>,
    poll: abi::PollCq,
    notify: unsafe extern "C" fn(*mut abi::Opaque, c_int) -> c_int,
    device: Arc<Device>,
    _channel: Option<Arc<CompletionChannel>>,
}

impl CompletionQueue {
    pub fn new(
        device: &Arc<Device>,
        entries: u32,
        channel: Option<&Arc<CompletionChannel>>,
    ) -> CallResult<Arc<CompletionQueue>> {
        let poll = device.call("ibv_poll_cq", |context| context.poll_cq)?;
        let notify = device.call("ibv_req_notify_cq", |context| context.req_notify_cq)?;
        let (raw_channel, vector) = channel.map_or((null_mut(), 0), |channel| (channel.channel.0, channel.vector));
        // SAFETY: the context is open, and the channel is null or on it.
        let queue = unsafe {
            (device.library.ibv_create_cq)(device.context.0, entries as _, null_mut(), raw_channel, vector as _)
        };
        let queue = created("ibv_create_cq", queue)?;
        Ok(Arc::new(CompletionQueue { queue, poll, notify, device: device.clone(), _channel: channel.cloned() }))
    }

    /// Takes as many completions as there are and `room` holds.
    #[inline]
    pub fn poll<'a>(&self, room: &'a mut [std::mem::MaybeUninit<abi::Wc>]) -> CallResult<&'a [abi::Wc]> {
        // SAFETY: the library writes at most `room.len()` entries, and says how many. It leaves some fields of a failed
        // completion unwritten, which as a foreign call it does in a way that the compiler cannot see.
        unsafe {
            let count = (self.poll)(self.queue.0, room.len() as c_int, room.as_mut_ptr().cast());
            let count = usize::try_from(count).map_err(|_| CallError { call: "ibv_poll_cq", errno: libc::EIO })?;
            Ok(std::slice::from_raw_parts(room.as_ptr().cast(), count))
        }
    }

    /// Asks for an event on the channel at the next completion.
    pub fn arm(&self) -> CallResult<()> {
        // SAFETY: the queue is live.
        status("ibv_req_notify_cq", unsafe { (self.notify)(self.queue.0, 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: every queue pair on it holds a reference to it, so none is left.
        unsafe { (self.device.library.ibv_destroy_cq)(self.queue.0) };
    }
}

pub struct SharedQueue {
    pub(super) queue: Handle<abi::Opaque>,
    post: abi::PostRecv,
    /// What XRC requests name it by; otherwise 0.
    pub number: u32,
    domain: Arc<ProtectionDomain>,
    _xrc: Option<(Arc<XrcDomain>, Arc<CompletionQueue>)>,
}

impl SharedQueue {
    pub fn new(domain: &Arc<ProtectionDomain>, receives: u32) -> CallResult<Arc<SharedQueue>> {
        let post = domain.device.call("ibv_post_srq_recv", |context| context.post_srq_recv)?;
        let attr = abi::SrqAttr { max_wr: receives, max_sge: 1, srq_limit: 0 };
        let mut request = abi::SrqInitAttr { attr, ..Default::default() };
        // SAFETY: the domain is live and the request is writable.
        let queue = unsafe { (domain.device.library.ibv_create_srq)(domain.domain.0, &mut request) };
        let queue = created("ibv_create_srq", queue)?;
        Ok(Arc::new(SharedQueue { queue, post, number: 0, domain: domain.clone(), _xrc: None }))
    }

    /// A queue that XRC requests can name. Their keys are then those of `domain`, in writes and reads too.
    pub fn for_xrc(
        domain: &Arc<ProtectionDomain>,
        xrc: &Arc<XrcDomain>,
        completions: &Arc<CompletionQueue>,
        receives: u32,
    ) -> CallResult<Arc<SharedQueue>> {
        let device = &domain.device;
        let post = device.call("ibv_post_srq_recv", |context| context.post_srq_recv)?;
        let (create, ask) =
            device.extended_call("ibv_create_srq_ex", |calls| calls.create_srq_ex.zip(calls.get_srq_num))?;
        let mut request = abi::SrqInitAttrEx {
            attr: abi::SrqAttr { max_wr: receives, max_sge: 1, srq_limit: 0 },
            comp_mask: abi::IBV_SRQ_INIT_ATTR_TYPE
                | abi::IBV_SRQ_INIT_ATTR_PD
                | abi::IBV_SRQ_INIT_ATTR_XRCD
                | abi::IBV_SRQ_INIT_ATTR_CQ,
            srq_type: abi::IBV_SRQT_XRC,
            pd: domain.domain.0,
            xrcd: xrc.domain.0,
            cq: completions.queue.0,
            ..Default::default()
        };
        // SAFETY: everything that the request names is live, and stays so while the queue is.
        let queue = created("ibv_create_srq_ex", unsafe { create(device.context.0, &mut request) })?;
        let _xrc = Some((xrc.clone(), completions.clone()));
        let mut shared = SharedQueue { queue, post, number: 0, domain: domain.clone(), _xrc };
        // SAFETY: the queue is live and the number is writable.
        status("ibv_get_srq_num", unsafe { ask(shared.queue.0, &mut shared.number) })?;
        Ok(Arc::new(shared))
    }

    /// # Safety
    /// `first` starts a well-formed list, whose memory the device may use until each request completes.
    pub unsafe fn post_receive(&self, first: *mut abi::RecvWr) -> CallResult<()> {
        // SAFETY: the caller's promise.
        status("ibv_post_srq_recv", unsafe { (self.post)(self.queue.0, first, &mut null_mut()) })
    }

    /// Sets the level of the limit event. Only the doctor's report depends on this.
    pub fn try_limit(&self) -> CallResult<()> {
        let mut change = abi::SrqAttr { srq_limit: 1, ..Default::default() };
        // SAFETY: the queue is live.
        let result =
            unsafe { (self.domain.device.library.ibv_modify_srq)(self.queue.0, &mut change, abi::IBV_SRQ_LIMIT) };
        status("ibv_modify_srq", result)
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: every queue pair on it holds a reference to it, so none is left.
        unsafe { (self.domain.device.library.ibv_destroy_srq)(self.queue.0) };
    }
}

/// What lets one XRC queue pair deliver to the shared queues of several processes.
pub struct XrcDomain {
    pub(super) domain: Handle<abi::Opaque>,
    close: unsafe extern "C" fn(*mut abi::Opaque) -> c_int,
    pub(super) device: Arc<Device>,
}

impl XrcDomain {
    /// Processes that name the same file get the same domain. Without a file, it is this process's own.
    pub fn open(device: &Arc<Device>, file: Option<BorrowedFd<'_>>) -> CallResult<Arc<XrcDomain>> {
        let (open, close) = device.extended_call("ibv_open_xrcd", |calls| calls.open_xrcd.zip(calls.close_xrcd))?;
        let comp_mask = abi::IBV_XRCD_INIT_ATTR_FD | abi::IBV_XRCD_INIT_ATTR_OFLAGS;
        let fd = file.map_or(-1, |file| file.as_raw_fd());
        let mut request = abi::XrcdInitAttr { comp_mask, fd, oflags: libc::O_CREAT };
        // SAFETY: the context is open.
        let domain = created("ibv_open_xrcd", unsafe { open(device.context.0, &mut request) })?;
        Ok(Arc::new(XrcDomain { domain, close, device: device.clone() }))
    }
}

impl Drop for XrcDomain {
    fn drop(&mut self) {
        // SAFETY: every object in the domain holds a reference to it, so none is left.
        unsafe { (self.close)(self.domain.0) };
    }
}
