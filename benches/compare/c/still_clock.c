// Preloaded while instructions are counted, so that a thread can stop its clock.
//
// udp lets puts share a datagram if they come within microseconds of each other. Callgrind slows a program by about
// that much, so with a running clock the count would depend on the machine's speed.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static __thread __attribute__((tls_model("initial-exec"))) struct timespec stopped_at;

void hold_clock(int holds) {
  stopped_at = (struct timespec){0, 0};
  if (holds) syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &stopped_at);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  if (clock != CLOCK_MONOTONIC || stopped_at.tv_sec == 0) return (int)syscall(SYS_clock_gettime, clock, time);
  *time = stopped_at;
  return 0;
}
