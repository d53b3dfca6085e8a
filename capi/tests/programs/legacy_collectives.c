/* GASNet-1's collectives, in each way of synchronising, apart and in place. */

#include <gasnet.h>
#include <gasnet_coll.h>

#include "check.h"

static unsigned char *from, *to;

static void each_moves_its_blocks(size_t block, int flags, int is_in_place) {
    const gex_Rank_t root = job.size - 1;
    unsigned char *own = is_in_place ? to + job.rank * block : from, *all = is_in_place ? to : from;
    fill(all, block, job.rank);
    gasnet_coll_broadcast(GASNET_TEAM_ALL, to, root, all, block, flags);
    CHECK(holds(to, block, root));

    for (gex_Rank_t rank = 0; rank < job.size; rank++) fill(all + rank * block, block, job.rank * 9 + rank);
    gasnet_coll_handle_t handle = gasnet_coll_exchange_nb(GASNET_TEAM_ALL, to, all, block, flags);
    while (gasnet_coll_try_sync(handle) != GASNET_OK) gasnet_AMPoll();
    for (gex_Rank_t rank = 0; rank < job.size; rank++) CHECK(holds(to + rank * block, block, rank * 9 + job.rank));

    for (gex_Rank_t rank = 0; rank < job.size; rank++) fill(all + rank * block, block, job.rank + rank);
    gasnet_coll_scatter(GASNET_TEAM_ALL, to + job.rank * block, root, job.rank == root ? all : NULL, block, flags);
    CHECK(holds(to + job.rank * block, block, root + job.rank));

    fill(own, block, job.rank + 20);
    gasnet_coll_gather(GASNET_TEAM_ALL, root, job.rank == root ? to : NULL, own, block, flags);
    for (gex_Rank_t rank = 0; rank < job.size && job.rank == root; rank++) CHECK(holds(to + rank * block, block, rank + 20));

    fill(own, block, job.rank + 30);
    handle = gasnet_coll_gather_all_nb(GASNET_TEAM_ALL, to, own, block, flags);
    gasnet_coll_wait_sync_all(&handle, 1);
    for (gex_Rank_t rank = 0; rank < job.size; rank++) CHECK(holds(to + rank * block, block, rank + 30));
}

/* The last rank fills the root's source late, and then reads the root's result. */
static void with_allsync_one_rank_may_prepare_and_read_anothers_buffers(void) {
    unsigned char *roots = segment_of(job.tm, 0), byte = 42;
    if (job.rank == job.size - 1) gasnett_nsleep(20000000), gasnet_put(0, roots, &byte, 1);
    gasnet_coll_broadcast(GASNET_TEAM_ALL, job.mine + 8, 0, job.mine, 1,
                          GASNET_COLL_IN_ALLSYNC | GASNET_COLL_OUT_ALLSYNC | GASNET_COLL_LOCAL);
    CHECK(job.mine[8] == 42 && gasnet_get_val(job.next, job.theirs + 8, 1) == 42);
}

int main(int argc, char **argv) {
    const int modes[] = {GASNET_COLL_IN_NOSYNC | GASNET_COLL_OUT_MYSYNC, GASNET_COLL_IN_ALLSYNC | GASNET_COLL_OUT_ALLSYNC};
    const size_t blocks[] = {0, 3, 20000};
    int name;
    connect_ranks(&argc, &argv);
    attach();
    from = (unsigned char *)calloc(job.size, 20000), to = (unsigned char *)calloc(job.size, 20000);
    for (size_t index = 0; index < LENGTH(blocks) * 4; index++)
        each_moves_its_blocks(blocks[index / 4], modes[index % 2] | GASNET_COLL_LOCAL, index / 2 % 2 == 1);
    with_allsync_one_rank_may_prepare_and_read_anothers_buffers();
    gasnet_coll_barrier_notify(GASNET_TEAM_ALL, 7, 0);
    CHECK(gasnet_coll_barrier_wait(GASNET_TEAM_ALL, 7, 0) == GASNET_OK);
    CHECK(!gasnet_coll_barrier_result(GASNET_TEAM_ALL, &name) && name == 7);
    CHECK(gasnet_coll_barrier(GASNET_TEAM_ALL, (int)job.rank, 0) == GASNET_ERR_BARRIER_MISMATCH);
    return finish();
}
