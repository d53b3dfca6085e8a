/* Starts, endings and mistakes, chosen by the last argument. The test that runs it judges the status and output. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <gasnet_vis.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

static const char *scene;

static int is(const char *name) { return !strcmp(scene, name); }

static void on_quit(int signal_number) {
    (void)signal_number;
    gasnet_exit(write(STDOUT_FILENO, "quit\n", 5) == 5 ? 4 : 98);
}

static void on_request(gex_Token_t token, gex_AM_Arg_t is_reply) {
    if (is_reply) return;
    if (is("exit-in-handler")) gasnet_exit(12);
    if (is("request-in-handler")) gex_AM_RequestShort1(job.tm, job.rank, 128, 0, 0);
    for (int twice = 0; twice < 2 && is("reply-twice"); twice++) gex_AM_ReplyShort1(token, 128, 0, 1);
}

static int is_stopped(pid_t process) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
    return state == 'T';
}

/* The other rank fails while the last is stopped, and a child of its kills the last once that failure is known. */
static void kill_after_a_failure(int is_last) {
    pid_t own = getpid(), victim = own;
    gex_Event_Wait(gex_Coll_BroadcastNB(job.tm, job.size - 1, &victim, &victim, sizeof victim, 0));
    barrier();
    while (is_last) pause();
    kill(victim, SIGSTOP);
    while (!is_stopped(victim)) usleep(1000);
    if (fork() == 0) {
        while (kill(own, 0) == 0) usleep(1000);
        kill(victim, SIGKILL);
    }
    _exit(1);
}

static void make_mistake(void) {
    gex_Memvec_t here = {job.mine, 8}, there = {job.theirs, 9};
    uint64_t word = 0;
    volatile size_t endless = SIZE_MAX;
    gex_AD_t ad;
    gex_AD_Create(&ad, job.tm, GEX_DT_U64, GEX_OP_ADD, 0);
    if (is("past-the-end")) gex_RMA_PutBlocking(job.tm, job.next, job.theirs + SEGMENT_BYTES - 7, &word, 8, 0);
    if (is("long-past-the-end")) gex_RMA_PutBlocking(job.tm, job.next, job.theirs + 1, job.mine, SEGMENT_BYTES, 0);
    if (is("endless")) gex_RMA_PutBlocking(job.tm, job.next, job.theirs + 8, job.mine, endless, 0);
    if (is("before-the-start")) gex_RMA_GetBlocking(job.tm, &word, job.next, job.theirs - 1, 8, 0);
    if (is("no-such-rank")) gex_RMA_PutBlocking(job.tm, job.size, job.theirs, &word, 8, 0);
    if (is("offsets")) gex_RMA_PutBlocking(job.tm, job.next, job.theirs, &word, 8, GEX_FLAG_PEER_SEG_OFFSET);
    if (is("unpublished")) gex_RMA_PutBlocking(gex_TM_Pair(job.ep, 1), job.next, job.theirs, &word, 8, 0);
    if (is("wide-value")) gex_RMA_PutBlockingVal(job.tm, job.next, job.theirs, 0, 9, 0);
    if (is("uneven-lists")) gex_VIS_VectorPutBlocking(job.tm, job.next, 1, &there, 1, &here, 0);
    if (is("misaligned")) gex_AD_OpNBI_U64(ad, NULL, job.next, job.theirs + 4, GEX_OP_ADD, 1, 0, 0);
    if (is("other-operation")) gex_AD_OpNBI_U64(ad, NULL, job.next, job.theirs, GEX_OP_SUB, 1, 0, 0);
    if (is("other-type")) gex_AD_OpNBI_U32(ad, NULL, job.next, job.theirs, GEX_OP_ADD, 1, 0, 0);
    if (is("bitwise-float")) gex_Coll_ReduceToAllNB(job.tm, &word, &word, GEX_DT_DBL, 8, 1, GEX_OP_OR, NULL, NULL, 0);
    if (is("pair-as-team")) gex_Coll_BarrierNB(gex_TM_Pair(job.ep, 0), 0);
    if (is("wait-for-no-op")) gex_Event_Wait(GEX_EVENT_NO_OP);
    if (is("wait-without-notify")) gasnet_barrier_wait(0, 0);
    if (is("notify-twice")) gasnet_barrier_notify(0, 0), gasnet_barrier_notify(0, 0);
    if (is("no-such-handler")) gex_AM_RequestShort0(job.tm, job.next, 129, 0);
    if (is("other-arguments")) gex_AM_RequestShort0(job.tm, job.next, 128, 0);
    if (is("other-endpoint")) gex_AM_RequestShort1(gex_TM_Pair(job.ep, 1), job.next, 128, 0, 0);
    if (is("too-long")) gex_AM_RequestMedium0(job.tm, job.next, 128, job.mine, SEGMENT_BYTES, GEX_EVENT_NOW, 0);
    if (strstr(scene, "-in-handler") || is("reply-twice")) gex_AM_RequestShort1(job.tm, job.next, 128, 0, 0);
}

int main(int argc, char **argv) {
    gex_AM_Entry_t entry = {128, (gex_AM_Fn_t)on_request, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQREP, 1, NULL, NULL};
    scene = argc > 1 ? argv[argc - 1] : "pass";
    if (is("before-init")) gasnet_AMPoll();
    struct farside_build build = farside_this_build();
    if (is("later-headers")) build._layout = FARSIDE_LAYOUT + 1;
    int status = farside_client_init(&build, NULL, &job.client, &job.ep, &job.tm, "TEST", &argc, &argv, 0);
    if (status != GASNET_OK) {
        printf("%s %s %d\n", gasnet_ErrorName(status), farside_error_name(), farside_error_code());
        return 3;
    }
    take_place();
    int is_last = job.rank == job.size - 1;
    if (is("describe")) {
        gex_Rank_t neighbourhoods;
        gex_System_QueryMyPosition(&neighbourhoods, NULL, NULL, NULL);
        if (is_last) printf("%u ranks in %u on %s, %d arguments\n", job.size, neighbourhoods, farside_conduit(), argc - 1);
        CHECK(argv[argc] == NULL && !strcmp(argv[argc - 1], "describe"));
        return barrier(), 0;
    }
    if (is("largest") && is_last) printf("%zu\n", (size_t)gasnet_getMaxLocalSegmentSize());
    if (is("exit-before-attach") && is_last) gasnet_exit(7);
    CHECK(gex_EP_RegisterHandlers(job.ep, &entry, 1) == GASNET_OK);
    attach();
    if (is("pass") || is("largest")) return finish();
    if (is("nested")) {
        char command[4096];
        snprintf(command, sizeof command, "GASNET_PSHM_NODES=3 %s describe", argv[0]);
        CHECK(!is_last || system(command) == 0);
        return barrier(), 0;
    }
    if (is("killed-later")) kill_after_a_failure(is_last);
    if (is("quit")) signal(SIGQUIT, on_quit);
    barrier();
    if (is("other-roots")) gex_Event_Wait(gex_Coll_BroadcastNB(job.tm, job.rank, job.mine, job.mine, 8, 0));
    if (!is_last && (is("quit") || is("return") || is("exit-zero"))) for (;;) pause();
    if (is_last) {
        if (is("quit")) gasnet_exit(5);
        if (is("return")) return 9;
        if (is("exit-zero")) exit(0);
        if (is("killed")) raise(SIGKILL);
        make_mistake();
    }
    GASNET_BLOCKUNTIL(0);
    return 97;
}
