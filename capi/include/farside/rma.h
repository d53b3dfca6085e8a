/* Put and get. With a peer whose segment is mapped here they are a bounds check and a copy, and complete at once. */

typedef uint64_t gex_RMA_Value_t;

#define SIZEOF_GEX_RMA_VALUE_T 8

/* The ways out of the inline path. They give GEX_EVENT_NO_OP if GEX_FLAG_IMMEDIATE made them give up. */
extern gex_Event_t farside_put(gex_TM_t, gex_Rank_t, void *_dest, const void *_src, size_t _nbytes,
                               gex_Event_t *_lc_opt, gex_Flags_t, enum farside_completion);
extern gex_Event_t farside_get(gex_TM_t, gex_Rank_t, void *_dest, const void *_src, size_t _nbytes, gex_Flags_t,
                               enum farside_completion);
extern gex_Event_t farside_put_value(gex_TM_t, gex_Rank_t, void *_dest, gex_RMA_Value_t, size_t _nbytes, gex_Flags_t,
                                     enum farside_completion);
extern gex_RMA_Value_t farside_get_value(gex_TM_t, gex_Rank_t, const void *_src, size_t _nbytes, gex_Flags_t);

/* The `_nbytes` least significant bytes of a value. */
FARSIDE_INLINE void *farside_low_bytes(gex_RMA_Value_t *_value, size_t _nbytes) {
    return (char *)_value + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof *_value - _nbytes : 0);
}

/* In these two, a word that the library need not keep is given to it as a copy. The address of the caller's variable
 * then goes nowhere, so the compiler can leave that in a register. */

FARSIDE_INLINE gex_Event_t farside_put_inline(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, const void *_src,
                                              size_t _nbytes, gex_Event_t *_lc_opt, gex_Flags_t _flags,
                                              enum farside_completion _how) {
    void *_local;
    if (farside_locate(_tm, _rank, _dest, _nbytes, _flags, &_local) && farside_copy(_local, _src, _nbytes)) {
        farside_release_source(_lc_opt);
        return GEX_EVENT_INVALID;
    }
    if (FARSIDE_IS_WORD(_nbytes) && (_how == FARSIDE_BLOCKING || _lc_opt == GEX_EVENT_NOW) && _src) {
        gex_RMA_Value_t _value = 0;
        __builtin_memcpy(farside_low_bytes(&_value, _nbytes), _src, _nbytes);
        return farside_put_value(_tm, _rank, _dest, _value, _nbytes, _flags, _how);
    }
    return farside_put(_tm, _rank, _dest, _src, _nbytes, _lc_opt, _flags, _how);
}

FARSIDE_INLINE gex_Event_t farside_get_inline(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, const void *_src,
                                              size_t _nbytes, gex_Flags_t _flags, enum farside_completion _how) {
    void *_local;
    if (farside_locate(_tm, _rank, _src, _nbytes, _flags, &_local) && farside_copy(_dest, _local, _nbytes))
        return GEX_EVENT_INVALID;
    if (FARSIDE_IS_WORD(_nbytes) && _how == FARSIDE_BLOCKING && !(_flags & GEX_FLAG_IMMEDIATE) && _dest) {
        gex_RMA_Value_t _value = farside_get_value(_tm, _rank, _src, _nbytes, _flags);
        __builtin_memcpy(_dest, farside_low_bytes(&_value, _nbytes), _nbytes);
        return GEX_EVENT_INVALID;
    }
    return farside_get(_tm, _rank, _dest, _src, _nbytes, _flags, _how);
}

FARSIDE_INLINE gex_Event_t farside_put_value_inline(gex_TM_t _tm, gex_Rank_t _rank, void *_dest,
                                                    gex_RMA_Value_t _value, size_t _nbytes, gex_Flags_t _flags,
                                                    enum farside_completion _how) {
    void *_local;
    if (_nbytes > sizeof _value || !farside_locate(_tm, _rank, _dest, _nbytes, _flags, &_local))
        return farside_put_value(_tm, _rank, _dest, _value, _nbytes, _flags, _how);
    farside_copy(_local, farside_low_bytes(&_value, _nbytes), _nbytes);
    return GEX_EVENT_INVALID;
}

FARSIDE_INLINE int gex_RMA_PutBlocking(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, const void *_src, size_t _nbytes,
                                       gex_Flags_t _flags) {
    return !!farside_put_inline(_tm, _rank, _dest, _src, _nbytes, GEX_EVENT_DEFER, _flags, FARSIDE_BLOCKING);
}

FARSIDE_INLINE gex_Event_t gex_RMA_PutNB(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, const void *_src,
                                         size_t _nbytes, gex_Event_t *_lc_opt, gex_Flags_t _flags) {
    return farside_put_inline(_tm, _rank, _dest, _src, _nbytes, _lc_opt, _flags, FARSIDE_EXPLICIT);
}

FARSIDE_INLINE int gex_RMA_PutNBI(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, const void *_src, size_t _nbytes,
                                  gex_Event_t *_lc_opt, gex_Flags_t _flags) {
    return !!farside_put_inline(_tm, _rank, _dest, _src, _nbytes, _lc_opt, _flags, FARSIDE_IMPLICIT);
}

FARSIDE_INLINE int gex_RMA_GetBlocking(gex_TM_t _tm, void *_dest, gex_Rank_t _rank, void *_src, size_t _nbytes,
                                       gex_Flags_t _flags) {
    return !!farside_get_inline(_tm, _rank, _dest, _src, _nbytes, _flags, FARSIDE_BLOCKING);
}

FARSIDE_INLINE gex_Event_t gex_RMA_GetNB(gex_TM_t _tm, void *_dest, gex_Rank_t _rank, void *_src, size_t _nbytes,
                                         gex_Flags_t _flags) {
    return farside_get_inline(_tm, _rank, _dest, _src, _nbytes, _flags, FARSIDE_EXPLICIT);
}

FARSIDE_INLINE int gex_RMA_GetNBI(gex_TM_t _tm, void *_dest, gex_Rank_t _rank, void *_src, size_t _nbytes,
                                  gex_Flags_t _flags) {
    return !!farside_get_inline(_tm, _rank, _dest, _src, _nbytes, _flags, FARSIDE_IMPLICIT);
}

FARSIDE_INLINE int gex_RMA_PutBlockingVal(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, gex_RMA_Value_t _value,
                                          size_t _nbytes, gex_Flags_t _flags) {
    return !!farside_put_value_inline(_tm, _rank, _dest, _value, _nbytes, _flags, FARSIDE_BLOCKING);
}

FARSIDE_INLINE gex_Event_t gex_RMA_PutNBVal(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, gex_RMA_Value_t _value,
                                            size_t _nbytes, gex_Flags_t _flags) {
    return farside_put_value_inline(_tm, _rank, _dest, _value, _nbytes, _flags, FARSIDE_EXPLICIT);
}

FARSIDE_INLINE int gex_RMA_PutNBIVal(gex_TM_t _tm, gex_Rank_t _rank, void *_dest, gex_RMA_Value_t _value,
                                     size_t _nbytes, gex_Flags_t _flags) {
    return !!farside_put_value_inline(_tm, _rank, _dest, _value, _nbytes, _flags, FARSIDE_IMPLICIT);
}

FARSIDE_INLINE gex_RMA_Value_t gex_RMA_GetBlockingVal(gex_TM_t _tm, gex_Rank_t _rank, void *_src, size_t _nbytes,
                                                      gex_Flags_t _flags) {
    gex_RMA_Value_t _value = 0;
    void *_local;
    if (_nbytes > sizeof _value || !farside_locate(_tm, _rank, _src, _nbytes, _flags, &_local))
        return farside_get_value(_tm, _rank, _src, _nbytes, _flags);
    farside_copy(farside_low_bytes(&_value, _nbytes), _local, _nbytes);
    return _value;
}
