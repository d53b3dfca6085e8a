/* Attaching, and segments that a rank creates, binds to further endpoints and publishes to some of the others. */

#include <gasnet_mk.h>
#include <gasnet_vis.h>

#include "check.h"

static unsigned char own_memory[5001], bytes[5000];
static void *hooked;

static void hook(void *base, uintptr_t size) { hooked = size == SEGMENT_BYTES ? base : NULL; }

static uintptr_t size_at(gex_TM_t tm, gex_Rank_t rank) {
    uintptr_t size = 1;
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(tm, rank, NULL, NULL, &size, 0));
    return size;
}

static void a_bad_size_on_one_rank_fails_on_all(void) {
    uintptr_t largest = gasnet_getMaxLocalSegmentSize();
    CHECK(largest % GASNET_PAGESIZE == 0 && gasnet_getMaxGlobalSegmentSize() <= largest);
    CHECK(gex_Segment_Attach(&job.segment, job.tm, job.rank ? SEGMENT_BYTES : 100) == GASNET_ERR_BAD_ARG);
    CHECK(fails(gex_Segment_Attach(&job.segment, job.tm, largest + GASNET_PAGESIZE), GASNET_ERR_RESOURCE, "SEGMENT_TOO_LARGE"));
    CHECK(size_at(job.tm, job.next) == 0 && gex_EP_QuerySegment(job.ep) == GEX_SEGMENT_INVALID);
}

static void neighbours_are_mapped(void) {
    gex_RankInfo_t *near, *host;
    gex_Rank_t count, index, host_count, sets, set, hosts, own_host;
    gex_System_QueryNbrhdInfo(&near, &count, &index);
    gex_System_QueryHostInfo(&host, &host_count, NULL);
    gex_System_QueryMyPosition(&sets, &set, &hosts, &own_host);
    CHECK(near[index].gex_jobrank == job.rank && count <= host_count && set < sets && own_host < hosts && hosts <= sets);
    CHECK((sets == 1) == (count == job.size) && (hosts == 1) == (host_count == job.size));
    job.mine[0] = (unsigned char)job.rank;
    barrier();
    for (gex_Rank_t rank = 0; rank < job.size; rank++) {
        void *local = &local;
        int is_near = 0;
        for (index = 0; index < count; index++) is_near |= near[index].gex_jobrank == rank;
        CHECK(gex_Segment_QueryBound(job.tm, rank, NULL, &local, NULL) == 0);
        CHECK(is_near ? *(unsigned char *)local == (unsigned char)rank : !local);
    }
}

static gex_EP_t bound_to(gex_Segment_t segment) {
    gex_EP_t ep;
    CHECK(gex_EP_Create(&ep, job.client, GEX_EP_CAPABILITY_RMA, 0) == GASNET_OK);
    CHECK(gex_EP_BindSegment(ep, segment, 0) == GASNET_OK && gex_EP_QuerySegment(ep) == segment);
    CHECK(fails(gex_EP_BindSegment(ep, segment, 0), GASNET_ERR_BAD_ARG, "BAD_ARGUMENT"));
    return ep;
}

static void reach(gex_EP_t ep, gex_Rank_t from, gex_Rank_t to) {
    gex_TM_t pair = gex_TM_Pair(job.ep, gex_EP_QueryIndex(ep));
    unsigned char *there = segment_of(pair, to);
    gex_Memvec_t far_end = {there, sizeof bytes}, near_end = {bytes, sizeof bytes};
    CHECK(pair == gex_TM_Pair(job.ep, gex_EP_QueryIndex(ep)) && pair != gex_TM_Pair(ep, 0));
    barrier();
    fill(bytes, sizeof bytes, job.rank);
    gex_RMA_PutBlocking(pair, to, there, bytes, sizeof bytes, 0);
    memset(bytes, 0, sizeof bytes);
    gex_VIS_VectorGetBlocking(pair, 1, &near_end, to, 1, &far_end, 0);
    barrier();
    CHECK(holds(bytes, sizeof bytes, job.rank) && holds(gex_Segment_QueryAddr(gex_EP_QuerySegment(ep)), sizeof bytes, from));
}

int main(int argc, char **argv) {
    gex_Segment_t lent, made;
    gex_EP_t eps[3], spare;
    gex_TM_t half;
    connect_ranks(&argc, &argv);
    gex_System_SetVerboseErrors(0);
    a_bad_size_on_one_rank_fails_on_all();
    gasnet_client_attach_hook = hook;
    attach();
    CHECK(hooked == job.mine && size_at(job.tm, job.next) == SEGMENT_BYTES);
    CHECK(gex_Segment_Attach(&made, job.tm, SEGMENT_BYTES) == GASNET_ERR_BAD_ARG);
    neighbours_are_mapped();

    CHECK(fails(gex_Segment_Create(&made, job.client, NULL, 4096, GEX_MK_INVALID, 0), GASNET_ERR_BAD_ARG, "UNSUPPORTED"));
    CHECK(gex_Segment_Create(&lent, job.client, own_memory + 1, 5000, GEX_MK_HOST, 0) == GASNET_OK);
    CHECK(gex_Segment_Create(&made, job.client, NULL, 5000, GEX_MK_HOST, 0) == GASNET_OK);
    CHECK(gex_Segment_QueryAddr(lent) == own_memory + 1 && gex_Segment_QuerySize(made) >= 5000);
    eps[0] = bound_to(lent), eps[1] = bound_to(job.segment), eps[2] = bound_to(made);
    CHECK(gex_EP_PublishBoundSegment(job.tm, eps, 0, !job.rank) == (job.rank ? GASNET_OK : GASNET_ERR_BAD_ARG));
    CHECK(gex_EP_PublishBoundSegment(job.tm, eps, 2, 0) == GASNET_OK);
    reach(eps[0], job.previous, job.next);
    reach(eps[1], job.previous, job.next);

    /* Only ranks of the same parity hear of the third. */
    gex_TM_Split(&half, job.tm, job.rank % 2, 0, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    gex_Rank_t place = gex_TM_QueryRank(half), count = gex_TM_QuerySize(half);
    CHECK(gex_EP_PublishBoundSegment(half, eps + 2, 1, 0) == GASNET_OK);
    for (gex_Rank_t rank = 0; rank < job.size; rank++)
        CHECK((size_at(gex_TM_Pair(job.ep, 3), rank) != 0) == (rank % 2 == job.rank % 2));
    reach(eps[2], gex_TM_TranslateRankToJobrank(half, (place + count - 1) % count),
          gex_TM_TranslateRankToJobrank(half, (place + 1) % count));
    barrier();
    gex_TM_Destroy(half, NULL, 0);
    gex_Segment_Destroy(made, 0);
    CHECK(gex_EP_QuerySegment(eps[2]) == GEX_SEGMENT_INVALID && size_at(gex_TM_Pair(job.ep, 3), job.rank) == 0);

    CHECK(fails(gex_EP_RegisterHandlers(eps[0], NULL, 0), GASNET_ERR_BAD_ARG, "UNSUPPORTED"));
    for (int index = 4; index < GASNET_MAXEPS; index++) CHECK(!gex_EP_Create(&spare, job.client, GEX_EP_CAPABILITY_RMA, 0));
    CHECK(gex_EP_Create(&spare, job.client, GEX_EP_CAPABILITY_RMA, 0) == GASNET_ERR_RESOURCE);
    return finish();
}
