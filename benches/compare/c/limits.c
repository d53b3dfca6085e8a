// The bare machine's limit for one thing that a PGAS runtime does, between the first two allowed CPUs.
// `limits NAME SECONDS` prints a value and its unit, ns or B/s.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

static double seconds;
static pid_t partner;

static void *shared(size_t bytes) {
  void *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  return memset(memory, 0, bytes);
}

// Runs `serve` in a second process on the second CPU, until this one ends it.
static void start_partner(void (*serve)(void)) {
  pid_t parent = getpid();
  require((partner = fork()) >= 0, "fork");
  pin(partner == 0);
  if (partner) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent) serve();
  _exit(1);
}

static _Atomic long *ping, *pong;

static void answer_pings(void) {
  for (long turn = 1;; turn++) {
    while (atomic_load_explicit(ping, memory_order_acquire) != turn) {}
    atomic_store_explicit(pong, turn, memory_order_release);
  }
}

static void send_pings(long count) {
  static long turn;
  while (count--) {
    atomic_store_explicit(ping, ++turn, memory_order_release);
    while (atomic_load_explicit(pong, memory_order_acquire) != turn) {}
  }
}

static double cache_line_round_trip(void) {
  ping = shared(4096);
  pong = ping + 64;
  start_partner(answer_pings);
  return median_ns(send_pings, 64, seconds);
}

// It checks what it fetches, as `farside bench` does. An unused result would be compiled to a plain atomic add.
static void add(long count) {
  static long added;
  long differences = 0;
  for (long expected = added; expected < added + count; expected++) differences |= atomic_fetch_add(ping, 1) ^ expected;
  added += count;
  require(differences == 0, "atomic_fetch_add");
}

static double fetch_add(void) {
  pin(0);
  ping = shared(4096);
  return median_ns(add, 1024, seconds);
}

static pthread_barrier_t meeting;

static void *meet_for_ever(void *cpu) {
  pin(cpu != NULL);
  for (;;) pthread_barrier_wait(&meeting);
  return NULL;
}

// The mean time in which four threads meet, two on each CPU, over five times `seconds`.
static double pthread_barrier(void) {
  pthread_t thread;
  pthread_barrier_init(&meeting, NULL, 4);
  for (int index = 1; index < 4; index++)
    require(pthread_create(&thread, NULL, meet_for_ever, index % 2 ? &meeting : NULL) == 0, "pthread_create");
  pin(0);
  pthread_barrier_wait(&meeting);
  double start = now_ns();
  long count = 0;
  for (; now_ns() - start < 5e9 * seconds; count++) pthread_barrier_wait(&meeting);
  return (now_ns() - start) / count;
}

static char *from, *to;
static size_t length;

static void copy(long count) {
  while (count--) {
    memcpy(to, from, length);
    __asm__ volatile("" ::: "memory");
  }
}

// Both ends start on a page, as a farside buffer and segment do.
static double copy_bandwidth(size_t bytes) {
  pin(0);
  length = bytes;
  require((from = aligned_alloc(4096, bytes)) != NULL, "aligned_alloc");
  memset(from, 1, bytes);
  to = shared(bytes);
  return 1e9 * bytes / median_ns(copy, 1, seconds);
}

static char datagram[65536];
static struct sockaddr_in addresses[2];
static int ends[2];
static long window;

// The sockets stay unconnected, as one that serves many peers must. Returns the room in the receive buffer.
static int open_end(int end) {
  struct sockaddr_in *address = &addresses[end];
  socklen_t address_length = sizeof *address, room_length = sizeof(int);
  int room = 4 << 20;
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  require((ends[end] = socket(AF_INET, SOCK_DGRAM, 0)) >= 0, "socket");
  require(bind(ends[end], (void *)address, address_length) == 0, "bind");
  require(getsockname(ends[end], (void *)address, &address_length) == 0, "getsockname");
  if (setsockopt(ends[end], SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room))
    setsockopt(ends[end], SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
  require(getsockopt(ends[end], SOL_SOCKET, SO_RCVBUF, &room, &room_length) == 0, "getsockopt");
  return room;
}

static void send_from(int end, size_t bytes) {
  require(sendto(ends[end], datagram, bytes, 0, (void *)&addresses[!end], sizeof *addresses) >= 0, "sendto");
}

static size_t receive_at(int end) {
  ssize_t bytes;
  while ((bytes = recv(ends[end], datagram, sizeof datagram, MSG_DONTWAIT)) < 0) {}
  return bytes;
}

static void answer_windows(void) {
  for (;;) {
    for (size_t got = 0; got < window * length;) got += receive_at(1);
    send_from(1, 32);
  }
}

static void send_windows(long count) {
  while (count--) {
    for (long sent = 0; sent < window; sent++) send_from(0, length);
    receive_at(0);
  }
}

// Nanoseconds per buffer, when a window of them is sent and answered once. A `segment` size turns on GSO and GRO.
static double udp(size_t bytes, long widest, int segment) {
  int on = 1;
  open_end(0);
  // Nothing is sent again, so a window has to fit the receive buffer, which is charged for more than the payload.
  long fits = open_end(1) / (2 * bytes + 1024);
  window = fits < 1 ? 1 : fits < widest ? fits : widest;
  length = bytes;
  if (segment) {
    require(setsockopt(ends[0], SOL_UDP, UDP_SEGMENT, &segment, sizeof segment) == 0, "UDP_SEGMENT");
    require(setsockopt(ends[1], SOL_UDP, UDP_GRO, &on, sizeof on) == 0, "UDP_GRO");
  }
  start_partner(answer_windows);
  return median_ns(send_windows, 1, seconds) / window;
}

static double udp_bandwidth(size_t bytes, int segment) { return 1e9 * bytes / udp(bytes, 32, segment); }

int main(int count, char **arguments) {
  const char *name = count == 3 ? arguments[1] : "";
  seconds = count == 3 ? atof(arguments[2]) : 0;
  // A lost datagram would otherwise leave both sides spinning.
  alarm(30 + seconds);
  if (!strcmp(name, "cache-line-round-trip")) printf("%f ns\n", cache_line_round_trip());
  else if (!strcmp(name, "fetch-add")) printf("%f ns\n", fetch_add());
  else if (!strcmp(name, "pthread-barrier-4")) printf("%f ns\n", pthread_barrier());
  else if (!strcmp(name, "memcpy-1MiB")) printf("%f B/s\n", copy_bandwidth(1 << 20));
  else if (!strcmp(name, "memcpy-64MiB")) printf("%f B/s\n", copy_bandwidth(64 << 20));
  else if (!strcmp(name, "udp-round-trip")) printf("%f ns\n", udp(32, 1, 0));
  else if (!strcmp(name, "udp-stream-1472")) printf("%f B/s\n", udp_bandwidth(1472, 0));
  else if (!strcmp(name, "udp-stream-gso")) printf("%f B/s\n", udp_bandwidth(44 * 1472, 1472));
  else if (!strcmp(name, "udp-stream-65507")) printf("%f B/s\n", udp_bandwidth(65507, 0));
  else {
    fprintf(stderr, "usage: limits NAME SECONDS, with a name from the end of limits.c\n");
    return 2;
  }
  if (partner) {
    kill(partner, SIGKILL);
    waitpid(partner, NULL, 0);
  }
}
