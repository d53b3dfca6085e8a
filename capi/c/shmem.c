/* libfarside_shmem: a function for each row of the table of calls, under its own name and its profiling name. It is C
 * because a profiler needs weak symbols, and some calls take types that Rust lacks. */

#define FARSIDE_SHMEM_NO_INLINE
#include <pshmem.h>

#include "shmem_backend.h"

/* The generic forms are not wanted here. */
#undef FARSIDE_SHMEM_ALIASES
#define FARSIDE_SHMEM_ALIASES(...) __VA_ARGS__

#define COMBINE_EACH(T, expression) \
    for (size_t index = 0; index < count; index++) { \
        T a = ((const T *)left)[index], b = ((T *)right)[index]; \
        ((T *)right)[index] = expression; \
    }

/* As for the other floating types, a NaN loses to any number, and -0 is less than +0. */
static long double extreme(long double a, long double b, int wants_least) {
    if (a != a || b != b) return a != a ? b : a;
    return (a == b ? __builtin_signbit(a) != 0 : a < b) == wants_least ? a : b;
}

static void combine_long_doubles(enum farside_shmem_operation operation, const void *left, void *right, size_t count) {
    COMBINE_EACH(long double, operation == FARSIDE_SHMEM_ADD        ? a + b
                              : operation == FARSIDE_SHMEM_MULTIPLY ? a * b
                                                                    : extreme(a, b, operation == FARSIDE_SHMEM_LEAST))
}

#define COMPLEX_OPERATOR(T, N, unused) \
    static void combine##N(enum farside_shmem_operation operation, const void *left, void *right, size_t count) { \
        COMBINE_EACH(T, operation == FARSIDE_SHMEM_ADD ? a + b : a * b) \
    }
FARSIDE_SHMEM_COMPLEX(COMPLEX_OPERATOR, )

#define FARSIDE_SHMEM_OPERATOR(T) \
    _Generic((T)0, long double: combine_long_doubles, farside_shmem_complexf: combine_complexf, \
             farside_shmem_complexd: combine_complexd, default: NULL)
#define FARSIDE_SHMEM_TYPE(T) \
    ((farside_shmem_type){(T)0.5 != 0 ? FARSIDE_SHMEM_IS_FLOATING : (double)(T)-1 < 0 ? FARSIDE_SHMEM_IS_SIGNED \
                                                                                     : FARSIDE_SHMEM_IS_UNSIGNED, sizeof(T)})

/* Whether something has replaced a call that is otherwise inline. Inline code then always makes the call. */
static int has_profiler(void) {
#pragma push_macro("FARSIDE_SHMEM_FAST")
#undef FARSIDE_SHMEM_FAST
#define FARSIDE_SHMEM_DEFINE(result, name, parameters, ...)
#define FARSIDE_SHMEM_FAST(result, stem, N, op, ...) {(void (*)(void))stem##N##op, (void (*)(void))p##stem##N##op},
    static void (*const volatile pairs[][2])(void) = {FARSIDE_SHMEM_CALLS};
#undef FARSIDE_SHMEM_DEFINE
#pragma pop_macro("FARSIDE_SHMEM_FAST")
    for (size_t index = 0; index < sizeof pairs / sizeof *pairs; index++)
        if (pairs[index][0] != pairs[index][1]) return 1;
    return 0;
}

#define FARSIDE_SHMEM_DEFINE(result, name, parameters, ...) \
    result p##name parameters { \
        __attribute__((unused)) const farside_shmem_caller _caller = {#name, __builtin_return_address(0)}; \
        __VA_ARGS__ \
    } \
    __attribute__((weak, alias("p" #name))) __typeof__(p##name) name;
FARSIDE_SHMEM_CALLS

/* Before the program's own constructors, which may start threads. */
__attribute__((constructor(101))) static void prepare(void) { farside_shmem_prepare(); }
