/* The table of OpenSHMEM's calls. The prototypes, the inline definitions, the C++ overloads and the library are each
 * one pass over it.
 *
 * A row has the call's result, its name in parts, its parameters and their names, and its body in the library. That
 * uses the functions of capi/c/shmem_backend.h. A FAST row ends with `return` or nothing, and with the code that
 * inline.h tries first. */

/* A pass defines FARSIDE_SHMEM_DEFINE, or replaces the three kinds of row. */
#define FARSIDE_SHMEM_PLAIN(result, name, parameters, body) FARSIDE_SHMEM_DEFINE(result, name, parameters, body)
#define FARSIDE_SHMEM_TYPED(result, stem, N, op, parameters, names, body) \
    FARSIDE_SHMEM_DEFINE(result, stem##N##op, parameters, body)
#define FARSIDE_SHMEM_FAST(result, stem, N, op, parameters, names, body, give, fast) \
    FARSIDE_SHMEM_DEFINE(result, stem##N##op, parameters, body)

/* Without it, a position-dependent program gives a function a second address, which looks like a profiler's. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__)
#define FARSIDE_SHMEM_DIRECT __attribute__((__noplt__))
#else
#define FARSIDE_SHMEM_DIRECT
#endif

#define FARSIDE_SHMEM_UNWRAP(...) __VA_ARGS__
#define FARSIDE_SHMEM_ON_DEFAULT shmem_ctx_t _ctx = SHMEM_CTX_DEFAULT;

/* A row for the default context, and with BOTH another for a given one. */
#define FARSIDE_SHMEM_FAST_DEFAULT(result, N, op, parameters, names, body, give, fast) \
    FARSIDE_SHMEM_FAST(result, shmem, N, op, parameters, names, FARSIDE_SHMEM_ON_DEFAULT body, give, \
                       FARSIDE_SHMEM_ON_DEFAULT fast)
#define FARSIDE_SHMEM_FAST_BOTH(result, N, op, parameters, names, body, give, fast) \
    FARSIDE_SHMEM_FAST_DEFAULT(result, N, op, parameters, names, body, give, fast) \
    FARSIDE_SHMEM_FAST(result, shmem_ctx, N, op, (shmem_ctx_t _ctx, FARSIDE_SHMEM_UNWRAP parameters), \
                       (_ctx, FARSIDE_SHMEM_UNWRAP names), body, give, fast)
#define FARSIDE_SHMEM_BOTH(N, op, parameters, names, body) \
    FARSIDE_SHMEM_TYPED(void, shmem, N, op, parameters, names, FARSIDE_SHMEM_ON_DEFAULT body) \
    FARSIDE_SHMEM_TYPED(void, shmem_ctx, N, op, (shmem_ctx_t _ctx, FARSIDE_SHMEM_UNWRAP parameters), \
                        (_ctx, FARSIDE_SHMEM_UNWRAP names), body)

/* Puts and gets. */

#define FARSIDE_SHMEM_COPY(T, bytes, N, op, way, waits) \
    FARSIDE_SHMEM_FAST_BOTH(void, N, op, (T *_dest, const T *_source, size_t _count, int _pe), \
        (_dest, _source, _count, _pe), farside_shmem##way(_caller, _ctx, _dest, _source, _count, bytes, _pe, waits);, , \
        if (farside_shmem##way##_here(_ctx, _dest, _source, _count, bytes, _pe)) return;)
#define FARSIDE_SHMEM_PUT_SIGNAL(T, bytes, N, op, waits) \
    FARSIDE_SHMEM_BOTH(N, op, \
        (T *_dest, const T *_source, size_t _count, uint64_t *_word, uint64_t _signal, int _how, int _pe), \
        (_dest, _source, _count, _word, _signal, _how, _pe), \
        farside_shmem_put_signal(_caller, _ctx, _dest, _source, _count, bytes, _word, _signal, _how, _pe, waits);)
#define FARSIDE_SHMEM_CONTIGUOUS(T, bytes, N, put, get) \
    FARSIDE_SHMEM_COPY(T, bytes, N, put, _put, 1) FARSIDE_SHMEM_COPY(T, bytes, N, put##_nbi, _put, 0) \
    FARSIDE_SHMEM_COPY(T, bytes, N, get, _get, 1) FARSIDE_SHMEM_COPY(T, bytes, N, get##_nbi, _get, 0) \
    FARSIDE_SHMEM_PUT_SIGNAL(T, bytes, N, put##_signal, 1) FARSIDE_SHMEM_PUT_SIGNAL(T, bytes, N, put##_signal_nbi, 0)
#define FARSIDE_SHMEM_STRIDED(T, bytes, N, op, block_op, is_get) \
    FARSIDE_SHMEM_BOTH(N, op, (T *_dest, const T *_source, ptrdiff_t _dst, ptrdiff_t _sst, size_t _count, int _pe), \
        (_dest, _source, _dst, _sst, _count, _pe), \
        farside_shmem_strided(_caller, _ctx, is_get, _dest, _source, _dst, _sst, 1, _count, bytes, _pe);) \
    FARSIDE_SHMEM_BOTH(N, block_op, \
        (T *_dest, const T *_source, ptrdiff_t _dst, ptrdiff_t _sst, size_t _block, size_t _count, int _pe), \
        (_dest, _source, _dst, _sst, _block, _count, _pe), \
        farside_shmem_strided(_caller, _ctx, is_get, _dest, _source, _dst, _sst, _block, _count, bytes, _pe);)
#define FARSIDE_SHMEM_SIZED(bits) \
    FARSIDE_SHMEM_CONTIGUOUS(void, bits / 8, , _put##bits, _get##bits) \
    FARSIDE_SHMEM_STRIDED(void, bits / 8, , _iput##bits, _ibput##bits, 0) \
    FARSIDE_SHMEM_STRIDED(void, bits / 8, , _iget##bits, _ibget##bits, 1)
#define FARSIDE_SHMEM_TRANSFERS(T, N, unused) \
    FARSIDE_SHMEM_CONTIGUOUS(T, sizeof(T), N, _put, _get) \
    FARSIDE_SHMEM_STRIDED(T, sizeof(T), N, _iput, _ibput, 0) FARSIDE_SHMEM_STRIDED(T, sizeof(T), N, _iget, _ibget, 1) \
    FARSIDE_SHMEM_FAST_BOTH(void, N, _p, (T *_dest, T _value, int _pe), (_dest, _value, _pe), \
        farside_shmem_put(_caller, _ctx, _dest, &_value, 1, sizeof(T), _pe, 1);, , \
        if (farside_shmem_put_here(_ctx, _dest, &_value, 1, sizeof(T), _pe)) return;) \
    FARSIDE_SHMEM_FAST_BOTH(T, N, _g, (const T *_source, int _pe), (_source, _pe), \
        T _value; farside_shmem_get(_caller, _ctx, &_value, _source, 1, sizeof(T), _pe, 1); return _value;, return, \
        T _value; if (farside_shmem_get_here(_ctx, &_value, _source, 1, sizeof(T), _pe)) return _value;)

/* Atomics. `W` is the word's type, and `parameters` follow the word. Inline, FARSIDE_SHMEM_DO_`code` does the work. */

#define FARSIDE_SHMEM_REMOTELY(T, code, operand, expected, old, waits) \
    T _operand = operand; T _expected = expected; \
    farside_shmem_atomic(_caller, _ctx, FARSIDE_SHMEM_##code, _word, FARSIDE_SHMEM_TYPE(T), &_operand, &_expected, old, waits, _pe);
#define FARSIDE_SHMEM_HERE(T, code, operand, expected, then) \
    void *_there; \
    if (farside_shmem_word_here(_ctx, _word, sizeof(T), _pe, &_there)) { \
        T _operand = operand; T _old = expected; \
        FARSIDE_SHMEM_DO_##code((T *)_there); (void)_operand; (void)_old; then; \
    }
#define FARSIDE_SHMEM_UPDATE(ROWS, T, N, op, code, W, parameters, names, operand, expected) \
    ROWS(void, N, op, (W *_word, FARSIDE_SHMEM_UNWRAP parameters), (_word, FARSIDE_SHMEM_UNWRAP names), \
        FARSIDE_SHMEM_REMOTELY(T, code, operand, expected, NULL, 0), , FARSIDE_SHMEM_HERE(T, code, operand, expected, return))
#define FARSIDE_SHMEM_FETCH(ROWS, T, N, op, code, W, parameters, names, operand, expected) \
    ROWS(T, N, op, (W *_word, FARSIDE_SHMEM_UNWRAP parameters), (_word, FARSIDE_SHMEM_UNWRAP names), \
        T _old; FARSIDE_SHMEM_REMOTELY(T, code, operand, expected, &_old, 1) return _old;, return, \
        FARSIDE_SHMEM_HERE(T, code, operand, expected, return _old))
#define FARSIDE_SHMEM_FETCH_NBI(ROWS, T, N, op, code, W, parameters, names, operand, expected) \
    ROWS(void, N, op##_nbi, (T *_fetch, W *_word, FARSIDE_SHMEM_UNWRAP parameters), \
        (_fetch, _word, FARSIDE_SHMEM_UNWRAP names), FARSIDE_SHMEM_REMOTELY(T, code, operand, expected, _fetch, 0), , \
        FARSIDE_SHMEM_HERE(T, code, operand, expected, *_fetch = _old; return))

/* The four shapes of an atomic's parameters. */
#define FARSIDE_SHMEM_READING(FORM, ROWS, T, N, op) FORM(ROWS, T, N, op, LOAD, const T, (int _pe), (_pe), 0, 0)
#define FARSIDE_SHMEM_COUNTING(FORM, ROWS, T, N, op) FORM(ROWS, T, N, op, ADD, T, (int _pe), (_pe), 1, 0)
#define FARSIDE_SHMEM_APPLYING(FORM, ROWS, T, N, op, code) \
    FORM(ROWS, T, N, op, code, T, (T _value, int _pe), (_value, _pe), _value, 0)
#define FARSIDE_SHMEM_COMPARING(FORM, ROWS, T, N, op) \
    FORM(ROWS, T, N, op, COMPARE_SWAP, T, (T _condition, T _value, int _pe), (_condition, _value, _pe), _value, _condition)

#define FARSIDE_SHMEM_FETCHES(...) FARSIDE_SHMEM_FETCH(__VA_ARGS__) FARSIDE_SHMEM_FETCH_NBI(__VA_ARGS__)
#define FARSIDE_SHMEM_ARITHMETIC(FETCH, ROWS, T, N, cswap, finc, inc, fadd, add) \
    FARSIDE_SHMEM_COMPARING(FETCH, ROWS, T, N, cswap) \
    FARSIDE_SHMEM_COUNTING(FETCH, ROWS, T, N, finc) FARSIDE_SHMEM_COUNTING(FARSIDE_SHMEM_UPDATE, ROWS, T, N, inc) \
    FARSIDE_SHMEM_APPLYING(FETCH, ROWS, T, N, fadd, ADD) FARSIDE_SHMEM_APPLYING(FARSIDE_SHMEM_UPDATE, ROWS, T, N, add, ADD)
#define FARSIDE_SHMEM_MOVES(FETCH, ROWS, T, N, fetch, set, swap) \
    FARSIDE_SHMEM_READING(FETCH, ROWS, T, N, fetch) FARSIDE_SHMEM_APPLYING(FARSIDE_SHMEM_UPDATE, ROWS, T, N, set, STORE) \
    FARSIDE_SHMEM_APPLYING(FETCH, ROWS, T, N, swap, SWAP)
#define FARSIDE_SHMEM_BIT_ATOMIC(T, N, op, code) \
    FARSIDE_SHMEM_APPLYING(FARSIDE_SHMEM_UPDATE, FARSIDE_SHMEM_FAST_BOTH, T, N, _atomic##op, code) \
    FARSIDE_SHMEM_APPLYING(FARSIDE_SHMEM_FETCHES, FARSIDE_SHMEM_FAST_BOTH, T, N, _atomic_fetch##op, code)

#define FARSIDE_SHMEM_STANDARD_ATOMICS(T, N, unused) \
    FARSIDE_SHMEM_ARITHMETIC(FARSIDE_SHMEM_FETCHES, FARSIDE_SHMEM_FAST_BOTH, T, N, _atomic_compare_swap, \
                             _atomic_fetch_inc, _atomic_inc, _atomic_fetch_add, _atomic_add)
#define FARSIDE_SHMEM_EXTENDED_ATOMICS(T, N, unused) \
    FARSIDE_SHMEM_MOVES(FARSIDE_SHMEM_FETCHES, FARSIDE_SHMEM_FAST_BOTH, T, N, _atomic_fetch, _atomic_set, _atomic_swap)
#define FARSIDE_SHMEM_BITWISE_ATOMICS(T, N, unused) \
    FARSIDE_SHMEM_BIT_ATOMIC(T, N, _and, BIT_AND) FARSIDE_SHMEM_BIT_ATOMIC(T, N, _or, BIT_OR) \
    FARSIDE_SHMEM_BIT_ATOMIC(T, N, _xor, BIT_XOR)
#define FARSIDE_SHMEM_OLD_STANDARD_ATOMICS(T, N, unused) \
    FARSIDE_SHMEM_ARITHMETIC(FARSIDE_SHMEM_FETCH, FARSIDE_SHMEM_FAST_DEFAULT, T, N, _cswap, _finc, _inc, _fadd, _add)
#define FARSIDE_SHMEM_OLD_EXTENDED_ATOMICS(T, N, unused) \
    FARSIDE_SHMEM_MOVES(FARSIDE_SHMEM_FETCH, FARSIDE_SHMEM_FAST_DEFAULT, T, N, _fetch, _set, _swap)

/* Waits and tests. `give` is `return` or a cast to void, and `values` is the address of what to compare with. */

#define FARSIDE_SHMEM_LOOK(T, give, waits, wanted, words, count, indices, status, cmp, values, step) \
    give farside_shmem_look(_caller, waits, FARSIDE_SHMEM_##wanted, FARSIDE_SHMEM_TYPE(T), words, count, indices, status, \
                            cmp, values, step);
#define FARSIDE_SHMEM_LOOKS(T, N, all, give, waits, all_op, any_op, some_op, V, values, step) \
    FARSIDE_SHMEM_TYPED(all, shmem, N, all_op, (T *_words, size_t _count, const int *_status, int _cmp, V _value), \
        (_words, _count, _status, _cmp, _value), \
        FARSIDE_SHMEM_LOOK(T, give, waits, WANT_ALL, _words, _count, NULL, _status, _cmp, values, step)) \
    FARSIDE_SHMEM_TYPED(size_t, shmem, N, any_op, (T *_words, size_t _count, const int *_status, int _cmp, V _value), \
        (_words, _count, _status, _cmp, _value), \
        FARSIDE_SHMEM_LOOK(T, return, waits, WANT_ANY, _words, _count, NULL, _status, _cmp, values, step)) \
    FARSIDE_SHMEM_TYPED(size_t, shmem, N, some_op, \
        (T *_words, size_t _count, size_t *_indices, const int *_status, int _cmp, V _value), \
        (_words, _count, _indices, _status, _cmp, _value), \
        FARSIDE_SHMEM_LOOK(T, return, waits, WANT_SOME, _words, _count, _indices, _status, _cmp, values, step))
#define FARSIDE_SHMEM_WATCH(T, N, op, all, give, waits) \
    FARSIDE_SHMEM_TYPED(all, shmem, N, op, (T *_word, int _cmp, T _value), (_word, _cmp, _value), \
        FARSIDE_SHMEM_LOOK(T, give, waits, WANT_ALL, _word, 1, NULL, NULL, _cmp, &_value, 0)) \
    FARSIDE_SHMEM_LOOKS(T, N, all, give, waits, op##_all, op##_any, op##_some, T, &_value, 0) \
    FARSIDE_SHMEM_LOOKS(T, N, all, give, waits, op##_all_vector, op##_any_vector, op##_some_vector, const T *, _value, 1)
#define FARSIDE_SHMEM_OLD_WAIT(T, N, unused) \
    FARSIDE_SHMEM_TYPED(void, shmem, N, _wait, (T *_word, T _value), (_word, _value), \
        FARSIDE_SHMEM_LOOK(T, (void), 1, WANT_ALL, _word, 1, NULL, NULL, SHMEM_CMP_NE, &_value, 0))
#define FARSIDE_SHMEM_WATCHES(T, N, unused) \
    FARSIDE_SHMEM_WATCH(T, N, _wait_until, void, (void), 1) FARSIDE_SHMEM_WATCH(T, N, _test, int, return (int), 0) \
    FARSIDE_SHMEM_OLD_WAIT(T, N, )

/* Collectives. A FORM says how the call names its members. */

#define FARSIDE_SHMEM_ON_TEAM(N, op, parameters, names, body) \
    FARSIDE_SHMEM_TYPED(int, shmem, N, op, (shmem_team_t _team, FARSIDE_SHMEM_UNWRAP parameters), \
                        (_team, FARSIDE_SHMEM_UNWRAP names), body return 0;)
#define FARSIDE_SHMEM_ACTIVE_SET shmem_team_t _team = farside_shmem_active_set(_caller, _start, _log_stride, _size, _sync);
#define FARSIDE_SHMEM_ON_SET(N, op, parameters, names, body) \
    FARSIDE_SHMEM_PLAIN(void, shmem##op, \
        (FARSIDE_SHMEM_UNWRAP parameters, int _start, int _log_stride, int _size, long *_sync), FARSIDE_SHMEM_ACTIVE_SET body)
#define FARSIDE_SHMEM_EXCHANGE(FORM, T, bytes, N, op, name) \
    FORM(N, op, (T *_dest, const T *_source, size_t _count), (_dest, _source, _count), \
         farside_shmem##name(_caller, _team, _dest, _source, _count, bytes);)
#define FARSIDE_SHMEM_EXCHANGES(FORM, T, bytes, N, suffix, fills_root) \
    FARSIDE_SHMEM_EXCHANGE(FORM, T, bytes, N, _collect##suffix, _collect) \
    FARSIDE_SHMEM_EXCHANGE(FORM, T, bytes, N, _fcollect##suffix, _fcollect) \
    FARSIDE_SHMEM_EXCHANGE(FORM, T, bytes, N, _alltoall##suffix, _alltoall) \
    FORM(N, _alltoalls##suffix, (T *_dest, const T *_source, ptrdiff_t _dst, ptrdiff_t _sst, size_t _count), \
         (_dest, _source, _dst, _sst, _count), \
         farside_shmem_alltoalls(_caller, _team, _dest, _source, _dst, _sst, _count, bytes);) \
    FORM(N, _broadcast##suffix, (T *_dest, const T *_source, size_t _count, int _root), (_dest, _source, _count, _root), \
         farside_shmem_broadcast(_caller, _team, _dest, _source, _count, bytes, _root, fills_root);)
#define FARSIDE_SHMEM_TEAM_EXCHANGES(T, N, unused) FARSIDE_SHMEM_EXCHANGES(FARSIDE_SHMEM_ON_TEAM, T, sizeof(T), N, , 1)

#define FARSIDE_SHMEM_COMBINE(T, scope, code) \
    farside_shmem_reduce(_caller, _team, FARSIDE_SHMEM_##scope, FARSIDE_SHMEM_##code, FARSIDE_SHMEM_TYPE(T), \
                         FARSIDE_SHMEM_OPERATOR(T), _dest, _source, _count);
#define FARSIDE_SHMEM_REDUCE(T, N, op, scope, code) \
    FARSIDE_SHMEM_ON_TEAM(N, op, (T *_dest, const T *_source, size_t _count), (_dest, _source, _count), \
                          FARSIDE_SHMEM_COMBINE(T, scope, code))
#define FARSIDE_SHMEM_TO_ALL(T, N, op, scope, code) \
    FARSIDE_SHMEM_PLAIN(void, shmem##N##op, \
        (T *_dest, const T *_source, int _count, int _start, int _log_stride, int _size, T *_work, long *_sync), \
        FARSIDE_SHMEM_ACTIVE_SET (void)_work; FARSIDE_SHMEM_COMBINE(T, scope, code))
#define FARSIDE_SHMEM_BITWISE_REDUCTIONS(T, N, form) \
    FARSIDE_SHMEM_REDUCE##form(T, N, _and##form, TOTAL, BIT_AND) FARSIDE_SHMEM_REDUCE##form(T, N, _or##form, TOTAL, BIT_OR) \
    FARSIDE_SHMEM_REDUCE##form(T, N, _xor##form, TOTAL, BIT_XOR)
#define FARSIDE_SHMEM_EXTREME_REDUCTIONS(T, N, form) \
    FARSIDE_SHMEM_REDUCE##form(T, N, _max##form, TOTAL, GREATEST) FARSIDE_SHMEM_REDUCE##form(T, N, _min##form, TOTAL, LEAST)
#define FARSIDE_SHMEM_ARITHMETIC_REDUCTIONS(T, N, form) \
    FARSIDE_SHMEM_REDUCE##form(T, N, _sum##form, TOTAL, ADD) FARSIDE_SHMEM_REDUCE##form(T, N, _prod##form, TOTAL, MULTIPLY)
#define FARSIDE_SHMEM_REDUCE_reduce FARSIDE_SHMEM_REDUCE
#define FARSIDE_SHMEM_REDUCE_to_all FARSIDE_SHMEM_TO_ALL
#define FARSIDE_SHMEM_SCANS(T, N, unused) \
    FARSIDE_SHMEM_REDUCE(T, N, _sum_inscan, INCLUSIVE, ADD) FARSIDE_SHMEM_REDUCE(T, N, _sum_exscan, EXCLUSIVE, ADD)

/* The families that have generic forms. */
#define FARSIDE_SHMEM_GENERIC_CALLS \
    FARSIDE_SHMEM_REALS(FARSIDE_SHMEM_TRANSFERS, ) \
    FARSIDE_SHMEM_WORDS(FARSIDE_SHMEM_STANDARD_ATOMICS, ) \
    FARSIDE_SHMEM_EXTENDED_WORDS(FARSIDE_SHMEM_EXTENDED_ATOMICS, ) \
    FARSIDE_SHMEM_BITWISE_WORDS(FARSIDE_SHMEM_BITWISE_ATOMICS, ) \
    FARSIDE_SHMEM_WORDS(FARSIDE_SHMEM_OLD_STANDARD_ATOMICS, ) \
    FARSIDE_SHMEM_EXTENDED_WORDS(FARSIDE_SHMEM_OLD_EXTENDED_ATOMICS, ) \
    FARSIDE_SHMEM_WATCHED(FARSIDE_SHMEM_WATCHES, ) \
    FARSIDE_SHMEM_REALS(FARSIDE_SHMEM_TEAM_EXCHANGES, ) \
    FARSIDE_SHMEM_BITWISE(FARSIDE_SHMEM_BITWISE_REDUCTIONS, _reduce) \
    FARSIDE_SHMEM_REALS(FARSIDE_SHMEM_EXTREME_REDUCTIONS, _reduce) \
    FARSIDE_SHMEM_NUMBERS(FARSIDE_SHMEM_ARITHMETIC_REDUCTIONS, _reduce) \
    FARSIDE_SHMEM_NUMBERS(FARSIDE_SHMEM_SCANS, )

/* Deprecated calls on `long`, whose names C++ has as overloads. */
#ifdef __cplusplus
#define FARSIDE_SHMEM_LONG_CALLS
#else
#define FARSIDE_SHMEM_LONG_CALLS \
    FARSIDE_SHMEM_OLD_WAIT(long, , ) FARSIDE_SHMEM_APPLYING(FARSIDE_SHMEM_FETCH, FARSIDE_SHMEM_FAST_DEFAULT, long, , _swap, SWAP) \
    FARSIDE_SHMEM_PLAIN(void, shmem_wait_until, (long *_word, int _cmp, long _value), \
        FARSIDE_SHMEM_LOOK(long, (void), 1, WANT_ALL, _word, 1, NULL, NULL, _cmp, &_value, 0))
#endif

#define FARSIDE_SHMEM_SETUP_CALLS(CALL) \
    CALL(void, shmem_init, (void), farside_shmem_init(_caller, SHMEM_THREAD_SINGLE, NULL, has_profiler(), 1);) \
    CALL(void, start_pes, (int _unused), \
         (void)_unused; if (!farside_shmem_is_running()) farside_shmem_init(_caller, SHMEM_THREAD_SINGLE, NULL, has_profiler(), 1);) \
    CALL(int, shmem_init_thread, (int _wanted, int *_provided), \
         return farside_shmem_init(_caller, _wanted, _provided, has_profiler(), 0);) \
    CALL(void, shmem_finalize, (void), farside_shmem_finalize(_caller);) \
    CALL(void, shmem_global_exit, (int _status), farside_shmem_exit(_status);) \
    CALL(void, shmem_query_initialized, (int *_answer), *_answer = farside_shmem_is_running();) \
    CALL(void, shmem_query_thread, (int *_provided), *_provided = farside_shmem_thread_level(_caller);) \
    CALL(void, shmem_info_get_version, (int *_major, int *_minor), *_major = SHMEM_MAJOR_VERSION; *_minor = SHMEM_MINOR_VERSION;) \
    CALL(void, shmem_info_get_name, (char *_name), __builtin_strcpy(_name, SHMEM_VENDOR_STRING);) \
    CALL(int, _my_pe, (void), return farside_shmem_team_my_pe(_caller, SHMEM_TEAM_WORLD);) \
    CALL(int, _num_pes, (void), return farside_shmem_team_n_pes(_caller, SHMEM_TEAM_WORLD);) \
    CALL(int, shmem_pe_accessible, (int _pe), return _pe >= 0 && _pe < farside_shmem_team_n_pes(_caller, SHMEM_TEAM_WORLD);) \
    CALL(int, shmem_addr_accessible, (const void *_address, int _pe), return farside_shmem_is_accessible(_caller, _address, _pe);) \
    CALL(void *, shmem_ptr, (const void *_address, int _pe), return farside_shmem_pointer(_caller, SHMEM_TEAM_WORLD, _address, _pe);) \
    CALL(void *, shmem_team_ptr, (shmem_team_t _team, const void *_address, int _pe), \
         return farside_shmem_pointer(_caller, _team, _address, _pe);) \
    CALL(void, shmem_pcontrol, (int _level, ...), (void)_level;) \
    CALL(void, shmem_clear_cache_inv, (void), ) CALL(void, shmem_clear_cache_line_inv, (void *_line), (void)_line;) \
    CALL(void, shmem_set_cache_inv, (void), ) CALL(void, shmem_set_cache_line_inv, (void *_line), (void)_line;) \
    CALL(void, shmem_udcflush, (void), ) CALL(void, shmem_udcflush_line, (void *_line), (void)_line;)

#define FARSIDE_SHMEM_HEAP_CALLS(CALL, allocate, align, reallocate, release) \
    CALL(void *, allocate, (size_t _bytes), return farside_shmem_allocate(_caller, 1, _bytes, 1);) \
    CALL(void *, align, (size_t _alignment, size_t _bytes), return farside_shmem_allocate(_caller, 1, _bytes, _alignment);) \
    CALL(void *, reallocate, (void *_block, size_t _bytes), return farside_shmem_reallocate(_caller, _block, _bytes);) \
    CALL(void, release, (void *_block), farside_shmem_free(_caller, _block);)

#define FARSIDE_SHMEM_TEAM_CALLS(CALL) \
    CALL(int, shmem_team_my_pe, (shmem_team_t _team), return farside_shmem_team_my_pe(_caller, _team);) \
    CALL(int, shmem_team_n_pes, (shmem_team_t _team), return farside_shmem_team_n_pes(_caller, _team);) \
    CALL(int, shmem_team_get_config, (shmem_team_t _team, long _mask, shmem_team_config_t *_config), \
         return farside_shmem_team_config(_caller, _team, _mask, _config);) \
    CALL(int, shmem_team_translate_pe, (shmem_team_t _from, int _pe, shmem_team_t _to), \
         return farside_shmem_translate(_caller, _from, _pe, _to);) \
    CALL(int, shmem_team_split_strided, \
         (shmem_team_t _parent, int _start, int _stride, int _size, const shmem_team_config_t *_config, long _mask, \
          shmem_team_t *_team), \
         return farside_shmem_split_strided(_caller, _parent, _start, _stride, _size, _config, _mask, _team);) \
    CALL(int, shmem_team_split_2d, \
         (shmem_team_t _parent, int _width, const shmem_team_config_t *_row_config, long _row_mask, shmem_team_t *_row, \
          const shmem_team_config_t *_column_config, long _column_mask, shmem_team_t *_column), \
         return farside_shmem_split_2d(_caller, _parent, _width, _row_config, _row_mask, _row, _column_config, \
                                       _column_mask, _column);) \
    CALL(void, shmem_team_destroy, (shmem_team_t _team), farside_shmem_team_destroy(_caller, _team);) \
    CALL(int, shmem_ctx_create, (long _options, shmem_ctx_t *_ctx), \
         return farside_shmem_context_create(_caller, SHMEM_TEAM_WORLD, _options, _ctx);) \
    CALL(int, shmem_team_create_ctx, (shmem_team_t _team, long _options, shmem_ctx_t *_ctx), \
         return farside_shmem_context_create(_caller, _team, _options, _ctx);) \
    CALL(void, shmem_ctx_destroy, (shmem_ctx_t _ctx), farside_shmem_context_destroy(_caller, _ctx);) \
    CALL(int, shmem_ctx_get_team, (shmem_ctx_t _ctx, shmem_team_t *_team), \
         *_team = farside_shmem_context_team(_caller, _ctx); return *_team == SHMEM_TEAM_INVALID;) \
    CALL(void, shmem_ctx_session_start, \
         (shmem_ctx_t _ctx, long _options, const shmem_ctx_session_config_t *_config, long _mask), \
         (void)_ctx; (void)_options; (void)_config; (void)_mask;) \
    CALL(void, shmem_ctx_session_stop, (shmem_ctx_t _ctx), if (_ctx) farside_shmem_push(_caller);)

#define FARSIDE_SHMEM_ORDERING(op, order) \
    FARSIDE_SHMEM_FAST(void, shmem, , op, (void), (), farside_shmem##op(_caller, SHMEM_CTX_DEFAULT);, , \
                       if (farside_shmem_fence_here(order)) return;) \
    FARSIDE_SHMEM_FAST(void, shmem_ctx, , op, (shmem_ctx_t _ctx), (_ctx), farside_shmem##op(_caller, _ctx);, , \
                       if (farside_shmem_fence_here(order)) return;)
#define FARSIDE_SHMEM_SIGNAL(op, how) \
    FARSIDE_SHMEM_BOTH(, op, (uint64_t *_word, uint64_t _signal, int _pe), (_word, _signal, _pe), \
                       farside_shmem_put_signal(_caller, _ctx, NULL, NULL, 0, 1, _word, _signal, how, _pe, 1);)
#define FARSIDE_SHMEM_SIGNALS \
    FARSIDE_SHMEM_SIGNAL(_signal_set, SHMEM_SIGNAL_SET) FARSIDE_SHMEM_SIGNAL(_signal_add, SHMEM_SIGNAL_ADD)

#define FARSIDE_SHMEM_SYNC_CALLS(CALL) \
    FARSIDE_SHMEM_ORDERING(_fence, __ATOMIC_RELEASE) FARSIDE_SHMEM_ORDERING(_quiet, __ATOMIC_SEQ_CST) FARSIDE_SHMEM_SIGNALS \
    FARSIDE_SHMEM_BOTH(, _pe_quiet, (const int *_pes, size_t _count), (_pes, _count), \
                       farside_shmem_pe_quiet(_caller, _ctx, _pes, _count);) \
    CALL(uint64_t, shmem_signal_fetch, (const uint64_t *_word), return farside_shmem_signal_fetch(_caller, _word);) \
    CALL(uint64_t, shmem_signal_wait_until, (uint64_t *_word, int _cmp, uint64_t _value), \
         return farside_shmem_signal_wait(_caller, _word, _cmp, _value);) \
    CALL(void, shmem_set_lock, (long *_lock), farside_shmem_set_lock(_caller, _lock);) \
    CALL(int, shmem_test_lock, (long *_lock), return farside_shmem_test_lock(_caller, _lock);) \
    CALL(void, shmem_clear_lock, (long *_lock), farside_shmem_clear_lock(_caller, _lock);) \
    CALL(void, shmem_barrier_all, (void), farside_shmem_sync(_caller, SHMEM_TEAM_WORLD, 1);) \
    CALL(void, shmem_sync_all, (void), farside_shmem_sync(_caller, SHMEM_TEAM_WORLD, 0);) \
    CALL(int, shmem_team_sync, (shmem_team_t _team), farside_shmem_sync(_caller, _team, 0); return 0;) \
    CALL(void, shmem_barrier, (int _start, int _log_stride, int _size, long *_sync), \
         FARSIDE_SHMEM_ACTIVE_SET farside_shmem_sync(_caller, _team, 1);) \
    CALL(void, shmem_sync, (int _start, int _log_stride, int _size, long *_sync), \
         FARSIDE_SHMEM_ACTIVE_SET farside_shmem_sync(_caller, _team, 0);)

#define FARSIDE_SHMEM_CALLS \
    FARSIDE_SHMEM_GENERIC_CALLS FARSIDE_SHMEM_LONG_CALLS \
    FARSIDE_SHMEM_SETUP_CALLS(FARSIDE_SHMEM_PLAIN) FARSIDE_SHMEM_TEAM_CALLS(FARSIDE_SHMEM_PLAIN) \
    FARSIDE_SHMEM_SYNC_CALLS(FARSIDE_SHMEM_PLAIN) \
    FARSIDE_SHMEM_FAST(int, shmem, , _my_pe, (void), (), return farside_shmem_team_my_pe(_caller, SHMEM_TEAM_WORLD);, \
                       return, if (farside_shmem_world._default._pes) return farside_shmem_world._my_pe;) \
    FARSIDE_SHMEM_FAST(int, shmem, , _n_pes, (void), (), return farside_shmem_team_n_pes(_caller, SHMEM_TEAM_WORLD);, \
                       return, if (farside_shmem_world._default._pes) return (int)farside_shmem_world._default._pes;) \
    FARSIDE_SHMEM_HEAP_CALLS(FARSIDE_SHMEM_PLAIN, shmem_malloc, shmem_align, shmem_realloc, shmem_free) \
    FARSIDE_SHMEM_HEAP_CALLS(FARSIDE_SHMEM_PLAIN, shmalloc, shmemalign, shrealloc, shfree) \
    FARSIDE_SHMEM_PLAIN(void *, shmem_calloc, (size_t _count, size_t _bytes), \
                        return farside_shmem_allocate(_caller, _count, _bytes, 1);) \
    FARSIDE_SHMEM_PLAIN(void *, shmem_malloc_with_hints, (size_t _bytes, long _hints), \
                        (void)_hints; return farside_shmem_allocate(_caller, 1, _bytes, 1);) \
    FARSIDE_SHMEM_CONTIGUOUS(void, 1, , _putmem, _getmem) \
    FARSIDE_SHMEM_SIZED(8) FARSIDE_SHMEM_SIZED(16) FARSIDE_SHMEM_SIZED(32) FARSIDE_SHMEM_SIZED(64) FARSIDE_SHMEM_SIZED(128) \
    FARSIDE_SHMEM_EXCHANGES(FARSIDE_SHMEM_ON_TEAM, void, 1, , mem, 1) \
    FARSIDE_SHMEM_EXCHANGES(FARSIDE_SHMEM_ON_SET, void, 4, , 32, 0) FARSIDE_SHMEM_EXCHANGES(FARSIDE_SHMEM_ON_SET, void, 8, , 64, 0) \
    FARSIDE_SHMEM_OLD_INTEGERS(FARSIDE_SHMEM_BITWISE_REDUCTIONS, _to_all) \
    FARSIDE_SHMEM_OLD_REALS(FARSIDE_SHMEM_EXTREME_REDUCTIONS, _to_all) \
    FARSIDE_SHMEM_OLD_NUMBERS(FARSIDE_SHMEM_ARITHMETIC_REDUCTIONS, _to_all)
