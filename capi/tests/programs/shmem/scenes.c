/* Does what its argument names on PE 1, which is mostly a mistake, while the others wait at a barrier. */

#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "check.h"

#define SCENE(name) if (me == 1 && !strcmp(words[1], name))

static long words_of_all[4], sync_array[SHMEM_SYNC_SIZE];

int main(int count, char **words) {
    long local = 0;
    shmem_team_t gone;
    if (count < 2) return 2;
    if (!strcmp(words[1], "early")) shmem_long_p(words_of_all, 1, 0);
    shmem_init();
    take_place();
    char *block = (char *)shmem_malloc(64);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &gone);
    shmem_team_destroy(gone);
    SCENE("stack") shmem_long_p(&local, 1, 0);
    SCENE("pe") shmem_long_atomic_inc(words_of_all, pes);
    SCENE("negative") local = shmem_long_g(words_of_all, -1);
    SCENE("past") shmem_putmem(block, block, (size_t)1 << 40, 0);
    SCENE("overflow") shmem_long_put(words_of_all, words_of_all, SIZE_MAX / 8 + 2, 0);
    SCENE("stride") shmem_long_iput(words_of_all, words_of_all, PTRDIFF_MAX / 2, 1, 3, 0);
    SCENE("misaligned") shmem_int_atomic_inc((int *)(void *)(block + 1), 0);
    SCENE("free") shmem_free(block + 8);
    SCENE("context") shmem_ctx_long_p(SHMEM_CTX_INVALID, words_of_all, 1, 0);
    SCENE("team") shmem_team_sync(gone);
    SCENE("set") shmem_barrier(0, 1, 1, sync_array);
    SCENE("comparison") shmem_long_wait_until(words_of_all, 0, 0);
    SCENE("unlock") shmem_clear_lock(words_of_all);
    SCENE("order") shmem_malloc(8);
    SCENE("exit") shmem_global_exit(7);
    SCENE("quit") shmem_global_exit(0);
    SCENE("fail") return 3;
    SCENE("late") sleep(2);
    SCENE("inline") CHECK(farside_shmem_world._is_all_here);
    if (!strcmp(words[1], "count")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words_of_all, words_of_all, (size_t)me + 1);
    shmem_barrier_all(); /* the barrier */
    return finish();
}
