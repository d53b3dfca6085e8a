/* What gasnet_tools.h offers the threads of one process: fences, atomics, mutexes and thread-specific pointers.
 * They are real in every thread mode. */
#ifndef FARSIDE_THREADS_H
#define FARSIDE_THREADS_H

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>

#include "sanitizer.h"

#define gasnett_compiler_fence() __asm__ __volatile__("" ::: "memory")
#define gasnett_local_mb() FARSIDE_FENCE(__ATOMIC_SEQ_CST)
#define gasnett_local_rmb() FARSIDE_FENCE(__ATOMIC_ACQUIRE)
#define gasnett_local_wmb() FARSIDE_FENCE(__ATOMIC_RELEASE)
#define gasnett_weak_mb() gasnett_local_mb()
#define gasnett_weak_rmb() gasnett_local_rmb()
#define gasnett_weak_wmb() gasnett_local_wmb()

#if defined(__x86_64__) || defined(__i386__)
#define gasnett_spinloop_hint() __asm__ __volatile__("pause" ::: "memory")
#elif defined(__aarch64__)
#define gasnett_spinloop_hint() __asm__ __volatile__("yield" ::: "memory")
#else
#define gasnett_spinloop_hint() gasnett_compiler_fence()
#endif

#define GASNETT_ATOMIC_NONE 0x00
#define GASNETT_ATOMIC_RMB_PRE 0x01
#define GASNETT_ATOMIC_WMB_PRE 0x02
#define GASNETT_ATOMIC_RMB_POST 0x04
#define GASNETT_ATOMIC_WMB_POST 0x08
#define GASNETT_ATOMIC_RMB_POST_IF_TRUE 0x10
#define GASNETT_ATOMIC_RMB_POST_IF_FALSE 0x20
#define GASNETT_ATOMIC_MB_PRE (GASNETT_ATOMIC_RMB_PRE | GASNETT_ATOMIC_WMB_PRE)
#define GASNETT_ATOMIC_MB_POST (GASNETT_ATOMIC_RMB_POST | GASNETT_ATOMIC_WMB_POST)
#define GASNETT_ATOMIC_REL GASNETT_ATOMIC_WMB_PRE
#define GASNETT_ATOMIC_ACQ GASNETT_ATOMIC_RMB_POST
#define GASNETT_ATOMIC_ACQ_IF_TRUE GASNETT_ATOMIC_RMB_POST_IF_TRUE
#define GASNETT_ATOMIC_ACQ_IF_FALSE GASNETT_ATOMIC_RMB_POST_IF_FALSE

#define GASNETT_HAVE_ATOMIC_CAS 1
#define GASNETT_HAVE_ATOMIC_ADD_SUB 1
#define GASNETT_HAVE_STRONGATOMIC_CAS 1
#define GASNETT_HAVE_STRONGATOMIC_ADD_SUB 1

static inline void farside_fence(int reads, int writes) {
  if (reads && writes) gasnett_local_mb();
  else if (reads) gasnett_local_rmb();
  else if (writes) gasnett_local_wmb();
}

static inline void farside_fence_before(int flags) {
  farside_fence(flags & GASNETT_ATOMIC_RMB_PRE, flags & GASNETT_ATOMIC_WMB_PRE);
}

/* A fence that was asked for on one outcome only is made on both. */
static inline void farside_fence_after(int flags) {
  farside_fence(flags & (GASNETT_ATOMIC_ACQ | GASNETT_ATOMIC_ACQ_IF_TRUE | GASNETT_ATOMIC_ACQ_IF_FALSE),
                flags & GASNETT_ATOMIC_WMB_POST);
}

/* The word may alias anything, since clients cast the addresses of plain numbers to these types. */
typedef struct __attribute__((__may_alias__)) {
  uint32_t farside_word;
} gasnett_atomic32_t;
typedef struct __attribute__((__may_alias__)) {
  uint64_t farside_word;
} gasnett_atomic64_t;
typedef gasnett_atomic32_t gasnett_atomic_t, gasnett_strongatomic_t, gasnett_strongatomic32_t;
typedef gasnett_atomic64_t gasnett_strongatomic64_t;
typedef uint32_t gasnett_atomic_val_t;
typedef int32_t gasnett_atomic_sval_t;

#define GASNETT_ATOMIC_MAX UINT32_MAX
#define GASNETT_ATOMIC_SIGNED_MIN INT32_MIN
#define GASNETT_ATOMIC_SIGNED_MAX INT32_MAX
#define gasnett_atomic_signed(value) ((gasnett_atomic_sval_t)(value))

#define gasnett_atomic32_init(value) {(uint32_t)(value)}
#define gasnett_atomic64_init(value) {(uint64_t)(value)}
#define gasnett_atomic_init gasnett_atomic32_init
#define gasnett_strongatomic_init gasnett_atomic32_init
#define gasnett_strongatomic32_init gasnett_atomic32_init
#define gasnett_strongatomic64_init gasnett_atomic64_init

#define FARSIDE_FENCED(type, operation) \
  type result;                          \
  farside_fence_before(flags);          \
  result = operation;                   \
  farside_fence_after(flags);           \
  return result

#define FARSIDE_ATOMICS(kind, type)                                                                                \
  static inline type kind##_read(const kind##_t *atomic, int flags) {                                              \
    FARSIDE_FENCED(type, __atomic_load_n(&atomic->farside_word, __ATOMIC_RELAXED));                                \
  }                                                                                                                \
  static inline void kind##_set(kind##_t *atomic, type value, int flags) {                                         \
    farside_fence_before(flags);                                                                                   \
    __atomic_store_n(&atomic->farside_word, value, __ATOMIC_RELAXED);                                              \
    farside_fence_after(flags);                                                                                    \
  }                                                                                                                \
  static inline type kind##_add(kind##_t *atomic, type value, int flags) {                                         \
    FARSIDE_FENCED(type, __atomic_add_fetch(&atomic->farside_word, value, __ATOMIC_RELAXED));                      \
  }                                                                                                                \
  static inline type kind##_subtract(kind##_t *atomic, type value, int flags) {                                    \
    FARSIDE_FENCED(type, __atomic_sub_fetch(&atomic->farside_word, value, __ATOMIC_RELAXED));                      \
  }                                                                                                                \
  static inline type kind##_swap(kind##_t *atomic, type value, int flags) {                                        \
    FARSIDE_FENCED(type, __atomic_exchange_n(&atomic->farside_word, value, __ATOMIC_RELAXED));                     \
  }                                                                                                                \
  static inline int kind##_compare_and_swap(kind##_t *atomic, type expected, type value, int flags) {              \
    FARSIDE_FENCED(int, __atomic_compare_exchange_n(&atomic->farside_word, &expected, value, 0, __ATOMIC_RELAXED,  \
                                                    __ATOMIC_RELAXED));                                            \
  }                                                                                                                \
  static inline void kind##_increment(kind##_t *atomic, int flags) { kind##_add(atomic, 1, flags); }               \
  static inline void kind##_decrement(kind##_t *atomic, int flags) { kind##_subtract(atomic, 1, flags); }          \
  static inline int kind##_decrement_and_test(kind##_t *atomic, int flags) { return !kind##_subtract(atomic, 1, flags); }

FARSIDE_ATOMICS(gasnett_atomic, uint32_t)
FARSIDE_ATOMICS(gasnett_atomic32, uint32_t)
FARSIDE_ATOMICS(gasnett_atomic64, uint64_t)
FARSIDE_ATOMICS(gasnett_strongatomic, uint32_t)
FARSIDE_ATOMICS(gasnett_strongatomic32, uint32_t)
FARSIDE_ATOMICS(gasnett_strongatomic64, uint64_t)
#undef FARSIDE_ATOMICS
#undef FARSIDE_FENCED

typedef pthread_mutex_t gasnett_mutex_t;
#define GASNETT_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define gasnett_mutex_init(mutex) ((void)pthread_mutex_init(mutex, NULL))
#define gasnett_mutex_destroy(mutex) ((void)pthread_mutex_destroy(mutex))
#define gasnett_mutex_destroy_ignoreerr(mutex) pthread_mutex_destroy(mutex)
#define gasnett_mutex_lock(mutex) ((void)pthread_mutex_lock(mutex))
#define gasnett_mutex_trylock(mutex) pthread_mutex_trylock(mutex)
#define gasnett_mutex_unlock(mutex) ((void)pthread_mutex_unlock(mutex))
/* These two check only where GASNET_DEBUG is defined, which it never is here. */
#define gasnett_mutex_assertlocked(mutex) ((void)0)
#define gasnett_mutex_assertunlocked(mutex) ((void)0)

typedef pthread_cond_t gasnett_cond_t;
#define GASNETT_COND_INITIALIZER PTHREAD_COND_INITIALIZER
#define gasnett_cond_init(condition) ((void)pthread_cond_init(condition, NULL))
#define gasnett_cond_destroy(condition) ((void)pthread_cond_destroy(condition))
#define gasnett_cond_signal(condition) ((void)pthread_cond_signal(condition))
#define gasnett_cond_broadcast(condition) ((void)pthread_cond_broadcast(condition))
#define gasnett_cond_wait(condition, mutex) ((void)pthread_cond_wait(condition, mutex))

/* A strict dialect of C hides POSIX's type. */
#ifdef PTHREAD_RWLOCK_INITIALIZER
typedef pthread_rwlock_t gasnett_rwlock_t;
#define GASNETT_RWLOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#define gasnett_rwlock_init(lock) ((void)pthread_rwlock_init(lock, NULL))
#define gasnett_rwlock_destroy(lock) ((void)pthread_rwlock_destroy(lock))
#define gasnett_rwlock_wrlock(lock) ((void)pthread_rwlock_wrlock(lock))
#define gasnett_rwlock_unlock(lock) ((void)pthread_rwlock_unlock(lock))
#define gasnett_rwlock_tryrdlock(lock) pthread_rwlock_tryrdlock(lock)
#define gasnett_rwlock_trywrlock(lock) pthread_rwlock_trywrlock(lock)
#define gasnett_rwlock_assertlocked(lock) ((void)0)
#define gasnett_rwlock_assertrdlocked(lock) ((void)0)
#define gasnett_rwlock_assertwrlocked(lock) ((void)0)
#define gasnett_rwlock_assertunlocked(lock) ((void)0)

static inline void gasnett_rwlock_rdlock(gasnett_rwlock_t *lock) {
  while (pthread_rwlock_rdlock(lock) == EAGAIN) sched_yield();
}
#endif

/* Private in GASNet. Legion takes the address of this, and never calls it. */
static inline void _gasneti_threadkey_init(void) {}

#define GASNETT_THREADKEY_DECLARE(key) extern __thread void *farside_threadkey_##key
#define GASNETT_THREADKEY_DEFINE(key) __thread void *farside_threadkey_##key
#define gasnett_threadkey_init(key) ((void)farside_threadkey_##key)
#define gasnett_threadkey_get(key) ((void *)farside_threadkey_##key)
#define gasnett_threadkey_set(key, value) ((void)(farside_threadkey_##key = (void *)(value)))
#define gasnett_threadkey_get_noinit gasnett_threadkey_get
#define gasnett_threadkey_set_noinit gasnett_threadkey_set

#endif
