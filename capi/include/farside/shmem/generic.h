/* The type-generic forms: selections in C11, and overloads in C++. */

#if defined(__cplusplus)

extern "C++" {

#pragma push_macro("FARSIDE_SHMEM_ALIASES")
#pragma push_macro("FARSIDE_SHMEM_TYPED")
#pragma push_macro("FARSIDE_SHMEM_FAST")
#undef FARSIDE_SHMEM_ALIASES
#undef FARSIDE_SHMEM_TYPED
#undef FARSIDE_SHMEM_FAST
#define FARSIDE_SHMEM_ALIASES(...)
#define FARSIDE_SHMEM_TYPED(result, stem, N, op, parameters, names, ...) \
    inline __attribute__((__always_inline__)) result shmem##op parameters { return stem##N##op names; }
#define FARSIDE_SHMEM_FAST FARSIDE_SHMEM_TYPED
FARSIDE_SHMEM_GENERIC_CALLS
#pragma pop_macro("FARSIDE_SHMEM_ALIASES")
#pragma pop_macro("FARSIDE_SHMEM_TYPED")
#pragma pop_macro("FARSIDE_SHMEM_FAST")

inline int shmem_sync(shmem_team_t _team) { return shmem_team_sync(_team); }
inline void shmem_signal_set(shmem_ctx_t _ctx, uint64_t *_word, uint64_t _signal, int _pe) {
    shmem_ctx_signal_set(_ctx, _word, _signal, _pe);
}
inline void shmem_signal_add(shmem_ctx_t _ctx, uint64_t *_word, uint64_t _signal, int _pe) {
    shmem_ctx_signal_add(_ctx, _word, _signal, _pe);
}
}

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

/* These macros are expanded in the program, so aliases stay off. A later pass over the table turns them on itself. */
#undef FARSIDE_SHMEM_ALIASES
#define FARSIDE_SHMEM_ALIASES(...)

#define FARSIDE_SHMEM_FIRST(first, ...) (first)
#define FARSIDE_SHMEM_SECOND(first, second, ...) (second)
#define FARSIDE_SHMEM_CASES(T, function) T * : function, const T * : function, volatile T * : function,
#define FARSIDE_SHMEM_CASE(T, N, op) FARSIDE_SHMEM_CASES(T, shmem##N##op)
#define FARSIDE_SHMEM_CTX_CASE(T, N, op) FARSIDE_SHMEM_CASES(T, shmem_ctx##N##op)

/* It is never defined. Giving it arguments is the error that a program gets for a type that a call does not take. */
extern void farside_shmem_no_call_takes_this_type(void);

#define FARSIDE_SHMEM_SELECT(value, TYPES, CASE, op) \
    _Generic(value, TYPES(CASE, op) default: farside_shmem_no_call_takes_this_type)
#define FARSIDE_SHMEM_BY_FIRST(TYPES, op, ...) \
    FARSIDE_SHMEM_SELECT(FARSIDE_SHMEM_FIRST(__VA_ARGS__, ), TYPES, FARSIDE_SHMEM_CASE, op)(__VA_ARGS__)
#define FARSIDE_SHMEM_AFTER_TEAM(TYPES, op, ...) \
    FARSIDE_SHMEM_SELECT(FARSIDE_SHMEM_SECOND(__VA_ARGS__, ), TYPES, FARSIDE_SHMEM_CASE, op)(__VA_ARGS__)
#define FARSIDE_SHMEM_AFTER_CTX(TYPES, op, ...) \
    _Generic(FARSIDE_SHMEM_FIRST(__VA_ARGS__, ), TYPES(FARSIDE_SHMEM_CASE, op) \
        default: FARSIDE_SHMEM_SELECT(FARSIDE_SHMEM_SECOND(__VA_ARGS__, ), TYPES, FARSIDE_SHMEM_CTX_CASE, op))(__VA_ARGS__)
#define FARSIDE_SHMEM_EITHER(Handle, with, without, ...) \
    _Generic(FARSIDE_SHMEM_FIRST(__VA_ARGS__, ), Handle: with, default: without)(__VA_ARGS__)

#define shmem_sync(...) FARSIDE_SHMEM_EITHER(shmem_team_t, shmem_team_sync, shmem_sync, __VA_ARGS__)
#define shmem_signal_set(...) FARSIDE_SHMEM_EITHER(shmem_ctx_t, shmem_ctx_signal_set, shmem_signal_set, __VA_ARGS__)
#define shmem_signal_add(...) FARSIDE_SHMEM_EITHER(shmem_ctx_t, shmem_ctx_signal_add, shmem_signal_add, __VA_ARGS__)

#define shmem_put(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _put, __VA_ARGS__)
#define shmem_get(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _get, __VA_ARGS__)
#define shmem_p(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _p, __VA_ARGS__)
#define shmem_g(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _g, __VA_ARGS__)
#define shmem_iput(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _iput, __VA_ARGS__)
#define shmem_iget(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _iget, __VA_ARGS__)
#define shmem_ibput(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _ibput, __VA_ARGS__)
#define shmem_ibget(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _ibget, __VA_ARGS__)
#define shmem_put_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _get_nbi, __VA_ARGS__)
#define shmem_put_signal(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_REALS, _put_signal_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_add(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_WORDS, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_EXTENDED_WORDS, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_EXTENDED_WORDS, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_EXTENDED_WORDS, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_EXTENDED_WORDS, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_EXTENDED_WORDS, _atomic_swap_nbi, __VA_ARGS__)
#define shmem_atomic_and(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) FARSIDE_SHMEM_AFTER_CTX(FARSIDE_SHMEM_BITWISE_WORDS, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_cswap(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WORDS, _cswap, __VA_ARGS__)
#define shmem_finc(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WORDS, _finc, __VA_ARGS__)
#define shmem_inc(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WORDS, _inc, __VA_ARGS__)
#define shmem_fadd(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WORDS, _fadd, __VA_ARGS__)
#define shmem_add(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WORDS, _add, __VA_ARGS__)
#define shmem_fetch(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_EXTENDED_WORDS, _fetch, __VA_ARGS__)
#define shmem_set(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_EXTENDED_WORDS, _set, __VA_ARGS__)
#define shmem_swap(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_EXTENDED_WORDS, _swap, __VA_ARGS__)
#define shmem_wait_until(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_any(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_some(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test, __VA_ARGS__)
#define shmem_test_all(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test_all, __VA_ARGS__)
#define shmem_test_any(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test_any, __VA_ARGS__)
#define shmem_test_some(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test_some, __VA_ARGS__)
#define shmem_test_all_vector(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test_all_vector, __VA_ARGS__)
#define shmem_test_any_vector(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test_any_vector, __VA_ARGS__)
#define shmem_test_some_vector(...) FARSIDE_SHMEM_BY_FIRST(FARSIDE_SHMEM_WATCHED, _test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _broadcast, __VA_ARGS__)
#define shmem_collect(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _collect, __VA_ARGS__)
#define shmem_fcollect(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _alltoalls, __VA_ARGS__)
#define shmem_max_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _max_reduce, __VA_ARGS__)
#define shmem_min_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_REALS, _min_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_BITWISE, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_BITWISE, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_BITWISE, _xor_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_NUMBERS, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_NUMBERS, _prod_reduce, __VA_ARGS__)
#define shmem_sum_inscan(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_NUMBERS, _sum_inscan, __VA_ARGS__)
#define shmem_sum_exscan(...) FARSIDE_SHMEM_AFTER_TEAM(FARSIDE_SHMEM_NUMBERS, _sum_exscan, __VA_ARGS__)

#endif
