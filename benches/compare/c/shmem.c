// OpenSHMEM between two PEs, for any implementation of version 1.4 or later: `shmem NAME SECONDS` prints one figure.
#define _GNU_SOURCE
#include <shmem.h>
#include <string.h>

#include "timing.h"

enum { WINDOW = 1024 };

static long variable, verdict, *heap;

static void put_and_quiet(long *word, long count) {
  for (long index = 0; index < count; index++) {
    shmem_long_put(word, &index, 1, 1);
    shmem_quiet();
  }
}

static void put_heap(long count) { put_and_quiet(heap, count); }
static void put_global(long count) { put_and_quiet(&variable, count); }

static void put_many(long count) {
  for (long index = 0; index < count; index++) shmem_long_p(heap + index % WINDOW, index, 1);
  shmem_quiet();
}

static void fetch_add(long count) {
  static long expected;
  for (long index = 0; index < count; index++) require(shmem_long_atomic_fetch_add(heap, 1, 1) == expected++, "fetch-add");
}

static void barriers(long count) {
  while (count--) shmem_barrier_all();
}

static long agree(long value) {
  verdict = value;
  shmem_barrier_all();
  value = shmem_long_g(&verdict, 0);
  shmem_barrier_all();
  return value;
}

int main(int count, char **words) {
  require(count == 3, "usage: shmem NAME SECONDS");
  shmem_init();
  pin(shmem_my_pe());
  heap = shmem_calloc(WINDOW, sizeof *heap);
  double seconds = atof(words[2]), figure = 0;
  if (!strcmp(words[1], "barrier")) figure = mean_ns(barriers, agree, seconds);
  else if (shmem_my_pe() == 1) figure = 0;
  else if (!strcmp(words[1], "put-heap")) figure = median_ns(put_heap, 200, seconds);
  else if (!strcmp(words[1], "put-global")) figure = median_ns(put_global, 200, seconds);
  else if (!strcmp(words[1], "fetch-add")) figure = median_ns(fetch_add, 200, seconds);
  else if (!strcmp(words[1], "put-rate")) figure = 1e9 / median_ns(put_many, 4 * WINDOW, seconds);
  else require(0, words[1]);
  if (shmem_my_pe() == 0) printf("figure: %f\n", figure);
  fflush(stdout);
  shmem_barrier_all();
  shmem_finalize();
  return 0;
}
