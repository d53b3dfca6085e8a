/* What code that is compiled with -fsanitize=thread calls, in the place of ThreadSanitizer's own library. */

#include <string.h>

#include "check_backend.h"

#define NOTE(address, bytes, is_store) farside_check_access(address, bytes, is_store, __builtin_return_address(0))

void __tsan_init(void) {}
void __tsan_func_entry(void *caller) { (void)caller; }
void __tsan_func_exit(void *unused) { (void)unused; }

#define ACCESSES(kind, bytes) \
    void __tsan_##kind##read##bytes(void *address) { NOTE(address, bytes, 0); } \
    void __tsan_##kind##write##bytes(void *address) { NOTE(address, bytes, 1); }
#define SIZES(kind) ACCESSES(kind, 1) ACCESSES(kind, 2) ACCESSES(kind, 4) ACCESSES(kind, 8) ACCESSES(kind, 16)
SIZES()
SIZES(unaligned_)

void __tsan_read_range(void *address, size_t bytes) { NOTE(address, bytes, 0); }
void __tsan_write_range(void *address, size_t bytes) { NOTE(address, bytes, 1); }
void __tsan_vptr_read(void **address) { NOTE(address, sizeof *address, 0); }
void __tsan_vptr_update(void *address, void *table) { (void)table, NOTE(address, sizeof table, 1); }

#define COPY(name) \
    void *__tsan_##name(void *to, const void *from, size_t bytes) { \
        NOTE(from, bytes, 0), NOTE(to, bytes, 1); \
        return name(to, from, bytes); \
    }
COPY(memcpy)
COPY(memmove)

void *__tsan_memset(void *to, int byte, size_t bytes) {
    NOTE(to, bytes, 1);
    return memset(to, byte, bytes);
}

/* The program's own atomics order its threads, whatever memory order they ask for. They are not checked for races. */
#define ORDERED(word, expression) \
    __extension__({ \
        farside_check_release(word); \
        __auto_type result = expression; \
        farside_check_acquire(word); \
        result; \
    })
#define UPDATE(T, bits, name, builtin) \
    T __tsan_atomic##bits##_##name(volatile T *word, T operand, int order) { \
        return (void)order, ORDERED(word, __atomic_##builtin(word, operand, __ATOMIC_SEQ_CST)); \
    }
#define COMPARE(T, bits, name) \
    int __tsan_atomic##bits##_compare_exchange_##name(volatile T *word, T *expected, T value, int order, int failure) { \
        return (void)order, (void)failure, \
               ORDERED(word, __atomic_compare_exchange_n(word, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)); \
    }
#define ATOMICS(T, bits) \
    UPDATE(T, bits, exchange, exchange_n) UPDATE(T, bits, fetch_add, fetch_add) UPDATE(T, bits, fetch_sub, fetch_sub) \
    UPDATE(T, bits, fetch_and, fetch_and) UPDATE(T, bits, fetch_or, fetch_or) UPDATE(T, bits, fetch_xor, fetch_xor) \
    UPDATE(T, bits, fetch_nand, fetch_nand) COMPARE(T, bits, strong) COMPARE(T, bits, weak) \
    T __tsan_atomic##bits##_compare_exchange_val(volatile T *word, T expected, T value, int order, int failure) { \
        return __tsan_atomic##bits##_compare_exchange_strong(word, &expected, value, order, failure), expected; \
    } \
    void __tsan_atomic##bits##_store(volatile T *word, T value, int order) { \
        (void)order, farside_check_release(word), __atomic_store_n(word, value, __ATOMIC_SEQ_CST); \
    } \
    T __tsan_atomic##bits##_load(const volatile T *word, int order) { \
        T value = __atomic_load_n(word, __ATOMIC_SEQ_CST); \
        return (void)order, farside_check_acquire(word), value; \
    }
ATOMICS(uint8_t, 8)
ATOMICS(uint16_t, 16)
ATOMICS(uint32_t, 32)
ATOMICS(uint64_t, 64)

void __tsan_atomic_thread_fence(int order) { (void)order, __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_atomic_signal_fence(int order) { (void)order; }
