/* The GASNet-1 interface, in terms of GASNet-EX. A program may mix the two. */

#ifndef _INCLUDED_GASNET_H
#define _INCLUDED_GASNET_H

#include "gasnet_vis.h"
#include "gasnetex.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GASNET_VERSION GASNET_SPEC_VERSION_MAJOR

typedef gex_Rank_t gasnet_node_t;
typedef gex_Event_t gasnet_handle_t;
typedef gex_Token_t gasnet_token_t;
typedef gex_AM_Index_t gasnet_handler_t;
typedef gex_AM_Arg_t gasnet_handlerarg_t;
typedef gex_RMA_Value_t gasnet_register_value_t;
typedef gex_HSL_t gasnet_hsl_t;

#define GASNET_INVALID_HANDLE GEX_EVENT_INVALID
#define SIZEOF_GASNET_REGISTER_VALUE_T SIZEOF_GEX_RMA_VALUE_T

#define FARSIDE_WORLD (farside_process._world)

/* Starting. */

typedef struct {
    gasnet_handler_t index;
    void (*fnptr)();
} gasnet_handlerentry_t;

static inline int gasnet_init(int *_argc, char ***_argv) {
    gex_Client_t _client;
    gex_EP_t _ep;
    gex_TM_t _tm;
    return gex_Client_Init(&_client, &_ep, &_tm, "LEGACY", _argc, _argv, GEX_FLAG_USES_GASNET1);
}

extern int gasnet_attach(gasnet_handlerentry_t *_table, int _numentries, uintptr_t _segsize, uintptr_t _minheapoffset);
extern void gasnet_QueryGexObjects(gex_Client_t *, gex_EP_t *, gex_TM_t *, gex_Segment_t *);

#define gasnet_mynode gex_System_QueryJobRank
#define gasnet_nodes gex_System_QueryJobSize

/* Locks. Handlers never interrupt a thread, so there is nothing to hold back. */

#define GASNET_HSL_INITIALIZER GEX_HSL_INITIALIZER
#define gasnet_hsl_init gex_HSL_Init
#define gasnet_hsl_destroy gex_HSL_Destroy
#define gasnet_hsl_lock gex_HSL_Lock
#define gasnet_hsl_unlock gex_HSL_Unlock
#define gasnet_hsl_trylock gex_HSL_Trylock
#define gasnet_hold_interrupts() ((void)0)
#define gasnet_resume_interrupts() ((void)0)

/* Active messages. */

#define gasnet_AMMaxArgs() ((size_t)gex_AM_MaxArgs())
#define gasnet_AMMaxMedium gex_AM_LUBRequestMedium
#define gasnet_AMMaxLongRequest gex_AM_LUBRequestLong
#define gasnet_AMMaxLongReply gex_AM_LUBReplyLong

static inline int gasnet_AMGetMsgSource(gasnet_token_t _token, gasnet_node_t *_source) {
    gex_Token_Info_t _info;
    gex_Token_Info(_token, &_info, GEX_TI_SRCRANK);
    *_source = _info.gex_srcrank;
    return GASNET_OK;
}

#define FARSIDE_NODE_ARGUMENTS FARSIDE_WORLD, _node

#define FARSIDE_LEGACY_LONG(name, role, TARGET_PARAMETER, TARGET, count)                                         \
    static inline int name##count(TARGET_PARAMETER, gasnet_handler_t _handler, const void *_src, size_t _nbytes, \
                                  void *_dest FARSIDE_PARAMETERS(count)) {                                       \
        FARSIDE_PACK(count);                                                                                     \
        return farside_##role##_long(TARGET, _handler, 0, _args, count, _src, _nbytes, _dest);                   \
    }

#define FARSIDE_LEGACY_SENDS(Role, role, TARGET_PARAMETER, TARGET, count)                                           \
    static inline int gasnet_AM##Role##Short##count(TARGET_PARAMETER,                                               \
                                                    gasnet_handler_t _handler FARSIDE_PARAMETERS(count)) {          \
        FARSIDE_PACK(count);                                                                                        \
        return farside_##role##_short(TARGET, _handler, 0, _args, count);                                           \
    }                                                                                                               \
    static inline int gasnet_AM##Role##Medium##count(TARGET_PARAMETER, gasnet_handler_t _handler, const void *_src, \
                                                     size_t _nbytes FARSIDE_PARAMETERS(count)) {                    \
        FARSIDE_PACK(count);                                                                                        \
        return farside_##role##_medium(TARGET, _handler, 0, _args, count, _src, _nbytes);                           \
    }

#define FARSIDE_ALL_LEGACY_SENDS(count)                                                                         \
    FARSIDE_LEGACY_SENDS(Request, request, gasnet_node_t _node, FARSIDE_NODE_ARGUMENTS, count)                  \
    FARSIDE_LEGACY_SENDS(Reply, reply, gasnet_token_t _token, _token, count)                                    \
    FARSIDE_LEGACY_LONG(gasnet_AMRequestLong, request, gasnet_node_t _node, FARSIDE_NODE_ARGUMENTS, count)      \
    FARSIDE_LEGACY_LONG(gasnet_AMRequestLongAsync, request, gasnet_node_t _node, FARSIDE_NODE_ARGUMENTS, count) \
    FARSIDE_LEGACY_LONG(gasnet_AMReplyLong, reply, gasnet_token_t _token, _token, count)

FARSIDE_FOR_EACH_COUNT(FARSIDE_ALL_LEGACY_SENDS)

/* Put and get. A bulk put keeps its source until it is complete; any other has copied it when it returns. */

#define gasnet_put(node, dest, src, nbytes) ((void)gex_RMA_PutBlocking(FARSIDE_WORLD, node, dest, src, nbytes, 0))
#define gasnet_put_bulk gasnet_put
#define gasnet_put_nb(node, dest, src, nbytes) gex_RMA_PutNB(FARSIDE_WORLD, node, dest, src, nbytes, GEX_EVENT_NOW, 0)
#define gasnet_put_nb_bulk(node, dest, src, nbytes) \
    gex_RMA_PutNB(FARSIDE_WORLD, node, dest, src, nbytes, GEX_EVENT_DEFER, 0)
#define gasnet_put_nbi(node, dest, src, nbytes) \
    ((void)gex_RMA_PutNBI(FARSIDE_WORLD, node, dest, src, nbytes, GEX_EVENT_NOW, 0))
#define gasnet_put_nbi_bulk(node, dest, src, nbytes) \
    ((void)gex_RMA_PutNBI(FARSIDE_WORLD, node, dest, src, nbytes, GEX_EVENT_DEFER, 0))

#define gasnet_get(dest, node, src, nbytes) ((void)gex_RMA_GetBlocking(FARSIDE_WORLD, dest, node, src, nbytes, 0))
#define gasnet_get_bulk gasnet_get
#define gasnet_get_nb(dest, node, src, nbytes) gex_RMA_GetNB(FARSIDE_WORLD, dest, node, src, nbytes, 0)
#define gasnet_get_nb_bulk gasnet_get_nb
#define gasnet_get_nbi(dest, node, src, nbytes) ((void)gex_RMA_GetNBI(FARSIDE_WORLD, dest, node, src, nbytes, 0))
#define gasnet_get_nbi_bulk gasnet_get_nbi

#define gasnet_put_val(node, dest, value, nbytes) \
    ((void)gex_RMA_PutBlockingVal(FARSIDE_WORLD, node, dest, value, nbytes, 0))
#define gasnet_put_nb_val(node, dest, value, nbytes) gex_RMA_PutNBVal(FARSIDE_WORLD, node, dest, value, nbytes, 0)
#define gasnet_put_nbi_val(node, dest, value, nbytes) \
    ((void)gex_RMA_PutNBIVal(FARSIDE_WORLD, node, dest, value, nbytes, 0))
#define gasnet_get_val(node, src, nbytes) gex_RMA_GetBlockingVal(FARSIDE_WORLD, node, src, nbytes, 0)

typedef struct farside_value_get *gasnet_valget_handle_t;

extern gasnet_valget_handle_t gasnet_get_nb_val(gasnet_node_t, void *_src, size_t _nbytes);
extern gasnet_register_value_t gasnet_wait_syncnb_valget(gasnet_valget_handle_t);

extern gex_Event_t farside_memset(gasnet_node_t, void *_dest, int _byte, size_t _nbytes, enum farside_completion);

#ifdef FARSIDE_THREAD_SANITIZER
#define farside_memset(...) FARSIDE_SENDING(farside_memset(__VA_ARGS__))
#define gasnet_wait_syncnb_valget(...) FARSIDE_HEARING(gasnet_wait_syncnb_valget(__VA_ARGS__))
#endif

#define gasnet_memset(node, dest, byte, nbytes) ((void)farside_memset(node, dest, byte, nbytes, FARSIDE_BLOCKING))
#define gasnet_memset_nb(node, dest, byte, nbytes) farside_memset(node, dest, byte, nbytes, FARSIDE_EXPLICIT)
#define gasnet_memset_nbi(node, dest, byte, nbytes) ((void)farside_memset(node, dest, byte, nbytes, FARSIDE_IMPLICIT))

/* Completion. A `try` polls first. */

#define gasnet_wait_syncnb gex_Event_Wait
#define gasnet_wait_syncnb_all(handles, count) gex_Event_WaitAll(handles, count, 0)
#define gasnet_wait_syncnb_some(handles, count) gex_Event_WaitSome(handles, count, 0)
#define gasnet_try_syncnb_nopoll gex_Event_Test
#define gasnet_try_syncnb_all_nopoll(handles, count) gex_Event_TestAll(handles, count, 0)
#define gasnet_try_syncnb_some_nopoll(handles, count) gex_Event_TestSome(handles, count, 0)
#define gasnet_try_syncnb(handle) (gasnet_AMPoll(), gex_Event_Test(handle))
#define gasnet_try_syncnb_all(handles, count) (gasnet_AMPoll(), gex_Event_TestAll(handles, count, 0))
#define gasnet_try_syncnb_some(handles, count) (gasnet_AMPoll(), gex_Event_TestSome(handles, count, 0))

#define gasnet_wait_syncnbi_puts() gex_NBI_Wait(GEX_EC_PUT, 0)
#define gasnet_wait_syncnbi_gets() gex_NBI_Wait(GEX_EC_GET, 0)
#define gasnet_wait_syncnbi_all() gex_NBI_Wait(GEX_EC_ALL, 0)
#define gasnet_try_syncnbi_puts() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_PUT, 0))
#define gasnet_try_syncnbi_gets() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_GET, 0))
#define gasnet_try_syncnbi_all() (gasnet_AMPoll(), gex_NBI_Test(GEX_EC_ALL, 0))

#define gasnet_begin_nbi_accessregion() gex_NBI_BeginAccessRegion(0)
#define gasnet_end_nbi_accessregion() gex_NBI_EndAccessRegion(0)

/* Vector, indexed and strided transfers. Here `count[0]` is the length of an element, and the levels follow it. */

typedef struct {
    void *addr;
    size_t len;
} gasnet_memvec_t;

#define FARSIDE_LEGACY_VIS(suffix, how, Result, outcome)                                                              \
    static inline Result gasnet_putv##suffix(gasnet_node_t _node, size_t _dstcount, gasnet_memvec_t const _dstlist[], \
                                             size_t _srccount, gasnet_memvec_t const _srclist[]) {                    \
        outcome farside_vector(FARSIDE_PUT, how, FARSIDE_WORLD, _node, _dstcount, (const gex_Memvec_t *)_dstlist,     \
                               _srccount, (const gex_Memvec_t *)_srclist, 0);                                         \
    }                                                                                                                 \
    static inline Result gasnet_getv##suffix(size_t _dstcount, gasnet_memvec_t const _dstlist[], gasnet_node_t _node, \
                                             size_t _srccount, gasnet_memvec_t const _srclist[]) {                    \
        outcome farside_vector(FARSIDE_GET, how, FARSIDE_WORLD, _node, _dstcount, (const gex_Memvec_t *)_dstlist,     \
                               _srccount, (const gex_Memvec_t *)_srclist, 0);                                         \
    }                                                                                                                 \
    static inline Result gasnet_puti##suffix(gasnet_node_t _node, size_t _dstcount, void *const _dstlist[],           \
                                             size_t _dstlen, size_t _srccount, void *const _srclist[],                \
                                             size_t _srclen) {                                                        \
        outcome farside_indexed(FARSIDE_PUT, how, FARSIDE_WORLD, _node, _dstcount, _dstlist, _dstlen, _srccount,      \
                                _srclist, _srclen, 0);                                                                \
    }                                                                                                                 \
    static inline Result gasnet_geti##suffix(size_t _dstcount, void *const _dstlist[], size_t _dstlen,                \
                                             gasnet_node_t _node, size_t _srccount, void *const _srclist[],           \
                                             size_t _srclen) {                                                        \
        outcome farside_indexed(FARSIDE_GET, how, FARSIDE_WORLD, _node, _dstcount, _dstlist, _dstlen, _srccount,      \
                                _srclist, _srclen, 0);                                                                \
    }                                                                                                                 \
    static inline Result gasnet_puts##suffix(gasnet_node_t _node, void *_dstaddr, const size_t _dststrides[],         \
                                             void *_srcaddr, const size_t _srcstrides[], const size_t _count[],       \
                                             size_t _levels) {                                                        \
        outcome farside_strided(FARSIDE_PUT, how, FARSIDE_WORLD, _node, _dstaddr, (const ptrdiff_t *)_dststrides,     \
                                _srcaddr, (const ptrdiff_t *)_srcstrides, _count[0], _count + 1, _levels, 0);         \
    }                                                                                                                 \
    static inline Result gasnet_gets##suffix(void *_dstaddr, const size_t _dststrides[], gasnet_node_t _node,         \
                                             void *_srcaddr, const size_t _srcstrides[], const size_t _count[],       \
                                             size_t _levels) {                                                        \
        outcome farside_strided(FARSIDE_GET, how, FARSIDE_WORLD, _node, _dstaddr, (const ptrdiff_t *)_dststrides,     \
                                _srcaddr, (const ptrdiff_t *)_srcstrides, _count[0], _count + 1, _levels, 0);         \
    }

FARSIDE_LEGACY_VIS(_bulk, FARSIDE_BLOCKING, void, )
FARSIDE_LEGACY_VIS(_nb_bulk, FARSIDE_EXPLICIT, gasnet_handle_t, return)
FARSIDE_LEGACY_VIS(_nbi_bulk, FARSIDE_IMPLICIT, void, )

#ifdef __cplusplus
}
#endif

#endif
