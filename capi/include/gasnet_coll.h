/* Collectives over a team. The barrier is in gasnetex.h. */

#ifndef _GASNET_COLL_H
#define _GASNET_COLL_H

#include "gasnetex.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Combines `_count` pairs of elements, and leaves each result where its right operand was. */
typedef void (*gex_Coll_ReduceFn_t)(const void *_left, void *_right_and_out, size_t _count, const void *_cdata);

extern gex_Event_t farside_broadcast(gex_TM_t, gex_Rank_t _root, void *_dst, const void *_src, size_t _nbytes,
                                     gex_Flags_t, const char *_site);
extern gex_Event_t farside_reduce(int _to_all, gex_TM_t, gex_Rank_t _root, void *_dst, const void *_src, gex_DT_t,
                                  size_t _dt_sz, size_t _dt_cnt, gex_OP_t, gex_Coll_ReduceFn_t _user_op,
                                  void *_user_cdata, gex_Flags_t, const char *_site);

#define gex_Coll_BroadcastNB(...) FARSIDE_SENDING(farside_broadcast(__VA_ARGS__, FARSIDE_HERE))
#define gex_Coll_ReduceToOneNB(...) FARSIDE_SENDING(farside_reduce(0, __VA_ARGS__, FARSIDE_HERE))
#define gex_Coll_ReduceToAllNB(tm, ...) FARSIDE_SENDING(farside_reduce(1, tm, 0, __VA_ARGS__, FARSIDE_HERE))

#include "farside/legacy_collectives.h"

#ifdef __cplusplus
}
#endif

#endif
