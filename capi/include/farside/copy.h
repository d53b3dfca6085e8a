/* The copy to or from a peer's mapped memory, for the inline code of both interfaces. */

#ifndef FARSIDE_COPY_H
#define FARSIDE_COPY_H

#include <stddef.h>

#include "sanitizer.h"

#define FARSIDE_BULK 32768

/* A definition that is always inlined, and never compiled on its own. Its address is that of the library's function. */
#define FARSIDE_ONLY_INLINE extern __inline__ __attribute__((__gnu_inline__, __always_inline__))

/* Copies 16 to 64 bytes as four pieces that may overlap, which is quicker than a call. It reads all before it writes. */
FARSIDE_ONLY_INLINE void farside_copy_pieces(char *_to, const char *_from, size_t _nbytes) {
    typedef char _piece __attribute__((__vector_size__(16), __may_alias__, __aligned__(1)));
    size_t _last = _nbytes - 16, _step = (_nbytes - 1) / 32 * 16;
    _piece _a = *(const _piece *)_from, _b = *(const _piece *)(_from + _step);
    _piece _c = *(const _piece *)(_from + _last - _step), _d = *(const _piece *)(_from + _last);
    *(_piece *)_to = _a, *(_piece *)(_to + _step) = _b;
    *(_piece *)(_to + _last - _step) = _c, *(_piece *)(_to + _last) = _d;
}

/* Copies, or gives 0 for a length at which the library's copy is faster. The fences cost nothing on x86-64. They keep
 * the compiler from merging copies or moving others across them. */
FARSIDE_ONLY_INLINE int farside_copy(void *_to, const void *_from, size_t _nbytes) {
    FARSIDE_COPY_FENCE();
    if (__builtin_constant_p(_nbytes) && _nbytes < FARSIDE_BULK) {
        __builtin_memmove(_to, _from, _nbytes);
    } else {
        /* The compiler would otherwise warn of the arms that are longer than the caller's object. */
        __asm__("" : "+r"(_to), "+r"(_from));
        if (__builtin_expect(_nbytes == 8, 1)) __builtin_memmove(_to, _from, 8);
        else if (_nbytes - 16 <= 48) farside_copy_pieces((char *)_to, (const char *)_from, _nbytes);
        else if (_nbytes == 4) __builtin_memmove(_to, _from, 4);
        else if (_nbytes < FARSIDE_BULK) __builtin_memmove(_to, _from, _nbytes);
        else return 0;
    }
    FARSIDE_COPY_FENCE();
    return 1;
}

#endif
