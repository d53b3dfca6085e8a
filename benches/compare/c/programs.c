// Work that all ranks do together, in GASNet-EX: RandomAccess, the heat stencil, and a barrier among many ranks.
// Rank 0 prints updates a second, or nanoseconds per step.
#include "client.h"
#include "programs.h"

enum { BUCKET = GEX_AM_INDEX_BASE, HALO };

static uint64_t state, updates;
static volatile uint64_t buckets_applied;

static void gups_one_sided(long batches) {
  uint64_t *parts[2];
  parts[rank] = own, parts[!rank] = remote;
  for (updates += batches * BATCH; batches--;) {
    for (int drawn = 0; drawn < BATCH; drawn++) {
      uint64_t value = next(&state);
      gex_AD_OpNBI_U64(domain, NULL, owner(value), parts[owner(value)] + value % WORDS, GEX_OP_XOR, value, 0, 0);
    }
    gex_NBI_Wait(GEX_EC_ALL, 0);
  }
  barrier(1);
}

static void on_bucket(gex_Token_t token, void *values, size_t bytes) {
  (void)token;
  apply(own, values, bytes / 8);
  buckets_applied++;
}

static void gups_batched(long batches) {
  static uint64_t buckets[2][BATCH];
  for (updates += batches * BATCH; batches--;) {
    size_t counts[2];
    sort_batch(&state, buckets, counts);
    gex_AM_RequestMedium0(team, !rank, BUCKET, buckets[!rank], 8 * counts[!rank], GEX_EVENT_NOW, 0);
    apply(own, buckets[rank], counts[rank]);
    gasnet_AMPoll();
  }
  GASNET_BLOCKUNTIL(buckets_applied == updates / BATCH);
  barrier(1);
}

static double gups(void (*run)(long)) {
  memset(own, 0, 8 * WORDS);
  state = seed(rank);
  barrier(1);
  double time = mean_ns(run, agree, seconds);
  check(table_is_right(own, rank, updates), "the table");
  return 1e9 * 2 * BATCH / time;
}

// A neighbour can be one step ahead, and then writes to the halo of the strip that is not being read.
static Strip strips[2];
static volatile int has_halo[2];
static long step;

static void on_halo(gex_Token_t token, void *row, size_t bytes, gex_AM_Arg_t parity) {
  (void)token;
  memcpy(&strips[parity][halo_row(rank)][1], row, bytes);
  has_halo[parity] = 1;
}

static void heat_steps(long count) {
  for (; count--; step++) {
    int parity = step % 2;
    gex_AM_RequestMedium1(team, !rank, HALO, &strips[parity][edge_row(rank)][1], 8 * COLUMNS, GEX_EVENT_NOW, 0, parity);
    GASNET_BLOCKUNTIL(has_halo[parity]);
    has_halo[parity] = 0;
    relax(strips[!parity], strips[parity]);
  }
  barrier(1);
}

static double heat(void) {
  fill_strip(strips[0], rank);
  double time = mean_ns(heat_steps, agree, seconds);
  check(strip_is_right(strips[step % 2], rank, step), "the plate");
  return time;
}

int main(int argc, char **argv) {
  gex_AM_Entry_t handlers[] = {
      {BUCKET, (gex_AM_Fn_t)on_bucket, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL},
      {HALO, (gex_AM_Fn_t)on_halo, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_MEDIUM, 1, NULL, NULL},
  };
  const char *name = join(argc, argv, handlers, sizeof handlers / sizeof *handlers);
  attach(8 * WORDS, GEX_OP_XOR);
  barrier(1);
  if (!strcmp(name, "gups-one-sided")) report(gups(gups_one_sided));
  else if (!strcmp(name, "gups-batched")) report(gups(gups_batched));
  else if (!strcmp(name, "heat")) report(heat());
  else if (!strcmp(name, "barrier")) report(mean_ns(barrier, agree, seconds));
  else check(0, "the program's name");
  leave();
}
