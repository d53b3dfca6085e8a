// Times one GASNet-EX operation between two ranks, and checks the data that it moved. It builds against GASNet and
// against farside alike.
//
//   operations NAME SECONDS CPU0 CPU1
//
// Rank 0 prints nanoseconds per operation. With 0 seconds it makes COUNTED operations inside counted(), for callgrind.
#include <gasnetex.h>

#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <string.h>

#include "timing.h"

enum { MIB = 1 << 20, SEGMENT = 64 * MIB, WORDS = MIB / 8, COUNTED = 100000 };
enum { PING = GEX_AM_INDEX_BASE, PONG, TALLY, FINISH };

static gex_TM_t team;
static gex_AD_t domain;
static gex_Rank_t rank;
static uint64_t *remote, *local, made;
static size_t bulk;
static volatile uint64_t pongs, tallied, answer, finished;

static void check(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "rank %u: %s is wrong\n", (unsigned)rank, what);
  gasnet_exit(1);
}

// The peer and its address, which the compiler must take to be new each time, along with all memory.
#define FRESH_TARGET()          \
  gex_Rank_t peer = 1;          \
  uint64_t *address = remote;   \
  __asm__ __volatile__("" : "+r"(peer), "+r"(address)::"memory")

static void put(long count) {
  for (uint64_t value = made + 1, last = made += count; value <= last; value++) {
    FRESH_TARGET();
    uint64_t source = value;
    gex_RMA_PutBlocking(team, peer, address, &source, 8, 0);
  }
}

static void get(long count) {
  uint64_t sum = 0;
  for (long turn = 0; turn < count; turn++) {
    FRESH_TARGET();
    uint64_t value;
    gex_RMA_GetBlocking(team, &value, peer, address + 1, 8, 0);
    sum += value;
  }
  check(sum == (uint64_t)count, "a get");
}

static void fetch_add(long count) {
  uint64_t before = 0;
  for (long turn = 0; turn < count; turn++) {
    FRESH_TARGET();
    gex_Event_Wait(gex_AD_OpNB_U64(domain, &before, peer, address, GEX_OP_FADD, 1, 0, 0));
  }
  check(before + 1 == (made += count), "a fetched value");
}

// An odd stride visits every word of the first MiB, and never two neighbours in a row.
static uint64_t scattered(uint64_t turn) { return turn * 4099 % WORDS; }

static void put_rate(long count) {
  for (uint64_t value = made + 1, last = made += count; value <= last; value++) {
    FRESH_TARGET();
    uint64_t source = value;
    gex_RMA_PutNBI(team, peer, address + scattered(value), &source, 8, GEX_EVENT_NOW, 0);
  }
  gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void put_bulk(long count) {
  while (count--) {
    local[0] = ++made;
    gex_RMA_PutBlocking(team, 1, remote, local, bulk, 0);
  }
}

static void get_bulk(long count) {
  while (count--) {
    local[bulk / 8 - 1] = 0;
    gex_RMA_GetBlocking(team, local, 1, remote, bulk, 0);
    check(local[bulk / 8 - 1] == bulk / 8 - 1, "a get");
  }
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

static void barrier(long count) {
  while (count--) gex_Event_Wait(gex_Coll_BarrierNB(team, 0));
}

static void named_barrier(long count) {
  while (count--) check(gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS) == GASNET_OK, "a barrier");
}

static void all_reduce(long count) {
  while (count--) {
    uint64_t own = ++made + rank, sum = 0;
    gex_Event_Wait(gex_Coll_ReduceToAllNB(team, &sum, &own, GEX_DT_U64, 8, 1, GEX_OP_ADD, NULL, NULL, 0));
    check(sum == 2 * made + 1, "a sum");
  }
}

static const struct operation {
  const char *name;
  void (*operate)(long);
  // Operations between readings of the clock, in shared memory and over a network.
  long near, far;
  size_t bulk;
  int collective;
} operations[] = {
    {"put-8B", put, 10000, 20, 0, 0},
    {"get-8B", get, 10000, 20, 0, 0},
    {"fetch-add", fetch_add, 10000, 20, 0, 0},
    {"put-rate", put_rate, 10000, 1000, 0, 0},
    {"put-1MiB", put_bulk, 1, 1, MIB, 0},
    {"get-1MiB", get_bulk, 1, 1, MIB, 0},
    {"put-64MiB", put_bulk, 1, 1, SEGMENT, 0},
    {"am-round-trip", round_trip, 200, 20, 0, 0},
    {"am-rate", message_rate, 10000, 1000, 0, 0},
    {"barrier", barrier, 1000, 100, 0, 1},
    {"named-barrier", named_barrier, 1000, 100, 0, 1},
    {"all-reduce", all_reduce, 1000, 100, 0, 1},
}, *chosen;

// Rank 0 watches the clock, so it tells rank 1 the size of each batch of collectives. 0 ends them.
static long announce(long count) {
  gex_Event_Wait(gex_Coll_BroadcastNB(team, 0, &count, &count, sizeof count, 0));
  return count;
}

static void lead(long count) { chosen->operate(announce(count)); }

__attribute__((noinline)) void counted(void) {
  chosen->operate(COUNTED);
  __asm__ __volatile__("");
}

static void check_puts(void) {
  if (chosen->operate != put && chosen->operate != put_rate && chosen->operate != put_bulk) return;
  gex_RMA_GetBlocking(team, local, 1, remote, bulk ? bulk : MIB, 0);
  check(local[chosen->operate == put_rate ? scattered(made) : 0] == made, "the last put");
  for (size_t word = 1; word < bulk / 8; word++) check(local[word] == ~word, "a put");
}

static void measure(long batch, double seconds) {
  if (seconds == 0) {
    chosen->operate(1);
    counted();
    printf("%d\n", COUNTED);
  } else {
    printf("%f\n", median_ns(chosen->collective ? lead : chosen->operate, batch, seconds));
  }
  fflush(stdout);
  if (chosen->collective) announce(0);
  check_puts();
  gex_AM_RequestShort0(team, 1, FINISH, 0);
}

int main(int argc, char **argv) {
  gex_Client_t client;
  gex_EP_t endpoint;
  gex_Segment_t segment;
  gex_AM_Entry_t handlers[] = {
      {PING, (gex_AM_Fn_t)on_ping, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
      {PONG, (gex_AM_Fn_t)on_pong, GEX_FLAG_AM_REPLY | GEX_FLAG_AM_SHORT, 1, NULL, NULL},
      {TALLY, (gex_AM_Fn_t)on_tally, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
      {FINISH, (gex_AM_Fn_t)on_finish, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
  };
  if (gex_Client_Init(&client, &endpoint, &team, "BENCH", &argc, &argv, 0) != GASNET_OK) return 1;
  rank = gex_TM_QueryRank(team);
  check(argc == 5 && gex_TM_QuerySize(team) == 2, "the command line");
  for (size_t index = 0; index < sizeof operations / sizeof *operations; index++)
    if (!strcmp(argv[1], operations[index].name)) chosen = &operations[index];
  check(chosen != NULL, "the operation's name");
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(atoi(argv[3 + rank]), &cpu);
  require(sched_setaffinity(0, sizeof cpu, &cpu) == 0, "sched_setaffinity");

  bulk = chosen->bulk;
  size_t used = bulk ? bulk : MIB;
  check(gex_Segment_Attach(&segment, team, used) == GASNET_OK, "the segment");
  check(gex_EP_RegisterHandlers(endpoint, handlers, 4) == GASNET_OK, "the handler table");
  gex_AD_Create(&domain, team, GEX_DT_U64, GEX_OP_FADD, 0);
  void *peers, *mapped;
  gex_Event_Wait(gex_EP_QueryBoundSegmentNB(team, 1 - rank, &peers, &mapped, NULL, 0));
  remote = peers;
  // A run over udp must not go through shared memory after all.
  check(!mapped == (getenv("GASNET_SUPERNODE_MAXSIZE") != NULL), "the path to the peer");
  uint64_t *own = gex_Segment_QueryAddr(segment);
  require(posix_memalign((void **)&local, 4096, used) == 0, "posix_memalign");
  for (size_t word = 0; word < used / 8; word++) own[word] = word, local[word] = ~word;
  barrier(1);

  if (rank == 0) {
    measure(mapped ? chosen->near : chosen->far, atof(argv[2]));
  } else {
    for (long count; chosen->collective && (count = announce(0));) chosen->operate(count);
    GASNET_BLOCKUNTIL(finished);
  }
  barrier(1);
  gasnet_exit(0);
}
