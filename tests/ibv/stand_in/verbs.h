/* The verbs ABI as far as the stand-in needs it, so that it builds without libibverbs-dev.
 * A test holds this file to farside's declarations, and another holds those to the system's header. */
#pragma once
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

enum { IBV_TRANSPORT_IB, IBV_TRANSPORT_IWARP };
enum { IBV_PORT_DOWN = 1, IBV_PORT_INIT, IBV_PORT_ARMED, IBV_PORT_ACTIVE, IBV_PORT_ACTIVE_DEFER };
enum { IBV_LINK_LAYER_INFINIBAND = 1, IBV_LINK_LAYER_ETHERNET };
enum { IBV_QPF_GRH_REQUIRED = 1, IBV_MTU_256 = 1, IBV_MTU_4096 = 5, IBV_SRQ_LIMIT = 2 };
enum { IBV_QPT_RC = 2, IBV_QPT_XRC_SEND = 9, IBV_QPT_XRC_RECV, IBV_SRQT_XRC = 1, IBV_QP_INIT_ATTR_XRCD = 2 };
enum { IBV_SRQ_INIT_ATTR_TYPE = 1, IBV_SRQ_INIT_ATTR_PD = 2, IBV_SRQ_INIT_ATTR_XRCD = 4, IBV_SRQ_INIT_ATTR_CQ = 8 };
enum { IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2 };
enum { IBV_ATOMIC_NONE, IBV_ATOMIC_HCA, IBV_ATOMIC_GLOB };
enum { IBV_FORK_DISABLED, IBV_FORK_ENABLED, IBV_FORK_UNNEEDED };
enum { IBV_XRCD_INIT_ATTR_FD = 1, IBV_XRCD_INIT_ATTR_OFLAGS };
enum { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR = 6 };
enum { IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM = 3, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD };
enum { IBV_SEND_FENCE = 1, IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8 };
enum { IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR = 4, IBV_WC_WR_FLUSH_ERR };
enum { IBV_WC_REM_INV_REQ_ERR = 9, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR, IBV_WC_RETRY_EXC_ERR };
enum { IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR };
enum { IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_PORT_ERR = 10, IBV_EVENT_SRQ_ERR = 14 };
enum { IBV_EVENT_LID_CHANGE = 11, IBV_EVENT_GID_CHANGE = 18 };
enum {
    IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4, IBV_ACCESS_REMOTE_ATOMIC = 8,
    IBV_ACCESS_ON_DEMAND = 64, IBV_ACCESS_RELAXED_ORDERING = 1 << 20
};
enum {
    IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
    IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10,
    IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
    IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
    IBV_QP_DEST_QPN = 1 << 20
};

struct ibv_sge { uint64_t addr; uint32_t length, lkey; };
struct ibv_recv_wr { uint64_t wr_id; struct ibv_recv_wr *next; struct ibv_sge *sg_list; int num_sge; };
struct ibv_send_wr {
    uint64_t wr_id;
    struct ibv_send_wr *next;
    struct ibv_sge *sg_list;
    int num_sge;
    uint32_t opcode, send_flags, imm_data;
    union {
        struct { uint64_t remote_addr; uint32_t rkey; } rdma;
        struct { uint64_t remote_addr, compare_add, swap; uint32_t rkey; } atomic;
    } wr;
    union { struct { uint32_t remote_srqn; } xrc; } qp_type;
    uint64_t unused[6];
};
struct ibv_wc { uint64_t wr_id; uint32_t status, opcode, vendor_err, byte_len, imm_data, qp_num, unused[4]; };

struct ibv_device { void *unused[2]; int node_type, transport_type; char name[64], dev_name[64]; };
struct ibv_qp { void *unused[6]; uint32_t handle, qp_num; };
struct ibv_mr { void *unused[4]; uint32_t handle, lkey, rkey; };
struct ibv_comp_channel { void *context; int fd; };
struct ibv_async_event { union { void *object; int port_num; } element; uint32_t event_type; };

struct ibv_context {
    struct ibv_device *device;
    struct {
        void *unused_1[11];
        int (*poll_cq)(void *, int, struct ibv_wc *);
        int (*req_notify_cq)(void *, int);
        void *unused_2[7];
        int (*post_srq_recv)(void *, struct ibv_recv_wr *, struct ibv_recv_wr **);
        void *unused_3[4];
        int (*post_send)(void *, struct ibv_send_wr *, struct ibv_send_wr **);
        int (*post_recv)(void *, struct ibv_recv_wr *, struct ibv_recv_wr **);
        void *unused_4[5];
    } ops;
    int cmd_fd, async_fd, num_comp_vectors;
    pthread_mutex_t mutex;
    void *abi_compat;
};
struct verbs_context {
    void *create_qp_ex, *get_srq_num, *create_srq_ex, *open_xrcd, *close_xrcd, *unused;
    size_t sz;
    struct ibv_context context;
};
struct ibv_xrcd_init_attr { uint32_t comp_mask; int fd, oflags; };

struct ibv_device_attr {
    char fw_ver[64];
    uint64_t unused_1[2], max_mr_size;
    int unused_2[5], max_qp, max_qp_wr, unused_3[4], max_cqe, max_mr, unused_4, max_qp_rd_atom, unused_5[2];
    int max_qp_init_rd_atom, unused_6, atomic_cap, unused_7[12], max_srq_wr;
    uint8_t unused_8[7], phys_port_cnt;
};
struct ibv_port_attr {
    uint32_t state, max_mtu, active_mtu, gid_tbl_len, unused_1, max_msg_sz, unused_2[2];
    uint16_t pkey_tbl_len, lid, sm_lid;
    uint8_t unused_3[5], active_width, active_speed, phys_state, link_layer, flags, unused_4[2];
};
union ibv_gid { uint8_t raw[16]; uint64_t halves[2]; };
struct ibv_gid_entry { union ibv_gid gid; uint32_t unused_1[2], gid_type, unused_2; };

struct ibv_srq_attr { uint32_t max_wr, max_sge, srq_limit; };
struct ibv_srq_init_attr { void *unused; struct ibv_srq_attr attr; };
struct ibv_srq_init_attr_ex {
    void *unused_1;
    struct ibv_srq_attr attr;
    uint32_t comp_mask, srq_type;
    void *pd, *xrcd, *cq;
    uint32_t unused_2[2];
};
struct ibv_qp_cap { uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data; };
struct ibv_qp_init_attr { void *unused, *send_cq, *recv_cq, *srq; struct ibv_qp_cap cap; int qp_type, sq_sig_all; };
struct ibv_qp_init_attr_ex {
    void *unused_1, *send_cq, *recv_cq, *srq;
    struct ibv_qp_cap cap;
    int qp_type, sq_sig_all;
    uint32_t comp_mask;
    void *pd, *xrcd;
    uint64_t unused_2[7];
};
struct ibv_global_route { union ibv_gid dgid; uint32_t unused; uint8_t sgid_index, hop_limit, traffic_class; };
struct ibv_ah_attr { struct ibv_global_route grh; uint16_t dlid; uint8_t sl, unused[2], is_global, port_num; };
struct ibv_qp_attr {
    uint32_t qp_state, unused_1, path_mtu, unused_2[2], rq_psn, sq_psn, dest_qp_num, qp_access_flags, unused_3[5];
    struct ibv_ah_attr ah_attr, unused_4;
    uint16_t pkey_index, unused_5[2];
    uint8_t max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry, unused_6[9];
};
