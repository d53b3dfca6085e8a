/* Returns from main without finalizing, while other threads still use the heap and make calls. */

#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <time.h>

#include "check.h"

static long *words;

static void *read_for_ever(void *unused) {
    while (*(volatile long *)words >= 0) continue;
    return unused;
}

static void *put_for_ever(void *unused) {
    while (shmem_long_g(words, next) >= 0) shmem_long_p(words + 1, 1, next);
    return unused;
}

static void *wait_for_ever(void *unused) {
    shmem_long_wait_until(words, SHMEM_CMP_LT, 0);
    return unused;
}

/* It runs after the library has finalized, and gives the threads time to crash. */
__attribute__((destructor)) static void linger(void) { nanosleep(&(struct timespec){0, 100000000}, NULL); }

int main(void) {
    void *(*const loops[])(void *) = {read_for_ever, put_for_ever, wait_for_ever};
    pthread_t thread;
    int level;
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0);
    take_place();
    words = (long *)shmem_calloc(2, sizeof *words);
    for (int index = 0; index < 3; index++) CHECK(pthread_create(&thread, NULL, loops[index], NULL) == 0);
    shmem_long_wait_until(words + 1, SHMEM_CMP_EQ, 1);
    shmem_barrier_all();
    if (me == 0) printf("passed\n");
    return 0;
}
