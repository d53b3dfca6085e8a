/* The client, and its endpoints, segments and teams. */

/* What the program was compiled for. One library serves every conduit and threading mode. */
struct farside_build {
    int _layout;
    const char *_conduit;
    const char *_command;
    int _single_threaded;
    int _hidden_concurrency;
};

enum farside_segment_mode { FARSIDE_FAST, FARSIDE_LARGE, FARSIDE_EVERYTHING };

/* From layout 2 on, init takes the address of this. */
struct farside_segment_build {
    struct farside_build _build;
    enum farside_segment_mode _mode;
    uint64_t _limit;
    const char *_limit_text;
};

/* A client's default for GASNET_MAX_SEGSIZE, of which the text comes first. It may define either, and C may also just
 * assign to them before init. */
#ifdef __cplusplus
extern uint64_t gasnet_max_segsize;
extern const char *gasnet_max_segsize_str;
static uint64_t farside_own_limit __attribute__((__weakref__("gasnet_max_segsize")));
static const char *farside_own_limit_text __attribute__((__weakref__("gasnet_max_segsize_str")));
#define FARSIDE_OWN_LIMITS \
    &farside_own_limit ? farside_own_limit : 0, &farside_own_limit_text ? farside_own_limit_text : NULL
#else
__attribute__((__common__)) uint64_t gasnet_max_segsize;
__attribute__((__common__)) const char *gasnet_max_segsize_str;
#define FARSIDE_OWN_LIMITS gasnet_max_segsize, gasnet_max_segsize_str
#endif

/* The processes of a job that somebody else has started. See farside.h. */
struct farside_peers;

extern int farside_client_init(const struct farside_build *, const struct farside_peers *, gex_Client_t *, gex_EP_t *,
                               gex_TM_t *, const char *, int *, char ***, gex_Flags_t);

/* On its own it has the first layout. */
FARSIDE_INLINE struct farside_build farside_this_build(void) {
    struct farside_build _build = {1, FARSIDE_DEFAULT_CONDUIT, FARSIDE_COMMAND, 0,
                                   GASNET_HIDDEN_AM_CONCURRENCY_LEVEL};
#ifdef GASNET_SEQ
    _build._single_threaded = 1;
#endif
    return _build;
}

FARSIDE_INLINE struct farside_segment_build farside_whole_build(void) {
    struct farside_segment_build _whole = {farside_this_build(), FARSIDE_SEGMENT_MODE, FARSIDE_OWN_LIMITS};
    _whole._build._layout = FARSIDE_LAYOUT;
    return _whole;
}

static inline int gex_Client_Init(gex_Client_t *_client_p, gex_EP_t *_ep_p, gex_TM_t *_tm_p, const char *_name,
                                  int *_argc, char ***_argv, gex_Flags_t _flags) {
    struct farside_segment_build _whole = farside_whole_build();
    return farside_client_init(&_whole._build, NULL, _client_p, _ep_p, _tm_p, _name, _argc, _argv, _flags);
}

extern const char *gex_Client_QueryName(gex_Client_t);
extern gex_Flags_t gex_Client_QueryFlags(gex_Client_t);
extern void *gex_Client_QueryCData(gex_Client_t);
extern void gex_Client_SetCData(gex_Client_t, const void *);

/* Endpoints. Those after the first are reached through pairs, and through teams from gex_TM_Create. */

extern int gex_EP_Create(gex_EP_t *_ep_p, gex_Client_t, gex_EP_Capabilities_t, gex_Flags_t);
extern int gex_EP_BindSegment(gex_EP_t, gex_Segment_t, gex_Flags_t);
extern int gex_EP_PublishBoundSegment(gex_TM_t, gex_EP_t *_eps, size_t _num_eps, gex_Flags_t);
extern gex_Event_t gex_EP_QueryBoundSegmentNB(gex_TM_t, gex_Rank_t, void **_owneraddr_p, void **_localaddr_p,
                                              uintptr_t *_size_p, gex_Flags_t);
extern gex_Client_t gex_EP_QueryClient(gex_EP_t);
extern gex_Segment_t gex_EP_QuerySegment(gex_EP_t);
extern gex_EP_Index_t gex_EP_QueryIndex(gex_EP_t);
extern gex_Flags_t gex_EP_QueryFlags(gex_EP_t);
extern void *gex_EP_QueryCData(gex_EP_t);
extern void gex_EP_SetCData(gex_EP_t, const void *);

/* Segments. */

extern int gex_Segment_Attach(gex_Segment_t *_segment_p, gex_TM_t, uintptr_t _size);
extern int gex_Segment_Create(gex_Segment_t *_segment_p, gex_Client_t, gex_Addr_t _address, uintptr_t _length,
                              gex_MK_t, gex_Flags_t);
extern void gex_Segment_Destroy(gex_Segment_t, gex_Flags_t);
extern int gex_Segment_QueryBound(gex_TM_t, gex_Rank_t, void **_owneraddr_p, void **_localaddr_p, uintptr_t *_size_p);
extern gex_Client_t gex_Segment_QueryClient(gex_Segment_t);
extern void *gex_Segment_QueryAddr(gex_Segment_t);
extern uintptr_t gex_Segment_QuerySize(gex_Segment_t);
extern gex_Flags_t gex_Segment_QueryFlags(gex_Segment_t);
extern void *gex_Segment_QueryCData(gex_Segment_t);
extern void gex_Segment_SetCData(gex_Segment_t, const void *);

typedef struct {
    void *addr;
    uintptr_t size;
} gasnet_seginfo_t;

extern int gasnet_getSegmentInfo(gasnet_seginfo_t *_table, int _numentries);
extern uintptr_t gasnet_getMaxLocalSegmentSize(void);
extern uintptr_t gasnet_getMaxGlobalSegmentSize(void);

/* If set, attaching calls it with the new segment before any other rank can use that. */
extern void (*gasnet_client_attach_hook)(void *, uintptr_t);

/* Teams and pairs. */

extern size_t gex_TM_Split(gex_TM_t *_new_tm_p, gex_TM_t _parent_tm, int _color, int _key, void *_scratch_addr,
                           size_t _scratch_size, gex_Flags_t);
extern size_t gex_TM_Create(gex_TM_t *_new_tms, size_t _num_new_tms, gex_TM_t _parent_tm, gex_EP_Location_t *_args,
                            size_t _numargs, gex_Addr_t *_scratch_addrs, size_t _scratch_size, gex_Flags_t);
extern int gex_TM_Destroy(gex_TM_t, gex_Memvec_t *_scratch_p, gex_Flags_t);
extern gex_TM_t gex_TM_Pair(gex_EP_t _local_ep, gex_EP_Index_t _remote_ep_index);
extern gex_Rank_t gex_TM_TranslateRankToJobrank(gex_TM_t, gex_Rank_t);
extern gex_Rank_t gex_TM_TranslateJobrankToRank(gex_TM_t, gex_Rank_t);
extern gex_EP_Location_t gex_TM_TranslateRankToEP(gex_TM_t, gex_Rank_t, gex_Flags_t);
extern gex_Client_t gex_TM_QueryClient(gex_TM_t);
extern gex_EP_t gex_TM_QueryEP(gex_TM_t);
extern gex_Flags_t gex_TM_QueryFlags(gex_TM_t);
extern void *gex_TM_QueryCData(gex_TM_t);
extern void gex_TM_SetCData(gex_TM_t, const void *);

FARSIDE_INLINE gex_Rank_t gex_TM_QueryRank(gex_TM_t _tm) { return _tm->_rank; }
FARSIDE_INLINE gex_Rank_t gex_TM_QuerySize(gex_TM_t _tm) { return _tm->_size; }

extern gex_Event_t farside_start_barrier(gex_TM_t, gex_Flags_t, const char *_site);
extern void farside_team_barrier(gex_TM_t, gex_Flags_t, const char *_site);

#define gex_Coll_BarrierNB(...) farside_start_barrier(__VA_ARGS__, FARSIDE_HERE)
#define gex_Coll_BarrierBlocking(...) farside_team_barrier(__VA_ARGS__, FARSIDE_HERE)
