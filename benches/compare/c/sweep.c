// Times one GASNet-EX operation between two ranks at every size from 8 B to 4 MiB, and checks the data that it moved.
// Rank 0 prints the nanoseconds at each size. sweep.rs has the same sizes. A collective stops once it takes 20 ms.
#include "client.h"

#include <gasnet_vis.h>

enum { LARGEST = 4 << 20, LARGEST_MEDIUM = 64 << 10, WORD = sizeof(uint64_t) };
enum { TAKE_MEDIUM = GEX_AM_INDEX_BASE, TAKE_LONG, ECHO_MEDIUM, ECHO_LONG, COUNT, PING, FINISH };

// Word i of `source` holds ~i, and of each segment i at first. A segment has room for a strided transfer.
static uint64_t *source, *target;
static size_t bytes, most_medium, most_long;
static uint64_t sent;
static volatile uint64_t taken, counted, counts, finished;

// Keeps the compiler from merging or dropping operations.
static inline void forget(void) { __asm__ volatile("" ::: "memory"); }

static void put(long count) {
  while (count--) gex_RMA_PutBlocking(team, 1, remote, source, bytes, 0), forget();
}

static void get(long count) {
  while (count--) gex_RMA_GetBlocking(team, target, 1, remote, bytes, 0), forget();
}

static void put_stream(long count) {
  while (count--) gex_RMA_PutNBI(team, 1, remote, source, bytes, GEX_EVENT_DEFER, 0), forget();
  gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void get_stream(long count) {
  while (count--) gex_RMA_GetNBI(team, target, 1, remote, bytes, 0), forget();
  gex_NBI_Wait(GEX_EC_GET, 0);
}

// Words that are adjacent here lie two apart there.
static const ptrdiff_t NEAR[] = {WORD}, FAR[] = {2 * WORD};

static void strided_put(long count) {
  const size_t words[] = {bytes / WORD};
  while (count--) gex_VIS_StridedPutBlocking(team, 1, remote, FAR, source, NEAR, WORD, words, 1, 0);
}

static void strided_get(long count) {
  const size_t words[] = {bytes / WORD};
  while (count--) gex_VIS_StridedGetBlocking(team, target, NEAR, 1, remote, FAR, WORD, words, 1, 0);
}

// A handler looks at both ends of its payload, whose words count down.
static void take(gex_Token_t token, void *payload, size_t length) {
  const uint64_t *words = payload;
  (void)token;
  check(words[0] - words[length / WORD - 1] == length / WORD - 1, "a payload");
  taken++;
}

static void echo_medium(gex_Token_t token, void *payload, size_t length) {
  gex_AM_ReplyMedium0(token, TAKE_MEDIUM, payload, length, GEX_EVENT_NOW, 0);
  taken++;
}

static void echo_long(gex_Token_t token, void *payload, size_t length) {
  gex_AM_ReplyLong0(token, TAKE_LONG, payload, length, remote + ((uint64_t *)payload - own), GEX_EVENT_NOW, 0);
  taken++;
}

static void on_ping(gex_Token_t token) { gex_AM_ReplyShort1(token, COUNT, 0, (gex_AM_Arg_t)taken); }
static void on_count(gex_Token_t token, gex_AM_Arg_t count) { (void)token, counted = (uint32_t)count, counts++; }
static void on_finish(gex_Token_t token) { (void)token, finished = 1; }

// What is over a library's limit goes in several messages, as its users would send it. Gives their number.
static inline uint64_t send_all(gex_AM_Index_t handler, int is_long) {
  uint64_t before = sent;
  for (size_t done = 0, most = is_long ? most_long : most_medium; done < bytes; done += most, sent++) {
    size_t length = bytes - done < most ? bytes - done : most;
    if (is_long) gex_AM_RequestLong0(team, 1, handler, source + done / WORD, length, remote + done / WORD, GEX_EVENT_NOW, 0);
    else gex_AM_RequestMedium0(team, 1, handler, source + done / WORD, length, GEX_EVENT_NOW, 0);
  }
  return sent - before;
}

// Messages may overtake each other, so it asks until all have been handled.
static inline void stream(long count, gex_AM_Index_t handler, int is_long) {
  while (count--) send_all(handler, is_long);
  do {
    uint64_t before = counts;
    gex_AM_RequestShort0(team, 1, PING, 0);
    GASNET_BLOCKUNTIL(counts != before);
  } while (counted != (uint32_t)sent);
}

static inline void round_trips(long count, gex_AM_Index_t handler, int is_long) {
  while (count--) {
    send_all(handler, is_long);
    GASNET_BLOCKUNTIL(taken == sent);
  }
}

static void medium_stream(long count) { stream(count, TAKE_MEDIUM, 0); }
static void long_stream(long count) { stream(count, TAKE_LONG, 1); }
static void medium_round_trip(long count) { round_trips(count, ECHO_MEDIUM, 0); }
static void long_round_trip(long count) { round_trips(count, ECHO_LONG, 1); }

// A root may return before the others have its data, so a batch ends with a barrier.
static void broadcast(long count) {
  while (count--) gex_Event_Wait(gex_Coll_BroadcastNB(team, 0, rank ? target : source, source, bytes, 0));
  barrier(1);
}

static void all_reduce(long count) {
  while (count--)
    gex_Event_Wait(gex_Coll_ReduceToAllNB(team, target, source, GEX_DT_U64, WORD, bytes / WORD, GEX_OP_ADD, NULL, NULL, 0));
}

static const struct operation {
  const char *name;
  void (*operate)(long);
  enum { BLOCKING, STREAM, COLLECTIVE } form;
  size_t largest;
} operations[] = {
    {"put", put, BLOCKING, LARGEST},
    {"get", get, BLOCKING, LARGEST},
    {"put-stream", put_stream, STREAM, LARGEST},
    {"get-stream", get_stream, STREAM, LARGEST},
    {"strided-put", strided_put, BLOCKING, LARGEST},
    {"strided-get", strided_get, BLOCKING, LARGEST},
    {"medium-stream", medium_stream, STREAM, LARGEST_MEDIUM},
    {"medium-round-trip", medium_round_trip, BLOCKING, LARGEST_MEDIUM},
    {"long-stream", long_stream, STREAM, LARGEST},
    {"long-round-trip", long_round_trip, BLOCKING, LARGEST},
    {"broadcast", broadcast, COLLECTIVE, LARGEST},
    {"allreduce", all_reduce, COLLECTIVE, LARGEST},
}, *chosen;

// Rank 0 watches the clock, so it tells rank 1 the size of each batch of collectives. 0 ends them.
static void lead(long count) { chosen->operate(agree(count)); }

// The operations between two readings of the clock, given the nanoseconds of one at the size before.
static long batch(double before) {
  long most = is_mapped ? 2000 : chosen->form == STREAM ? 1000 : chosen->form == COLLECTIVE ? 32 : 1;
  long fitting = (is_mapped || chosen->form == STREAM ? LARGEST : LARGEST / 4) / bytes;
  if (chosen->form == COLLECTIVE && before * fitting > 1e6) fitting = 1e6 / before;
  return fitting < 1 ? 1 : fitting < most ? fitting : most;
}

static void check_data(void) {
  void (*operate)(long) = chosen->operate;
  int is_put = operate == put || operate == put_stream || operate == strided_put;
  if (is_put && rank == 0) (operate == strided_put ? strided_get : get)(1);
  for (uint64_t word = 0; word < bytes / WORD; word++) {
    if (operate == all_reduce) check(target[word] == 2 * ~word, "a sum");
    if (rank == 1 && operate == broadcast) check(target[word] == ~word, "a broadcast");
    if (rank == 0 && is_put) check(target[word] == ~word, "a put");
    if (rank == 0 && (operate == get || operate == get_stream)) check(target[word] == word, "a get");
    if (rank == 0 && operate == strided_get) check(target[word] == 2 * word, "a strided get");
  }
}

static size_t whole_words(size_t request, size_t reply) { return (request < reply ? request : reply) / WORD * WORD; }

int main(int argc, char **argv) {
  gex_AM_Entry_t handlers[] = {
      {TAKE_MEDIUM, (gex_AM_Fn_t)take, GEX_FLAG_AM_REQREP | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL},
      {TAKE_LONG, (gex_AM_Fn_t)take, GEX_FLAG_AM_REQREP | GEX_FLAG_AM_LONG, 0, NULL, NULL},
      {ECHO_MEDIUM, (gex_AM_Fn_t)echo_medium, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL},
      {ECHO_LONG, (gex_AM_Fn_t)echo_long, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_LONG, 0, NULL, NULL},
      {COUNT, (gex_AM_Fn_t)on_count, GEX_FLAG_AM_REPLY | GEX_FLAG_AM_SHORT, 1, NULL, NULL},
      {PING, (gex_AM_Fn_t)on_ping, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
      {FINISH, (gex_AM_Fn_t)on_finish, GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
  };
  const char *name = join(argc, argv, handlers, sizeof handlers / sizeof *handlers);
  for (size_t index = 0; index < sizeof operations / sizeof *operations; index++)
    if (!strcmp(name, operations[index].name)) chosen = &operations[index];
  check(chosen != NULL, "the operation's name");
  attach(2 * LARGEST, GEX_OP_FADD);
  most_medium = whole_words(gex_AM_LUBRequestMedium(), gex_AM_LUBReplyMedium());
  most_long = whole_words(gex_AM_LUBRequestLong(), gex_AM_LUBReplyLong());
  require(!posix_memalign((void **)&source, 4096, LARGEST) && !posix_memalign((void **)&target, 4096, LARGEST), "memory");
  for (size_t word = 0; word < LARGEST / WORD; word++) source[word] = ~word, target[word] = 0;
  for (size_t word = 0; word < 2 * LARGEST / WORD; word++) own[word] = word;
  barrier(1);

  int is_collective = chosen->form == COLLECTIVE;
  double time = 0;
  for (bytes = WORD; bytes <= chosen->largest && (rank == 0 || is_collective); bytes *= bytes == WORD ? 2 : 4) {
    if (rank == 0) report(time = median_ns(is_collective ? lead : chosen->operate, batch(time), seconds / 8));
    for (long count; is_collective && (count = agree(0));) chosen->operate(count);
    check_data();
    if (is_collective && agree(time > 20e6)) break;
  }
  if (rank == 0) gex_AM_RequestShort0(team, 1, FINISH, 0);
  else GASNET_BLOCKUNTIL(finished);
  leave();
}
