// Runs GASNet-EX's hot paths for callgrind, as ranks/counts.rs does in Rust and explains.
#include "small.h"

enum { TALLY = GEX_AM_INDEX_BASE };
enum { TURNS = 1000, BURST = 16, FEW_CALLS = 3, MANY_CALLS = 63 };

static volatile uint64_t tallied;

static void on_tally(gex_Token_t token) { (void)token, tallied++; }

static void store(long count) {
  for (uint64_t value = made + 1, last = made += count; value <= last; value++) {
    FRESH_TARGET();
    gex_RMA_PutBlockingVal(team, peer, address, value, 8, 0);
  }
}

static void load(long count) {
  uint64_t sum = 0;
  for (long turn = 0; turn < count; turn++) {
    FRESH_TARGET();
    sum += gex_RMA_GetBlockingVal(team, peer, address + 1, 8, 0);
  }
  check(sum == (uint64_t)count, "a load");
}

static void poll_nothing(long count) {
  while (count--) gasnet_AMPoll();
}

static void send_requests(long count) {
  while (count--) gex_AM_RequestShort0(team, !rank, TALLY, 0);
}

static void handle_requests(long count) {
  for (uint64_t last = tallied + count; tallied < last;) gasnet_AMPoll();
}

// The ranks take turns by a word that lies beyond those of the operations. Waiting for it runs no handler.
static void give_cue(void) {
  static uint64_t given;
  gex_RMA_PutBlockingVal(team, !rank, remote + WORDS, ++given, 8, 0);
}

static void await_cue(void) {
  static uint64_t taken;
  for (taken++; __atomic_load_n(own + WORDS, __ATOMIC_ACQUIRE) < taken;) sched_yield();
}

static void stand_by(int call) { (void)call, give_cue(); }

static void handle_earlier(int call) {
  while (tallied < (uint64_t)call * BURST) gasnet_AMPoll();
  give_cue();
}

static void send_first(int call) { (void)call, send_requests(BURST), give_cue(); }

static void arrive_first(gex_Event_t event) {
  give_cue();
  while (gex_Event_Test(event) != GASNET_OK) gasnet_AMPoll(), sched_yield();
}

static void barrier_first(int call) { (void)call, arrive_first(gex_Coll_BarrierNB(team, 0)); }

static void all_reduce_first(int call) {
  uint64_t term = call + 2, sum;
  arrive_first(gex_Coll_ReduceToAllNB(team, &sum, &term, GEX_DT_U64, 8, 1, GEX_OP_ADD, NULL, NULL, 0));
}

// Callgrind finds it by name. Calls through a volatile pointer keep the compiler from making copies under other names.
void counted(void (*operate)(long), long turns) {
  operate(turns);
  __asm__ __volatile__("");
}

// From still_clock.c.
extern void hold_clock(int holds) __attribute__((weak));

static void sample(const char *name, void (*operate)(long), long turns) {
  void (*volatile call)(void (*)(long), long) = counted;
  check(hold_clock != NULL, "the preloaded clock");
  hold_clock(!is_mapped);
  call(operate, turns);
  hold_clock(0);
  printf("%s %ld\n", name, turns);
}

static void count(const char *name, void (*operate)(long), long turns, void (*partner)(int)) {
  for (int call = 0; call < (turns == TURNS ? FEW_CALLS : MANY_CALLS); call++) {
    if (rank == 0) give_cue(), await_cue(), sample(name, operate, turns);
    else await_cue(), partner(call);
  }
}

static void count_in_shared_memory(void) {
  count("put", put, TURNS, stand_by);
  count("store", store, TURNS, stand_by);
  count("fetch-add", fetch_add, TURNS, stand_by);
  count("get", get, TURNS, stand_by);
  count("load", load, TURNS, stand_by);
  count("start-put", start_put, TURNS, stand_by);
  gex_NBI_Wait(GEX_EC_PUT, 0);
  count("poll", poll_nothing, TURNS, stand_by);
  count("send", send_requests, BURST, handle_earlier);
  count("handle", handle_requests, BURST, send_first);
  count("barrier", barrier, 1, barrier_first);
  made = 0;
  count("allreduce-8B", all_reduce, 1, all_reduce_first);
}

int main(int argc, char **argv) {
  gex_AM_Entry_t handler = {TALLY, (gex_AM_Fn_t)on_tally, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL};
  join(argc, argv, &handler, 1);
  attach(2 * MIB, GEX_OP_FADD);
  own[1] = 1, own[WORDS] = 0;
  barrier(1);
  if (is_mapped) count_in_shared_memory();
  for (int call = 0; !is_mapped && rank == 0 && call < MANY_CALLS; call++) {
    sample("start-put", start_put, BURST);
    gex_NBI_Wait(GEX_EC_PUT, 0);
  }
  leave();
}
