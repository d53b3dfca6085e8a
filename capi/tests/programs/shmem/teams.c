/* Teams and their contexts, and each collective on a team and on an active set. */

#include "check.h"

enum { MOST = 64, LONG = 5000 };

static long sync_array[SHMEM_SYNC_SIZE], source[LONG], dest[LONG];

#define COMBINES(T)                                                                        \
    do {                                                                                   \
        static T mine[2], all[2];                                                          \
        mine[0] = (T)(own + 1), mine[1] = 2;                                               \
        CHECK(shmem_sum_reduce(team, all, mine, 2) == 0 && all[0] == (T)(size * (size + 1) / 2)); \
        CHECK(shmem_prod_reduce(team, all, mine, 2) == 0 && all[1] == (T)(1 << size));     \
        CHECK(shmem_sum_inscan(team, all, mine, 2) == 0 && all[0] == (T)((own + 1) * (own + 2) / 2)); \
        CHECK(shmem_sum_exscan(team, mine, mine, 2) == 0 && mine[1] == (T)(2 * own));      \
    } while (0)

#define FINDS_EXTREMES(T)                                                                  \
    do {                                                                                   \
        static T mine, all;                                                                \
        mine = (T)(own - 1);                                                               \
        CHECK(shmem_min_reduce(team, &all, &mine, 1) == 0 && all == -1);                   \
        CHECK(shmem_max_reduce(team, &all, &mine, 1) == 0 && all == (T)(size - 2));        \
    } while (0)

static void reduces(shmem_team_t team) {
    int own = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
    static unsigned char bit, bits;
    COMBINES(unsigned char);
    COMBINES(float);
    COMBINES(long double);
    COMBINES(farside_shmem_complexd);
    FINDS_EXTREMES(signed char);
    FINDS_EXTREMES(double);
    FINDS_EXTREMES(long double);
    bit = (unsigned char)(1 << own);
    CHECK(shmem_or_reduce(team, &bits, &bit, 1) == 0 && bits == (1 << size) - 1);
    for (int index = 0; index < LONG; index++) source[index] = index;
    CHECK(shmem_sum_exscan(team, dest, source, LONG) == 0);
    for (int index = 0; index < LONG; index++) CHECK(dest[index] == (long)index * own);
}

static void exchanges(shmem_team_t team) {
    int own = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
    for (int index = 0; index < MOST; index++) source[index] = 100 * own + index;
    CHECK(shmem_broadcast(team, dest, source, 2, size - 1) == 0 && dest[1] == 100 * (size - 1) + 1);
    CHECK(shmem_fcollect(team, dest, source, 2) == 0);
    for (int pe = 0; pe < size; pe++) CHECK(dest[2 * pe + 1] == 100 * pe + 1);
    CHECK(shmem_collect(team, dest, source, (size_t)own) == 0);
    for (int pe = 1; pe < size; pe++) CHECK(dest[pe * (pe - 1) / 2] == 100 * pe);
    CHECK(shmem_alltoall(team, dest, source, 2) == 0);
    for (int pe = 0; pe < size; pe++) CHECK(dest[2 * pe + 1] == 100 * pe + 2 * own + 1);
    dest[1] = -1;
    CHECK(shmem_alltoalls(team, dest, source, 2, 3, 1) == 0 && dest[1] == -1);
    for (int pe = 0; pe < size; pe++) CHECK(dest[2 * pe] == 100 * pe + 3 * own);
    CHECK(shmem_sync(team) == 0);
}

/* The other PEs make no call, so nothing here may wait for them. */
static void even_pes_work_alone(void) {
    static long work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], arrived;
    int size = (pes + 1) / 2, last = 2 * (size - 1);
    source[0] = me + 1, dest[0] = -1;
    shmem_broadcast64(dest, source, 1, size - 1, 0, 1, size, sync_array);
    CHECK(dest[0] == (me == last ? -1 : last + 1));
    shmem_long_sum_to_all(dest, source, 1, 0, 1, size, work, sync_array);
    CHECK(dest[0] == size * size);
    shmem_fcollect64(dest, source, 1, 0, 1, size, sync_array);
    CHECK(dest[size - 1] == last + 1);
    shmem_long_atomic_inc(&arrived, 0);
    shmem_barrier(0, 1, size, sync_array);
    CHECK(me != 0 || arrived == size);
}

static void contexts_number_pes_by_their_team(shmem_team_t backwards) {
    static int heard;
    shmem_ctx_t ctx;
    shmem_team_t team;
    CHECK(shmem_team_create_ctx(backwards, 0, &ctx) == 0 && shmem_ctx_get_team(ctx, &team) == 0 && team == backwards);
    shmem_ctx_int_p(ctx, &heard, me, me);
    shmem_team_destroy(backwards);
    CHECK(heard == pes - 1 - me);
    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &ctx) != 0 && ctx == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(ctx, &team) != 0 && team == SHMEM_TEAM_INVALID);
}

int main(void) {
    shmem_team_t teams[5] = {SHMEM_TEAM_WORLD, SHMEM_TEAM_SHARED, NULL, NULL, NULL}, none;
    shmem_team_config_t config = {3}, read = {0};
    shmem_init();
    take_place();
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS, &teams[2]) == 0);
    CHECK(shmem_team_get_config(teams[2], SHMEM_TEAM_NUM_CONTEXTS, &read) == 0 && read.num_contexts == 3);
    CHECK(shmem_team_translate_pe(teams[2], 0, SHMEM_TEAM_WORLD) == pes - 1);
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &teams[3], NULL, 0, &teams[4]) == 0);
    CHECK(shmem_team_my_pe(teams[3]) == me % 2 && shmem_team_my_pe(teams[4]) == me / 2);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, pes, NULL, 0, &none) != 0 && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_n_pes(none) == -1 && shmem_team_translate_pe(none, 0, SHMEM_TEAM_WORLD) == -1);
    for (int index = 0; index < 5; index++) {
        reduces(teams[index]);
        exchanges(teams[index]);
    }
    if (me % 2 == 0) even_pes_work_alone();
    contexts_number_pes_by_their_team(teams[2]);
    return finish();
}
