/* Every form of put and get, on the heap and on variables, with signals, fences and contexts. */

#include "check.h"

enum { COUNT = 24, LARGE = 300000 };

static long double zeroed[LARGE / sizeof(long double) + 1];
long double initialised[LARGE / sizeof(long double) + 1] = {1};
static const int constants[] = {2, 3, 5, 7};
static uint64_t flag;

#define MOVES(T)                                                                               \
    do {                                                                                       \
        T *words = (T *)memory, mine[COUNT], back[COUNT];                                      \
        for (int index = 0; index < COUNT; index++) mine[index] = (T)(me + index);             \
        memset(memory, 0, sizeof mine);                                                        \
        shmem_barrier_all();                                                                   \
        shmem_p(words, mine[0], next);                                                         \
        shmem_put(ctx, words + 1, mine + 1, 3, next);                                          \
        shmem_put_nbi(words + 4, mine + 4, 4, next);                                           \
        shmem_iput(words + 8, mine + 8, 2, 2, 4, next);                                        \
        shmem_iput(ctx, words + 15, mine + 15, -2, -2, 4, next);                               \
        shmem_ibput(words + 16, mine + 16, 4, 4, 2, 2, next);                                  \
        shmem_ibput(ctx, words + 18, mine + 18, 4, 4, 2, 2, next);                             \
        shmem_ctx_quiet(ctx);                                                                  \
        shmem_barrier_all();                                                                   \
        for (int index = 0; index < COUNT; index++) CHECK(words[index] == (T)(previous + index)); \
        back[0] = shmem_g(ctx, (const T *)words, next);                                        \
        shmem_get(back + 1, words + 1, 3, next);                                               \
        shmem_get_nbi(ctx, back + 4, words + 4, 12, next);                                     \
        shmem_ibget(back + 16, words + 16, 3, 6, 2, 2, next);                                  \
        shmem_iget(ctx, back + 22, words + 3, 1, 5, 2, next);                                  \
        shmem_ctx_pe_quiet(ctx, &next, 1);                                                     \
        for (int index = 0; index < 18; index++) CHECK(back[index] == mine[index]);            \
        CHECK(back[19] == mine[22] && back[20] == mine[23] && back[22] == mine[3] && back[23] == mine[8]); \
        shmem_barrier_all();                                                                   \
    } while (0)

static void moves_each_size(void *memory, shmem_ctx_t ctx) {
    MOVES(char);
    MOVES(unsigned short);
    MOVES(float);
    MOVES(int64_t);
    MOVES(long double);
}

/* Each source is overwritten as soon as the call allows. */
static void signals_follow_their_data(unsigned char *memory) {
    static const size_t lengths[] = {0, 1, 8, 5000, 32768, LARGE};
    unsigned char *bytes = (unsigned char *)malloc(LARGE);
    for (int round = 0; round < 18; round++) {
        size_t length = lengths[round % 6];
        uint64_t before = shmem_signal_fetch(&flag);
        shmem_barrier_all();
        memset(bytes, round + me, length);
        if (round < 6) {
            shmem_putmem_signal(memory, bytes, length, &flag, before + 1, SHMEM_SIGNAL_SET, next);
        } else {
            shmem_putmem(memory, bytes, length, next);
            shmem_fence();
            if (round < 12) shmem_signal_add(&flag, 1, next);
            else shmem_uint64_p(&flag, before + 1, next);
        }
        memset(bytes, 0xff, length);
        CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_GT, before) == before + 1);
        for (size_t index = 0; index < length; index++) CHECK(memory[index] == round + previous);
        shmem_barrier_all();
        shmem_getmem(bytes, memory, length, next);
        for (size_t index = 0; index < length; index++) CHECK(bytes[index] == round + me);
    }
    shmem_barrier_all();
    free(bytes);
}

static void pointers_reach_neighbours(long *word) {
    long *theirs = (long *)shmem_ptr(word, next), local;
    int is_neighbour = shmem_team_translate_pe(SHMEM_TEAM_WORLD, next, SHMEM_TEAM_SHARED) >= 0;
    *word = me;
    shmem_barrier_all();
    CHECK(is_neighbour ? theirs && *theirs == next : !theirs);
    CHECK(shmem_ptr(word, me) == word && shmem_team_ptr(SHMEM_TEAM_WORLD, word, next) == theirs);
    CHECK(!shmem_ptr(&local, me) && !shmem_ptr(word, pes) && !shmem_team_ptr(SHMEM_TEAM_INVALID, word, 0));
    CHECK(shmem_addr_accessible(word, next) && !shmem_addr_accessible(&local, next) && !shmem_addr_accessible(word, -1));
    shmem_barrier_all();
}

int main(void) {
    shmem_ctx_t ctx;
    shmem_ctx_session_config_t session = {100};
    int every_other[2];
    shmem_init();
    take_place();
    CHECK(shmem_longdouble_g(initialised, next) == 1 && shmem_int_g(&constants[3], next) == 7);
    shmem_int_iget(every_other, constants, 1, 2, 2, next);
    CHECK(every_other[0] == 2 && every_other[1] == 5);
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &session, SHMEM_CTX_SESSION_TOTAL_OPS);
    void *memories[] = {shmem_malloc(LARGE), zeroed, initialised};
    for (int index = 0; index < 3; index++) {
        moves_each_size(memories[index], index ? ctx : SHMEM_CTX_DEFAULT);
        signals_follow_their_data((unsigned char *)memories[index]);
        pointers_reach_neighbours((long *)memories[index]);
    }
    shmem_ctx_session_stop(ctx);
    shmem_ctx_destroy(ctx);
    shmem_putmem(NULL, NULL, 0, next);
    shmem_ctx_quiet(SHMEM_CTX_INVALID);
    return finish();
}
