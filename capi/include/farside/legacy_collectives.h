/* GASNet-1's collectives. A client can name only one team, which has every rank. */

typedef struct farside_legacy_team *gasnet_team_handle_t;
typedef gex_Event_t gasnet_coll_handle_t;
typedef uint32_t gasnet_image_t;

#define GASNET_TEAM_ALL ((gasnet_team_handle_t)(uintptr_t)1)
#define GASNET_COLL_INVALID_HANDLE GEX_EVENT_INVALID

/* Whose buffers must be ready before data moves, and whose must be filled before the call completes. */
#define GASNET_COLL_IN_NOSYNC 0x01
#define GASNET_COLL_IN_MYSYNC 0x02
#define GASNET_COLL_IN_ALLSYNC 0x04
#define GASNET_COLL_OUT_NOSYNC 0x08
#define GASNET_COLL_OUT_MYSYNC 0x10
#define GASNET_COLL_OUT_ALLSYNC 0x20
#define GASNET_COLL_SYNC_FLAG_MASK 0x3f

/* Hints, which change nothing. */
#define GASNET_COLL_LOCAL 0x80
#define GASNET_COLL_FIXED_THREADS_PER_NODE 0x200
#define GASNET_COLL_DST_IN_SEGMENT 0x400
#define GASNET_COLL_SRC_IN_SEGMENT 0x800
#define GASNET_COLL_DISABLE_AUTOTUNE 0x40000
#define GASNET_COLL_NO_IMAGES 0x80000

enum farside_movement { FARSIDE_BROADCAST, FARSIDE_SCATTER, FARSIDE_GATHER, FARSIDE_GATHER_ALL, FARSIDE_EXCHANGE };

extern gex_Event_t farside_legacy_collective(enum farside_movement, gasnet_team_handle_t, gasnet_image_t _root,
                                             void *_dst, const void *_src, size_t _nbytes, int _flags,
                                             const char *_site);

#define FARSIDE_MOVE(...) FARSIDE_SENDING(farside_legacy_collective(__VA_ARGS__, FARSIDE_HERE))

#define gasnet_coll_broadcast_nb(team, dst, root, ...) FARSIDE_MOVE(FARSIDE_BROADCAST, team, root, dst, __VA_ARGS__)
#define gasnet_coll_scatter_nb(team, dst, root, ...) FARSIDE_MOVE(FARSIDE_SCATTER, team, root, dst, __VA_ARGS__)
#define gasnet_coll_gather_nb(...) FARSIDE_MOVE(FARSIDE_GATHER, __VA_ARGS__)
#define gasnet_coll_gather_all_nb(team, ...) FARSIDE_MOVE(FARSIDE_GATHER_ALL, team, 0, __VA_ARGS__)
#define gasnet_coll_exchange_nb(team, ...) FARSIDE_MOVE(FARSIDE_EXCHANGE, team, 0, __VA_ARGS__)

#define gasnet_coll_broadcast(...) gex_Event_Wait(gasnet_coll_broadcast_nb(__VA_ARGS__))
#define gasnet_coll_scatter(...) gex_Event_Wait(gasnet_coll_scatter_nb(__VA_ARGS__))
#define gasnet_coll_gather(...) gex_Event_Wait(gasnet_coll_gather_nb(__VA_ARGS__))
#define gasnet_coll_gather_all(...) gex_Event_Wait(gasnet_coll_gather_all_nb(__VA_ARGS__))
#define gasnet_coll_exchange(...) gex_Event_Wait(gasnet_coll_exchange_nb(__VA_ARGS__))

#define gasnet_coll_wait_sync(handle) gex_Event_Wait(handle)
#define gasnet_coll_wait_sync_some(handles, count) gex_Event_WaitSome(handles, count, 0)
#define gasnet_coll_wait_sync_all(handles, count) gex_Event_WaitAll(handles, count, 0)
#define gasnet_coll_try_sync(handle) gex_Event_Test(handle)
#define gasnet_coll_try_sync_some(handles, count) gex_Event_TestSome(handles, count, 0)
#define gasnet_coll_try_sync_all(handles, count) gex_Event_TestAll(handles, count, 0)

/* That team's barrier is the job's. */
FARSIDE_INLINE void farside_only_team(gasnet_team_handle_t _team) { (void)_team; }

#define gasnet_coll_barrier(team, id, flags) (farside_only_team(team), gasnet_barrier(id, flags))
#define gasnet_coll_barrier_notify(team, id, flags) (farside_only_team(team), gasnet_barrier_notify(id, flags))
#define gasnet_coll_barrier_wait(team, id, flags) (farside_only_team(team), gasnet_barrier_wait(id, flags))
#define gasnet_coll_barrier_try(team, id, flags) (farside_only_team(team), gasnet_barrier_try(id, flags))
#define gasnet_coll_barrier_result(team, id) (farside_only_team(team), gasnet_barrier_result(id))

/* There is no tuner, so no state of one to keep. */
#define gasnet_coll_loadTuningState(file, team) ((void)(file), farside_only_team(team))
#define gasnet_coll_dumpTuningState gasnet_coll_loadTuningState
#define gasnet_coll_dumpProfile gasnet_coll_loadTuningState
