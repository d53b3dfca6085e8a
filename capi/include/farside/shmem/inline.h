/* Puts, gets and atomics on memory that is mapped here, and the ordering of those. Anything else, a mistake included,
 * goes to the library's function of the same name. */

#include "../copy.h"

/* Where one PE's heap or global variables lie in this process. It is empty if they are not mapped. */
struct farside_shmem_window {
    uintptr_t _bytes;
    uintptr_t _first;
};

/* The start of a context. `_pes` is 0 while operations are counted, traced or profiled. */
struct farside_shmem_context {
    const struct farside_shmem_window (*_windows)[2];
    unsigned _pes;
};

/* A program that links to the shared library may hold this at the size that it had then, so it can never grow. */
extern struct farside_shmem_world {
    struct farside_shmem_context _default;
    /* This PE's addresses of its heap and of its global variables. */
    uintptr_t _own[2];
    int _my_pe;
    /* Whether all symmetric memory is mapped, so that no operation is ever outstanding. */
    int _is_all_here;
    uint64_t _spare[11];
} farside_shmem_world;

/* `_bytes` is small, and not 0. */
FARSIDE_ONLY_INLINE int farside_shmem_locate(shmem_ctx_t _ctx, const void *_address, size_t _bytes, int _pe, void **_there) {
    const struct farside_shmem_window *_window;
    uintptr_t _offset = (uintptr_t)_address - farside_shmem_world._own[0];
    if (_ctx == SHMEM_CTX_DEFAULT) _ctx = &farside_shmem_world._default;
    if (__builtin_expect(!_ctx || (unsigned)_pe >= _ctx->_pes, 0)) return 0;
    _window = _ctx->_windows[(unsigned)_pe];
    if (__builtin_expect(_offset >= _window->_bytes, 0)) {
        _offset = (uintptr_t)_address - farside_shmem_world._own[1];
        if (_offset >= (++_window)->_bytes) return 0;
    }
    *_there = (void *)(_window->_first + _offset);
    return __builtin_expect(_offset + _bytes <= _window->_bytes, 1) != 0;
}

FARSIDE_ONLY_INLINE int farside_shmem_put_here(shmem_ctx_t _ctx, void *_dest, const void *_source, size_t _count,
                                               size_t _each, int _pe) {
    void *_there;
    return _count - 1 < FARSIDE_BULK / _each && farside_shmem_locate(_ctx, _dest, _count * _each, _pe, &_there) &&
           farside_copy(_there, _source, _count * _each);
}

FARSIDE_ONLY_INLINE int farside_shmem_get_here(shmem_ctx_t _ctx, void *_dest, const void *_source, size_t _count,
                                               size_t _each, int _pe) {
    void *_there;
    return _count - 1 < FARSIDE_BULK / _each && farside_shmem_locate(_ctx, _source, _count * _each, _pe, &_there) &&
           farside_copy(_dest, _there, _count * _each);
}

FARSIDE_ONLY_INLINE int farside_shmem_word_here(shmem_ctx_t _ctx, const void *_word, size_t _bytes, int _pe, void **_there) {
    return __builtin_expect((uintptr_t)_word % _bytes == 0, 1) && farside_shmem_locate(_ctx, _word, _bytes, _pe, _there);
}

FARSIDE_ONLY_INLINE int farside_shmem_fence_here(int _order) {
    if (!farside_shmem_world._is_all_here) return 0;
    if (_order == __ATOMIC_SEQ_CST) __sync_synchronize();
    else FARSIDE_COPY_FENCE();
    return 1;
}

/* Each leaves the word's old value in `_old`, which holds the expected one before. */
#define FARSIDE_SHMEM_DO_LOAD(word) __atomic_load(word, &_old, __ATOMIC_ACQUIRE)
#define FARSIDE_SHMEM_DO_STORE(word) __atomic_store(word, &_operand, __ATOMIC_RELEASE)
#define FARSIDE_SHMEM_DO_SWAP(word) __atomic_exchange(word, &_operand, &_old, __ATOMIC_ACQ_REL)
#define FARSIDE_SHMEM_DO_COMPARE_SWAP(word) __atomic_compare_exchange_n(word, &_old, _operand, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
#define FARSIDE_SHMEM_DO_ADD(word) _old = __atomic_fetch_add(word, _operand, __ATOMIC_ACQ_REL)
#define FARSIDE_SHMEM_DO_BIT_AND(word) _old = __atomic_fetch_and(word, _operand, __ATOMIC_ACQ_REL)
#define FARSIDE_SHMEM_DO_BIT_OR(word) _old = __atomic_fetch_or(word, _operand, __ATOMIC_ACQ_REL)
#define FARSIDE_SHMEM_DO_BIT_XOR(word) _old = __atomic_fetch_xor(word, _operand, __ATOMIC_ACQ_REL)

/* The empty assembly hides which function is called, or the compiler would inline it again. */
#pragma push_macro("FARSIDE_SHMEM_FAST")
#undef FARSIDE_SHMEM_FAST
#define FARSIDE_SHMEM_DEFINE(result, name, parameters, body)
#define FARSIDE_SHMEM_FAST(result, stem, N, op, parameters, names, body, give, fast) \
    FARSIDE_ONLY_INLINE result stem##N##op parameters { \
        { fast } \
        { \
            result(*_function) parameters = stem##N##op; \
            __asm__("" : "+r"(_function)); \
            give _function names; \
        } \
    }
FARSIDE_SHMEM_CALLS
#undef FARSIDE_SHMEM_DEFINE
#pragma pop_macro("FARSIDE_SHMEM_FAST")
