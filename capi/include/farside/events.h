/* Learning of completion: events, the implicit groups of a thread, polling and the job's barrier. */

typedef uint32_t gex_EC_t;

#define GEX_EC_PUT ((gex_EC_t)3)
#define GEX_EC_LC ((gex_EC_t)2)
#define GEX_EC_AM ((gex_EC_t)2)
#define GEX_EC_GET ((gex_EC_t)4)
#define GEX_EC_RMW ((gex_EC_t)8)
#define GEX_EC_ALL (~(gex_EC_t)0)

extern int farside_event_test(gex_Event_t);
extern void farside_event_wait(gex_Event_t, const char *_site);
extern int farside_implicit_test(gex_EC_t);
extern void farside_implicit_wait(gex_EC_t, const char *_site);
extern void farside_wait_some(gex_Event_t *, size_t _count, gex_Flags_t, const char *_site);
extern void farside_wait_all(gex_Event_t *, size_t _count, gex_Flags_t, const char *_site);

FARSIDE_INLINE int gex_Event_Test(gex_Event_t _event) { return _event ? farside_event_test(_event) : GASNET_OK; }

FARSIDE_INLINE void farside_event_wait_inline(gex_Event_t _event, const char *_site) {
    if (_event) farside_event_wait(_event, _site);
}

#define gex_Event_Wait(...) farside_event_wait_inline(__VA_ARGS__, FARSIDE_HERE)
#define gex_Event_WaitSome(...) farside_wait_some(__VA_ARGS__, FARSIDE_HERE)
#define gex_Event_WaitAll(...) farside_wait_all(__VA_ARGS__, FARSIDE_HERE)

extern int gex_Event_TestSome(gex_Event_t *, size_t _count, gex_Flags_t);
extern int gex_Event_TestAll(gex_Event_t *, size_t _count, gex_Flags_t);
extern gex_Event_t gex_Event_QueryLeaf(gex_Event_t _root, gex_EC_t);

FARSIDE_INLINE int gex_NBI_Test(gex_EC_t _categories, gex_Flags_t _flags) {
    (void)_flags;
    return __atomic_load_n(&farside_process._tracking, __ATOMIC_RELAXED) ? farside_implicit_test(_categories) : GASNET_OK;
}

FARSIDE_INLINE void farside_implicit_wait_inline(gex_EC_t _categories, gex_Flags_t _flags, const char *_site) {
    (void)_flags;
    if (__atomic_load_n(&farside_process._tracking, __ATOMIC_RELAXED)) farside_implicit_wait(_categories, _site);
}

#define gex_NBI_Wait(...) farside_implicit_wait_inline(__VA_ARGS__, FARSIDE_HERE)

extern void gex_NBI_BeginAccessRegion(gex_Flags_t);
extern gex_Event_t gex_NBI_EndAccessRegion(gex_Flags_t);

/* Polling. A wait spins, yields and then sleeps by itself, so the wait mode is only checked. */

#define GASNET_WAIT_SPIN 0
#define GASNET_WAIT_BLOCK 1
#define GASNET_WAIT_SPINBLOCK 2

extern int gasnet_set_waitmode(int);
extern int gasnet_AMPoll(void);

struct farside_waiter {
    uint64_t _state[32];
};

extern void farside_wait_begin(struct farside_waiter *, const char *_site);
extern void farside_wait_step(struct farside_waiter *);
extern void farside_wait_end(struct farside_waiter *);

#define GASNET_BLOCKUNTIL(condition)                            \
    do {                                                        \
        if (!FARSIDE_CONDITION(condition)) {                    \
            struct farside_waiter _farside_waiter;              \
            farside_wait_begin(&_farside_waiter, FARSIDE_HERE); \
            do farside_wait_step(&_farside_waiter);             \
            while (!FARSIDE_CONDITION(condition));              \
            farside_wait_end(&_farside_waiter);                 \
        }                                                       \
        FARSIDE_CONDITION_MET();                                \
    } while (0)

/* The named barrier over the whole job. */

#define GASNET_BARRIERFLAG_ANONYMOUS 1
#define GASNET_BARRIERFLAG_MISMATCH 2
#define GASNET_BARRIERFLAG_UNNAMED 9

extern int farside_barrier(int _id, int _flags, const char *_site);
extern void farside_barrier_notify(int _id, int _flags, const char *_site);
extern int farside_barrier_wait(int _id, int _flags, const char *_site);

#define gasnet_barrier(...) farside_barrier(__VA_ARGS__, FARSIDE_HERE)
#define gasnet_barrier_notify(...) farside_barrier_notify(__VA_ARGS__, FARSIDE_HERE)
#define gasnet_barrier_wait(...) farside_barrier_wait(__VA_ARGS__, FARSIDE_HERE)

extern int gasnet_barrier_try(int _id, int _flags);
extern int gasnet_barrier_result(int *_id);
