/* Making and destroying teams, naming ranks through them, and their collectives. */

#include <gasnet_coll.h>

#include "check.h"

/* A run of ranks. Joining two is associative, and works only in order. */
typedef struct {
    unsigned char first, last, is_whole;
} run_t;

static void join(const void *left, void *right, size_t count, const void *data) {
    const run_t *before = (const run_t *)left;
    run_t *after = (run_t *)right;
    CHECK(data == &job);
    for (; count--; before++, after++) {
        after->is_whole = after->is_whole && before->is_whole && before->last + 1 == after->first;
        after->first = before->first;
    }
}

static void several_collectives_run_at_once(gex_TM_t tm) {
    gex_Rank_t rank = gex_TM_QueryRank(tm), size = gex_TM_QuerySize(tm), root = size - 1;
    static unsigned char bytes[70000];
    double halves[2] = {0.5, -(double)rank};
    uint32_t bit = 1u << rank % 32, bits = 0;
    int64_t own = -(int64_t)rank, least = 7;
    run_t run = {(unsigned char)rank, (unsigned char)rank, 1}, all;
    gex_Event_t events[6];
    fill(bytes, sizeof bytes, rank);
    events[0] = gex_Coll_BroadcastNB(tm, root, bytes, rank == root ? bytes : NULL, sizeof bytes, 0);
    events[1] = gex_Coll_ReduceToAllNB(tm, halves, halves, GEX_DT_DBL, 8, 2, GEX_OP_ADD, NULL, NULL, 0);
    events[2] = gex_Coll_BarrierNB(tm, 0);
    events[3] = gex_Coll_ReduceToAllNB(tm, &bits, &bit, GEX_DT_U32, 4, 1, GEX_OP_OR, NULL, NULL, 0);
    events[4] = gex_Coll_ReduceToOneNB(tm, root, rank == root ? &least : NULL, &own, GEX_DT_I64, 8, 1, GEX_OP_MIN, NULL, NULL, 0);
    events[5] = gex_Coll_ReduceToAllNB(tm, &all, &run, GEX_DT_USER, sizeof run, 1, GEX_OP_USER_NC, join, &job, 0);
    for (size_t index = 0; index < LENGTH(events); index++) gex_Event_Wait(events[(index + 5 * rank) % LENGTH(events)]);
    CHECK(holds(bytes, sizeof bytes, root) && halves[0] == 0.5 * size && halves[1] == -0.5 * size * root);
    CHECK(bits == (size < 32 ? (1u << size) - 1 : ~0u) && least == (rank == root ? -(int64_t)root : 7));
    CHECK(all.first == 0 && all.last == root && all.is_whole);
    gex_Coll_BarrierBlocking(tm, 0);
}

static void puts_follow_the_teams_ranks(gex_TM_t tm) {
    gex_Rank_t rank = gex_TM_QueryRank(tm), next = (rank + 1) % gex_TM_QuerySize(tm);
    gex_Rank_t target = gex_TM_TranslateRankToJobrank(tm, next);
    CHECK(gex_TM_TranslateJobrankToRank(tm, target) == next && gex_TM_TranslateRankToEP(tm, next, 0).gex_rank == target);
    memset(job.mine, 0, 4);
    gex_Coll_BarrierBlocking(tm, 0);
    gex_RMA_PutBlockingVal(tm, next, segment_of(tm, next), target + 1, 4, 0);
    gex_Coll_BarrierBlocking(tm, 0);
    CHECK(gex_RMA_GetBlockingVal(job.tm, job.rank, job.mine, 4, 0) == job.rank + 1);
}

/* Whether this rank reaches its own segment through the team without calling the library. */
static int is_inline(gex_TM_t tm, gex_Rank_t rank) {
    void *local = NULL;
    return farside_locate(tm, rank, job.mine, SEGMENT_BYTES, 0, &local) && local == job.mine;
}

/* All ranks but the first, from the last down. */
static void a_team_may_be_listed(void) {
    gex_EP_Location_t *members = (gex_EP_Location_t *)calloc(job.size, sizeof *members);
    size_t count = job.rank ? job.size - 1 : 0;
    gex_Addr_t address = job.mine + 4096;
    gex_TM_t tm = GEX_TM_INVALID;
    gex_Memvec_t scratch;
    for (size_t index = 0; index < count; index++) members[index].gex_rank = (gex_Rank_t)(job.size - 1 - index);
    size_t bytes = gex_TM_Create(NULL, !!count, job.tm, members, count, NULL, 0, GEX_FLAG_TM_SCRATCH_SIZE_RECOMMENDED);
    gex_TM_Create(&tm, !!count, job.tm, members, count, &address, bytes, GEX_FLAG_TM_LOCAL_SCRATCH);
    free(members);
    CHECK((tm != GEX_TM_INVALID) == (count > 0));
    if (!count) return;
    CHECK(gex_TM_QueryRank(tm) == job.size - 1 - job.rank && gex_TM_TranslateJobrankToRank(tm, 0) == GEX_RANK_INVALID);
    several_collectives_run_at_once(tm);
    puts_follow_the_teams_ranks(tm);
    CHECK(is_inline(tm, gex_TM_QueryRank(tm)));
    CHECK(gex_TM_Destroy(tm, &scratch, 0) && scratch.gex_addr == address && scratch.gex_len == bytes && bytes > 0);
}

int main(int argc, char **argv) {
    gex_TM_t half, brief, most = GEX_TM_INVALID;
    gex_Memvec_t scratch;
    connect_ranks(&argc, &argv);
    /* A team needs no segment, and learns of one that comes later. */
    gex_TM_Split(&half, job.tm, job.rank % 2, -(int)job.rank, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    CHECK(gex_TM_QueryRank(half) == (job.size - 1 - job.rank) / 2 && gex_TM_QueryEP(half) == job.ep);
    several_collectives_run_at_once(job.tm);
    several_collectives_run_at_once(half);
    gex_TM_t pair = gex_TM_Pair(job.ep, 0);
    gex_TM_Split(&brief, job.tm, 0, 0, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    gex_TM_Destroy(brief, NULL, 0);
    attach();
    puts_follow_the_teams_ranks(half);
    CHECK(is_inline(half, gex_TM_QueryRank(half)) && is_inline(pair, job.rank) && is_inline(job.tm, job.rank));
    gex_TM_SetCData(half, &half);
    CHECK(gex_TM_QueryCData(half) == &half && !gex_TM_QueryCData(job.tm) && !gex_TM_Destroy(half, &scratch, 0));

    gex_TM_Split(job.rank ? &most : NULL, job.tm, 5, 0, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    CHECK(!job.rank || (gex_TM_QueryRank(most) == job.rank - 1 && gex_TM_QuerySize(most) == job.size - 1));
    if (job.rank) gex_TM_Destroy(most, NULL, 0);
    a_team_may_be_listed();
    return finish();
}
