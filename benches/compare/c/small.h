// Loops of 8-byte operations which operations.c times and counts.c counts. ranks/small.rs has
// the same loops in Rust.
#ifndef SMALL_H
#define SMALL_H

#include "client.h"

enum { MIB = 1 << 20, WORDS = MIB / 8 };

// The last value that was put, or the number of operations so far. Word 1 of the peer's segment holds 1.
static uint64_t made;

// The peer and its address, which the compiler must take to be new each time, along with all memory.
#define FRESH_TARGET()          \
  gex_Rank_t peer = 1;          \
  uint64_t *address = remote;   \
  __asm__ __volatile__("" : "+r"(peer), "+r"(address)::"memory")

static inline void put(long count) {
  for (uint64_t value = made + 1, last = made += count; value <= last; value++) {
    FRESH_TARGET();
    uint64_t source = value;
    gex_RMA_PutBlocking(team, peer, address, &source, 8, 0);
  }
}

static inline void get(long count) {
  uint64_t sum = 0;
  for (long turn = 0; turn < count; turn++) {
    FRESH_TARGET();
    uint64_t value;
    gex_RMA_GetBlocking(team, &value, peer, address + 1, 8, 0);
    sum += value;
  }
  check(sum == (uint64_t)count, "a get");
}

static inline void fetch_add(long count) {
  uint64_t before = 0;
  for (long turn = 0; turn < count; turn++) {
    FRESH_TARGET();
    gex_Event_Wait(gex_AD_OpNB_U64(domain, &before, peer, address, GEX_OP_FADD, 1, 0, 0));
  }
  check(before + 1 == (made += count), "a fetched value");
}

// An odd stride visits every word of the first MiB, and never two neighbours in a row.
static inline uint64_t scattered(uint64_t turn) { return turn * 4099 % WORDS; }

static inline void start_put(long count) {
  for (uint64_t value = made + 1, last = made += count; value <= last; value++) {
    FRESH_TARGET();
    uint64_t source = value;
    gex_RMA_PutNBI(team, peer, address + scattered(value), &source, 8, GEX_EVENT_NOW, 0);
  }
}

static inline void all_reduce(long count) {
  while (count--) {
    uint64_t own = ++made + rank, sum = 0;
    gex_Event_Wait(gex_Coll_ReduceToAllNB(team, &sum, &own, GEX_DT_U64, 8, 1, GEX_OP_ADD, NULL, NULL, 0));
    check(sum == 2 * made + 1, "a sum");
  }
}

#endif
