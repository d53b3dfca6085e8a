//! Completion channels, completion queues, shared receive queues and queue pairs.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use super::{Device, Failure, Handle, Outcome, ProtectionDomain, abi, created, never_block, status};
use crate::base::descriptors::{give_up_foreign, opening_high};

/// A descriptor that armed completion queues make readable.
pub struct Channel {
    channel: Handle<abi::CompChannel>,
    device: Arc<Device>,
}

impl Channel {
    pub fn new(device: &Arc<Device>) -> Outcome<Arc<Channel>> {
        // SAFETY: the context is open.
        let channel = opening_high(|| unsafe { (device.library.ibv_create_comp_channel)(device.context.0) });
        let channel = Channel { channel: created("ibv_create_comp_channel", channel)?, device: device.clone() };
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
    pub fn clear(&self) -> Outcome<()> {
        let (library, mut queue, mut context) = (&self.device.library, null_mut(), null_mut());
        loop {
            // SAFETY: the channel is live and both results are writable.
            let result = unsafe { (library.ibv_get_cq_event)(self.channel.0, &mut queue, &mut context) };
            match status("ibv_get_cq_event", result) {
                // SAFETY: a queue cannot be destroyed until its events are acknowledged.
                Ok(()) => unsafe { (library.ibv_ack_cq_events)(queue, 1) },
                Err(Failure { errno: libc::EAGAIN | libc::EINTR, .. }) => return Ok(()),
                Err(failure) => return Err(failure),
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every queue on the channel holds a reference to it, so none is left.
        unsafe { (self.device.library.ibv_destroy_comp_channel)(self.channel.0) };
    }
}

pub struct CompletionQueue {
    queue: Handle<abi::Opaque>,
    poll: abi::PollCq,
    notify: unsafe extern "C" fn(*mut abi::Opaque, c_int) -> c_int,
    device: Arc<Device>,
    _channel: Option<Arc<Channel>>,
}

impl CompletionQueue {
    pub fn new(device: &Arc<Device>, entries: u32, channel: Option<&Arc<Channel>>) -> Outcome<Arc<CompletionQueue>> {
        let poll = device.call("ibv_poll_cq", |context| context.poll_cq)?;
        let notify = device.call("ibv_req_notify_cq", |context| context.req_notify_cq)?;
        let raw_channel = channel.map_or(null_mut(), |channel| channel.channel.0);
        // SAFETY: the context is open, and the channel is null or on it.
        let queue =
            unsafe { (device.library.ibv_create_cq)(device.context.0, entries as _, null_mut(), raw_channel, 0) };
        let queue = created("ibv_create_cq", queue)?;
        Ok(Arc::new(CompletionQueue { queue, poll, notify, device: device.clone(), _channel: channel.cloned() }))
    }

    /// Takes as many completions as there are and `room` holds.
    #[inline]
    pub fn poll<'a>(&self, room: &'a mut [std::mem::MaybeUninit<abi::Wc>]) -> Outcome<&'a [abi::Wc]> {
        // SAFETY: the library writes at most `room.len()` entries, and says how many. It leaves some fields of a failed
        // completion unwritten, which as a foreign call it does in a way that the compiler cannot see.
        unsafe {
            let count = (self.poll)(self.queue.0, room.len() as c_int, room.as_mut_ptr().cast());
            let count = usize::try_from(count).map_err(|_| Failure { call: "ibv_poll_cq", errno: libc::EIO })?;
            Ok(std::slice::from_raw_parts(room.as_ptr().cast(), count))
        }
    }

    /// Asks for an event on the channel at the next completion.
    pub fn arm(&self) -> Outcome<()> {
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
    queue: Handle<abi::Opaque>,
    domain: Arc<ProtectionDomain>,
}

impl SharedQueue {
    pub fn new(domain: &Arc<ProtectionDomain>, receives: u32) -> Outcome<Arc<SharedQueue>> {
        let attr = abi::SrqAttr { max_wr: receives, max_sge: 1, srq_limit: 0 };
        let mut request = abi::SrqInitAttr { attr, ..Default::default() };
        // SAFETY: the domain is live and the request is writable.
        let queue = unsafe { (domain.device.library.ibv_create_srq)(domain.domain.0, &mut request) };
        Ok(Arc::new(SharedQueue { queue: created("ibv_create_srq", queue)?, domain: domain.clone() }))
    }

    /// Sets the level of the limit event. Only the doctor's report depends on this.
    pub fn try_limit(&self) -> Outcome<()> {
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

/// The sizes of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub sends: u32,
    pub receives: u32,
    pub inline: u32,
}

impl Shape {
    /// Enough for a probe.
    pub const SMALLEST: Shape = Shape { sends: 1, receives: 1, inline: 0 };
}

/// A reliable-connection queue pair. Once it is dropped, the device no longer touches memory for it.
pub struct QueuePair {
    pair: Handle<abi::Qp>,
    post_send: abi::PostSend,
    post_receive: abi::PostRecv,
    shared: Option<Arc<SharedQueue>>,
    domain: Arc<ProtectionDomain>,
    _completions: Arc<CompletionQueue>,
}

impl QueuePair {
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        completions: &Arc<CompletionQueue>,
        shared: Option<&Arc<SharedQueue>>,
        shape: Shape,
    ) -> Outcome<QueuePair> {
        let device = &domain.device;
        let post_send = device.call("ibv_post_send", |context| context.post_send)?;
        let post_receive = match shared {
            Some(_) => device.call("ibv_post_srq_recv", |context| context.post_srq_recv)?,
            None => device.call("ibv_post_recv", |context| context.post_recv)?,
        };
        let own = u32::from(shared.is_none());
        let mut request = abi::QpInitAttr {
            send_cq: completions.queue.0,
            recv_cq: completions.queue.0,
            srq: shared.map_or(null_mut(), |shared| shared.queue.0),
            cap: abi::QpCap {
                max_send_wr: shape.sends,
                max_recv_wr: shape.receives * own,
                max_send_sge: 1,
                max_recv_sge: own,
                max_inline_data: shape.inline,
            },
            qp_type: abi::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the domain and the queues are live, and stay so while the pair is.
        let pair = created("ibv_create_qp", unsafe { (device.library.ibv_create_qp)(domain.domain.0, &mut request) })?;
        let (shared, domain, _completions) = (shared.cloned(), domain.clone(), completions.clone());
        Ok(QueuePair { pair, post_send, post_receive, shared, domain, _completions })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is live, and its number never changes.
        unsafe { (*self.pair.0).qp_num }
    }

    /// Moves to `attributes.qp_state`, setting the fields in `mask`.
    pub fn advance(&self, mut attributes: abi::QpAttr, mask: c_int) -> Outcome<()> {
        let modify = self.domain.device.library.ibv_modify_qp;
        // SAFETY: the pair is live.
        status("ibv_modify_qp", unsafe { modify(self.pair.0, &mut attributes, mask | abi::IBV_QP_STATE) })
    }

    /// # Safety
    /// `first` starts a well-formed list, whose memory the device may use until each request completes.
    #[inline(always)]
    pub unsafe fn post_send(&self, first: *mut abi::SendWr) -> Outcome<()> {
        let mut refused = std::mem::MaybeUninit::uninit();
        // SAFETY: the caller's promise.
        status("ibv_post_send", unsafe { (self.post_send)(self.pair.0, first, refused.as_mut_ptr()) })
    }

    /// Posts to the shared queue if the pair has one, else to its own.
    ///
    /// # Safety
    /// As for `post_send`.
    pub unsafe fn post_receive(&self, first: *mut abi::RecvWr) -> Outcome<()> {
        let (call, queue) = match &self.shared {
            Some(shared) => ("ibv_post_srq_recv", shared.queue.0),
            None => ("ibv_post_recv", self.pair.0.cast()),
        };
        // SAFETY: the caller's promise; `post_receive` was chosen for this kind of queue.
        status(call, unsafe { (self.post_receive)(queue, first, &mut null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the pair is live, and this is its only owner.
        unsafe { (self.domain.device.library.ibv_destroy_qp)(self.pair.0) };
    }
}
