/* Built with -DPROFILER it replaces a call that is otherwise inline, and without that it makes the call. */

#ifdef PROFILER

#include <pshmem.h>

int counted;

void shmem_long_p(long *dest, long value, int pe) {
    counted++;
    pshmem_long_p(dest, value, pe);
}

#else

#include "check.h"

extern int counted;

int main(void) {
    static long word;
    shmem_init();
    take_place();
    shmem_pcontrol(1);
    shmem_long_p(&word, me, next);
    shmem_barrier_all();
    CHECK(counted == 1 && word == previous);
    return finish();
}

#endif
