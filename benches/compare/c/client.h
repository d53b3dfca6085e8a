// What the GASNet-EX programs share: joining a job and leaving it. They build against GASNet and farside alike.
//
//   PROGRAM NAME SECONDS CPU0 CPU1
#ifndef CLIENT_H
#define CLIENT_H

#include <gasnetex.h>

#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <string.h>

#include "timing.h"

static gex_TM_t team;
static gex_AD_t domain;
static gex_Rank_t rank;
static double seconds;
// The segments of this rank and of its partner, and whether this process can address the latter.
static uint64_t *own, *remote;
static int is_mapped;

static inline void check(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "rank %u: %s is wrong\n", (unsigned)rank, what);
  gasnet_exit(1);
}

// Returns NAME. Even ranks run on CPU0, and odd ones on CPU1.
static inline const char *join(int argc, char **argv, gex_AM_Entry_t *handlers, size_t count) {
  gex_Client_t client;
  gex_EP_t endpoint;
  if (gex_Client_Init(&client, &endpoint, &team, "BENCH", &argc, &argv, 0) != GASNET_OK) exit(1);
  rank = gex_TM_QueryRank(team);
  check(argc == 5 && gex_TM_QuerySize(team) % 2 == 0, "the command line");
  check(gex_EP_RegisterHandlers(endpoint, handlers, count) == GASNET_OK, "the handler table");
  seconds = atof(argv[2]);
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(atoi(argv[3 + rank % 2]), &cpu);
  require(sched_setaffinity(0, sizeof cpu, &cpu) == 0, "sched_setaffinity");
  // GASNet spins unless it is told that ranks share CPUs.
  if (gex_TM_QuerySize(team) > 2) gasnet_set_waitmode(GASNET_WAIT_BLOCK);
  return argv[1];
}

static inline void attach(size_t bytes, gex_OP_t atomics) {
  gex_Segment_t segment;
  void *address, *mapped;
  check(gex_Segment_Attach(&segment, team, bytes) == GASNET_OK, "the segment");
  gex_AD_Create(&domain, team, GEX_DT_U64, atomics, 0);
  gex_Event_Wait(gex_EP_QueryBoundSegmentNB(team, rank ^ 1, &address, &mapped, NULL, 0));
  own = gex_Segment_QueryAddr(segment), remote = address, is_mapped = mapped != NULL;
  // A run over udp must not go through shared memory after all.
  check(is_mapped == !getenv("GASNET_SUPERNODE_MAXSIZE"), "the path to the peer");
}

static inline void barrier(long count) {
  while (count--) gex_Event_Wait(gex_Coll_BarrierNB(team, 0));
}

// Gives every rank the value of rank 0.
static inline long agree(long value) {
  gex_Event_Wait(gex_Coll_BroadcastNB(team, 0, &value, &value, sizeof value, 0));
  return value;
}

static inline void report(double figure) {
  if (rank == 0) printf("%f\n", figure);
}

static inline void leave(void) {
  fflush(stdout);
  barrier(1);
  gasnet_exit(0);
}

#endif
