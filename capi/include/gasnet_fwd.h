/* The plain types and constants of GASNet-EX, for a client's own public headers. It declares no function. */

#ifndef _GEX_FWD_H
#define _GEX_FWD_H

#include <stdint.h>

typedef uint32_t gex_Rank_t;
typedef uint16_t gex_EP_Index_t;
typedef void *gex_Addr_t;

#define GEX_RANK_INVALID (~(gex_Rank_t)0)

typedef struct {
    gex_Rank_t gex_rank;
    gex_EP_Index_t gex_ep_index;
} gex_EP_Location_t;

/* Events, and what may stand in for a pointer to one. */

typedef struct _gex_event_s *gex_Event_t;

#define GEX_EVENT_INVALID ((gex_Event_t)(uintptr_t)0)
#define GEX_EVENT_NO_OP ((gex_Event_t)(uintptr_t)1)
#define GEX_EVENT_NOW ((gex_Event_t *)(uintptr_t)1)
#define GEX_EVENT_DEFER ((gex_Event_t *)(uintptr_t)2)
#define GEX_EVENT_GROUP ((gex_Event_t *)(uintptr_t)3)

/* Flags. Those of different calls share bits. */

typedef uint32_t gex_Flags_t;

/* Starting communication. */
#define GEX_FLAG_IMMEDIATE 0x0001U
#define GEX_FLAG_SELF_SEG_UNKNOWN 0x0008U
#define GEX_FLAG_SELF_SEG_SOME 0x0010U
#define GEX_FLAG_SELF_SEG_BOUND 0x0020U
#define GEX_FLAG_SELF_SEG_OFFSET 0x0040U
#define GEX_FLAG_PEER_SEG_UNKNOWN 0x0080U
#define GEX_FLAG_PEER_SEG_SOME 0x0100U
#define GEX_FLAG_PEER_SEG_BOUND 0x0200U
#define GEX_FLAG_PEER_SEG_OFFSET 0x0400U
#define GEX_FLAG_ENABLE_LEAF_LC 0x0800U
#define GEX_FLAG_RANK_IS_JOBRANK 0x2000U
#define GEX_FLAG_PEER_NEVER_NBRHD 0x4000U
#define GEX_FLAG_PEER_NEVER_SELF GEX_FLAG_PEER_NEVER_NBRHD

/* Registering handlers, and asking for payload limits. */
#define GEX_FLAG_AM_SHORT 0x0001U
#define GEX_FLAG_AM_MEDIUM 0x0002U
#define GEX_FLAG_AM_LONG 0x0004U
#define GEX_FLAG_AM_MEDLONG 0x0006U
#define GEX_FLAG_AM_REQUEST 0x0008U
#define GEX_FLAG_AM_REPLY 0x0010U
#define GEX_FLAG_AM_REQREP 0x0018U
#define GEX_FLAG_AM_PREPARE_LEAST_CLIENT 0x0800U
#define GEX_FLAG_AM_PREPARE_LEAST_ALLOC 0x1000U

/* Atomic operations, and creating their domains. */
#define GEX_FLAG_AD_REL 0x0002U
#define GEX_FLAG_AD_ACQ 0x0004U
#define GEX_FLAG_AD_MY_RANK 0x0800U
#define GEX_FLAG_AD_MY_NBRHD 0x1000U
#define GEX_FLAG_AD_FAVOR_MY_RANK 0x0001U
#define GEX_FLAG_AD_FAVOR_MY_NBRHD 0x0002U
#define GEX_FLAG_AD_FAVOR_REMOTE 0x0004U

/* Creating the client and endpoints. */
#define GEX_FLAG_USES_GASNET1 0x0001U
#define GEX_FLAG_DEFER_THREADS 0x0002U
#define GEX_FLAG_HINT_ACCEL_AD 0x0001U
#define GEX_FLAG_HINT_ACCEL_COLL 0x0002U
#define GEX_FLAG_HINT_ACCEL_ALL 0x0003U

/* Creating and destroying teams. */
#define GEX_FLAG_TM_SCRATCH_SIZE_MIN 0x0001U
#define GEX_FLAG_TM_SCRATCH_SIZE_RECOMMENDED 0x0002U
#define GEX_FLAG_TM_GLOBAL_SCRATCH 0x0004U
#define GEX_FLAG_TM_LOCAL_SCRATCH 0x0008U
#define GEX_FLAG_TM_SYMMETRIC_SCRATCH 0x0010U
#define GEX_FLAG_TM_NO_SCRATCH 0x0020U
#define GEX_FLAG_SCRATCH_SEG_OFFSET 0x0040U
#define GEX_FLAG_GLOBALLY_QUIESCED 0x2000U

/* What an endpoint is for. */

typedef uint32_t gex_EP_Capabilities_t;

#define GEX_EP_CAPABILITY_RMA 0x01U
#define GEX_EP_CAPABILITY_AM 0x02U
#define GEX_EP_CAPABILITY_VIS 0x04U
#define GEX_EP_CAPABILITY_COLL 0x08U
#define GEX_EP_CAPABILITY_AD 0x10U
#define GEX_EP_CAPABILITY_ALL 0x1fU

/* The data types of atomics and reductions. */

typedef uint32_t gex_DT_t;

#define GEX_DT_I32 0x01
#define GEX_DT_U32 0x02
#define GEX_DT_I64 0x04
#define GEX_DT_U64 0x08
#define GEX_DT_FLT 0x10
#define GEX_DT_DBL 0x20
#define GEX_DT_USER 0x40

/* Their operations. Each fetching one lies 15 bits above its plain twin. */

typedef uint32_t gex_OP_t;

#define GEX_OP_TO_FETCHING(op) ((op) << 15)
#define GEX_OP_TO_NONFETCHING(op) ((op) >> 15)

#define GEX_OP_AND 0x001
#define GEX_OP_OR 0x002
#define GEX_OP_XOR 0x004
#define GEX_OP_ADD 0x008
#define GEX_OP_SUB 0x010
#define GEX_OP_MULT 0x020
#define GEX_OP_MIN 0x040
#define GEX_OP_MAX 0x080
#define GEX_OP_INC 0x100
#define GEX_OP_DEC 0x200
#define GEX_OP_SET 0x400
#define GEX_OP_CAS 0x800

#define GEX_OP_FAND GEX_OP_TO_FETCHING(GEX_OP_AND)
#define GEX_OP_FOR GEX_OP_TO_FETCHING(GEX_OP_OR)
#define GEX_OP_FXOR GEX_OP_TO_FETCHING(GEX_OP_XOR)
#define GEX_OP_FADD GEX_OP_TO_FETCHING(GEX_OP_ADD)
#define GEX_OP_FSUB GEX_OP_TO_FETCHING(GEX_OP_SUB)
#define GEX_OP_FMULT GEX_OP_TO_FETCHING(GEX_OP_MULT)
#define GEX_OP_FMIN GEX_OP_TO_FETCHING(GEX_OP_MIN)
#define GEX_OP_FMAX GEX_OP_TO_FETCHING(GEX_OP_MAX)
#define GEX_OP_FINC GEX_OP_TO_FETCHING(GEX_OP_INC)
#define GEX_OP_FDEC GEX_OP_TO_FETCHING(GEX_OP_DEC)
#define GEX_OP_SWAP GEX_OP_TO_FETCHING(GEX_OP_SET)
#define GEX_OP_FCAS GEX_OP_TO_FETCHING(GEX_OP_CAS)
#define GEX_OP_CSWAP GEX_OP_FCAS

#define GEX_OP_GET 0x08000000
#define GEX_OP_USER 0x40000000
#define GEX_OP_USER_NC 0x80000000U

#endif
