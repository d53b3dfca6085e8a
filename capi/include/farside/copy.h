/* The copy to or from a peer's mapped memory, for the inline code of both interfaces. */

#ifndef FARSIDE_COPY_H
#define FARSIDE_COPY_H

#include <stddef.h>

#include "sanitizer.h"

#define FARSIDE_BULK 32768

/* A definition that is always inlined, and never compiled on its own. Its address is that of the library's function. */
#define FARSIDE_ONLY_INLINE extern __inline__ __attribute__((__gnu_inline__, __always_inline__))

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
        else if (_nbytes == 4) __builtin_memmove(_to, _from, 4);
        else if (_nbytes < FARSIDE_BULK) __builtin_memmove(_to, _from, _nbytes);
        else return 0;
    }
    FARSIDE_COPY_FENCE();
    return 1;
}

#endif
