/* The types of OpenSHMEM's typed families. Each list calls `X(TYPE, _NAME, with)` for its members.
 *
 * A generic form takes only types that differ. So a name that is another's alias is listed through
 * FARSIDE_SHMEM_ALIASES, which generic.h turns off. */

__extension__ typedef float _Complex farside_shmem_complexf;
__extension__ typedef double _Complex farside_shmem_complexd;

#define FARSIDE_SHMEM_ALIASES(...) __VA_ARGS__

#define FARSIDE_SHMEM_CHARS(X, with) X(char, _char, with)
#define FARSIDE_SHMEM_SMALL_SIGNED(X, with) X(signed char, _schar, with) X(short, _short, with)
#define FARSIDE_SHMEM_SMALL_UNSIGNED(X, with) X(unsigned char, _uchar, with) X(unsigned short, _ushort, with)
#define FARSIDE_SHMEM_SIGNED(X, with) X(int, _int, with) X(long, _long, with) X(long long, _longlong, with)
#define FARSIDE_SHMEM_UNSIGNED(X, with) \
    X(unsigned int, _uint, with) X(unsigned long, _ulong, with) X(unsigned long long, _ulonglong, with)
#define FARSIDE_SHMEM_SMALL_EXACT(X, with) \
    X(int8_t, _int8, with) X(int16_t, _int16, with) \
    FARSIDE_SHMEM_ALIASES(X(uint8_t, _uint8, with) X(uint16_t, _uint16, with))
#define FARSIDE_SHMEM_EXACT(X, with) \
    X(int32_t, _int32, with) X(int64_t, _int64, with) \
    FARSIDE_SHMEM_ALIASES(X(uint32_t, _uint32, with) X(uint64_t, _uint64, with))
#define FARSIDE_SHMEM_FLOATS(X, with) X(float, _float, with) X(double, _double, with)
#define FARSIDE_SHMEM_LONG_DOUBLE(X, with) X(long double, _longdouble, with)
#define FARSIDE_SHMEM_COMPLEX(X, with) \
    X(farside_shmem_complexf, _complexf, with) X(farside_shmem_complexd, _complexd, with)

/* Atomics. */
#define FARSIDE_SHMEM_WORDS(X, with) \
    FARSIDE_SHMEM_SIGNED(X, with) FARSIDE_SHMEM_UNSIGNED(X, with) \
    FARSIDE_SHMEM_ALIASES(FARSIDE_SHMEM_EXACT(X, with) X(size_t, _size, with) X(ptrdiff_t, _ptrdiff, with))
#define FARSIDE_SHMEM_EXTENDED_WORDS(X, with) FARSIDE_SHMEM_WORDS(X, with) FARSIDE_SHMEM_FLOATS(X, with)
#define FARSIDE_SHMEM_BITWISE_WORDS(X, with) FARSIDE_SHMEM_UNSIGNED(X, with) FARSIDE_SHMEM_EXACT(X, with)

/* Waits and tests. */
#define FARSIDE_SHMEM_WATCHED(X, with) \
    FARSIDE_SHMEM_WORDS(X, with) X(short, _short, with) X(unsigned short, _ushort, with)

/* Puts, gets and collectives. */
#define FARSIDE_SHMEM_INTEGERS(X, with) \
    FARSIDE_SHMEM_CHARS(X, with) FARSIDE_SHMEM_SMALL_SIGNED(X, with) FARSIDE_SHMEM_SMALL_UNSIGNED(X, with) \
    FARSIDE_SHMEM_ALIASES(FARSIDE_SHMEM_SMALL_EXACT(X, with)) FARSIDE_SHMEM_WORDS(X, with)
#define FARSIDE_SHMEM_REALS(X, with) \
    FARSIDE_SHMEM_INTEGERS(X, with) FARSIDE_SHMEM_FLOATS(X, with) FARSIDE_SHMEM_LONG_DOUBLE(X, with)
#define FARSIDE_SHMEM_NUMBERS(X, with) FARSIDE_SHMEM_REALS(X, with) FARSIDE_SHMEM_COMPLEX(X, with)
#define FARSIDE_SHMEM_BITWISE(X, with) \
    FARSIDE_SHMEM_SMALL_UNSIGNED(X, with) FARSIDE_SHMEM_SMALL_EXACT(X, with) FARSIDE_SHMEM_BITWISE_WORDS(X, with) \
    FARSIDE_SHMEM_ALIASES(X(size_t, _size, with))

/* Reductions over active sets. */
#define FARSIDE_SHMEM_OLD_INTEGERS(X, with) X(short, _short, with) FARSIDE_SHMEM_SIGNED(X, with)
#define FARSIDE_SHMEM_OLD_REALS(X, with) \
    FARSIDE_SHMEM_OLD_INTEGERS(X, with) FARSIDE_SHMEM_FLOATS(X, with) FARSIDE_SHMEM_LONG_DOUBLE(X, with)
#define FARSIDE_SHMEM_OLD_NUMBERS(X, with) FARSIDE_SHMEM_OLD_REALS(X, with) FARSIDE_SHMEM_COMPLEX(X, with)
