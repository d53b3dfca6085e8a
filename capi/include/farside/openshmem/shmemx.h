/* farside's extensions to OpenSHMEM. */

#ifndef FARSIDE_SHMEMX_H
#define FARSIDE_SHMEMX_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Marks these bytes of this PE's as racy on purpose, for the race checker. A barrier must follow before others use them. */
void shmemx_allow_races(const void *, size_t _bytes) __asm__("farside_allow_races");

#ifdef __cplusplus
}
#endif

#endif
