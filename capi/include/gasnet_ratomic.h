/* Remote atomics. On a word that is mapped here they are the processor's own, inline. */

#ifndef _GASNET_RATOMIC_H
#define _GASNET_RATOMIC_H

#include "gasnetex.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The start of a domain. */
typedef struct farside_domain {
    gex_TM_t _tm;
    /* For each data type, the operations that the processor may apply. */
    gex_OP_t _inline_ops[6];
} *gex_AD_t;

#define GEX_AD_INVALID ((gex_AD_t)0)

extern void gex_AD_Create(gex_AD_t *_ad_p, gex_TM_t, gex_DT_t, gex_OP_t _ops, gex_Flags_t);
extern void gex_AD_Destroy(gex_AD_t);
extern gex_DT_t gex_AD_QueryDT(gex_AD_t);
extern gex_OP_t gex_AD_QueryOps(gex_AD_t);
extern gex_Flags_t gex_AD_QueryFlags(gex_AD_t);
extern void *gex_AD_QueryCData(gex_AD_t);
extern void gex_AD_SetCData(gex_AD_t, const void *);

FARSIDE_INLINE gex_TM_t gex_AD_QueryTM(gex_AD_t _ad) { return _ad->_tm; }

/* The way out of the inline path. The operands are the bits of their values. */
extern gex_Event_t farside_atomic(gex_AD_t, void *_result_p, gex_Rank_t, void *_address, gex_OP_t, uint64_t _operand1,
                                  uint64_t _operand2, gex_DT_t, gex_Flags_t, enum farside_completion);

/* The plain and the fetching form of an operation. */
#define FARSIDE_CASES(op) case op: case GEX_OP_TO_FETCHING(op)

/* Replaces the word by an expression of `_old`, in a compare-swap loop. `finish` may then change the bits of `_new`. */
#define FARSIDE_UPDATE(expression, finish)                                                                         \
    _old._bits = __atomic_load_n(_word, __ATOMIC_RELAXED);                                                         \
    do {                                                                                                           \
        _new._value = (expression);                                                                                \
        finish;                                                                                                    \
    } while (!__atomic_compare_exchange_n(_word, &_old._bits, _new._bits, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
    break

#define FARSIDE_FETCH(builtin, operand) _old._bits = builtin(_word, operand, __ATOMIC_RELAXED); break

/* Integers wrap, so their arithmetic is on the bits. */
#define FARSIDE_INTEGER_CASES(Value, Bits)                                                                 \
    FARSIDE_CASES(GEX_OP_ADD): FARSIDE_FETCH(__atomic_fetch_add, _first._bits);                            \
    FARSIDE_CASES(GEX_OP_SUB): FARSIDE_FETCH(__atomic_fetch_sub, _first._bits);                            \
    FARSIDE_CASES(GEX_OP_INC): FARSIDE_FETCH(__atomic_fetch_add, 1);                                       \
    FARSIDE_CASES(GEX_OP_DEC): FARSIDE_FETCH(__atomic_fetch_sub, 1);                                       \
    FARSIDE_CASES(GEX_OP_AND): FARSIDE_FETCH(__atomic_fetch_and, _first._bits);                            \
    FARSIDE_CASES(GEX_OP_OR): FARSIDE_FETCH(__atomic_fetch_or, _first._bits);                              \
    FARSIDE_CASES(GEX_OP_XOR): FARSIDE_FETCH(__atomic_fetch_xor, _first._bits);                            \
    FARSIDE_CASES(GEX_OP_MULT): FARSIDE_UPDATE((Value)(_old._bits * _first._bits), (void)0);               \
    FARSIDE_CASES(GEX_OP_MIN): FARSIDE_UPDATE(_old._value < _operand1 ? _old._value : _operand1, (void)0); \
    FARSIDE_CASES(GEX_OP_MAX): FARSIDE_UPDATE(_old._value > _operand1 ? _old._value : _operand1, (void)0);

/* Any NaN becomes the library's. It looks at the bits, since -ffast-math may assume that there are no NaNs. */
#define FARSIDE_INFINITY(Bits) ((Bits)(sizeof(Bits) == 4 ? UINT64_C(0xff) << 23 : UINT64_C(0x7ff) << 52))
#define FARSIDE_PLAIN_NAN(Bits)                                        \
    if ((Bits)(_new._bits << 1) > (Bits)(FARSIDE_INFINITY(Bits) << 1)) \
    _new._bits = FARSIDE_INFINITY(Bits) | FARSIDE_INFINITY(Bits) >> 1

/* The least and the greatest, with their rules for NaNs and zeroes, are left to the library. */
#define FARSIDE_FLOAT_CASES(Value, Bits)                                                         \
    FARSIDE_CASES(GEX_OP_ADD): FARSIDE_UPDATE(_old._value + _operand1, FARSIDE_PLAIN_NAN(Bits)); \
    FARSIDE_CASES(GEX_OP_SUB): FARSIDE_UPDATE(_old._value - _operand1, FARSIDE_PLAIN_NAN(Bits)); \
    FARSIDE_CASES(GEX_OP_INC): FARSIDE_UPDATE(_old._value + 1, FARSIDE_PLAIN_NAN(Bits));         \
    FARSIDE_CASES(GEX_OP_DEC): FARSIDE_UPDATE(_old._value - 1, FARSIDE_PLAIN_NAN(Bits));         \
    FARSIDE_CASES(GEX_OP_MULT): FARSIDE_UPDATE(_old._value * _operand1, FARSIDE_PLAIN_NAN(Bits));

#define FARSIDE_ATOMICS(NAME, index, Value, Bits, ARITHMETIC)                                                        \
    FARSIDE_INLINE gex_Event_t farside_atomic_##NAME(gex_AD_t _ad, Value *_result_p, gex_Rank_t _rank,               \
                                                     void *_address, gex_OP_t _op, Value _operand1, Value _operand2, \
                                                     gex_Flags_t _flags, enum farside_completion _how) {             \
        union { Value _value; Bits _bits; } _first = {_operand1}, _second = {_operand2}, _old = {0}, _new;           \
        gex_TM_t _tm = _flags & GEX_FLAG_RANK_IS_JOBRANK ? farside_process._world : _ad->_tm;                        \
        void *_local;                                                                                                \
        if (FARSIDE_LIKELY((_ad->_inline_ops[index] & _op) && !(_op & (_op - 1)) &&                                  \
                           (uintptr_t)_address % sizeof(Bits) == 0 &&                                                \
                           farside_locate(_tm, _rank, _address, sizeof(Bits), _flags, &_local))) {                   \
            Bits *_word = (Bits *)_local;                                                                            \
            if (_flags & GEX_FLAG_AD_REL) FARSIDE_FENCE(__ATOMIC_RELEASE);                                           \
            switch (_op) {                                                                                           \
                ARITHMETIC(Value, Bits)                                                                              \
                FARSIDE_CASES(GEX_OP_CAS):                                                                           \
                    _old = _first;                                                                                   \
                    __atomic_compare_exchange_n(_word, &_old._bits, _second._bits, 0, __ATOMIC_RELAXED,              \
                                                __ATOMIC_RELAXED);                                                   \
                    break;                                                                                           \
                case GEX_OP_SWAP: FARSIDE_FETCH(__atomic_exchange_n, _first._bits);                                  \
                case GEX_OP_SET: __atomic_store_n(_word, _first._bits, __ATOMIC_RELAXED); break;                     \
                default: _old._bits = __atomic_load_n(_word, __ATOMIC_RELAXED);                                      \
            }                                                                                                        \
            if (_flags & GEX_FLAG_AD_ACQ) FARSIDE_FENCE(__ATOMIC_ACQUIRE);                                           \
            if (_op >= GEX_OP_FAND) *_result_p = _old._value;                                                        \
            return GEX_EVENT_INVALID;                                                                                \
        }                                                                                                            \
        return FARSIDE_SENDING(farside_atomic(_ad, _result_p, _rank, _address, _op, _first._bits, _second._bits,     \
                                              GEX_DT_##NAME, _flags, _how));                                         \
    }                                                                                                                \
    FARSIDE_INLINE gex_Event_t gex_AD_OpNB_##NAME(gex_AD_t _ad, Value *_result_p, gex_Rank_t _rank, void *_address,  \
                                                  gex_OP_t _op, Value _operand1, Value _operand2,                    \
                                                  gex_Flags_t _flags) {                                              \
        return farside_atomic_##NAME(_ad, _result_p, _rank, _address, _op, _operand1, _operand2, _flags,             \
                                     FARSIDE_EXPLICIT);                                                              \
    }                                                                                                                \
    FARSIDE_INLINE int gex_AD_OpNBI_##NAME(gex_AD_t _ad, Value *_result_p, gex_Rank_t _rank, void *_address,         \
                                           gex_OP_t _op, Value _operand1, Value _operand2, gex_Flags_t _flags) {     \
        return !!farside_atomic_##NAME(_ad, _result_p, _rank, _address, _op, _operand1, _operand2, _flags,           \
                                       FARSIDE_IMPLICIT);                                                            \
    }

FARSIDE_ATOMICS(I32, 0, int32_t, uint32_t, FARSIDE_INTEGER_CASES)
FARSIDE_ATOMICS(U32, 1, uint32_t, uint32_t, FARSIDE_INTEGER_CASES)
FARSIDE_ATOMICS(I64, 2, int64_t, uint64_t, FARSIDE_INTEGER_CASES)
FARSIDE_ATOMICS(U64, 3, uint64_t, uint64_t, FARSIDE_INTEGER_CASES)
FARSIDE_ATOMICS(FLT, 4, float, uint32_t, FARSIDE_FLOAT_CASES)
FARSIDE_ATOMICS(DBL, 5, double, uint64_t, FARSIDE_FLOAT_CASES)

#ifdef __cplusplus
}
#endif

#endif
