/* Vector, indexed and strided put and get. The lists and shapes are always free again when a call returns. */

#ifndef _GASNET_VIS_H
#define _GASNET_VIS_H

#include "gasnetex.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GEX_VIS_MAX_PEERCOMPLETION 127

extern void gex_VIS_SetPeerCompletionHandler(gex_AM_Index_t, const void *_source_addr, size_t _nbytes, gex_Flags_t);

enum farside_direction { FARSIDE_GET, FARSIDE_PUT };

extern gex_Event_t farside_vector(enum farside_direction, enum farside_completion, gex_TM_t, gex_Rank_t,
                                  size_t _dstcount, const gex_Memvec_t *_dstlist, size_t _srccount,
                                  const gex_Memvec_t *_srclist, gex_Flags_t);
extern gex_Event_t farside_indexed(enum farside_direction, enum farside_completion, gex_TM_t, gex_Rank_t,
                                   size_t _dstcount, void *const *_dstlist, size_t _dstlen, size_t _srccount,
                                   void *const *_srclist, size_t _srclen, gex_Flags_t);
extern gex_Event_t farside_strided(enum farside_direction, enum farside_completion, gex_TM_t, gex_Rank_t,
                                   void *_dstaddr, const ptrdiff_t *_dststrides, void *_srcaddr,
                                   const ptrdiff_t *_srcstrides, size_t _elemsz, const size_t *_count, size_t _levels,
                                   gex_Flags_t);

#ifdef FARSIDE_THREAD_SANITIZER
#define farside_vector(...) FARSIDE_EXCHANGING(farside_vector(__VA_ARGS__))
#define farside_indexed(...) FARSIDE_EXCHANGING(farside_indexed(__VA_ARGS__))
#define farside_strided(...) FARSIDE_EXCHANGING(farside_strided(__VA_ARGS__))
#endif

/* The six calls for one way of completing. `outcome` turns an event into their result. */
#define FARSIDE_VIS(Suffix, how, Result, outcome)                                                                    \
    static inline Result gex_VIS_VectorPut##Suffix(gex_TM_t _tm, gex_Rank_t _rank, size_t _dstcount,                 \
                                                   gex_Memvec_t const _dstlist[], size_t _srccount,                  \
                                                   gex_Memvec_t const _srclist[], gex_Flags_t _flags) {              \
        return outcome farside_vector(FARSIDE_PUT, how, _tm, _rank, _dstcount, _dstlist, _srccount, _srclist,        \
                                      _flags);                                                                       \
    }                                                                                                                \
    static inline Result gex_VIS_VectorGet##Suffix(gex_TM_t _tm, size_t _dstcount, gex_Memvec_t const _dstlist[],    \
                                                   gex_Rank_t _rank, size_t _srccount,                               \
                                                   gex_Memvec_t const _srclist[], gex_Flags_t _flags) {              \
        return outcome farside_vector(FARSIDE_GET, how, _tm, _rank, _dstcount, _dstlist, _srccount, _srclist,        \
                                      _flags);                                                                       \
    }                                                                                                                \
    static inline Result gex_VIS_IndexedPut##Suffix(gex_TM_t _tm, gex_Rank_t _rank, size_t _dstcount,                \
                                                    void *const _dstlist[], size_t _dstlen, size_t _srccount,        \
                                                    void *const _srclist[], size_t _srclen, gex_Flags_t _flags) {    \
        return outcome farside_indexed(FARSIDE_PUT, how, _tm, _rank, _dstcount, _dstlist, _dstlen, _srccount,        \
                                       _srclist, _srclen, _flags);                                                   \
    }                                                                                                                \
    static inline Result gex_VIS_IndexedGet##Suffix(gex_TM_t _tm, size_t _dstcount, void *const _dstlist[],          \
                                                    size_t _dstlen, gex_Rank_t _rank, size_t _srccount,              \
                                                    void *const _srclist[], size_t _srclen, gex_Flags_t _flags) {    \
        return outcome farside_indexed(FARSIDE_GET, how, _tm, _rank, _dstcount, _dstlist, _dstlen, _srccount,        \
                                       _srclist, _srclen, _flags);                                                   \
    }                                                                                                                \
    static inline Result gex_VIS_StridedPut##Suffix(gex_TM_t _tm, gex_Rank_t _rank, void *_dstaddr,                  \
                                                    const ptrdiff_t _dststrides[], void *_srcaddr,                   \
                                                    const ptrdiff_t _srcstrides[], size_t _elemsz,                   \
                                                    const size_t _count[], size_t _levels, gex_Flags_t _flags) {     \
        return outcome farside_strided(FARSIDE_PUT, how, _tm, _rank, _dstaddr, _dststrides, _srcaddr, _srcstrides,   \
                                       _elemsz, _count, _levels, _flags);                                            \
    }                                                                                                                \
    static inline Result gex_VIS_StridedGet##Suffix(gex_TM_t _tm, void *_dstaddr, const ptrdiff_t _dststrides[],     \
                                                    gex_Rank_t _rank, void *_srcaddr, const ptrdiff_t _srcstrides[], \
                                                    size_t _elemsz, const size_t _count[], size_t _levels,           \
                                                    gex_Flags_t _flags) {                                            \
        return outcome farside_strided(FARSIDE_GET, how, _tm, _rank, _dstaddr, _dststrides, _srcaddr, _srcstrides,   \
                                       _elemsz, _count, _levels, _flags);                                            \
    }

FARSIDE_VIS(Blocking, FARSIDE_BLOCKING, int, !!)
FARSIDE_VIS(NB, FARSIDE_EXPLICIT, gex_Event_t, )
FARSIDE_VIS(NBI, FARSIDE_IMPLICIT, int, !!)

#ifdef __cplusplus
}
#endif

#endif
