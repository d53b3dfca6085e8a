/* Repeated init, the heap, and children. It is run with a heap of 8 MiB. */

#define _POSIX_C_SOURCE 200809L
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define MIB ((size_t)1 << 20)

static long variable = 7, untouched[MIB];

static void the_heap_is_reused(void) {
    char *block = (char *)shmem_malloc(100), *aligned = (char *)shmem_align(2 * MIB, 10);
    CHECK(aligned && (uintptr_t)aligned % (2 * MIB) == 0 && !shmem_malloc(0) && !shmem_calloc(SIZE_MAX, 2));
    shmem_free(aligned);
    shmem_char_p(block + 99, (char)me, next);
    block = (char *)shmem_realloc(block, 5 * MIB);
    CHECK(block && block[99] == previous && !shmem_malloc(4 * MIB) && !shmem_realloc(block, 9 * MIB));
    CHECK(shmem_realloc(block, 4 * MIB) == block && !shmem_realloc(block, 0));
    block = (char *)shmem_calloc(8, MIB);
    for (size_t index = 0; index < 1000; index++) CHECK(block[index] == 0);
    shfree(block);
}

/* The parent writes again before its child looks. */
static void children_keep_to_themselves(void) {
    long *block = (long *)shmem_malloc(sizeof *block);
    int go[2], status;
    char byte;
    *block = variable = 11;
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child == 0) {
        int is_right = read(go[0], &byte, 1) == 1 && *block == 11 && variable == 11 && untouched[MIB / 2] == 0;
        *block = variable = untouched[MIB / 2] = -1;
        exit(is_right ? 0 : 1);
    }
    *block = variable = 100 + me;
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0 && system("exit 0") == 0);
    shmem_barrier_all();
    CHECK(shmem_long_g(block, next) == 100 + next && shmem_long_g(&variable, next) == 100 + next);
    CHECK(shmem_long_g(&untouched[MIB / 2], next) == 0);
    shmem_free(block);
}

static int is_running(void) {
    int answer;
    shmem_query_initialized(&answer);
    return answer;
}

int main(void) {
    char name[SHMEM_MAX_NAME_LEN];
    int major, minor;
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    CHECK(major == 1 && minor == 6 && !strcmp(name, SHMEM_VENDOR_STRING));
    for (int round = 0; round < 2; round++) {
        CHECK(!is_running());
        shmem_init();
        shmem_init();
        take_place();
        shmem_finalize();
        CHECK(is_running());
        the_heap_is_reused();
        children_keep_to_themselves();
        shmem_finalize();
    }
    /* The end of the program completes this put. */
    start_pes(0);
    shmem_long_p(&variable, 0, next);
    if (_my_pe() == 0) {
        shmem_long_wait_until(&variable, SHMEM_CMP_EQ, 0);
        printf("passed\n");
    }
    return 0;
}
