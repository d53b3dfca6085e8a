/* Threads with implicit groups of their own, events that change hands, and a thread that runs handlers. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <sched.h>

#include "check.h"

enum { THREADS = 3, EACH = 100, BYTES = 50000 };

static gex_HSL_t lock = GEX_HSL_INITIALIZER;
static int handled;
static unsigned char buffers[THREADS][BYTES];

static int add(int amount) {
    gex_HSL_Lock(&lock);
    int total = handled += amount;
    gex_HSL_Unlock(&lock);
    return total;
}

static void on_request(gex_Token_t token) { (void)token, add(1); }

/* It leaves its get for the main thread to wait for. */
static void *work(void *argument) {
    size_t index = (size_t)argument;
    unsigned char *there = job.theirs + index * BYTES;
    fill(buffers[index], BYTES, index);
    gex_RMA_PutNBI(job.tm, job.next, there, buffers[index], BYTES, GEX_EVENT_DEFER, 0);
    for (int count = 0; count < EACH; count++) gex_AM_RequestShort0(job.tm, job.next, 128, 0);
    gex_NBI_Wait(GEX_EC_PUT, 0);
    memset(buffers[index], 0, BYTES);
    gex_NBI_BeginAccessRegion(0);
    gex_RMA_GetNBI(job.tm, buffers[index], job.next, there, BYTES, 0);
    return gex_NBI_EndAccessRegion(0);
}

int main(int argc, char **argv) {
    gex_AM_Entry_t entry = {128, (gex_AM_Fn_t)on_request, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 0, NULL, NULL};
    gex_Flags_t flags = argc > 1 && !strcmp(argv[1], "deferred") ? GEX_FLAG_DEFER_THREADS : 0;
    pthread_t threads[THREADS], receiver;
    setenv("GASNET_RCV_THREAD", GASNET_HIDDEN_AM_CONCURRENCY_LEVEL ? "1" : "0", 1);
    CHECK(gex_Client_Init(&job.client, &job.ep, &job.tm, "TEST", NULL, NULL, flags) == GASNET_OK);
    CHECK(gex_System_QueryHiddenAMConcurrencyLevel() == GASNET_HIDDEN_AM_CONCURRENCY_LEVEL);
    take_place();
    if (flags) {
        const gex_ProgressThreadInfo_t *info;
        unsigned count;
        CHECK(gex_System_QueryProgressThreads(job.client, &count, &info, 0) == GASNET_OK && count == 1);
        CHECK(pthread_create(&receiver, NULL, info->gex_progress_fn, info->gex_progress_arg) == 0);
    }
    CHECK(gex_EP_RegisterHandlers(job.ep, &entry, 1) == GASNET_OK);
    attach();
    for (size_t index = 0; index < THREADS; index++) CHECK(!pthread_create(&threads[index], NULL, work, (void *)index));
    for (size_t index = 0; index < THREADS; index++) {
        void *event;
        CHECK(!pthread_join(threads[index], &event));
        gex_Event_Wait((gex_Event_t)event);
        CHECK(holds(buffers[index], BYTES, index));
    }
    GASNET_BLOCKUNTIL(add(0) >= THREADS * EACH);
    barrier();
    /* Nothing but the receive thread can run this one. */
    CHECK(gex_AM_RequestShort0(job.tm, job.rank, 128, GEX_FLAG_IMMEDIATE) == 0);
    while (add(0) == THREADS * EACH) GASNET_HIDDEN_AM_CONCURRENCY_LEVEL ? sched_yield() : gasnet_AMPoll();
    return finish();
}
