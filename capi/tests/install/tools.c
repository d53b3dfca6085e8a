/* Exercises gasnet_tools.h without a job, as C99 and as C++11. With an argument it fails in the way that names. */
#include <gasnet_tools.h>

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : gasnett_fatalerror("%s", #condition))

enum { THREADS = 4, TURNS = 20000 };

GASNETT_IDENT(tools_ident, "$ToolsTest: " PLATFORM_COMPILER_IDSTR " $");
GASNETT_THREADKEY_DECLARE(own);
GASNETT_THREADKEY_DEFINE(own);

static gasnett_atomic_t added = gasnett_atomic_init(0);
static gasnett_atomic64_t swapped = gasnett_atomic64_init(0);
static gasnett_mutex_t mutex = GASNETT_MUTEX_INITIALIZER;
static long guarded;

static void *contend(void *unused) {
  CHECK(gasnett_threadkey_get(own) == NULL);
  gasnett_threadkey_set(own, &unused);
  for (int turn = 0; turn < TURNS; turn++) {
    uint64_t seen;
    gasnett_atomic_increment(&added, GASNETT_ATOMIC_REL);
    do seen = gasnett_atomic64_read(&swapped, 0);
    while (!gasnett_atomic64_compare_and_swap(&swapped, seen, seen + 1, GASNETT_ATOMIC_ACQ_IF_TRUE));
    gasnett_mutex_lock(&mutex);
    guarded++;
    gasnett_mutex_unlock(&mutex);
  }
  CHECK(gasnett_threadkey_get(own) == &unused);
  return NULL;
}

static void threads(void) {
  pthread_t started[THREADS];
  for (int index = 0; index < THREADS; index++) CHECK(!pthread_create(&started[index], NULL, contend, NULL));
  for (int index = 0; index < THREADS; index++) CHECK(!pthread_join(started[index], NULL));
  CHECK(guarded == THREADS * TURNS && gasnett_atomic64_read(&swapped, 0) == THREADS * TURNS);
  CHECK(gasnett_atomic_swap(&added, 1, 0) == THREADS * TURNS && gasnett_atomic_decrement_and_test(&added, 0));
  CHECK(gasnett_atomic_signed(gasnett_atomic_subtract(&added, 2, 0)) == -2);
}

static void environment(void) {
  CHECK(gasnett_getenv_int_withdefault("TOOLS_VALUE", 7, 1024) == 7);
  CHECK(!strcmp(gasnett_getenv_withdefault("TOOLS_VALUE", "none"), "none"));
  gasnett_setenv("TOOLS_VALUE", "128.0 MB");
  CHECK(gasnett_getenv_int_withdefault("TOOLS_VALUE", 7, 1024) == 128 << 20);
  gasnett_setenv("TOOLS_VALUE", "3/8");
  CHECK(gasnett_getenv_dbl_withdefault("TOOLS_VALUE", 1) == 0.375);
  gasnett_setenv("TOOLS_VALUE", "No");
  CHECK(!gasnett_getenv_yesno_withdefault("TOOLS_VALUE", 1));
  gasnett_unsetenv("TOOLS_VALUE");
  CHECK(!gasnett_getenv("TOOLS_VALUE"));
}

static void text(void) {
  char buffer[gasnett_format_putsgets_bufsz(1)];
  CHECK(!strcmp(gasnett_format_number(3 << 20, buffer, sizeof buffer, 1), "3 MB"));
  CHECK(!strcmp(gasnett_format_number(123456, buffer, 4, 0), "123"));
  CHECK(gasnett_format_dt(NULL, 0x21) == gasnett_format_dt(buffer, 0x21) && !strcmp(buffer, "GEX_DT_I32|GEX_DT_DBL"));
  void *const last = (void *)UINTPTR_MAX;
  const ptrdiff_t stride = PTRDIFF_MIN;
  const size_t most = SIZE_MAX;
  gasnett_format_putsgets(buffer, NULL, NULL, UINT32_MAX, last, &stride, last, &stride, most, &most, 1);
  CHECK(strlen(buffer) < sizeof buffer);
  gasnett_format_addrlist(buffer, 1, &last, most);
  CHECK(strlen(buffer) < gasnett_format_addrlist_bufsz(1));
  snprintf(buffer, sizeof buffer, "%" PRIuSZ " %" PRIdPD, sizeof(int32_t), (ptrdiff_t)-1);
  CHECK(!strcmp(buffer, "4 -1"));
  CHECK(gasnett_checksum("ab", 2) != gasnett_checksum("ba", 2));
}

static volatile sig_atomic_t caught;
static void on_signal(int number) { caught = number; }

static void host(void) {
  gasnett_tick_t start = gasnett_ticks_now();
  CHECK(!gasnett_nsleep(2000000) && gasnett_ticks_to_us(gasnett_ticks_now() - start) >= 2000);
  CHECK(gasnett_tick_granularityus() > 0 && gasnett_cpu_count() > 0 && gasnett_getPhysMemSz(1) > 0);
  CHECK(GASNETT_PAGESIZE % sysconf(_SC_PAGESIZE) == 0 && *gasnett_gethostname() && *gasnett_exe_name() == '/');
  CHECK(gasnett_reghandler(SIGUSR1, on_signal) == SIG_DFL && !raise(SIGUSR1) && caught == SIGUSR1);
}

static void utilities(void) {
  char copy[5], *place = gasnett_current_loc;
  struct rlimit limit = {0, 0};
  CHECK(gasnett_count0s_copy(copy, "a\0\0b", 5) == 3 && copy[3] == 'b' && gasnett_count0s_uint64_t(0x100) == 7);
  CHECK(!strcmp(gasnett_signame_fromval(SIGSEGV), "SIGSEGV") && gasnett_release_version() == 2025080000);
  CHECK(strstr(place, "utilities() at ") && strstr(place, "tools.c:"));
  free(place);
  CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && (limit.rlim_cur = 99, !setrlimit(RLIMIT_NOFILE, &limit)));
  CHECK(gasnett_maximize_rlimit(RLIMIT_NOFILE, "RLIMIT_NOFILE") && gasnett_maximize_rlimits());
  CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur == limit.rlim_max);

  gasnett_rwlock_t lock = GASNETT_RWLOCK_INITIALIZER;
  gasnett_rwlock_rdlock(&lock);
  CHECK(gasnett_rwlock_trywrlock(&lock) == EBUSY && gasnett_rwlock_tryrdlock(&lock) == 0);
}

static int print_own_stack(int fd) { return write(fd, "own stack\n", 10) != 10; }
gasnett_backtrace_type_t gasnett_backtrace_user = {"OWN", print_own_stack, 1};

int main(int argc, char **argv) {
  if (argc > 1 && !strcmp(argv[1], "fatal")) gasnett_fatalerror("gave up after %d tries", 3);
  if (argc > 1) return (int)gasnett_getenv_int_withdefault(argv[1], 0, 1);
  threads();
  environment();
  text();
  host();
  utilities();
  puts("tools work");
  return 0;
}
