/* Two PEs play the scene that the first argument names. It has a race, unless there is a second. */

#include <shmemx.h>

#include "check.h"

#define SCENE(name) if (!strcmp(words[1], name))

static long shared[64];
static volatile long sink;

int main(int count, char **words) {
    long buffer[64] = {0};
    int is_right = count > 2;
    if (count < 2) return 2;
    shmem_init();
    take_place();
    SCENE("buffer") {
        shmem_long_get_nbi(buffer, shared, 64, next);
        if (is_right) shmem_quiet();
        sink = buffer[9];
    }
    SCENE("copy") {
        if (me == 0) shmem_long_put(shared, buffer, 64, 1);
        if (is_right) shmem_barrier_all();
        else shmem_sync_all();
        if (me == 1) memcpy(buffer, shared, (size_t)count * 100);
    }
    SCENE("allowed") {
        if (is_right) shmemx_allow_races(shared, sizeof shared);
        shmem_barrier_all();
        shared[1] = shmem_long_g(&shared[1], next);
    }
#ifdef _OPENMP
    SCENE("threads") {
        if (me == 0) shmem_long_p(shared, 1, 1);
#pragma omp parallel num_threads(2)
        {
#pragma omp master
            shmem_barrier_all();
            if (is_right) {
#pragma omp barrier
            }
            if (me == 1) sink = shared[0];
        }
    }
#endif
    return finish();
}
