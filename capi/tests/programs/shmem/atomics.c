/* Atomics, waits, tests and locks, also from several threads. */

#include <pthread.h>

#include "check.h"

enum { ROUNDS = 50, THREADS = 3 };

static long counter, lock, guarded, sync_arrays[THREADS][SHMEM_SYNC_SIZE];

#define APPLIES(T)                                                                            \
    do {                                                                                      \
        T *word = (T *)memory, old[3];                                                        \
        shmem_atomic_set(word, 5, next);                                                      \
        shmem_fence();                                                                        \
        CHECK(shmem_atomic_fetch_add(word, 2, next) == 5 && shmem_atomic_fetch_inc(word, next) == 7); \
        CHECK(shmem_atomic_compare_swap(word, 9, 1, next) == 8 && shmem_atomic_compare_swap(word, 8, 12, next) == 8); \
        CHECK(shmem_atomic_fetch_and(word, 6, next) == 12 && shmem_atomic_fetch_or(word, 3, next) == 4); \
        CHECK(shmem_atomic_fetch_xor(SHMEM_CTX_DEFAULT, word, 5, next) == 7 && shmem_atomic_swap(word, (T)-1, next) == 2); \
        shmem_atomic_fetch_inc_nbi(&old[0], word, next);                                      \
        shmem_quiet();                                                                        \
        shmem_atomic_compare_swap_nbi(&old[1], word, 0, 40, next);                            \
        shmem_quiet();                                                                        \
        shmem_atomic_fetch_nbi(&old[2], word, next);                                          \
        shmem_quiet();                                                                        \
        CHECK(old[0] == (T)-1 && old[1] == 0 && old[2] == 40);                                \
        shmem_barrier_all();                                                                  \
    } while (0)

static void applies_each_operation(void *memory) {
    APPLIES(int32_t);
    APPLIES(unsigned long long);
    shmem_atomic_set((double *)memory, -0.25, next);
    shmem_fence();
    CHECK(shmem_atomic_swap((double *)memory, 1e300, next) == -0.25 && shmem_double_fetch((double *)memory, next) == 1e300);
    shmem_barrier_all();
}

static void looks_at_words(void) {
    static short signs[3] = {-1, 0, 1};
    static unsigned words[4];
    unsigned wanted[4] = {0, 7, 1, 0xffffffff};
    int none[4] = {1, 1, 1, 1}, without_third[4] = {0, 0, 1, 0}, returned = 0;
    size_t found[4];
    CHECK(shmem_test(&signs[0], SHMEM_CMP_LT, 0) && !shmem_test(&signs[0], SHMEM_CMP_GE, 0));
    CHECK(shmem_test_some(signs, 3, found, NULL, SHMEM_CMP_LE, 0) == 2 && found[0] + found[1] == 1);
    for (int round = 0; round < 40; round++) returned |= 1 << shmem_test_any(signs, 3, NULL, SHMEM_CMP_NE, 0);
    CHECK(returned == 5);
    CHECK(shmem_wait_until_any(words, 4, none, SHMEM_CMP_EQ, 9) == SIZE_MAX && shmem_test_all(words, 0, NULL, SHMEM_CMP_EQ, 9));
    CHECK(shmem_wait_until_some(words, 4, found, none, SHMEM_CMP_EQ, 9) == 0);
    shmem_atomic_set(&words[3], 0xffffffff, next);
    CHECK(shmem_wait_until_any(words, 4, NULL, SHMEM_CMP_GT, 7) == 3);
    shmem_atomic_set(&words[1], 7, next);
    shmem_wait_until_all_vector(words, 4, without_third, SHMEM_CMP_EQ, wanted);
    CHECK(!shmem_test_all_vector(words, 4, NULL, SHMEM_CMP_EQ, wanted));
    CHECK(shmem_test_any_vector(words, 4, NULL, SHMEM_CMP_LT, wanted) == 2);
}

static void a_lock_excludes(void) {
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 5) shmem_set_lock(&lock);
        else while (shmem_test_lock(&lock)) {}
        shmem_long_p(&guarded, shmem_long_g(&guarded, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&guarded, 0) == ROUNDS * pes && lock == 0);
}

static void *count(void *sync_array) {
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(0, &ctx) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        shmem_atomic_inc(ctx, &counter, 0);
        shmem_long_add(&counter, 2, 0);
        if (round % 10 == 0) shmem_sync(0, 0, pes, (long *)sync_array);
    }
    shmem_ctx_destroy(ctx);
    return NULL;
}

int main(void) {
    static long long variable;
    pthread_t threads[THREADS];
    int provided = -1;
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0 && provided == SHMEM_THREAD_MULTIPLE);
    take_place();
    applies_each_operation(&variable);
    applies_each_operation(shmem_malloc_with_hints(8, SHMEM_MALLOC_ATOMICS_REMOTE));
    looks_at_words();
    a_lock_excludes();
    for (int index = 0; index < THREADS; index++) CHECK(!pthread_create(&threads[index], NULL, count, sync_arrays[index]));
    for (int index = 0; index < THREADS; index++) CHECK(!pthread_join(threads[index], NULL));
    shmem_barrier_all();
    CHECK(shmem_long_atomic_fetch(&counter, 0) == 3 * ROUNDS * THREADS * pes);
    return finish();
}
