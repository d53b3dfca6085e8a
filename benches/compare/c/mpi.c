// Open MPI's side of the comparison. `mpi NAME SECONDS` prints a value and its unit on rank 0.
// The window comes from MPI_Win_allocate under one passive epoch, which is the fastest way to put on one host.
#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <string.h>

#include "programs.h"
#include "timing.h"

static int rank, length;
static double seconds;
static char *buffer;
static MPI_Win window;

static void check(int holds) {
  if (!holds) MPI_Abort(MPI_COMM_WORLD, 3);
}

static void put(long count) {
  while (count--) {
    MPI_Put(buffer, length, MPI_BYTE, 1, 0, length, MPI_BYTE, window);
    MPI_Win_flush(1, window);
  }
}

static void get(long count) {
  while (count--) {
    MPI_Get(buffer, length, MPI_BYTE, 1, 0, length, MPI_BYTE, window);
    MPI_Win_flush(1, window);
  }
}

// Nanoseconds for rank 0 to move `bytes` to or from rank 1.
static double transfer(void (*operate)(long), int bytes, long batch) {
  char *memory;
  double time = 0;
  length = bytes;
  int whole_pages = (bytes + 4095) & ~4095;
  require((buffer = aligned_alloc(4096, whole_pages)) != NULL, "aligned_alloc");
  MPI_Info apart;
  MPI_Info_create(&apart);
  MPI_Info_set(apart, "alloc_shared_noncontig", "true");
  MPI_Win_allocate(whole_pages, 1, apart, MPI_COMM_WORLD, &memory, &window);
  MPI_Info_free(&apart);
  memset(buffer, 'p', bytes);
  memset(memory, 'g', bytes);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) time = median_ns(operate, batch, seconds);
  MPI_Win_unlock_all(window);
  MPI_Barrier(MPI_COMM_WORLD);
  check(operate == put ? rank == 0 || memory[bytes - 1] == 'p' : rank == 1 || buffer[bytes - 1] == 'g');
  MPI_Win_free(&window);
  return time;
}

static void barriers(long count) {
  while (count--) MPI_Barrier(MPI_COMM_WORLD);
}

// As in `farside bench`, the first element changes each time and is checked at once.
static double *input, *output;

static void all_reduces(long count) {
  static long turn;
  while (count--) {
    input[0] = ++turn + rank;
    MPI_Allreduce(input, output, length / sizeof *input, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    check(output[0] == 2 * turn + 1);
  }
}

static void broadcasts(long count) {
  static long turn;
  while (count--) {
    turn++;
    if (rank == 0) input[0] = turn;
    MPI_Bcast(input, length, MPI_BYTE, 0, MPI_COMM_WORLD);
    check(input[0] == turn);
  }
}

static void round_trips(long count) {
  for (long word = 0; count--;) {
    if (rank == 0) MPI_Send(&word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&word, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
  }
}

static void (*joint)(long);

// Rank 0 tells rank 1 how many operations follow. One message per batch costs under 0.1%.
static void lead(long count) {
  MPI_Send(&count, 1, MPI_LONG, 1, 1, MPI_COMM_WORLD);
  joint(count);
}

// Nanoseconds for an operation that both ranks take part in.
static double together(void (*operate)(long), long batch) {
  joint = operate;
  if (rank == 0) {
    double time = median_ns(lead, batch, seconds);
    lead(0);
    return time;
  }
  for (long count = 1; count; operate(count)) MPI_Recv(&count, 1, MPI_LONG, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return 0;
}

static double collective(void (*operate)(long), int bytes, long batch) {
  int whole_pages = (bytes + 4095) & ~4095, count = bytes / sizeof *input;
  length = bytes;
  require((input = aligned_alloc(4096, whole_pages)) && (output = aligned_alloc(4096, whole_pages)), "aligned_alloc");
  for (int index = 0; index < count; index++) input[index] = index + rank;
  double time = together(operate, batch);
  for (int index = 1; index < count; index++)
    check(operate == broadcasts ? input[index] == index : output[index] == 2 * index + 1);
  return time;
}

// The whole programs, and the atomic updates of ranks/pieces.rs. programs.h describes them.
static uint64_t *table, state, additions;

static long agree(long value) {
  MPI_Bcast(&value, 1, MPI_LONG, 0, MPI_COMM_WORLD);
  return value;
}

// The hints promise what farside's atomics assume too: no order between updates, and one kind at a time.
static void open_table(void) {
  MPI_Info hints;
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "accumulate_ordering", "none");
  MPI_Info_set(hints, "accumulate_ops", "same_op");
  MPI_Info_set(hints, "acc_single_intrinsic", "true");
  MPI_Win_allocate(WORDS * sizeof *table, sizeof *table, hints, MPI_COMM_WORLD, &table, &window);
  MPI_Info_free(&hints);
  memset(table, 0, WORDS * sizeof *table);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  MPI_Barrier(MPI_COMM_WORLD);
  state = seed(rank);
}

// Returns the sum of this rank's words, once all updates are in.
static uint64_t sum_table(void) {
  uint64_t sum = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_sync(window);
  for (int index = 0; index < WORDS; index++) sum += table[index];
  MPI_Barrier(MPI_COMM_WORLD);
  return sum;
}

static void close_table(void) {
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void add(long count) {
  static const uint64_t one = 1;
  for (additions += count; count--;)
    MPI_Accumulate(&one, 1, MPI_UINT64_T, 1, next(&state) % WORDS, 1, MPI_UINT64_T, MPI_SUM, window);
  MPI_Win_flush(1, window);
}

static double atomic_updates(void) {
  open_table();
  double time = rank == 0 ? median_ns(add, BATCH, seconds) : 1;
  MPI_Bcast(&additions, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
  check(sum_table() == rank * additions);
  close_table();
  return 1e9 / time;
}

static void gups_one_sided(long batches) {
  static uint64_t values[BATCH];
  for (additions += batches * BATCH; batches--;) {
    for (uint64_t *value = values; value < values + BATCH; value++) {
      *value = next(&state);
      MPI_Accumulate(value, 1, MPI_UINT64_T, owner(*value), *value % WORDS, 1, MPI_UINT64_T, MPI_BXOR, window);
    }
    MPI_Win_flush_all(window);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

static void gups_batched(long batches) {
  static uint64_t buckets[2][BATCH], arrived[BATCH];
  for (additions += batches * BATCH; batches--;) {
    size_t counts[2];
    int count;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(arrived, BATCH, MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD, &requests[0]);
    sort_batch(&state, buckets, counts);
    MPI_Isend(buckets[!rank], counts[!rank], MPI_UINT64_T, !rank, 0, MPI_COMM_WORLD, &requests[1]);
    apply(table, buckets[rank], counts[rank]);
    MPI_Waitall(2, requests, statuses);
    MPI_Get_count(&statuses[0], MPI_UINT64_T, &count);
    apply(table, arrived, count);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

static double gups(void (*run)(long)) {
  open_table();
  double time = mean_ns(run, agree, seconds);
  MPI_Win_sync(window);
  check(table_is_right(table, rank, additions));
  close_table();
  return 1e9 * 2 * BATCH / time;
}

static Strip strips[2];
static long step;

static void heat_steps(long count) {
  for (; count--; step++) {
    double(*now)[WIDTH] = strips[step % 2];
    MPI_Sendrecv(&now[edge_row(rank)][1], COLUMNS, MPI_DOUBLE, !rank, 0, &now[halo_row(rank)][1], COLUMNS, MPI_DOUBLE,
                 !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    relax(strips[(step + 1) % 2], now);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

static double heat(void) {
  fill_strip(strips[0], rank);
  double time = mean_ns(heat_steps, agree, seconds);
  check(strip_is_right(strips[step % 2], rank, step));
  return time;
}

static void report(double value, const char *unit) {
  if (rank == 0) printf("%f %s\n", value, unit);
}

static void measure(const char *name) {
  pin(rank);
  if (!strcmp(name, "put-8B")) report(transfer(put, 8, 256), "ns");
  else if (!strcmp(name, "get-8B")) report(transfer(get, 8, 256), "ns");
  else if (!strcmp(name, "put-64MiB")) report(1e9 * (64 << 20) / transfer(put, 64 << 20, 1), "B/s");
  else if (!strcmp(name, "round-trip")) report(together(round_trips, 1024), "ns");
  else if (!strcmp(name, "barrier")) report(together(barriers, 1024), "ns");
  else if (!strcmp(name, "allreduce-8B")) report(collective(all_reduces, 8, 1024), "ns");
  else if (!strcmp(name, "allreduce-1MiB")) report(collective(all_reduces, 1 << 20, 8), "ns");
  else if (!strcmp(name, "broadcast-1MiB")) report(collective(broadcasts, 1 << 20, 16), "ns");
  else if (!strcmp(name, "atomic-updates")) report(atomic_updates(), "op/s");
  else if (!strcmp(name, "gups-one-sided")) report(gups(gups_one_sided), "op/s");
  else if (!strcmp(name, "gups-batched")) report(gups(gups_batched), "op/s");
  else if (!strcmp(name, "heat")) report(heat(), "ns");
  else MPI_Abort(MPI_COMM_WORLD, 2);
}

// With no arguments it only starts, meets at a barrier and ends.
int main(int count, char **arguments) {
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (count == 3) {
    seconds = atof(arguments[2]);
    measure(arguments[1]);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
