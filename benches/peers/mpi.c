// Open MPI's side of the comparison. `mpi NAME SECONDS` prints a value and its unit on rank 0.
// The window comes from MPI_Win_allocate under one passive epoch, which is the fastest way to put on one host.
#define _GNU_SOURCE
#include <mpi.h>
#include <string.h>

#include "timing.h"

static int rank, length;
static double seconds;
static char *buffer;
static MPI_Win window;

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
  int wrong = operate == put ? rank == 1 && memory[bytes - 1] != 'p' : rank == 0 && buffer[bytes - 1] != 'g';
  if (wrong) MPI_Abort(MPI_COMM_WORLD, 3);
  MPI_Win_free(&window);
  return time;
}

static void barriers(long count) {
  while (count--) MPI_Barrier(MPI_COMM_WORLD);
}

static void round_trips(long count) {
  for (long word = 0; count--;) {
    if (rank == 0) MPI_Send(&word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&word, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
  }
}

static void (*joint)(long);

// Rank 0 tells rank 1 how many operations follow. One message per batch of 1,024 costs under 0.1%.
static void lead(long count) {
  MPI_Send(&count, 1, MPI_LONG, 1, 1, MPI_COMM_WORLD);
  joint(count);
}

// Nanoseconds for an operation that both ranks take part in.
static double together(void (*operate)(long)) {
  joint = operate;
  if (rank == 0) {
    double time = median_ns(lead, 1024, seconds);
    lead(0);
    return time;
  }
  for (long count = 1; count; operate(count)) MPI_Recv(&count, 1, MPI_LONG, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return 0;
}

static void report(double value, const char *unit) {
  if (rank == 0) printf("%f %s\n", value, unit);
}

static void measure(const char *name) {
  pin(rank);
  if (!strcmp(name, "put-8")) report(transfer(put, 8, 256), "ns");
  else if (!strcmp(name, "get-8")) report(transfer(get, 8, 256), "ns");
  else if (!strcmp(name, "put-64MiB")) report(1e9 * (64 << 20) / transfer(put, 64 << 20, 1), "B/s");
  else if (!strcmp(name, "round-trip")) report(together(round_trips), "ns");
  else if (!strcmp(name, "barrier")) report(together(barriers), "ns");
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
