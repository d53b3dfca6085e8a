/* What the test programs share. Run without arguments, each checks itself on any number of ranks, and rank 0 prints
 * "passed". They are written in the common subset of C99 and C++11. */

#include <farside.h>
#include <stdio.h>

#define CHECK(condition)                                                                               \
    do {                                                                                               \
        if (!(condition)) {                                                                            \
            fprintf(stderr, "%s:%d: rank %u: FAILED: %s\n", __FILE__, __LINE__, job.rank, #condition); \
            gasnet_exit(99);                                                                           \
        }                                                                                              \
    } while (0)

#define SEGMENT_BYTES ((size_t)1 << 20)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

static struct {
    gex_Client_t client;
    gex_EP_t ep;
    gex_TM_t tm;
    gex_Segment_t segment;
    gex_Rank_t rank, size, next, previous;
    /* This rank's segment, and the owner's address of the next rank's. */
    unsigned char *mine, *theirs;
} job;

static inline void barrier(void) { gex_Event_Wait(gex_Coll_BarrierNB(job.tm, 0)); }

static inline unsigned char *segment_of(gex_TM_t tm, gex_Rank_t rank) {
    void *base = NULL;
    CHECK(gex_Segment_QueryBound(tm, rank, &base, NULL, NULL) == 0);
    return (unsigned char *)base;
}

static inline void take_place(void) {
    job.rank = gex_TM_QueryRank(job.tm);
    job.size = gex_TM_QuerySize(job.tm);
    job.next = (job.rank + 1) % job.size;
    job.previous = (job.rank + job.size - 1) % job.size;
}

static inline void connect_ranks(int *argc, char ***argv) {
    CHECK(gex_Client_Init(&job.client, &job.ep, &job.tm, "TEST", argc, argv, 0) == GASNET_OK);
    take_place();
}

static inline void attach(void) {
    CHECK(gex_Segment_Attach(&job.segment, job.tm, SEGMENT_BYTES) == GASNET_OK);
    job.mine = (unsigned char *)gex_Segment_QueryAddr(job.segment);
    job.theirs = segment_of(job.tm, job.next);
}

static inline int finish(void) {
    barrier();
    if (job.rank == 0) printf("passed\n");
    return 0;
}

static inline void fill(unsigned char *bytes, size_t length, size_t seed) {
    for (size_t index = 0; index < length; index++) bytes[index] = (unsigned char)(seed * 31 + index + index / 251);
}

static inline int holds(const void *bytes, size_t length, size_t seed) {
    for (size_t index = 0; index < length; index++)
        if (((const unsigned char *)bytes)[index] != (unsigned char)(seed * 31 + index + index / 251)) return 0;
    return 1;
}

/* Whether a call returned this class, for the reason with this name. */
static inline int fails(int status, int error_class, const char *name) {
    return status == error_class && !strcmp(farside_error_name(), name) && strstr(farside_error_text(), name);
}
