//! The part of the libibverbs ABI that farside uses, with the header's own field names.
//!
//! The macros record every size, offset and constant, and `abi_tests.rs` has a C compiler check them.

use std::ffi::{c_char, c_int, c_void};

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub fn constants() -> Vec<(&'static str, i64)> {
            vec![$((stringify!($name), $name as i64)),*]
        }
    };
}

/// A `whole` structure has the size of its C type. A `prefix` or `suffix` is one end of it.
/// A field that starts with `_` stands for members that farside does not use; `as` gives the path into a union.
macro_rules! structures {
    ($($extent:ident $name:ident = $c:literal { $($field:ident $(as $path:literal)?: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type,)* }

            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    // SAFETY: every field is a number, a raw pointer or an optional function, for which zero is valid.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub fn layouts() -> Vec<super::abi_tests::Layout> {
            vec![$(super::abi_tests::Layout {
                name: $c,
                whole: stringify!($extent) == "whole",
                size: size_of::<$name>(),
                fields: vec![$(
                    ([$($path,)? stringify!($field)][0], std::mem::offset_of!($name, $field), size_of::<$type>()),
                )*],
            }),*]
        }
    };
}

constants! {
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_TRANSPORT_IWARP: c_int = 1;
    IBV_PORT_DOWN: u32 = 1;
    IBV_PORT_INIT: u32 = 2;
    IBV_PORT_ARMED: u32 = 3;
    IBV_PORT_ACTIVE: u32 = 4;
    IBV_PORT_ACTIVE_DEFER: u32 = 5;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;
    IBV_QPF_GRH_REQUIRED: u8 = 1;
    IBV_MTU_256: u32 = 1;
    IBV_MTU_4096: u32 = 5;
    IBV_GID_TYPE_ROCE_V2: u32 = 2;
    IBV_ATOMIC_NONE: u32 = 0;
    IBV_ATOMIC_GLOB: u32 = 2;
    IBV_FORK_UNNEEDED: c_int = 2;

    IBV_ACCESS_LOCAL_WRITE: u32 = 1;
    IBV_ACCESS_REMOTE_WRITE: u32 = 2;
    IBV_ACCESS_REMOTE_READ: u32 = 4;
    IBV_ACCESS_REMOTE_ATOMIC: u32 = 8;
    IBV_ACCESS_ON_DEMAND: u32 = 64;
    IBV_ACCESS_RELAXED_ORDERING: u32 = 1 << 20;
    IBV_SRQ_LIMIT: c_int = 2;
    IBV_XRCD_INIT_ATTR_FD: u32 = 1;
    IBV_XRCD_INIT_ATTR_OFLAGS: u32 = 2;
    IBV_SRQT_XRC: u32 = 1;
    IBV_SRQ_INIT_ATTR_TYPE: u32 = 1;
    IBV_SRQ_INIT_ATTR_PD: u32 = 2;
    IBV_SRQ_INIT_ATTR_XRCD: u32 = 4;
    IBV_SRQ_INIT_ATTR_CQ: u32 = 8;

    IBV_QPT_RC: u32 = 2;
    IBV_QPT_XRC_SEND: u32 = 9;
    IBV_QPT_XRC_RECV: u32 = 10;
    IBV_QP_INIT_ATTR_XRCD: u32 = 2;
    IBV_QPS_INIT: u32 = 1;
    IBV_QPS_RTR: u32 = 2;
    IBV_QPS_RTS: u32 = 3;
    IBV_QPS_ERR: u32 = 6;
    IBV_QP_STATE: c_int = 1;
    IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
    IBV_QP_PKEY_INDEX: c_int = 1 << 4;
    IBV_QP_PORT: c_int = 1 << 5;
    IBV_QP_AV: c_int = 1 << 7;
    IBV_QP_PATH_MTU: c_int = 1 << 8;
    IBV_QP_TIMEOUT: c_int = 1 << 9;
    IBV_QP_RETRY_CNT: c_int = 1 << 10;
    IBV_QP_RNR_RETRY: c_int = 1 << 11;
    IBV_QP_RQ_PSN: c_int = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
    IBV_QP_SQ_PSN: c_int = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    IBV_QP_DEST_QPN: c_int = 1 << 20;

    IBV_WR_RDMA_WRITE: u32 = 0;
    IBV_WR_SEND_WITH_IMM: u32 = 3;
    IBV_WR_RDMA_READ: u32 = 4;
    IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
    IBV_SEND_FENCE: u32 = 1;
    IBV_SEND_SIGNALED: u32 = 2;
    IBV_SEND_INLINE: u32 = 8;
    IBV_WC_SUCCESS: u32 = 0;
    IBV_WC_LOC_PROT_ERR: u32 = 4;
    IBV_WC_REM_ACCESS_ERR: u32 = 10;
    IBV_WC_RETRY_EXC_ERR: u32 = 12;

    IBV_EVENT_CQ_ERR: u32 = 0;
    IBV_EVENT_DEVICE_FATAL: u32 = 8;
    IBV_EVENT_PORT_ERR: u32 = 10;
    IBV_EVENT_LID_CHANGE: u32 = 11;
    IBV_EVENT_SRQ_ERR: u32 = 14;
    IBV_EVENT_GID_CHANGE: u32 = 18;
}

/// An object that farside only passes back to the library.
pub type Opaque = c_void;

pub type PostSend = unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int;
/// `post_recv` and `post_srq_recv`, which differ only in the queue that they take.
pub type PostRecv = unsafe extern "C" fn(*mut Opaque, *mut RecvWr, *mut *mut RecvWr) -> c_int;
pub type PollCq = unsafe extern "C" fn(*mut Opaque, c_int, *mut Wc) -> c_int;

structures! {
    prefix Device = "struct ibv_device" {
        _ops: [usize; 2],
        _node_type: c_int,
        transport_type: c_int,
        name: [c_char; 64],
        dev_name: [c_char; 64],
    }

    whole Context = "struct ibv_context" {
        _device_and_old_calls: [usize; 12],
        poll_cq as "ops.poll_cq": Option<PollCq>,
        req_notify_cq as "ops.req_notify_cq": Option<unsafe extern "C" fn(*mut Opaque, c_int) -> c_int>,
        _old_queue_calls: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Option<PostRecv>,
        _old_pair_calls: [usize; 4],
        post_send as "ops.post_send": Option<PostSend>,
        post_recv as "ops.post_recv": Option<PostRecv>,
        _old_address_calls: [usize; 5],
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        _mutex: libc::pthread_mutex_t,
        abi_compat: usize,
    }

    // The end of `verbs_context`, which grows at its front.
    suffix ExtendedContext = "struct verbs_context" {
        create_qp_ex: Option<unsafe extern "C" fn(*mut Context, *mut QpInitAttrEx) -> *mut Qp>,
        get_srq_num: Option<unsafe extern "C" fn(*mut Opaque, *mut u32) -> c_int>,
        create_srq_ex: Option<unsafe extern "C" fn(*mut Context, *mut SrqInitAttrEx) -> *mut Opaque>,
        open_xrcd: Option<unsafe extern "C" fn(*mut Context, *mut XrcdInitAttr) -> *mut Opaque>,
        close_xrcd: Option<unsafe extern "C" fn(*mut Opaque) -> c_int>,
        _placeholder: u64,
        sz: usize,
        context: Context,
    }

    whole XrcdInitAttr = "struct ibv_xrcd_init_attr" {
        comp_mask: u32,
        fd: c_int,
        oflags: c_int,
    }

    whole DeviceAttr = "struct ibv_device_attr" {
        fw_ver: [c_char; 64],
        _guids: [u64; 2],
        max_mr_size: u64,
        _page_size_cap: u64,
        _vendor: [u32; 3],
        max_qp: c_int,
        max_qp_wr: c_int,
        _flags_and_lists: [c_int; 4],
        max_cqe: c_int,
        max_mr: c_int,
        _max_pd: c_int,
        max_qp_rd_atom: c_int,
        _other_reads: [c_int; 2],
        max_qp_init_rd_atom: c_int,
        _max_ee_init_rd_atom: c_int,
        atomic_cap: u32,
        _other_objects: [c_int; 12],
        max_srq_wr: c_int,
        _max_srq_sge: c_int,
        _max_pkeys: u16,
        _local_ca_ack_delay: u8,
        phys_port_cnt: u8,
    }

    // Newer headers add fields, but the exported `ibv_query_port` fills none of them.
    prefix PortAttr = "struct ibv_port_attr" {
        state: u32,
        _max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        _port_cap_flags: u32,
        max_msg_sz: u32,
        _violations: [u32; 2],
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        _subnet: [u8; 5],
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
        _port_cap_flags2: u16,
    }

    whole GidEntry = "struct ibv_gid_entry" {
        gid: [u64; 2],
        _place: [u32; 2],
        gid_type: u32,
        _ndev_ifindex: u32,
    }

    whole AsyncEvent = "struct ibv_async_event" {
        element: usize,
        event_type: u32,
    }

    prefix CompChannel = "struct ibv_comp_channel" {
        _context: usize,
        fd: c_int,
    }

    prefix Mr = "struct ibv_mr" {
        _owners_and_range: [usize; 4],
        _handle: u32,
        lkey: u32,
        rkey: u32,
    }

    prefix Qp = "struct ibv_qp" {
        _owners_and_queues: [usize; 6],
        _handle: u32,
        qp_num: u32,
    }

    whole SrqAttr = "struct ibv_srq_attr" {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    whole SrqInitAttr = "struct ibv_srq_init_attr" {
        _srq_context: usize,
        attr: SrqAttr,
    }

    // The library reads only the fields that `comp_mask` names, so newer headers may have more.
    prefix SrqInitAttrEx = "struct ibv_srq_init_attr_ex" {
        _srq_context: usize,
        attr: SrqAttr,
        comp_mask: u32,
        srq_type: u32,
        pd: *mut Opaque,
        xrcd: *mut Opaque,
        cq: *mut Opaque,
        _tm_cap: [u32; 2],
    }

    whole QpCap = "struct ibv_qp_cap" {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    whole QpInitAttr = "struct ibv_qp_init_attr" {
        _qp_context: usize,
        send_cq: *mut Opaque,
        recv_cq: *mut Opaque,
        srq: *mut Opaque,
        cap: QpCap,
        qp_type: u32,
        _sq_sig_all: c_int,
    }

    prefix QpInitAttrEx = "struct ibv_qp_init_attr_ex" {
        _context_and_queues: [usize; 4],
        _cap: QpCap,
        qp_type: u32,
        _sq_sig_all: c_int,
        comp_mask: u32,
        _pd: usize,
        xrcd: *mut Opaque,
        _other_features: [u64; 7],
    }

    whole GlobalRoute = "struct ibv_global_route" {
        dgid: [u64; 2],
        _flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }

    whole AhAttr = "struct ibv_ah_attr" {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        _path_and_rate: [u8; 2],
        is_global: u8,
        port_num: u8,
    }

    whole QpAttr = "struct ibv_qp_attr" {
        qp_state: u32,
        _cur_qp_state: u32,
        path_mtu: u32,
        _migration_and_qkey: [u32; 2],
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        _cap: QpCap,
        ah_attr: AhAttr,
        _alt_ah_attr: AhAttr,
        pkey_index: u16,
        _alt_pkey_index: u16,
        _draining: [u8; 2],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternate: [u8; 2],
        _rate_limit: u32,
    }

    whole Sge = "struct ibv_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    whole SendWr = "struct ibv_send_wr" {
        wr_id: u64,
        next: *mut SendWr,
        sg_list: *mut Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        remote_addr as "wr.rdma.remote_addr": u64,
        // `wr.atomic.compare_add` lies over this and the next. See `make_atomic`.
        rkey as "wr.rdma.rkey": u32,
        _after_rkey: u32,
        swap as "wr.atomic.swap": u64,
        atomic_rkey as "wr.atomic.rkey": u32,
        _after_atomic_rkey: u32,
        remote_srqn as "qp_type.xrc.remote_srqn": u32,
        _other_requests: [u64; 6],
    }

    whole RecvWr = "struct ibv_recv_wr" {
        wr_id: u64,
        next: *mut RecvWr,
        sg_list: *mut Sge,
        num_sge: c_int,
    }

    whole Wc = "struct ibv_wc" {
        wr_id: u64,
        status: u32,
        _opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        _source: [u32; 5],
    }
}

impl SendWr {
    /// Turns a request that has its `rkey` into an atomic one.
    #[inline]
    pub fn make_atomic(&mut self, opcode: u32, compare_add: u64, swap: u64) {
        (self.opcode, self.atomic_rkey, self.swap) = (opcode, self.rkey, swap);
        [self.rkey, self._after_rkey] = bytemuck::cast(compare_add);
    }
}
