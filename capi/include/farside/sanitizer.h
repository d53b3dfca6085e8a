/* What ThreadSanitizer is told in a client that is built with it. Otherwise nothing here adds an instruction.
 *
 * It sees neither the library's synchronisation, nor fences, nor what other processes do. So it is told to leave the
 * library's own accesses alone, and that whatever a thread does before it sends happens before whatever any thread does
 * after it next hears something. */
#ifndef FARSIDE_SANITIZER_H
#define FARSIDE_SANITIZER_H

#if defined(FARSIDE_CHECKS_ACCESSES)
/* The instrumentation calls farside's race checker instead. */
#elif defined(__SANITIZE_THREAD__)
#define FARSIDE_THREAD_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define FARSIDE_THREAD_SANITIZER 1
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Returns once the handlers that other threads are running have ended, and orders the caller after them. */
extern void farside_sanitizer_await_handlers(void);

#ifdef FARSIDE_THREAD_SANITIZER

void __tsan_acquire(void *);
void __tsan_release(void *);
void AnnotateIgnoreReadsBegin(const char *, int);
void AnnotateIgnoreReadsEnd(const char *, int);

/* The library releases and acquires the same address. */
extern struct farside_process farside_process;

#ifndef FARSIDE_NO_TSAN_SUPPRESSIONS
const char *__tsan_default_suppressions(void);
__attribute__((__weak__, __visibility__("default"), __no_sanitize_thread__)) const char *
__tsan_default_suppressions(void) {
    return "called_from_lib:libfarside*.so\n";
}
#endif

static inline void farside_sanitizer_acquire(const int *_unused) { (void)_unused, __tsan_acquire(&farside_process); }

static inline void farside_sanitizer_fence(int _order) {
    if (_order != __ATOMIC_ACQUIRE) __tsan_release(&farside_process);
    __sync_synchronize();
    if (_order != __ATOMIC_RELEASE) __tsan_acquire(&farside_process);
}

static inline int farside_sanitizer_resume(int _value) { return AnnotateIgnoreReadsEnd(__FILE__, __LINE__), _value; }

#define FARSIDE_FENCE(order) farside_sanitizer_fence(order)
#define FARSIDE_COPY_FENCE() __sync_synchronize()
#define FARSIDE_SENDING(expression) (__tsan_release(&farside_process), expression)
#define FARSIDE_HEARING(expression)                                                                  \
    __extension__({                                                                                  \
        __attribute__((__cleanup__(farside_sanitizer_acquire), __unused__)) const int _after = 0;    \
        expression;                                                                                  \
    })
#define FARSIDE_EXCHANGING(expression) FARSIDE_HEARING(FARSIDE_SENDING(expression))
/* GASNet lets the condition of a wait read plain variables that handlers write. */
#define FARSIDE_CONDITION(...) \
    (AnnotateIgnoreReadsBegin(__FILE__, __LINE__), farside_sanitizer_resume(!!(__VA_ARGS__)))
#define FARSIDE_CONDITION_MET() farside_sanitizer_await_handlers()

#else

#define FARSIDE_FENCE(order) __atomic_thread_fence(order)
#define FARSIDE_COPY_FENCE() __atomic_thread_fence(__ATOMIC_ACQ_REL)
#define FARSIDE_SENDING(expression) expression
#define FARSIDE_CONDITION(...) (__VA_ARGS__)
#define FARSIDE_CONDITION_MET() __atomic_thread_fence(__ATOMIC_ACQUIRE)

#endif

#ifdef __cplusplus
}
#endif

#endif
