/* Active messages. A source is always free again when the call that sends it returns. */

#include "arguments.h"

typedef struct farside_token *gex_Token_t;
typedef uint8_t gex_AM_Index_t;
typedef int32_t gex_AM_Arg_t;
typedef void (*gex_AM_Fn_t)();

#define GEX_AM_INDEX_BASE 128

typedef struct {
    gex_AM_Index_t gex_index;
    gex_AM_Fn_t gex_fnptr;
    gex_Flags_t gex_flags;
    unsigned int gex_nargs;
    const void *gex_cdata;
    const char *gex_name;
} gex_AM_Entry_t;

extern int gex_EP_RegisterHandlers(gex_EP_t, gex_AM_Entry_t *_table, size_t _numentries);

/* What a handler can learn from its token. Every query is always answered. */

typedef unsigned int gex_TI_t;

#define GEX_TI_SRCRANK ((gex_TI_t)0x01)
#define GEX_TI_ENTRY ((gex_TI_t)0x02)
#define GEX_TI_IS_REQ ((gex_TI_t)0x04)
#define GEX_TI_IS_LONG ((gex_TI_t)0x08)
#define GEX_TI_EP ((gex_TI_t)0x10)
#define GEX_TI_ALL ((gex_TI_t)0x1f)

#define GASNET_SUPPORTS_TI_SRCRANK 1
#define GASNET_SUPPORTS_TI_ENTRY 1
#define GASNET_SUPPORTS_TI_IS_REQ 1
#define GASNET_SUPPORTS_TI_IS_LONG 1
#define GASNET_SUPPORTS_TI_EP 1

typedef struct {
    gex_Rank_t gex_srcrank;
    gex_EP_t gex_ep;
    const gex_AM_Entry_t *gex_entry;
    int gex_is_req;
    int gex_is_long;
} gex_Token_Info_t;

extern gex_TI_t gex_Token_Info(gex_Token_t, gex_Token_Info_t *, gex_TI_t _mask);

/* Limits. They are the same for every peer and any number of arguments. */

#define FARSIDE_MAX_LONG ((size_t)0x7fffffff)
#define FARSIDE_MAX_LONG_ALLOCATED ((size_t)1 << 20)

#define gex_AM_MaxArgs() 16U

#define FARSIDE_LIMITS(kind, limit)                                                                    \
    FARSIDE_INLINE size_t gex_AM_Max##kind(gex_TM_t _tm, gex_Rank_t _rank, const gex_Event_t *_lc_opt, \
                                           gex_Flags_t _flags, unsigned int _numargs) {                \
        (void)_tm, (void)_rank, (void)_lc_opt, (void)_numargs;                                         \
        return limit(_flags);                                                                          \
    }                                                                                                  \
    FARSIDE_INLINE size_t gex_AM_LUB##kind(void) { return limit(0); }

FARSIDE_INLINE size_t farside_max_medium(gex_Flags_t _flags) { return (void)_flags, farside_process._max_medium; }

FARSIDE_INLINE size_t farside_max_long(gex_Flags_t _flags) {
    return _flags & GEX_FLAG_AM_PREPARE_LEAST_ALLOC ? FARSIDE_MAX_LONG_ALLOCATED : FARSIDE_MAX_LONG;
}

FARSIDE_LIMITS(RequestMedium, farside_max_medium)
FARSIDE_LIMITS(ReplyMedium, farside_max_medium)
FARSIDE_LIMITS(RequestLong, farside_max_long)
FARSIDE_LIMITS(ReplyLong, farside_max_long)

#define gex_Token_MaxReplyMedium(token, lc_opt, flags, numargs) \
    gex_AM_MaxReplyMedium(((void)(token), GEX_TM_INVALID), 0, lc_opt, flags, numargs)
#define gex_Token_MaxReplyLong(token, lc_opt, flags, numargs) \
    gex_AM_MaxReplyLong(((void)(token), GEX_TM_INVALID), 0, lc_opt, flags, numargs)

/* Payloads of a negotiated size. */

typedef struct farside_source {
    void *_address;
    size_t _size;
} *gex_AM_SrcDesc_t;

#define GEX_AM_SRCDESC_NO_OP ((gex_AM_SrcDesc_t)0)
#define GASNET_SUPPORTS_AM_CANCEL 20240418L
#define GASNET_SUPPORTS_AM_COMMIT_V2 20240906L

/* Only a neighbour's queue takes a payload in place. */
#ifdef GASNET_CONDUIT_SMP
#define GASNET_NATIVE_NP_ALLOC_REQ_MEDIUM 1
#define GASNET_NATIVE_NP_ALLOC_REP_MEDIUM 1
#endif

FARSIDE_INLINE void *gex_AM_SrcDescAddr(gex_AM_SrcDesc_t _sd) { return _sd->_address; }
FARSIDE_INLINE size_t gex_AM_SrcDescSize(gex_AM_SrcDesc_t _sd) { return _sd->_size; }

extern gex_AM_SrcDesc_t gex_AM_PrepareRequestMedium(gex_TM_t, gex_Rank_t, const void *_client_buf, size_t _least,
                                                    size_t _most, gex_Event_t *_lc_opt, gex_Flags_t,
                                                    unsigned int _numargs);
extern gex_AM_SrcDesc_t gex_AM_PrepareReplyMedium(gex_Token_t, const void *_client_buf, size_t _least, size_t _most,
                                                  gex_Event_t *_lc_opt, gex_Flags_t, unsigned int _numargs);
extern gex_AM_SrcDesc_t gex_AM_PrepareRequestLong(gex_TM_t, gex_Rank_t, const void *_client_buf, size_t _least,
                                                  size_t _most, void *_dest_addr, gex_Event_t *_lc_opt, gex_Flags_t,
                                                  unsigned int _numargs);
extern gex_AM_SrcDesc_t gex_AM_PrepareReplyLong(gex_Token_t, const void *_client_buf, size_t _least, size_t _most,
                                                void *_dest_addr, gex_Event_t *_lc_opt, gex_Flags_t,
                                                unsigned int _numargs);

extern int farside_cancel(gex_AM_SrcDesc_t, gex_Flags_t);

#define gex_AM_CancelRequestMedium farside_cancel
#define gex_AM_CancelReplyMedium farside_cancel
#define gex_AM_CancelRequestLong farside_cancel
#define gex_AM_CancelReplyLong farside_cancel

/* Sending. These give 1 if GEX_FLAG_IMMEDIATE made them give up, and otherwise 0. */

#define FARSIDE_HEAD gex_AM_Index_t, gex_Flags_t, const gex_AM_Arg_t *_args, size_t _count

extern int farside_request_short(gex_TM_t, gex_Rank_t, FARSIDE_HEAD);
extern int farside_request_medium(gex_TM_t, gex_Rank_t, FARSIDE_HEAD, const void *_src, size_t _nbytes);
extern int farside_request_long(gex_TM_t, gex_Rank_t, FARSIDE_HEAD, const void *_src, size_t _nbytes, void *_dest);
extern int farside_reply_short(gex_Token_t, FARSIDE_HEAD);
extern int farside_reply_medium(gex_Token_t, FARSIDE_HEAD, const void *_src, size_t _nbytes);
extern int farside_reply_long(gex_Token_t, FARSIDE_HEAD, const void *_src, size_t _nbytes, void *_dest);
extern int farside_commit(gex_AM_SrcDesc_t, FARSIDE_HEAD, size_t _nbytes, void *_dest);

#define FARSIDE_RANK_PARAMETERS gex_TM_t _tm, gex_Rank_t _rank
#define FARSIDE_RANK_ARGUMENTS _tm, _rank

#define FARSIDE_SENDS(Role, role, TARGET_PARAMETERS, TARGET, count)                                              \
    static inline int gex_AM_##Role##Short##count(TARGET_PARAMETERS, gex_AM_Index_t _handler,                    \
                                                  gex_Flags_t _flags FARSIDE_PARAMETERS(count)) {                \
        FARSIDE_PACK(count);                                                                                     \
        return farside_##role##_short(TARGET, _handler, _flags, _args, count);                                   \
    }                                                                                                            \
    static inline int gex_AM_##Role##Medium##count(TARGET_PARAMETERS, gex_AM_Index_t _handler, const void *_src, \
                                                   size_t _nbytes, gex_Event_t *_lc_opt,                         \
                                                   gex_Flags_t _flags FARSIDE_PARAMETERS(count)) {               \
        FARSIDE_PACK(count);                                                                                     \
        farside_release_source(_lc_opt);                                                                         \
        return farside_##role##_medium(TARGET, _handler, _flags, _args, count, _src, _nbytes);                   \
    }                                                                                                            \
    static inline int gex_AM_##Role##Long##count(TARGET_PARAMETERS, gex_AM_Index_t _handler, const void *_src,   \
                                                 size_t _nbytes, void *_dest, gex_Event_t *_lc_opt,              \
                                                 gex_Flags_t _flags FARSIDE_PARAMETERS(count)) {                 \
        FARSIDE_PACK(count);                                                                                     \
        farside_release_source(_lc_opt);                                                                         \
        return farside_##role##_long(TARGET, _handler, _flags, _args, count, _src, _nbytes, _dest);              \
    }                                                                                                            \
    static inline int gex_AM_Commit##Role##Medium##count##_v2(gex_AM_SrcDesc_t _sd, gex_AM_Index_t _handler,     \
                                                              size_t _nbytes,                                    \
                                                              gex_Flags_t _flags FARSIDE_PARAMETERS(count)) {    \
        FARSIDE_PACK(count);                                                                                     \
        return farside_commit(_sd, _handler, _flags, _args, count, _nbytes, NULL);                               \
    }                                                                                                            \
    static inline int gex_AM_Commit##Role##Long##count##_v2(gex_AM_SrcDesc_t _sd, gex_AM_Index_t _handler,       \
                                                            size_t _nbytes, void *_dest,                         \
                                                            gex_Flags_t _flags FARSIDE_PARAMETERS(count)) {      \
        FARSIDE_PACK(count);                                                                                     \
        return farside_commit(_sd, _handler, _flags, _args, count, _nbytes, _dest);                              \
    }                                                                                                            \
    static inline void gex_AM_Commit##Role##Medium##count(gex_AM_SrcDesc_t _sd, gex_AM_Index_t _handler,         \
                                                          size_t _nbytes FARSIDE_PARAMETERS(count)) {            \
        FARSIDE_PACK(count);                                                                                     \
        farside_commit(_sd, _handler, 0, _args, count, _nbytes, NULL);                                           \
    }                                                                                                            \
    static inline void gex_AM_Commit##Role##Long##count(gex_AM_SrcDesc_t _sd, gex_AM_Index_t _handler,           \
                                                        size_t _nbytes, void *_dest FARSIDE_PARAMETERS(count)) { \
        FARSIDE_PACK(count);                                                                                     \
        farside_commit(_sd, _handler, 0, _args, count, _nbytes, _dest);                                          \
    }

#define FARSIDE_ALL_SENDS(count)                                                            \
    FARSIDE_SENDS(Request, request, FARSIDE_RANK_PARAMETERS, FARSIDE_RANK_ARGUMENTS, count) \
    FARSIDE_SENDS(Reply, reply, gex_Token_t _token, _token, count)

FARSIDE_FOR_EACH_COUNT(FARSIDE_ALL_SENDS)

/* The same calls, with the number of arguments left for the preprocessor to count. */

#define gex_AM_RequestShort(tm, rank, handler, ...) \
    FARSIDE_COUNTED(gex_AM_RequestShort, , __VA_ARGS__)(tm, rank, handler, __VA_ARGS__)
#define gex_AM_RequestMedium(tm, rank, handler, src, nbytes, lc_opt, ...) \
    FARSIDE_COUNTED(gex_AM_RequestMedium, , __VA_ARGS__)(tm, rank, handler, src, nbytes, lc_opt, __VA_ARGS__)
#define gex_AM_RequestLong(tm, rank, handler, src, nbytes, dest, lc_opt, ...) \
    FARSIDE_COUNTED(gex_AM_RequestLong, , __VA_ARGS__)(tm, rank, handler, src, nbytes, dest, lc_opt, __VA_ARGS__)
#define gex_AM_ReplyShort(token, handler, ...) \
    FARSIDE_COUNTED(gex_AM_ReplyShort, , __VA_ARGS__)(token, handler, __VA_ARGS__)
#define gex_AM_ReplyMedium(token, handler, src, nbytes, lc_opt, ...) \
    FARSIDE_COUNTED(gex_AM_ReplyMedium, , __VA_ARGS__)(token, handler, src, nbytes, lc_opt, __VA_ARGS__)
#define gex_AM_ReplyLong(token, handler, src, nbytes, dest, lc_opt, ...) \
    FARSIDE_COUNTED(gex_AM_ReplyLong, , __VA_ARGS__)(token, handler, src, nbytes, dest, lc_opt, __VA_ARGS__)

#define gex_AM_CommitRequestMedium(sd, handler, ...) \
    FARSIDE_COUNTED(gex_AM_CommitRequestMedium, , __VA_ARGS__)(sd, handler, __VA_ARGS__)
#define gex_AM_CommitRequestMedium_v2(sd, handler, nbytes, ...) \
    FARSIDE_COUNTED(gex_AM_CommitRequestMedium, _v2, __VA_ARGS__)(sd, handler, nbytes, __VA_ARGS__)
#define gex_AM_CommitRequestLong(sd, handler, nbytes, ...) \
    FARSIDE_COUNTED(gex_AM_CommitRequestLong, , __VA_ARGS__)(sd, handler, nbytes, __VA_ARGS__)
#define gex_AM_CommitRequestLong_v2(sd, handler, nbytes, dest, ...) \
    FARSIDE_COUNTED(gex_AM_CommitRequestLong, _v2, __VA_ARGS__)(sd, handler, nbytes, dest, __VA_ARGS__)
#define gex_AM_CommitReplyMedium(sd, handler, ...) \
    FARSIDE_COUNTED(gex_AM_CommitReplyMedium, , __VA_ARGS__)(sd, handler, __VA_ARGS__)
#define gex_AM_CommitReplyMedium_v2(sd, handler, nbytes, ...) \
    FARSIDE_COUNTED(gex_AM_CommitReplyMedium, _v2, __VA_ARGS__)(sd, handler, nbytes, __VA_ARGS__)
#define gex_AM_CommitReplyLong(sd, handler, nbytes, ...) \
    FARSIDE_COUNTED(gex_AM_CommitReplyLong, , __VA_ARGS__)(sd, handler, nbytes, __VA_ARGS__)
#define gex_AM_CommitReplyLong_v2(sd, handler, nbytes, dest, ...) \
    FARSIDE_COUNTED(gex_AM_CommitReplyLong, _v2, __VA_ARGS__)(sd, handler, nbytes, dest, __VA_ARGS__)
