/* What the OpenSHMEM test programs share. Each checks itself on two PEs or more, and PE 0 prints "passed". They are
 * written in the common subset of C11 and C++11. */

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                       \
    do {                                                                                       \
        if (!(condition)) {                                                                    \
            fprintf(stderr, "%s:%d: PE %d: FAILED: %s\n", __FILE__, __LINE__, me, #condition); \
            shmem_global_exit(99);                                                             \
        }                                                                                      \
    } while (0)

static int me, pes, next, previous;

static inline void take_place(void) {
    me = shmem_my_pe();
    pes = shmem_n_pes();
    next = (me + 1) % pes;
    previous = (me + pes - 1) % pes;
}

static inline int finish(void) {
    shmem_finalize();
    if (me == 0) printf("passed\n");
    return 0;
}
