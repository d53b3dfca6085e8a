// Pinning and timing for the C programs that farside is compared with. They take the same median as `farside bench`.
#ifndef TIMING_H
#define TIMING_H

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline void require(int holds, const char *action) {
  if (holds) return;
  perror(action);
  exit(1);
}

static inline double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

// Keeps this process on one of its allowed CPUs, counted from 0.
static inline void pin(int index) {
  cpu_set_t allowed, one;
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
  CPU_ZERO(&one);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &allowed) && index-- == 0) CPU_SET(cpu, &one);
  require(sched_setaffinity(0, sizeof one, &one) == 0, "sched_setaffinity");
}

static inline int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The median nanoseconds per operation, over `seconds` of calls that each make `batch` operations. The first fifth of
// the time, and one call at least, is warm-up.
static inline double median_ns(void (*operate)(long), long batch, double seconds) {
  enum { FEWEST = 5, MOST = 1 << 18 };
  static double samples[MOST];
  double start = now_ns();
  do operate(batch);
  while (now_ns() - start < 0.2e9 * seconds);
  int count = 0;
  for (double before = now_ns(); count < FEWEST || (count < MOST && before - start < 1e9 * seconds);) {
    operate(batch);
    double after = now_ns();
    samples[count++] = (after - before) / batch;
    before = after;
  }
  qsort(samples, count, sizeof *samples, ascending);
  return samples[count / 2];
}

// The mean nanoseconds per step of work that all ranks do together. `run` makes that many steps and ends with a
// barrier; `agree` gives every rank the value of rank 0. Runs double until one lasts half of `seconds`, which counts.
static inline double mean_ns(void (*run)(long), long (*agree)(long), double seconds) {
  for (long steps = 1;; steps *= 2) {
    double start = now_ns();
    run(steps);
    double time = now_ns() - start;
    if (agree(steps > 1 && time >= 0.5e9 * seconds)) return time / steps;
  }
}

#endif
