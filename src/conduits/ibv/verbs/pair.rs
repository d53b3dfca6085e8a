//! Queue pairs of reliable connections, plain (RC) or extended (XRC).

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use super::{
    CallResult, CompletionQueue, Device, Handle, ProtectionDomain, SharedQueue, XrcDomain, abi, created, status,
};

#[derive(Clone, Copy, Debug)]
pub struct QueueSizes {
    pub sends: u32,
    pub receives: u32,
    pub inline: u32,
}

impl QueueSizes {
    /// For a direction that is not used, since not every device creates an empty queue.
    pub const SMALLEST: QueueSizes = QueueSizes { sends: 1, receives: 1, inline: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Rc,
    XrcSend,
    XrcReceive,
}

/// Once it is stopped or dropped, the device no longer touches memory for it.
pub struct QueuePair {
    pair: Handle<abi::Qp>,
    pub transport: Transport,
    /// The inline size that the device granted, which may be less than was asked for.
    pub inline: u32,
    post_send: abi::PostSend,
    post_receive: abi::PostRecv,
    device: Arc<Device>,
    _parents: Box<dyn Send + Sync>,
}

impl QueuePair {
    /// An RC pair, which receives into `shared` or else into a queue of its own.
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        completions: &Arc<CompletionQueue>,
        shared: Option<&Arc<SharedQueue>>,
        sizes: QueueSizes,
    ) -> CallResult<QueuePair> {
        QueuePair::create(domain, completions, shared, sizes, Transport::Rc)
    }

    /// The sending end of an XRC connection.
    pub fn xrc_sender(
        domain: &Arc<ProtectionDomain>,
        completions: &Arc<CompletionQueue>,
        sizes: QueueSizes,
    ) -> CallResult<QueuePair> {
        QueuePair::create(domain, completions, None, sizes, Transport::XrcSend)
    }

    /// The receiving end, which has no queues: each request names a shared queue in the domain.
    pub fn xrc_receiver(xrc: &Arc<XrcDomain>) -> CallResult<QueuePair> {
        let create = xrc.device.extended_call("ibv_create_qp_ex", |calls| calls.create_qp_ex)?;
        let (qp_type, comp_mask) = (abi::IBV_QPT_XRC_RECV, abi::IBV_QP_INIT_ATTR_XRCD);
        let mut request = abi::QpInitAttrEx { qp_type, comp_mask, xrcd: xrc.domain.0, ..Default::default() };
        QueuePair::adopt(&xrc.device, Transport::XrcReceive, Box::new(xrc.clone()), || {
            // SAFETY: the domain is live, and stays so while the pair is.
            Ok((created("ibv_create_qp_ex", unsafe { create(xrc.device.context.0, &mut request) })?, 0))
        })
    }

    fn create(
        domain: &Arc<ProtectionDomain>,
        completions: &Arc<CompletionQueue>,
        shared: Option<&Arc<SharedQueue>>,
        sizes: QueueSizes,
        transport: Transport,
    ) -> CallResult<QueuePair> {
        let is_rc = transport == Transport::Rc;
        let own = u32::from(is_rc && shared.is_none());
        let mut request = abi::QpInitAttr {
            send_cq: completions.queue.0,
            recv_cq: if is_rc { completions.queue.0 } else { null_mut() },
            srq: shared.map_or(null_mut(), |shared| shared.queue.0),
            cap: abi::QpCap {
                max_send_wr: sizes.sends,
                max_recv_wr: sizes.receives * own,
                max_send_sge: 1,
                max_recv_sge: own,
                max_inline_data: sizes.inline,
            },
            qp_type: if is_rc { abi::IBV_QPT_RC } else { abi::IBV_QPT_XRC_SEND },
            ..Default::default()
        };
        let parents = Box::new((shared.cloned(), completions.clone(), domain.clone()));
        QueuePair::adopt(&domain.device, transport, parents, || {
            // SAFETY: the domain and the queues are live, and stay so while the pair is.
            let pair = unsafe { (domain.device.library.ibv_create_qp)(domain.domain.0, &mut request) };
            Ok((created("ibv_create_qp", pair)?, request.cap.max_inline_data.min(sizes.inline)))
        })
    }

    fn adopt(
        device: &Arc<Device>,
        transport: Transport,
        _parents: Box<dyn Send + Sync>,
        create: impl FnOnce() -> CallResult<(Handle<abi::Qp>, u32)>,
    ) -> CallResult<QueuePair> {
        let post_send = device.call("ibv_post_send", |context| context.post_send)?;
        let post_receive = device.call("ibv_post_recv", |context| context.post_recv)?;
        let (pair, inline) = create()?;
        Ok(QueuePair { pair, transport, inline, post_send, post_receive, device: device.clone(), _parents })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is live, and its number never changes.
        unsafe { (*self.pair.0).qp_num }
    }

    /// Moves to `attributes.qp_state`, setting the fields in `mask`.
    pub fn advance(&self, mut attributes: abi::QpAttr, mask: c_int) -> CallResult<()> {
        let modify = self.device.library.ibv_modify_qp;
        // SAFETY: the pair is live.
        status("ibv_modify_qp", unsafe { modify(self.pair.0, &mut attributes, mask | abi::IBV_QP_STATE) })
    }

    /// Moves to the error state, in which the pair takes no packet and flushes its requests.
    pub fn stop(&self) -> CallResult<()> {
        self.advance(abi::QpAttr { qp_state: abi::IBV_QPS_ERR, ..Default::default() }, 0)
    }

    /// The number of the next packet that the pair would take. Some drivers only repeat the first.
    pub fn expected_packet(&self) -> CallResult<u32> {
        let (mut attributes, mut initial) = (abi::QpAttr::default(), abi::QpInitAttr::default());
        // SAFETY: the pair is live and both results are writable.
        let result = unsafe {
            (self.device.library.ibv_query_qp)(self.pair.0, &mut attributes, abi::IBV_QP_RQ_PSN, &mut initial)
        };
        status("ibv_query_qp", result).map(|()| attributes.rq_psn)
    }

    /// # Safety
    /// `first` starts a well-formed list, whose memory the device may use until each request completes. The pair is not
    /// an XRC receiver.
    #[inline(always)]
    pub unsafe fn post_send(&self, first: *mut abi::SendWr) -> CallResult<()> {
        let mut refused = std::mem::MaybeUninit::uninit();
        // SAFETY: the caller's promise.
        status("ibv_post_send", unsafe { (self.post_send)(self.pair.0, first, refused.as_mut_ptr()) })
    }

    /// # Safety
    /// As for `post_send`, and the pair has a receive queue of its own.
    pub unsafe fn post_receive(&self, first: *mut abi::RecvWr) -> CallResult<()> {
        // SAFETY: the caller's promise.
        status("ibv_post_recv", unsafe { (self.post_receive)(self.pair.0.cast(), first, &mut null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the pair is live, and this is its only owner.
        unsafe { (self.device.library.ibv_destroy_qp)(self.pair.0) };
    }
}
