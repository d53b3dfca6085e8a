/* Active messages of each form and length, sent in one step or two, and what their handlers learn. */

#include "check.h"

enum { SHORT = 128, WIDE, ASK, ANSWER, COUNT };
enum { PLAIN, OWN_BUFFER, GIVEN_BUFFER, CANCELLED, WAYS };

#define REPLY_OFFSET (SEGMENT_BYTES / 2)

static unsigned char payload[100000];
static volatile int answers, counted;
static gex_AM_Entry_t table[7];

static gex_Token_Info_t about(gex_Token_t token) {
    gex_Token_Info_t info;
    CHECK(gex_Token_Info(token, &info, GEX_TI_ALL) == GEX_TI_ALL && info.gex_ep == job.ep);
    return info;
}

static void on_short(gex_Token_t token) {
    CHECK(!strcmp(about(token).gex_entry->gex_name, "short") && !about(token).gex_is_req);
    answers = answers + 1;
}

static void on_wide(gex_Token_t token, int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, int k,
                    int l, int m, int n, int o, int p) {
    int args[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p};
    for (int index = 0; index < 16; index++) CHECK(args[index] == index - 8);
    CHECK(about(token).gex_srcrank == job.previous && about(token).gex_is_req);
    gex_AM_ReplyShort(token, SHORT, 0);
}

static void check_payload(gex_Token_t token, void *bytes, size_t length, int is_long, size_t offset, int expected) {
    CHECK(length == (size_t)expected && holds(bytes, length, length) && about(token).gex_is_long == is_long);
    CHECK(is_long ? bytes == job.mine + offset : (uintptr_t)bytes % 8 == 0);
}

static void on_answer(gex_Token_t token, void *bytes, size_t length, int is_long, int expected) {
    check_payload(token, bytes, length, is_long, REPLY_OFFSET, expected);
    answers = answers + 1;
}

/* Sends the payload back in the way that it came. */
static void on_ask(gex_Token_t token, void *bytes, size_t length, int is_long, int expected, int way) {
    unsigned char *to = segment_of(job.tm, job.previous) + REPLY_OFFSET;
    check_payload(token, bytes, length, is_long, 0, expected);
    if (way != PLAIN) {
        const void *own = way == OWN_BUFFER ? bytes : NULL;
        gex_Event_t *lc = own ? GEX_EVENT_NOW : NULL;
        gex_AM_SrcDesc_t sd = is_long ? gex_AM_PrepareReplyLong(token, own, length, length, to, lc, 0, 2)
                                      : gex_AM_PrepareReplyMedium(token, own, length, length + 9, lc, 0, 2);
        if (way != CANCELLED) {
            if (!own) memcpy(gex_AM_SrcDescAddr(sd), bytes, length);
            if (is_long) gex_AM_CommitReplyLong(sd, ANSWER, length, to, 1, expected);
            else CHECK(gex_AM_CommitReplyMedium_v2(sd, ANSWER, length, 0, 0, expected) == 0);
            return;
        }
        CHECK((is_long ? gex_AM_CancelReplyLong(sd, 0) : gex_AM_CancelReplyMedium(sd, 0)) == 0);
    }
    if (is_long) gex_AM_ReplyLong2(token, ANSWER, bytes, length, to, GEX_EVENT_NOW, 0, 1, expected);
    else gex_AM_ReplyMedium2(token, ANSWER, bytes, length, GEX_EVENT_NOW, 0, 0, expected);
}

static void ask(int is_long, size_t length, int way) {
    int expected = (int)length, before = answers;
    gex_Event_t released = GEX_EVENT_NO_OP;
    fill(payload, length, length);
    if (way != PLAIN) {
        const void *own = way == OWN_BUFFER ? payload : NULL;
        gex_Event_t *lc = own ? &released : NULL;
        gex_AM_SrcDesc_t sd = is_long ? gex_AM_PrepareRequestLong(job.tm, job.next, own, length, length, NULL, lc, 0, 3)
                                      : gex_AM_PrepareRequestMedium(job.tm, job.next, own, length, SIZE_MAX, lc, 0, 3);
        CHECK(gex_AM_SrcDescSize(sd) >= length && (!own || gex_AM_SrcDescAddr(sd) == own));
        if (!own) memcpy(gex_AM_SrcDescAddr(sd), payload, length), released = GEX_EVENT_INVALID;
        if (way == CANCELLED) CHECK(gex_AM_CancelRequestMedium(sd, 0) == 0);
        else if (is_long) gex_AM_CommitRequestLong3(sd, ASK, length, job.theirs, 1, expected, way);
        else gex_AM_CommitRequestMedium3(sd, ASK, length, 0, expected, way);
    }
    if (way == PLAIN || way == CANCELLED) {
        if (is_long) gex_AM_RequestLong(job.tm, job.next, ASK, payload, length, job.theirs, &released, 0, 1, expected, way);
        else gex_AM_RequestMedium(job.tm, job.next, ASK, payload, length, &released, 0, 0, expected, way);
    }
    gex_Event_Wait(released);
    memset(payload, 0, length);
    GASNET_BLOCKUNTIL(answers == before + 1);
}

static void on_count(gex_Token_t token, void *bytes, size_t length) {
    (void)token, (void)bytes, (void)length;
    counted = counted + 1;
}

/* Nobody empties this rank's own queue, since an immediate call does not poll. */
static void an_immediate_request_gives_up_without_effect(void) {
    size_t most = gex_AM_LUBRequestMedium();
    int sent = 0;
    while (!gex_AM_RequestMedium0(job.tm, job.rank, COUNT, payload, most, GEX_EVENT_NOW, GEX_FLAG_IMMEDIATE)) sent++;
    CHECK(gex_AM_PrepareRequestMedium(job.tm, job.rank, NULL, most, most, NULL, GEX_FLAG_IMMEDIATE, 0) ==
          GEX_AM_SRCDESC_NO_OP);
    job.mine[0] = 7;
    CHECK(gex_AM_RequestLong0(job.tm, job.rank, COUNT, payload, most, job.mine, GEX_EVENT_NOW, GEX_FLAG_IMMEDIATE));
    CHECK(sent > 0 && counted == 0 && job.mine[0] == 7);
    GASNET_BLOCKUNTIL(counted >= sent);
    barrier();
    CHECK(counted == sent);
}

static void testing_an_event_runs_no_handler(void) {
    int before = counted;
    CHECK(!gex_AM_RequestMedium0(job.tm, job.rank, COUNT, payload, 1, GEX_EVENT_NOW, GEX_FLAG_IMMEDIATE));
    gex_Event_t event = gex_Coll_BarrierNB(job.tm, 0);
    int after_start = counted;
    while (gex_Event_Test(event) != GASNET_OK) continue;
    CHECK(counted == after_start);
    GASNET_BLOCKUNTIL(counted == before + 1);
}

static gex_AM_Entry_t entry(int index, gex_AM_Fn_t function, gex_Flags_t flags, unsigned count, const char *name) {
    gex_AM_Entry_t made = {(gex_AM_Index_t)index, function, flags, count, NULL, name};
    return made;
}

static void register_handlers(void) {
    table[0] = entry(0, (gex_AM_Fn_t)on_short, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REPLY, 0, NULL);
    table[1] = entry(SHORT, (gex_AM_Fn_t)on_short, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REPLY, 0, "short");
    table[2] = entry(WIDE, (gex_AM_Fn_t)on_wide, GEX_FLAG_AM_SHORT | GEX_FLAG_AM_REQUEST, 16, NULL);
    table[3] = entry(ASK, (gex_AM_Fn_t)on_ask, GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REQUEST, 3, NULL);
    table[4] = entry(ANSWER, (gex_AM_Fn_t)on_answer, GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REPLY, 2, NULL);
    table[5] = entry(COUNT, (gex_AM_Fn_t)on_count, GEX_FLAG_AM_MEDLONG | GEX_FLAG_AM_REQUEST, 0, NULL);
    table[6] = table[1];
    gex_System_SetVerboseErrors(0);
    CHECK(fails(gex_EP_RegisterHandlers(job.ep, table, 7), GASNET_ERR_BAD_ARG, "HANDLER_TAKEN"));
    table[6].gex_index = 127;
    CHECK(fails(gex_EP_RegisterHandlers(job.ep, table, 7), GASNET_ERR_BAD_ARG, "BAD_ARGUMENT"));
    /* Neither has registered anything. Fixed indices go first. */
    table[6].gex_index = 255;
    CHECK(gex_EP_RegisterHandlers(job.ep, table, 7) == GASNET_OK && table[0].gex_index == 254);
}

int main(int argc, char **argv) {
    connect_ranks(&argc, &argv);
    register_handlers();
    barrier();
    gex_AM_RequestShort(job.tm, job.next, WIDE, 0, -8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7);
    GASNET_BLOCKUNTIL(answers == 1);
    attach();
    barrier();
    for (int way = 0; way < WAYS; way++) {
        size_t lengths[] = {0, 1, 13, gex_AM_LUBRequestMedium()};
        for (size_t index = 0; index < LENGTH(lengths); index++) ask(0, lengths[index], way), ask(1, lengths[index], way);
        ask(1, sizeof payload, way);
    }
    barrier();
    an_immediate_request_gives_up_without_effect();
    testing_an_event_runs_no_handler();
    return finish();
}
