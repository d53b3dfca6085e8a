/* Ways in which rank 0 is still at work when the others end. Arguments: the way, and the others' exit code. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <gasnet_coll.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static const char *way;

static int is(const char *name) { return !strcmp(way, name); }

/* For as many tenths of a second as WORK says. It reads from the next rank, unless that may be gone. */
static void work(void) {
    if (job.rank != 0) return;
    for (int tenths = atoi(getenv("WORK")); tenths > 0; tenths--) {
        usleep(100000);
        if (!is("early-handler")) CHECK(gex_RMA_GetBlockingVal(job.tm, job.next, job.theirs, 1, 0) == 42);
    }
    printf("saved\n");
}

static void poll_for_ever(void) {
    while (job.rank == 0) gasnet_AMPoll();
}

static void meet_the_others(void) {
    if (job.rank == 0) barrier();
}

static void say_goodbye(void) { printf("goodbye\n"); }

static void *work_in_thread(void *unused) {
    work();
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(argc == 3);
    way = argv[1];
    if (is("early-handler")) atexit(work);
    connect_ranks(NULL, NULL);
    attach();
    job.mine[0] = 42;
    if (is("handler")) atexit(work);
    if (is("polling-handler")) atexit(poll_for_ever);
    if (is("waiting-handler")) atexit(meet_the_others);
    barrier();
    if (is("main")) work();
    if (is("pthread-exit")) {
        atexit(say_goodbye);
        if (job.rank == 0) CHECK(!pthread_create(&thread, NULL, work_in_thread, NULL));
        pthread_exit(NULL);
    }
    /* The others' code comes first. */
    if (job.rank == 0) usleep(200000);
    return atoi(argv[2]);
}
