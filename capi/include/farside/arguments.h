/* Spelling out the calls that exist for each number of handler arguments, from 0 to 16. */

#define FARSIDE_EACH_0(X)
#define FARSIDE_EACH_1(X) FARSIDE_EACH_0(X) X(0)
#define FARSIDE_EACH_2(X) FARSIDE_EACH_1(X) X(1)
#define FARSIDE_EACH_3(X) FARSIDE_EACH_2(X) X(2)
#define FARSIDE_EACH_4(X) FARSIDE_EACH_3(X) X(3)
#define FARSIDE_EACH_5(X) FARSIDE_EACH_4(X) X(4)
#define FARSIDE_EACH_6(X) FARSIDE_EACH_5(X) X(5)
#define FARSIDE_EACH_7(X) FARSIDE_EACH_6(X) X(6)
#define FARSIDE_EACH_8(X) FARSIDE_EACH_7(X) X(7)
#define FARSIDE_EACH_9(X) FARSIDE_EACH_8(X) X(8)
#define FARSIDE_EACH_10(X) FARSIDE_EACH_9(X) X(9)
#define FARSIDE_EACH_11(X) FARSIDE_EACH_10(X) X(10)
#define FARSIDE_EACH_12(X) FARSIDE_EACH_11(X) X(11)
#define FARSIDE_EACH_13(X) FARSIDE_EACH_12(X) X(12)
#define FARSIDE_EACH_14(X) FARSIDE_EACH_13(X) X(13)
#define FARSIDE_EACH_15(X) FARSIDE_EACH_14(X) X(14)
#define FARSIDE_EACH_16(X) FARSIDE_EACH_15(X) X(15)

#define FARSIDE_PARAMETER(index) , gex_AM_Arg_t _arg##index
#define FARSIDE_ARGUMENT(index) , _arg##index

/* The last parameters of a function that takes `count` arguments. */
#define FARSIDE_PARAMETERS(count) FARSIDE_EACH_##count(FARSIDE_PARAMETER)

/* Declares `_args`, which points at those parameters in an array. Its spare first element keeps it from being empty.
 * Every call that sends a message begins with it. */
#define FARSIDE_PACK(count)                                                    \
    const gex_AM_Arg_t _packed[] = {0 FARSIDE_EACH_##count(FARSIDE_ARGUMENT)}; \
    const gex_AM_Arg_t *const _args = FARSIDE_SENDING(_packed + 1)

#define FARSIDE_FOR_EACH_COUNT(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)

/* The name `stem`, a count and `suffix`, where the count is that of the arguments after the first. */
#define FARSIDE_COUNTED(stem, suffix, ...) \
    FARSIDE_PICK(stem, suffix, __VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)
#define FARSIDE_PICK(stem, suffix, first, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) \
    stem##count##suffix
