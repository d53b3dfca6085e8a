/* GASNet's tools: timers, the environment, errors and facts about the host. None of
 * it needs a job. Annotations and thread tools are in the two headers that this one includes from farside/. */
#ifndef FARSIDE_GASNET_TOOLS_H
#define FARSIDE_GASNET_TOOLS_H

/* Clients count on getting these from GASNet's headers. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include "gasnet_config.h"
#include "gasnet_portable_platform.h"
#include "farside/annotations.h"
#include "farside/threads.h"

#define GASNETT_SPEC_VERSION_MAJOR 1
#define GASNETT_SPEC_VERSION_MINOR 20
#define GASNETT_RELEASE_VERSION_MAJOR GASNET_RELEASE_VERSION_MAJOR
#define GASNETT_RELEASE_VERSION_MINOR GASNET_RELEASE_VERSION_MINOR
#define GASNETT_RELEASE_VERSION_PATCH GASNET_RELEASE_VERSION_PATCH
#define GASNETT_CONFIG_STRING GASNET_CONFIG_STRING
#define GASNETT_SYSTEM_TUPLE _STRINGIFY(PLATFORM_ARCH_FAMILYNAME) "-linux"
#define GASNETT_PAGESIZE GASNET_PAGESIZE
#define GASNETT_PAGESHIFT FARSIDE_PAGE_SHIFT
#define GASNETT_CACHE_LINE_BYTES 128
#define GASNETT_SET_AFFINITY_SUPPORT 1

/* The library has no limit on threads. Clients size arrays and segments by this one, which is GASNet's default. */
#if defined(GASNET_SEQ)
#define GASNETT_MAX_THREADS 1
#else
#define GASNETT_MAX_THREADS 256
#endif
#define GASNETI_MAX_THREADS GASNETT_MAX_THREADS
#if (defined(GASNET_PAR) || defined(GASNET_PARSYNC)) && !defined(GASNETT_THREAD_SAFE)
#define GASNETT_THREAD_SAFE 1
#endif

/* GASNet's headers leak these results of its configure script, and programs test them. */
#ifndef HAVE_PTHREAD_H
#define HAVE_PTHREAD_H 1
#endif
#ifndef HAVE_MMAP
#define HAVE_MMAP 1
#endif
#ifndef SIZEOF_INT
#define SIZEOF_INT __SIZEOF_INT__
#endif
#ifndef SIZEOF_LONG
#define SIZEOF_LONG __SIZEOF_LONG__
#endif
#ifndef SIZEOF_SIZE_T
#define SIZEOF_SIZE_T __SIZEOF_SIZE_T__
#endif
#ifndef SIZEOF_VOID_P
#define SIZEOF_VOID_P __SIZEOF_POINTER__
#endif

/* The printf conversions of size_t and ptrdiff_t. */
#ifndef PRIuSZ
#define PRIdSZ "zd"
#define PRIiSZ "zi"
#define PRIoSZ "zo"
#define PRIuSZ "zu"
#define PRIxSZ "zx"
#define PRIXSZ "zX"
#define PRIdPD "td"
#define PRIiPD "ti"
#define PRIoPD "to"
#define PRIuPD "tu"
#define PRIxPD "tx"
#define PRIXPD "tX"
#endif

GASNETT_BEGIN_EXTERNC

/* Launchers such as upcxx-run find a program's conduit by searching it for this text. */
#if defined(GASNET_CONDUIT_SMP) || defined(GASNET_CONDUIT_UDP) || defined(GASNET_CONDUIT_IBV)
__attribute__((__weak__)) GASNETT_IDENT(farside_conduit_ident, "$GASNetConduitName: " GASNET_CONDUIT_NAME_STR " $");
#endif

/* Time. A tick is a nanosecond of the monotonic clock. */

typedef uint64_t gasnett_tick_t;
#define GASNETT_TICK_MIN ((gasnett_tick_t)0)
#define GASNETT_TICK_MAX (~(gasnett_tick_t)0)
#define gasnett_ticks_to_ns(ticks) ((uint64_t)(ticks))
#define gasnett_ticks_to_us(ticks) ((uint64_t)(ticks) / 1000)
gasnett_tick_t gasnett_ticks_now(void);
double gasnett_tick_granularityus(void);
double gasnett_tick_overheadus(void);
uint64_t gasnett_gettimeofday_us(void);
/* Returns non-zero, with errno set to EINTR, if a signal ended the sleep early. */
int gasnett_nsleep(uint64_t nanoseconds);
#define gasnett_sched_yield() ((void)sched_yield())

/* The environment. An empty variable counts as unset. With GASNET_VERBOSEENV set, rank 0 prints each variable the first
 * time that it is read with a default. */

char *gasnett_getenv(const char *name);
void gasnett_setenv(const char *name, const char *value);
void gasnett_unsetenv(const char *name);
char *gasnett_getenv_withdefault(const char *name, const char *otherwise);
int gasnett_getenv_yesno_withdefault(const char *name, int otherwise);
/* A `unit` other than 0 makes the number a size, in that unit unless it ends in B, K, M, G or T (powers of 1,024). */
int64_t gasnett_getenv_int_withdefault(const char *name, int64_t otherwise, uint64_t unit);
int64_t gasnett_parse_int(const char *text, uint64_t unit);
/* Accepts fractions such as 3/8. */
double gasnett_getenv_dbl_withdefault(const char *name, double otherwise);
int gasnett_verboseenv(void);
void gasnett_envstr_display(const char *name, const char *value, int is_default);
void gasnett_envint_display(const char *name, int64_t value, int is_default, int is_size);
void gasnett_envdbl_display(const char *name, double value, int is_default);

/* The host and the process. */

const char *gasnett_gethostname(void);
const char *gasnett_exe_name(void);
/* The host's CPUs, whatever this process is bound to. */
int gasnett_cpu_count(void);
uint64_t gasnett_getPhysMemSz(int failure_is_fatal);
/* Binds the calling thread to CPU `index`, modulo their number. Returns 0 on success. */
int gasnett_set_affinity(int index);
/* Private, zeroed pages. Failure is fatal. */
void *gasnett_mmap(size_t bytes);
const char *gasnett_performance_warning_str(void);
typedef void (*gasnett_sighandlerfn_t)(int);
gasnett_sighandlerfn_t gasnett_reghandler(int signal, gasnett_sighandlerfn_t handler);
void gasnett_flush_streams(void);
void gasnett_close_streams(void);
/* Each raises soft limits to the hard ones, unless GASNET_MAXIMIZE_ and the limit's name is no. It returns 0 on failure. */
int gasnett_maximize_rlimit(int resource, const char *name);
int gasnett_maximize_rlimits(void);
/* Such as "SIGSEGV", or null. */
const char *gasnett_signame_fromval(int signal);
GASNETT_NORETURN void gasnett_killmyprocess(int status);
#define gasnett_isLittleEndian() (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
#define gasnett_release_version_str() _STRINGIFY(GASNETI_RELEASE_VERSION)
#define gasnett_release_version() \
  ((uint64_t)GASNETT_RELEASE_VERSION_MAJOR * 1000000 + GASNETT_RELEASE_VERSION_MINOR * 10000 + \
   GASNETT_RELEASE_VERSION_PATCH)

/* The number of bytes that are 0. */

size_t gasnett_count0s(const void *data, size_t bytes);
static inline size_t gasnett_count0s_copy(void *to, const void *from, size_t bytes) {
  return gasnett_count0s(memcpy(to, from, bytes), bytes);
}
static inline int gasnett_count0s_uint32_t(uint32_t word) { return (int)gasnett_count0s(&word, sizeof word); }
static inline int gasnett_count0s_uint64_t(uint64_t word) { return (int)gasnett_count0s(&word, sizeof word); }
static inline int gasnett_count0s_uintptr_t(uintptr_t word) { return (int)gasnett_count0s(&word, sizeof word); }

/* Errors and stacks. */

/* A client that defines gasnett_backtrace_user adds a way to print stacks, which returns 0 on success. It is tried
 * before the built-in one, unless GASNET_BACKTRACE_TYPE is set and leaves out its name. */
typedef struct {
  const char *name;
  int (*fnp)(int fd);
  int threadsupport;
} gasnett_backtrace_type_t;
extern gasnett_backtrace_type_t gasnett_backtrace_user __attribute__((__weak__));

void farside_backtrace_register(const gasnett_backtrace_type_t *user);
int farside_backtrace_print(int fd);
GASNETT_NORETURN void farside_fatal_error(const char *file, int line, const char *text);

#define gasnett_backtrace_init(program) ((void)(program), farside_backtrace_register(&gasnett_backtrace_user))
#define gasnett_print_backtrace(fd) (farside_backtrace_register(&gasnett_backtrace_user), farside_backtrace_print(fd))
/* Stops for a debugger if GASNET_FREEZE_ON_ERROR is set. SIGCONT lets the process go on. */
void gasnett_freezeForDebuggerErr(void);
/* Sets the flag, and waits until a debugger clears it. */
void gasnett_freezeForDebuggerNow(volatile int *flag, const char *flag_name);
/* What a fatal error calls. At first it prints the stack if GASNET_BACKTRACE is set. */
extern int (*gasnett_print_backtrace_ifenabled)(int fd);
/* This place in the source, as text that the caller may free. */
char *farside_describe_place(const char *function, const char *file, int line);
#define gasnett_current_loc farside_describe_place(__func__, __FILE__, __LINE__)

GASNETT_NORETURN GASNETT_COLD __attribute__((__format__(__printf__, 3, 4))) static inline void
farside_fatal_errorf(const char *file, int line, const char *format, ...) {
  char text[8192];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  farside_backtrace_register(&gasnett_backtrace_user);
  farside_fatal_error(file, line, text);
}

/* Prints the message, obeys GASNET_FREEZE_ON_ERROR and GASNET_BACKTRACE, and aborts. */
#define gasnett_fatalerror(...) farside_fatal_errorf(__FILE__, __LINE__, __VA_ARGS__)
#define gasnett_fatalerror_nopos(...) farside_fatal_errorf(NULL, 0, __VA_ARGS__)

/* Text for messages. */

char *gasnett_format_number(int64_t value, char *buffer, size_t size, int is_size);
uint64_t gasnett_checksum(const void *data, int bytes);
/* Each names the bits of a mask, and returns the bytes that takes. With a null buffer it only counts them. */
size_t gasnett_format_ti(char *buffer, uint32_t token_fields);
size_t gasnett_format_dt(char *buffer, uint32_t types);
size_t gasnett_format_op(char *buffer, uint32_t operations);
/* Each describes one side or both of a VIS transfer, in a buffer of the size that its _bufsz gives. */
#define gasnett_format_memveclist_bufsz(count) ((size_t)48 * (count) + 4)
#define gasnett_format_addrlist_bufsz(count) ((size_t)48 * (count) + 4)
#define gasnett_format_putsgets_bufsz(levels) ((size_t)72 * (levels) + 192)
void gasnett_format_memveclist(char *buffer, size_t count, const void *list);
void gasnett_format_addrlist(char *buffer, size_t count, void *const *list, size_t bytes);
void farside_format_strided(char *buffer, uint32_t rank, const void *to, const ptrdiff_t *to_strides, const void *from,
                            const ptrdiff_t *from_strides, size_t element, const size_t *counts, size_t levels);
#define gasnett_format_putsgets(buffer, statistics, team, ...) farside_format_strided(buffer, __VA_ARGS__)

/* Private in GASNet. Legion takes the address of this, and never calls it. */
static inline void _gasnett_trace_printf_noop(const char *format, ...) { (void)format; }

GASNETT_END_EXTERNC

/* These are as in a GASNet that was configured without tracing and statistics: GASNETT_TRACE_ENABLED says so. */
#define GASNETT_TRACE_ENABLED 0
#define GASNETT_TRACE_GETMASK() ""
#define GASNETT_STATS_GETMASK() ""
#define GASNETT_TRACE_GET_TRACELOCAL() 0
#define GASNETT_TRACE_SETMASK(mask) ((void)0)
#define GASNETT_STATS_SETMASK(mask) ((void)0)
#define GASNETT_TRACE_SET_TRACELOCAL(on) ((void)0)
#define GASNETT_TRACE_GETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_SETSOURCELINE(file, line) ((void)0)
#define GASNETT_TRACE_FREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_UNFREEZESOURCELINE() ((void)0)
#define GASNETT_TRACE_PRINTF(...) ((void)0)
#define GASNETT_TRACE_PRINTF_FORCE(...) ((void)0)
#define GASNETT_STATS_PRINTF(...) ((void)0)
#define GASNETT_STATS_PRINTF_FORCE(...) ((void)0)
#define GASNETT_STATS_INIT(callback) ((void)0)
#define GASNETT_STATS_DUMP(reset) ((void)0)

#endif
