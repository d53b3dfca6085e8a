/* The functions of capi/src/shmem, on which the typed calls are built. No program uses them, and they change with the
 * library. */

#include <shmem.h>

/* The name of the call that the program made, and the address that it returns to. */
typedef struct {
    const char *name;
    const void *return_address;
} farside_shmem_caller;

enum farside_shmem_operation {
    FARSIDE_SHMEM_LOAD,
    FARSIDE_SHMEM_STORE,
    FARSIDE_SHMEM_SWAP,
    FARSIDE_SHMEM_COMPARE_SWAP,
    FARSIDE_SHMEM_ADD,
    FARSIDE_SHMEM_MULTIPLY,
    FARSIDE_SHMEM_LEAST,
    FARSIDE_SHMEM_GREATEST,
    FARSIDE_SHMEM_BIT_AND,
    FARSIDE_SHMEM_BIT_OR,
    FARSIDE_SHMEM_BIT_XOR
};

enum farside_shmem_wanted { FARSIDE_SHMEM_WANT_ALL, FARSIDE_SHMEM_WANT_ANY, FARSIDE_SHMEM_WANT_SOME };
enum farside_shmem_scope { FARSIDE_SHMEM_TOTAL, FARSIDE_SHMEM_INCLUSIVE, FARSIDE_SHMEM_EXCLUSIVE };
enum farside_shmem_class { FARSIDE_SHMEM_IS_UNSIGNED, FARSIDE_SHMEM_IS_SIGNED, FARSIDE_SHMEM_IS_FLOATING };

typedef struct {
    enum farside_shmem_class class;
    unsigned bytes;
} farside_shmem_type;

/* Combines each of `count` elements at `left` with the one at `right`, and stores the result at `right`. */
typedef void (*farside_shmem_operator)(enum farside_shmem_operation, const void *left, void *right, size_t count);

void farside_shmem_prepare(void);
int farside_shmem_init(farside_shmem_caller, int level, int *provided, int has_profiler, int must_succeed);
void farside_shmem_finalize(farside_shmem_caller);
__attribute__((noreturn)) void farside_shmem_exit(int status);
int farside_shmem_is_running(void);
int farside_shmem_thread_level(farside_shmem_caller);

int farside_shmem_is_accessible(farside_shmem_caller, const void *, int pe);
void *farside_shmem_pointer(farside_shmem_caller, shmem_team_t, const void *, int pe);
void *farside_shmem_allocate(farside_shmem_caller, size_t count, size_t each, size_t alignment);
void *farside_shmem_reallocate(farside_shmem_caller, void *, size_t bytes);
void farside_shmem_free(farside_shmem_caller, void *);

int farside_shmem_team_my_pe(farside_shmem_caller, shmem_team_t);
int farside_shmem_team_n_pes(farside_shmem_caller, shmem_team_t);
int farside_shmem_team_config(farside_shmem_caller, shmem_team_t, long mask, shmem_team_config_t *);
int farside_shmem_translate(farside_shmem_caller, shmem_team_t from, int pe, shmem_team_t to);
int farside_shmem_split_strided(farside_shmem_caller, shmem_team_t, int start, int stride, int size,
                                const shmem_team_config_t *, long mask, shmem_team_t *);
int farside_shmem_split_2d(farside_shmem_caller, shmem_team_t, int width, const shmem_team_config_t *, long row_mask,
                           shmem_team_t *row, const shmem_team_config_t *, long column_mask, shmem_team_t *column);
void farside_shmem_team_destroy(farside_shmem_caller, shmem_team_t);
shmem_team_t farside_shmem_active_set(farside_shmem_caller, int start, int log_stride, int size, const long *sync);

int farside_shmem_context_create(farside_shmem_caller, shmem_team_t, long options, shmem_ctx_t *);
void farside_shmem_context_destroy(farside_shmem_caller, shmem_ctx_t);
shmem_team_t farside_shmem_context_team(farside_shmem_caller, shmem_ctx_t);
void farside_shmem_fence(farside_shmem_caller, shmem_ctx_t);
void farside_shmem_quiet(farside_shmem_caller, shmem_ctx_t);
void farside_shmem_pe_quiet(farside_shmem_caller, shmem_ctx_t, const int *pes, size_t count);
void farside_shmem_push(farside_shmem_caller);

void farside_shmem_put(farside_shmem_caller, shmem_ctx_t, void *, const void *, size_t count, size_t each, int pe,
                       int waits);
void farside_shmem_get(farside_shmem_caller, shmem_ctx_t, void *, const void *, size_t count, size_t each, int pe,
                       int waits);
void farside_shmem_strided(farside_shmem_caller, shmem_ctx_t, int is_get, void *, const void *, ptrdiff_t dest_stride,
                           ptrdiff_t source_stride, size_t block, size_t count, size_t each, int pe);
void farside_shmem_put_signal(farside_shmem_caller, shmem_ctx_t, void *, const void *, size_t count, size_t each,
                              uint64_t *word, uint64_t signal, int how, int pe, int waits);
void farside_shmem_atomic(farside_shmem_caller, shmem_ctx_t, enum farside_shmem_operation, const void *word,
                          farside_shmem_type, const void *operand, const void *expected, void *old, int waits, int pe);

size_t farside_shmem_look(farside_shmem_caller, int waits, enum farside_shmem_wanted, farside_shmem_type,
                          const void *words, size_t count, size_t *indices, const int *status, int comparison,
                          const void *values, size_t step);
uint64_t farside_shmem_signal_fetch(farside_shmem_caller, const uint64_t *);
uint64_t farside_shmem_signal_wait(farside_shmem_caller, const uint64_t *, int comparison, uint64_t value);
void farside_shmem_set_lock(farside_shmem_caller, long *);
int farside_shmem_test_lock(farside_shmem_caller, long *);
void farside_shmem_clear_lock(farside_shmem_caller, long *);

void farside_shmem_sync(farside_shmem_caller, shmem_team_t, int completes);
void farside_shmem_broadcast(farside_shmem_caller, shmem_team_t, void *, const void *, size_t count, size_t each,
                             int root, int fills_root);
void farside_shmem_collect(farside_shmem_caller, shmem_team_t, void *, const void *, size_t count, size_t each);
void farside_shmem_fcollect(farside_shmem_caller, shmem_team_t, void *, const void *, size_t count, size_t each);
void farside_shmem_alltoall(farside_shmem_caller, shmem_team_t, void *, const void *, size_t count, size_t each);
void farside_shmem_alltoalls(farside_shmem_caller, shmem_team_t, void *, const void *, ptrdiff_t dest_stride,
                             ptrdiff_t source_stride, size_t count, size_t each);
void farside_shmem_reduce(farside_shmem_caller, shmem_team_t, enum farside_shmem_scope, enum farside_shmem_operation,
                          farside_shmem_type, farside_shmem_operator, void *, const void *, size_t count);
