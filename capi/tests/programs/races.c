/* Threads that share plain variables. With no argument, communication or GASNet's tools order every access, and it
 * prints "passed". An argument names a mistake to make instead. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <gasnet_ratomic.h>

#include "check.h"

enum { ASK = 128, ANSWER, NOTE, CLASH };

/* Handlers use these on the receive thread, unless a poll of the main thread's is quicker. */
static int question, answer, is_answered, noted, clashing;
/* Relaxed, so that waiting for it orders nothing. */
static int steps;

static int mail;
static gasnett_atomic_t has_mail = gasnett_atomic_init(0);
static gex_AD_t domain;

static void step(void) { __atomic_fetch_add(&steps, 1, __ATOMIC_RELAXED); }

/* It does not poll, which leaves the handlers to the receive thread. */
static void await_step(void) {
    while (!__atomic_load_n(&steps, __ATOMIC_RELAXED)) sched_yield();
    __atomic_fetch_sub(&steps, 1, __ATOMIC_RELAXED);
}

static void on_ask(gex_Token_t token) { gex_AM_ReplyShort0(token, ANSWER, 0); }

/* It lingers, so that the waiter sees its flag before it ends. */
static void on_answer(gex_Token_t token) {
    (void)token, answer = question + 1, is_answered = 1;
    step();
    gasnett_nsleep(20000000);
}

static void on_note(gex_Token_t token, void *bytes, size_t length) {
    (void)token, (void)bytes, (void)length;
    noted++, step();
}

static void on_clash(gex_Token_t token) { (void)token, step(), clashing++; }

static void a_reply_follows_its_request_and_precedes_the_end_of_a_wait(void) {
    question = 41;
    gex_AM_RequestShort0(job.tm, job.next, ASK, 0);
    await_step();
    GASNET_BLOCKUNTIL(is_answered);
    CHECK(answer == 42);
}

/* A message without bytes takes a path of its own in the library. */
static void a_handler_follows_a_barrier(void) {
    noted = 10;
    barrier();
    gex_AM_RequestMedium0(job.tm, job.next, NOTE, NULL, 0, GEX_EVENT_NOW, 0);
    await_step();
    GASNET_BLOCKUNTIL(noted == 11);
}

static void *post_with_tools(void *unused) {
    mail = 1;
    gasnett_atomic_set(&has_mail, 1, GASNETT_ATOMIC_REL);
    return unused;
}

static void *post_with_remote_atomic(void *unused) {
    mail = 2;
    gex_Event_Wait(gex_AD_OpNB_U64(domain, NULL, job.next, job.theirs, GEX_OP_SET, 1, 0, GEX_FLAG_AD_REL));
    return unused;
}

static void flags_carry_what_came_before_them(void) {
    pthread_t thread;
    uint64_t flag = 0;
    CHECK(!pthread_create(&thread, NULL, post_with_tools, NULL));
    while (!gasnett_atomic_read(&has_mail, GASNETT_ATOMIC_ACQ)) sched_yield();
    CHECK(mail == 1 && !pthread_join(thread, NULL));
    gex_AD_Create(&domain, job.tm, GEX_DT_U64, GEX_OP_SET | GEX_OP_GET, 0);
    CHECK(!pthread_create(&thread, NULL, post_with_remote_atomic, NULL));
    while (!flag) gex_Event_Wait(gex_AD_OpNB_U64(domain, &flag, job.next, job.theirs, GEX_OP_GET, 0, 0, GEX_FLAG_AD_ACQ));
    CHECK(mail == 2 && !pthread_join(thread, NULL));
}

/* Both threads call the library, which must not hide the race. */
static void *clash_between_puts(void *offset) {
    gex_RMA_PutBlockingVal(job.tm, job.next, job.theirs + (size_t)offset, 1, 8, 0);
    if (offset) await_step();
    clashing++;
    if (!offset) step();
    return NULL;
}

static void make_mistake(const char *name) {
    if (!strcmp(name, "overrun")) {
        void *buffer = malloc(FARSIDE_BULK);
        gex_RMA_GetBlocking(job.tm, buffer, job.next, job.theirs, FARSIDE_BULK + 1, 0);
        free(buffer);
    } else if (!strcmp(name, "threads")) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, clash_between_puts, (void *)64));
        clash_between_puts(NULL);
        CHECK(!pthread_join(thread, NULL));
    } else {
        gex_AM_RequestShort0(job.tm, job.rank, CLASH, GEX_FLAG_IMMEDIATE);
        await_step();
        gasnett_nsleep(20000000);
        clashing++;
    }
}

int main(int argc, char **argv) {
    gex_AM_Entry_t table[] = {
        {ASK, (gex_AM_Fn_t)on_ask, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 0, NULL, NULL},
        {ANSWER, (gex_AM_Fn_t)on_answer, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REPLY, 0, NULL, NULL},
        {NOTE, (gex_AM_Fn_t)on_note, GEX_FLAG_AM_MEDIUM | GEX_FLAG_AM_REQUEST, 0, NULL, NULL},
        {CLASH, (gex_AM_Fn_t)on_clash, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 0, NULL, NULL},
    };
    setenv("GASNET_RCV_THREAD", "1", 1);
    connect_ranks(NULL, NULL);
    CHECK(gex_EP_RegisterHandlers(job.ep, table, LENGTH(table)) == GASNET_OK);
    attach();
    if (argc > 1) {
        make_mistake(argv[1]);
    } else {
        a_reply_follows_its_request_and_precedes_the_end_of_a_wait();
        a_handler_follows_a_barrier();
        flags_carry_what_came_before_them();
    }
    return finish();
}
