/* The job and its hosts, exit, errors, threads and handler-safe locks. */

FARSIDE_INLINE gex_Rank_t gex_System_QueryJobRank(void) { return farside_process._rank; }
FARSIDE_INLINE gex_Rank_t gex_System_QueryJobSize(void) { return farside_process._size; }

typedef const struct {
    gex_Rank_t gex_jobrank;
} gex_RankInfo_t;

/* Private in GASNet, but its own tests use it. */
#define gasneti_mynode (farside_process._rank + 0)

extern void gex_System_QueryNbrhdInfo(gex_RankInfo_t **_info_p, gex_Rank_t *_count_p, gex_Rank_t *_my_index_p);
extern void gex_System_QueryHostInfo(gex_RankInfo_t **_info_p, gex_Rank_t *_count_p, gex_Rank_t *_my_index_p);
extern void gex_System_QueryMyPosition(gex_Rank_t *_nbrhd_set_size_p, gex_Rank_t *_nbrhd_set_rank_p,
                                       gex_Rank_t *_host_set_size_p, gex_Rank_t *_host_set_rank_p);

typedef struct {
    gex_Rank_t host;
    gex_Rank_t supernode;
    /* For a rank of this supernode, what turns an address in its segment into one here. */
    uintptr_t offset;
    uintptr_t auxoffset;
} gasnet_nodeinfo_t;

extern int gasnet_getNodeInfo(gasnet_nodeinfo_t *_table, int _numentries);

/* Ends every rank with this code, unless another has given one first. */
extern void gasnet_exit(int _code) __attribute__((__noreturn__));

/* Every launcher gives its ranks the environment. */
FARSIDE_INLINE char *gasnet_getenv(const char *_name) { return getenv(_name); }

extern const char *gasnet_ErrorName(int);
extern const char *gasnet_ErrorDesc(int);
extern int gex_System_GetVerboseErrors(void);
extern void gex_System_SetVerboseErrors(int _enable);

/* Threads. The library finds a thread's state by itself, so there is nothing to pass around. */

typedef void *gasnet_threadinfo_t;

#define GASNET_BEGIN_FUNCTION() ((void)0)
#define GASNET_POST_THREADINFO(info) ((void)(info))
#define GASNET_GET_THREADINFO() ((gasnet_threadinfo_t)0)

#define GEX_THREAD_ROLE_RCV 1U
#define GEX_THREAD_ROLE_SND 2U

typedef struct {
    const char *gex_device_list;
    unsigned int gex_thread_roles;
    void *(*gex_progress_fn)(void *);
    void *gex_progress_arg;
} gex_ProgressThreadInfo_t;

extern uint64_t gex_System_QueryMaxThreads(void);
extern int gex_System_QueryHiddenAMConcurrencyLevel(void);
extern int gex_System_QueryProgressThreads(gex_Client_t, unsigned int *_count_p,
                                           const gex_ProgressThreadInfo_t **_info_p, gex_Flags_t);

/* Handlers never interrupt a thread, and one that holds such a lock may not poll, so a plain mutex is enough. */

typedef struct {
    pthread_mutex_t _mutex;
} gex_HSL_t;

#define GEX_HSL_INITIALIZER {PTHREAD_MUTEX_INITIALIZER}

static inline void gex_HSL_Init(gex_HSL_t *_hsl) { pthread_mutex_init(&_hsl->_mutex, NULL); }
static inline void gex_HSL_Destroy(gex_HSL_t *_hsl) { pthread_mutex_destroy(&_hsl->_mutex); }
static inline void gex_HSL_Lock(gex_HSL_t *_hsl) { pthread_mutex_lock(&_hsl->_mutex); }
static inline void gex_HSL_Unlock(gex_HSL_t *_hsl) { pthread_mutex_unlock(&_hsl->_mutex); }

static inline int gex_HSL_Trylock(gex_HSL_t *_hsl) {
    return pthread_mutex_trylock(&_hsl->_mutex) ? GASNET_ERR_NOT_READY : GASNET_OK;
}
