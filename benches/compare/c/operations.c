// Times one GASNet-EX operation between two ranks, and checks the data that it moved. Rank 0 prints its nanoseconds.
#include "small.h"

enum { PING = GEX_AM_INDEX_BASE, PONG, TALLY, FINISH };

static uint64_t *local;
static size_t bulk;
static volatile uint64_t pongs, tallied, answer, finished;

static void put_rate(long count) {
  start_put(count);
  gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void put_bulk(long count) {
  local[0] = ++made;
  while (count--) gex_RMA_PutNBI(team, 1, remote, local, bulk, GEX_EVENT_DEFER, 0);
  gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void get_bulk(long count) {
  local[bulk / 8 - 1] = 0;
  while (count--) gex_RMA_GetNBI(team, local, 1, remote, bulk, 0);
  gex_NBI_Wait(GEX_EC_GET, 0);
  check(local[bulk / 8 - 1] == bulk / 8 - 1, "a get");
}

static void on_ping(gex_Token_t token) { gex_AM_ReplyShort1(token, PONG, 0, (gex_AM_Arg_t)tallied); }
static void on_pong(gex_Token_t token, gex_AM_Arg_t tally) { (void)token, answer = (uint32_t)tally, pongs++; }
static void on_tally(gex_Token_t token) { (void)token, tallied++; }
static void on_finish(gex_Token_t token) { (void)token, finished = 1; }

static void round_trip(long count) {
  while (count--) {
    uint64_t before = pongs;
    gex_AM_RequestShort0(team, 1, PING, 0);
    GASNET_BLOCKUNTIL(pongs != before);
  }
}

// Messages may overtake each other, so it asks until all have been handled.
static void message_rate(long count) {
  for (long turn = 0; turn < count; turn++) gex_AM_RequestShort0(team, 1, TALLY, 0);
  made += count;
  do round_trip(1);
  while (answer != (uint32_t)made);
}

static void named_barrier(long count) {
  while (count--) check(gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS) == GASNET_OK, "a barrier");
}

static const struct operation {
  const char *name;
  void (*operate)(long);
  // Operations between readings of the clock, in shared memory and over a network.
  long near, far;
  size_t bulk;
  int collective;
} operations[] = {
    {"put-8B", put, 10000, 1, 0, 0},
    {"get-8B", get, 10000, 1, 0, 0},
    {"fetch-add", fetch_add, 10000, 1, 0, 0},
    {"put-rate", put_rate, 10000, 1000, 0, 0},
    {"put-1MiB", put_bulk, 4, 4, MIB, 0},
    {"get-1MiB", get_bulk, 4, 4, MIB, 0},
    {"put-64MiB", put_bulk, 1, 1, 64 * MIB, 0},
    {"am-round-trip", round_trip, 200, 1, 0, 0},
    {"am-rate", message_rate, 10000, 1000, 0, 0},
    {"barrier", barrier, 1000, 200, 0, 1},
    {"named-barrier", named_barrier, 1000, 200, 0, 1},
    {"allreduce-8B", all_reduce, 1000, 200, 0, 1},
}, *chosen;

// Rank 0 watches the clock, so it tells rank 1 the size of each batch of collectives. 0 ends them.
static void lead(long count) { chosen->operate(agree(count)); }

static void check_bytes(void) {
  for (size_t word = 0; chosen->operate == get_bulk && word < bulk / 8; word++) check(local[word] == word, "a get");
  if (chosen->operate != put && chosen->operate != put_rate && chosen->operate != put_bulk) return;
  memset(local, 0, bulk ? bulk : MIB);
  gex_RMA_GetBlocking(team, local, 1, remote, bulk ? bulk : MIB, 0);
  check(local[chosen->operate == put_rate ? scattered(made) : 0] == made, "the last put");
  for (size_t word = 1; word < bulk / 8; word++) check(local[word] == ~word, "a put");
}

static void measure(void) {
  report(median_ns(chosen->collective ? lead : chosen->operate, is_mapped ? chosen->near : chosen->far, seconds));
  if (chosen->collective) agree(0);
  check_bytes();
  gex_AM_RequestShort0(team, 1, FINISH, 0);
}

int main(int argc, char **argv) {
  gex_AM_Entry_t handlers[] = {
      {PING, (gex_AM_Fn_t)on_ping, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
      {PONG, (gex_AM_Fn_t)on_pong, GEX_FLAG_AM_REPLY | GEX_FLAG_AM_SHORT, 1, NULL, NULL},
      {TALLY, (gex_AM_Fn_t)on_tally, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
      {FINISH, (gex_AM_Fn_t)on_finish, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
  };
  const char *name = join(argc, argv, handlers, sizeof handlers / sizeof *handlers);
  for (size_t index = 0; index < sizeof operations / sizeof *operations; index++)
    if (!strcmp(name, operations[index].name)) chosen = &operations[index];
  check(chosen != NULL, "the operation's name");
  bulk = chosen->bulk;
  size_t used = bulk ? bulk : MIB;
  attach(used, GEX_OP_FADD);
  require(posix_memalign((void **)&local, 4096, used) == 0, "posix_memalign");
  for (size_t word = 0; word < used / 8; word++) own[word] = word, local[word] = ~word;
  barrier(1);

  if (rank == 0) {
    measure();
  } else {
    for (long count; chosen->collective && (count = agree(0));) chosen->operate(count);
    GASNET_BLOCKUNTIL(finished);
  }
  leave();
}
