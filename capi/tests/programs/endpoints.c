/* Messages, teams and atomics on endpoints after the first, and created segments that neighbours map. */

#include <gasnet_coll.h>
#include <gasnet_mk.h>
#include <gasnet_ratomic.h>
#include <gasnet_vis.h>

#include "check.h"

enum { ASK = 128, ANSWER, OWN, NOTICE, ENDPOINTS = 3, BYTES = 1 << 18, REPLIES = BYTES / 2 };

static gex_EP_t eps[ENDPOINTS];
static unsigned char *memory[ENDPOINTS], payload[100000];
static volatile int answers, owns[2], notices;

static int index_of(gex_Token_t token) {
    gex_Token_Info_t info;
    gex_Token_Info(token, &info, GEX_TI_EP);
    return gex_EP_QueryIndex(info.gex_ep);
}

#define SPARE(X) X(a) X(b) X(c) X(d) X(e) X(f) X(g) X(h) X(i) X(j) X(k) X(l) X(m)
#define PARAMETER(name) , int name
#define ADDED(name) +name
#define ONE(name) , 1

/* It has all 16 arguments, so that a full payload leaves no room to spare. */
static void on_ask(gex_Token_t token, void *bytes, size_t length, int from, int to, int is_long SPARE(PARAMETER)) {
    unsigned char *back = segment_of(gex_TM_Pair(eps[to], (gex_EP_Index_t)from), job.previous) + REPLIES;
    CHECK(index_of(token) == to && holds(bytes, length, length) && (0 SPARE(ADDED)) == 13);
    CHECK(is_long ? bytes == memory[to] : (uintptr_t)bytes % 8 == 0);
    if (is_long) gex_AM_ReplyLong(token, ANSWER, bytes, length, back, GEX_EVENT_NOW, 0, from, 1);
    else gex_AM_ReplyMedium(token, ANSWER, bytes, length, GEX_EVENT_NOW, 0, from, 0);
}

static void on_answer(gex_Token_t token, void *bytes, size_t length, int from, int is_long) {
    CHECK(index_of(token) == from && holds(bytes, length, length) && (!is_long || bytes == memory[from] + REPLIES));
    answers = answers + 1;
}

static void on_first(gex_Token_t token) { (void)token, owns[0] = owns[0] + 1; }
static void on_last(gex_Token_t token) { (void)token, owns[1] = owns[1] + 1; }

static void on_notice(gex_Token_t token, void *bytes, size_t length) {
    CHECK(index_of(token) == 1 && length == 1 && *(unsigned char *)bytes == memory[1][0]);
    notices = notices + 1;
}

static void ask(int from, int to, int is_long, size_t length, int is_prepared) {
    gex_TM_t pair = gex_TM_Pair(eps[from], (gex_EP_Index_t)to);
    int before = answers;
    fill(payload, length, length);
    if (is_prepared) {
        gex_AM_SrcDesc_t sd = gex_AM_PrepareRequestMedium(pair, job.next, NULL, length, length, NULL, 0, 16);
        memcpy(gex_AM_SrcDescAddr(sd), payload, length);
        gex_AM_CommitRequestMedium(sd, ASK, length, from, to, 0 SPARE(ONE));
    } else if (is_long) {
        gex_AM_RequestLong(pair, job.next, ASK, payload, length, segment_of(pair, job.next), GEX_EVENT_NOW, 0, from, to,
                           1 SPARE(ONE));
    } else {
        gex_AM_RequestMedium(pair, job.next, ASK, payload, length, GEX_EVENT_NOW, 0, from, to, 0 SPARE(ONE));
    }
    GASNET_BLOCKUNTIL(answers == before + 1);
}

static void every_two_endpoints_exchange_every_form(void) {
    size_t lengths[] = {0, 13, gex_AM_LUBRequestMedium()};
    for (int from = 0; from < ENDPOINTS; from++) {
        for (int to = 0; to < ENDPOINTS; to++) {
            for (size_t index = 0; index < LENGTH(lengths); index++)
                for (int form = 0; form < 3; form++) ask(from, to, form == 1, lengths[index], form == 2);
            ask(from, to, 1, sizeof payload, 0);
        }
    }
}

static void an_endpoints_own_handler_comes_before_the_first_endpoints(void) {
    for (int to = 0; to < ENDPOINTS; to++) gex_AM_RequestShort0(gex_TM_Pair(eps[1], (gex_EP_Index_t)to), job.next, OWN, 0);
    GASNET_BLOCKUNTIL(owns[0] == 2 && owns[1] == 1);
}

static void a_puts_notice_goes_to_its_endpoint(void) {
    gex_TM_t pair = gex_TM_Pair(eps[2], 1);
    unsigned char byte = 77;
    gex_Memvec_t there = {segment_of(pair, job.next), 1}, here = {&byte, 1};
    gex_VIS_SetPeerCompletionHandler(NOTICE, &byte, 1, 0);
    gex_VIS_VectorPutBlocking(pair, job.next, 1, &there, 1, &here, 0);
    GASNET_BLOCKUNTIL(notices == 1);
}

static void neighbours_map_what_the_library_allocated(void) {
    void *local, *first;
    memory[2][0] = (unsigned char)(job.rank + 1);
    barrier();
    CHECK(!gex_Segment_QueryBound(gex_TM_Pair(job.ep, 2), job.next, NULL, &local, NULL));
    CHECK(!gex_Segment_QueryBound(job.tm, job.next, NULL, &first, NULL));
    CHECK(first ? *(unsigned char *)local == job.next + 1 : !local);
}

/* Odd ranks bring their last endpoint, and even ones the one before. */
static void a_team_of_further_endpoints_has_collectives_and_atomics(void) {
    gex_EP_Location_t *members = (gex_EP_Location_t *)calloc(job.size, sizeof *members);
    int own = 1 + (int)job.rank % 2;
    uint32_t ranks = 1;
    gex_TM_t team, copy;
    gex_AD_t ad;
    for (gex_Rank_t rank = 0; rank < job.size; rank++)
        members[rank].gex_rank = rank, members[rank].gex_ep_index = (gex_EP_Index_t)(1 + rank % 2);
    gex_TM_Create(&team, 1, job.tm, members, job.size, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    gex_TM_Split(&copy, team, 0, 0, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    CHECK(gex_TM_QueryEP(copy) == eps[own] && gex_TM_TranslateRankToEP(copy, job.next, 0).gex_ep_index == 1 + job.next % 2);
    memset(memory[own], 0, 8);
    gex_Event_Wait(gex_Coll_ReduceToAllNB(copy, &ranks, &ranks, GEX_DT_U32, 4, 1, GEX_OP_ADD, NULL, NULL, 0));
    gex_AD_Create(&ad, copy, GEX_DT_U64, GEX_OP_ADD, 0);
    gex_Event_Wait(gex_AD_OpNB_U64(ad, NULL, job.next, segment_of(copy, job.next), GEX_OP_ADD, 5, 0, 0));
    gex_Event_Wait(gex_AD_OpNB_U64(ad, NULL, job.next, segment_of(copy, job.next), GEX_OP_ADD, 6, 0, GEX_FLAG_RANK_IS_JOBRANK));
    barrier();
    CHECK(ranks == job.size && *(uint64_t *)(void *)memory[own] == 11);
    gex_AD_Destroy(ad), gex_TM_Destroy(copy, NULL, 0), gex_TM_Destroy(team, NULL, 0), free(members);
}

int main(int argc, char **argv) {
    const gex_Flags_t request = GEX_FLAG_AM_REQUEST, reply = GEX_FLAG_AM_REPLY;
    gex_AM_Entry_t table[] = {{ASK, (gex_AM_Fn_t)on_ask, request | GEX_FLAG_AM_MEDLONG, 16, NULL, NULL},
                              {ANSWER, (gex_AM_Fn_t)on_answer, reply | GEX_FLAG_AM_MEDLONG, 2, NULL, NULL},
                              {NOTICE, (gex_AM_Fn_t)on_notice, reply | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL},
                              {OWN, (gex_AM_Fn_t)on_first, request | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
                              {OWN, (gex_AM_Fn_t)on_last, request | GEX_FLAG_AM_SHORT, 0, NULL, NULL}};
    gex_MK_Create_args_t device;
    gex_MK_t kind;
    connect_ranks(&argc, &argv);
    attach();
    eps[0] = job.ep, memory[0] = job.mine;
    for (int index = 1; index < ENDPOINTS; index++) {
        gex_Segment_t segment;
        CHECK(!gex_EP_Create(&eps[index], job.client, GEX_EP_CAPABILITY_ALL, 0));
        CHECK(!gex_Segment_Create(&segment, job.client, NULL, BYTES, GEX_MK_HOST, 0) && !gex_EP_BindSegment(eps[index], segment, 0));
        memory[index] = (unsigned char *)gex_Segment_QueryAddr(segment);
    }
    CHECK(!gex_EP_RegisterHandlers(eps[0], table, 4) && !gex_EP_RegisterHandlers(eps[2], table + 4, 1));
    CHECK(!gex_EP_PublishBoundSegment(job.tm, eps + 1, ENDPOINTS - 1, 0));
    every_two_endpoints_exchange_every_form();
    an_endpoints_own_handler_comes_before_the_first_endpoints();
    barrier();
    a_puts_notice_goes_to_its_endpoint();
    neighbours_map_what_the_library_allocated();
    barrier();
    a_team_of_further_endpoints_has_collectives_and_atomics();

    gex_System_SetVerboseErrors(0);
    memset(&device, 0, sizeof device), device.gex_class = GEX_MK_CLASS_CUDA_UVA;
    CHECK(fails(gex_MK_Create(&kind, job.client, &device, 0), GASNET_ERR_BAD_ARG, "UNSUPPORTED"));
    return finish();
}
