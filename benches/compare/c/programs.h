// The arithmetic of the whole programs, for two ranks. ranks/gups.rs and ranks/heat.rs have the same in Rust.
#ifndef PROGRAMS_H
#define PROGRAMS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

// RandomAccess. Each rank holds WORDS of the table, and may look BATCH updates ahead.
enum { BATCH = 1024, WORDS = 1 << 20 };

static inline uint64_t seed(int rank) { return 0x9e3779b97f4a7c15 * (rank + 1); }
static inline uint64_t next(uint64_t *state) { return *state = *state << 1 ^ ((int64_t)*state < 0 ? 7 : 0); }
static inline int owner(uint64_t value) { return value / WORDS % 2; }

// Draws a batch into a bucket for each owner.
static inline void sort_batch(uint64_t *state, uint64_t buckets[2][BATCH], size_t counts[2]) {
  uint64_t random = *state;
  size_t second = 0;
  for (size_t drawn = 0; drawn < BATCH; drawn++) {
    buckets[0][drawn - second] = buckets[1][second] = next(&random);
    second += owner(random);
  }
  *state = random, counts[0] = BATCH - second, counts[1] = second;
}

static inline void apply(uint64_t *table, const uint64_t *values, size_t count) {
  for (size_t index = 0; index < count; index++) table[values[index] % WORDS] ^= values[index];
}

// Undoes what both ranks should have done to this rank's words in `updates` each, which must leave zeros.
static inline int table_is_right(uint64_t *table, int rank, uint64_t updates) {
  uint64_t left = 0;
  for (int source = 0; source < 2; source++)
    for (uint64_t state = seed(source), made = 0; made < updates; made++)
      if (owner(next(&state)) == rank) table[state % WORDS] ^= state;
  for (size_t index = 0; index < WORDS; index++) left |= table[index];
  return left == 0;
}

// Heat on a plate with cold edges. Each rank has a strip of ROWS, and a halo that copies the other's nearest row.
enum { ROWS = 32, COLUMNS = 128, WIDTH = COLUMNS + 2 };
typedef double Strip[ROWS + 2][WIDTH];

static inline int edge_row(int rank) { return rank ? 1 : ROWS; }
static inline int halo_row(int rank) { return rank ? 0 : ROWS + 1; }

// One arch of a sine in each direction keeps its shape, and shrinks by a known factor at each step.
#define ACROSS (M_PI / (COLUMNS + 1))
#define DOWN (M_PI / (2 * ROWS + 1))
static inline double arch(int rank, int row, int column) {
  return sin(DOWN * (rank * ROWS + row)) * sin(ACROSS * column);
}

static inline void fill_strip(Strip strip, int rank) {
  for (int row = 1; row <= ROWS; row++)
    for (int column = 1; column <= COLUMNS; column++) strip[row][column] = arch(rank, row, column);
}

static inline void relax(double (*restrict to)[WIDTH], double (*restrict from)[WIDTH]) {
  for (int row = 1; row <= ROWS; row++)
    for (int column = 1; column <= COLUMNS; column++)
      to[row][column] =
          (from[row][column - 1] + from[row][column + 1] + from[row - 1][column] + from[row + 1][column]) / 4;
}

static inline int strip_is_right(Strip strip, int rank, long steps) {
  double shrunk = pow((cos(ACROSS) + cos(DOWN)) / 2, steps);
  int is_right = 1;
  for (int row = 1; row <= ROWS; row++)
    for (int column = 1; column <= COLUMNS; column++)
      is_right &= fabs(strip[row][column] / shrunk - arch(rank, row, column)) < 1e-8;
  return is_right;
}

#endif
