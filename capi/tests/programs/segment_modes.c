/* The calls of Chapel's runtime, in its order, in whichever segment mode this is compiled for. It attaches before it
 * registers, polls on a thread of its own, and waits for barriers with `try`. An argument names a mistake to make. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <gasnet.h>
#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

enum { SIGNAL = 128, LANDED, SEND_BACK, ARRAY = 300000 };

const char *gasnet_max_segsize_str = "4MB/P";

static gasnett_atomic_t signals = gasnett_atomic_init(0), stops = gasnett_atomic_init(0);
static unsigned char global[ARRAY], own[ARRAY];

struct errand {
    unsigned char *from, *to;
};

static void on_signal(gasnet_token_t token) { (void)token, gasnett_atomic_increment(&signals, GASNETT_ATOMIC_REL); }

static void on_landed(gasnet_token_t token, void *bytes, size_t length) {
    CHECK(holds(bytes, length, job.rank));
    on_signal(token);
}

static void on_send_back(gasnet_token_t token, void *bytes, size_t length) {
    const struct errand *errand = (const struct errand *)bytes;
    CHECK(length == sizeof *errand && !gasnet_AMReplyLong0(token, LANDED, errand->from, ARRAY, errand->to));
}

static void *keep_polling(void *unused) {
    while (!gasnett_atomic_read(&stops, 0)) gasnet_AMPoll(), sched_yield();
    return unused;
}

static void meet(void) {
    int status;
    gasnet_barrier_notify('m', 0);
    while ((status = gasnet_barrier_try('m', 0)) == GASNET_ERR_NOT_READY) sched_yield();
    CHECK(status == GASNET_OK);
}

/* The next rank's value of a pointer. */
static unsigned char *theirs(const void *mine) {
    unsigned char **all = (unsigned char **)calloc(job.size, sizeof *all), *next;
    gasnet_coll_gather_all(GASNET_TEAM_ALL, all, &mine, sizeof mine, GASNET_COLL_IN_MYSYNC | GASNET_COLL_OUT_MYSYNC);
    next = all[job.next];
    free(all);
    return next;
}

static void reach(unsigned char *mine) {
    const size_t counts[] = {8, 5, 2}, packed[] = {8, 40}, spread[] = {9000, 100000};
    struct errand errand = {theirs(mine), mine};
    unsigned char *there = errand.from, rows[80];
    uint32_t before = gasnett_atomic_read(&signals, 0);
    uint64_t old = 0;
    gex_AD_t ad;
    fill(own, ARRAY, job.rank);
    gasnet_handle_t handles[] = {gasnet_put_nb_bulk(job.next, there, own, ARRAY - 8), GASNET_INVALID_HANDLE};
    gasnet_put(job.next, there + ARRAY - 8, own + ARRAY - 8, 8);
    gasnet_wait_syncnb_some(handles, 2);
    meet();
    CHECK(holds(mine, ARRAY, job.previous));
    memset(own, 0, ARRAY);
    handles[0] = gasnet_get_nb_bulk(own, job.next, there, ARRAY);
    while (gasnet_try_syncnb_some(handles, 1) != GASNET_OK) continue;
    gasnet_gets_bulk(rows, packed, job.next, there, spread, counts, 2);
    CHECK(holds(own, ARRAY, job.rank) && !memcmp(rows + 72, own + 136000, 8));
    gasnet_puts_bulk(job.next, there, spread, rows, packed, counts, 2);
    meet();

    /* Only rank 0 asks, since the answer overwrites what another would ask for. */
    if (job.rank == 0) {
        gasnet_AMRequestMedium0(job.next, SEND_BACK, &errand, sizeof errand);
        GASNET_BLOCKUNTIL(gasnett_atomic_read(&signals, GASNETT_ATOMIC_ACQ) == before + 1);
    }
    meet();
    gex_AD_Create(&ad, job.tm, GEX_DT_U64, GEX_OP_ADD | GEX_OP_FADD, 0);
    gasnet_put_val(job.next, there, 1, 8);
    for (int turn = 0; turn < 3; turn++) gex_AD_OpNBI_U64(ad, NULL, job.next, there, GEX_OP_ADD, 2, 0, 0);
    gasnet_wait_syncnbi_all();
    gex_Event_Wait(gex_AD_OpNB_U64(ad, &old, job.next, there, GEX_OP_FADD, 0, 0, 0));
    CHECK(old == 7);
    gex_AD_Destroy(ad);
    meet();
}

#ifdef GASNET_SEGMENT_EVERYTHING
/* Pages that can be written, only read, and not even read, and then writable ones again. */
static void reach_all_memory(const char *mistake) {
    const size_t page = GASNET_PAGESIZE, counts[] = {8, 2}, packed[] = {8}, around[] = {3 * page};
    unsigned char *pages = (unsigned char *)gasnett_mmap(32 * page), *heap = (unsigned char *)malloc(ARRAY);
    uint64_t stack[ARRAY / 8];
    CHECK(!mprotect(pages + page, page, PROT_READ) && !mprotect(pages + 2 * page, page, PROT_NONE));
    unsigned char *there = theirs(pages);
    if (!strcmp(mistake, "null") && job.rank == 0) gasnet_get(own, job.next, NULL, 8);
    if (!strcmp(mistake, "hole") && job.rank == 0) gasnet_get(own, job.next, there, 4 * page);
    if (!strcmp(mistake, "constant") && job.rank == 0) gasnet_put(job.next, there, own, sizeof own / 4);
    if (!strcmp(mistake, "message") && job.rank == 0) gasnet_AMRequestLong0(job.next, LANDED, own, 8, there + page);
    if (*mistake) GASNET_BLOCKUNTIL(0);

    gasnet_puts_bulk(job.next, there, around, own, packed, counts, 1);
    gasnet_get(own, job.next, theirs("text"), 5);
    CHECK(!strcmp((char *)own, "text"));
    reach(heap), reach(global), reach((unsigned char *)stack);
    free(heap);
}
#endif

/* The limit would not bind root, so the process also gives up its capabilities. */
static void limit_locked_memory(const char *mebibytes) {
    const struct rlimit limit = {(rlim_t)atoi(mebibytes) << 20, (rlim_t)atoi(mebibytes) << 20};
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0, 0, 0}, {0, 0, 0}};
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &limit) && !syscall(SYS_capset, &header, none));
}

int main(int argc, char **argv) {
    gex_AM_Entry_t table[] = {{SIGNAL, (gex_AM_Fn_t)on_signal, GEX_FLAG_AM_REQREP | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
                              {LANDED, (gex_AM_Fn_t)on_landed, GEX_FLAG_AM_REQREP | GEX_FLAG_AM_LONG, 0, NULL, NULL},
                              {SEND_BACK, (gex_AM_Fn_t)on_send_back, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL}};
    const size_t counts[] = {2, 2}, apart[] = {4}, together[] = {2};
    gasnet_seginfo_t segment;
    pthread_t poller;
    if (getenv("LOCKABLE_MIB")) limit_locked_memory(getenv("LOCKABLE_MIB"));
    CHECK(!gex_Client_Init(&job.client, &job.ep, &job.tm, "chapel", &argc, &argv, GEX_FLAG_USES_GASNET1));
    take_place();
    CHECK(GASNETI_MAX_THREADS > 1 && !gex_Segment_Attach(&job.segment, job.tm, gasnet_getMaxLocalSegmentSize()));
    CHECK(!gex_EP_RegisterHandlers(job.ep, table, LENGTH(table)) && !gasnet_getSegmentInfo(&segment, 1));
    CHECK(!gasnet_set_waitmode(GASNET_WAIT_BLOCK));
    meet();
    CHECK(!pthread_create(&poller, NULL, keep_polling, NULL));
#ifdef GASNET_SEGMENT_EVERYTHING
    CHECK(job.segment == GEX_SEGMENT_INVALID && segment.addr == NULL && segment.size == UINTPTR_MAX);
    CHECK(gex_Segment_QueryBound(job.tm, job.next, NULL, NULL, NULL) != 0);
    reach_all_memory(argc > 1 ? argv[1] : "");
#else
    CHECK(getenv("GASNET_MAX_SEGSIZE") || segment.size == 4 << 20);
    reach((unsigned char *)gex_Segment_QueryAddr(job.segment));
#endif
    memcpy(global, "ab--cd", 6);
    gasnet_gets_bulk(own, together, job.rank, global, apart, counts, 1);
    CHECK(!memcmp(own, "abcd", 4));
    meet();
    gasnett_atomic_set(&stops, 1, 0);
    CHECK(!pthread_join(poller, NULL));
    gasnet_exit(finish());
}
