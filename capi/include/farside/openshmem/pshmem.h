/* OpenSHMEM's profiling interface: every call again, with a `p` before its name. */

#ifndef FARSIDE_PSHMEM_H
#define FARSIDE_PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma push_macro("FARSIDE_SHMEM_ALIASES")
#undef FARSIDE_SHMEM_ALIASES
#define FARSIDE_SHMEM_ALIASES(...) __VA_ARGS__
#define FARSIDE_SHMEM_DEFINE(result, name, parameters, body) result p##name parameters;
FARSIDE_SHMEM_CALLS
#undef FARSIDE_SHMEM_DEFINE
#pragma pop_macro("FARSIDE_SHMEM_ALIASES")

__attribute__((__noreturn__)) void pshmem_global_exit(int);

#ifdef __cplusplus
}
#endif

#endif
