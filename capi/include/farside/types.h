/* Handles, error classes, and the few structures that inline code shares with the library. */

#define GASNET_OK 0
#define GASNET_ERR_NOT_INIT 10001
#define GASNET_ERR_RESOURCE 10002
#define GASNET_ERR_BAD_ARG 10003
#define GASNET_ERR_NOT_READY 10004
#define GASNET_ERR_BARRIER_MISMATCH 10005

#define GASNET_MAXNODES 0x7FFFFFFFu
#define GASNET_MAXEPS 64
#define GASNET_ALIGNED_SEGMENTS 0
#define GASNET_NULL_ARGV_OK 1

/* A single-threaded program that was not built for ibv may assume that handlers run only inside its own calls. */
#if defined(GASNET_SEQ) && !defined(GASNET_CONDUIT_IBV)
#define GASNET_HIDDEN_AM_CONCURRENCY_LEVEL 0
#else
#define GASNET_HIDDEN_AM_CONCURRENCY_LEVEL 1
#define GASNET_RCV_THREAD 1
#endif

typedef struct farside_client *gex_Client_t;
typedef struct farside_endpoint *gex_EP_t;
typedef struct farside_segment *gex_Segment_t;
typedef struct farside_team *gex_TM_t;
typedef struct farside_memory_kind *gex_MK_t;

#define GEX_CLIENT_INVALID ((gex_Client_t)0)
#define GEX_EP_INVALID ((gex_EP_t)0)
#define GEX_SEGMENT_INVALID ((gex_Segment_t)0)
#define GEX_TM_INVALID ((gex_TM_t)0)
#define GEX_MK_INVALID ((gex_MK_t)0)
#define GEX_MK_HOST ((gex_MK_t)(uintptr_t)1)

typedef struct {
    void *gex_addr;
    size_t gex_len;
} gex_Memvec_t;

#define FARSIDE_INLINE static inline __attribute__((__always_inline__, __unused__))

/* The place of a call in the client's source, which `farside where` shows. */
#define FARSIDE_HERE __FILE__ ":" _STRINGIFY(__LINE__)

#define FARSIDE_LIKELY(condition) __builtin_expect(!!(condition), 1)

/* A rank's segment: where its owner has it, and where this process does. If it is not mapped here, the length is 0. */
struct farside_window {
    uintptr_t _base;
    uintptr_t _length;
    char *_local;
    /* At an offset below this, 8 bytes fit. */
    uintptr_t _word_limit;
};

/* The start of a team or pair. Ranks below `_reach` have a window. */
struct farside_team {
    const struct farside_window *const *_windows;
    gex_Rank_t _reach;
    gex_Rank_t _rank;
    gex_Rank_t _size;
};

struct farside_process {
    gex_TM_t _world;
    gex_Rank_t _rank;
    gex_Rank_t _size;
    size_t _max_medium;
    /* Not 0 once any thread has had an implicit operation that did not complete at once. */
    int _tracking;
};

extern struct farside_process farside_process;

/* How the completion of an operation is learnt. */
enum farside_completion { FARSIDE_BLOCKING, FARSIDE_EXPLICIT, FARSIDE_IMPLICIT };

/* Whether `_nbytes`, at least one, lie at a rank's `_address` in memory that is mapped here; if so, gives where. */
FARSIDE_INLINE int farside_locate(const struct farside_team *_tm, gex_Rank_t _rank, const void *_address,
                                  size_t _nbytes, gex_Flags_t _flags, void **_local) {
    if (FARSIDE_LIKELY(_rank < _tm->_reach && !(_flags & (GEX_FLAG_SELF_SEG_OFFSET | GEX_FLAG_PEER_SEG_OFFSET)))) {
        const struct farside_window *_window = _tm->_windows[_rank];
        uintptr_t _offset = (uintptr_t)_address - _window->_base, _room;
        int _is_word = __builtin_constant_p(_nbytes) && _nbytes - 1 < 8;
        if (_is_word ? FARSIDE_LIKELY(_offset < _window->_word_limit)
                     : FARSIDE_LIKELY(!__builtin_sub_overflow(_window->_length, _offset, &_room) &&
                                      _nbytes - 1 < _room)) {
            *_local = _window->_local + _offset;
            return 1;
        }
    }
    return 0;
}

/* Reports that a source is free already, to a caller who asked for an event. */
FARSIDE_INLINE void farside_release_source(gex_Event_t *_lc_opt) {
    if ((uintptr_t)_lc_opt > (uintptr_t)GEX_EVENT_GROUP) *_lc_opt = GEX_EVENT_INVALID;
}
