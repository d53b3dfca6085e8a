/* The compiler annotations of gasnet_tools.h, and the unprefixed macros that clients expect from any GASNet header. */
#ifndef FARSIDE_ANNOTATIONS_H
#define FARSIDE_ANNOTATIONS_H

#ifdef __cplusplus
#define GASNETT_BEGIN_EXTERNC extern "C" {
#define GASNETT_END_EXTERNC }
#define GASNETT_EXTERNC extern "C"
#else
#define GASNETT_BEGIN_EXTERNC
#define GASNETT_END_EXTERNC
#define GASNETT_EXTERNC
#endif

#define GASNETT_INLINE(name) static inline __attribute__((__always_inline__))
#define GASNETT_NEVER_INLINE(name, declarator) __attribute__((__noinline__)) declarator
#define GASNETT_FORMAT_PRINTF(name, format, first, declarator) \
  __attribute__((__format__(__printf__, format, first))) declarator
#define GASNETT_FORMAT_PRINTF_FUNCPTR GASNETT_FORMAT_PRINTF
#define GASNETT_RESTRICT __restrict__
#define GASNETT_NORETURN __attribute__((__noreturn__))
#define GASNETT_MALLOC __attribute__((__malloc__))
#define GASNETT_PURE __attribute__((__pure__))
#define GASNETT_CONST __attribute__((__const__))
#define GASNETT_HOT __attribute__((__hot__))
#define GASNETT_COLD __attribute__((__cold__))
#define GASNETT_DEPRECATED __attribute__((__deprecated__))
#define GASNETT_WARN_UNUSED_RESULT __attribute__((__warn_unused_result__))
#define GASNETT_USED __attribute__((__used__))
#define GASNETT_USE_PRAGMA_GCC_DIAGNOSTIC 1
#define GASNETT_CURRENT_FUNCTION __func__

/* What the compiler has. */
#define GASNETT_USE_GCC_ATTRIBUTE_ALWAYSINLINE 1
#define GASNETT_USE_GCC_ATTRIBUTE_COLD 1
#define GASNETT_USE_GCC_ATTRIBUTE_CONST 1
#define GASNETT_USE_GCC_ATTRIBUTE_DEPRECATED 1
#define GASNETT_USE_GCC_ATTRIBUTE_FORMAT 1
#define GASNETT_USE_GCC_ATTRIBUTE_FORMAT_FUNCPTR 1
#define GASNETT_USE_GCC_ATTRIBUTE_FORMAT_FUNCPTR_ARG 1
#define GASNETT_USE_GCC_ATTRIBUTE_HOT 1
#define GASNETT_USE_GCC_ATTRIBUTE_MALLOC 1
#define GASNETT_USE_GCC_ATTRIBUTE_MAYALIAS 1
#define GASNETT_USE_GCC_ATTRIBUTE_NOINLINE 1
#define GASNETT_USE_GCC_ATTRIBUTE_NORETURN 1
#define GASNETT_USE_GCC_ATTRIBUTE_PURE 1
#define GASNETT_USE_GCC_ATTRIBUTE_USED 1
#define GASNETT_USE_GCC_ATTRIBUTE_WARNUNUSEDRESULT 1
#define GASNETT_USE_BUILTIN_CONSTANT_P 1
#define GASNETT_USE_BUILTIN_EXPECT 1
#define GASNETT_USE_BUILTIN_PREFETCH 1
#define GASNETT_USE_BUILTIN_UNREACHABLE 1

/* These stand for pragmas, which compilers with the attributes above do not need. */
#define GASNETT_NORETURNP(name)
#define GASNETT_MALLOCP(name)
#define GASNETT_PUREP(name)
#define GASNETT_CONSTP(name)

#if __has_attribute(__fallthrough__)
#define GASNETT_USE_GCC_ATTRIBUTE_FALLTHROUGH 1
#define GASNETT_FALLTHROUGH __attribute__((__fallthrough__));
#else
#define GASNETT_FALLTHROUGH
#endif

#if __has_attribute(__retain__)
#define FARSIDE_KEPT __attribute__((__used__, __retain__))
#else
#define FARSIDE_KEPT __attribute__((__used__))
#endif

/* Puts `text` in the executable, where launchers search for it. */
#define GASNETT_IDENT(name, text) \
  extern const char name[];       \
  FARSIDE_KEPT const char name[] = text

#define GASNETT_PREDICT_TRUE(condition) __builtin_expect(!!(condition), 1)
#define GASNETT_PREDICT_FALSE(condition) __builtin_expect(!!(condition), 0)
#define gasnett_constant_p(value) __builtin_constant_p(value)
#define gasnett_unreachable() __builtin_unreachable()
#define gasnett_assume(condition) ((condition) ? (void)0 : __builtin_unreachable())

/* Each evaluates its arguments once, and discards them. */
#define GASNETT_UNUSED_ARGS1(a) ((void)(a))
#define GASNETT_UNUSED_ARGS2(a, b) ((void)(a), (void)(b))
#define GASNETT_UNUSED_ARGS3(a, b, c) ((void)(a), GASNETT_UNUSED_ARGS2(b, c))
#define GASNETT_UNUSED_ARGS4(a, b, c, d) ((void)(a), GASNETT_UNUSED_ARGS3(b, c, d))
#define GASNETT_UNUSED_ARGS5(a, b, c, d, e) ((void)(a), GASNETT_UNUSED_ARGS4(b, c, d, e))
#define GASNETT_UNUSED_ARGS6(a, b, c, d, e, f) ((void)(a), GASNETT_UNUSED_ARGS5(b, c, d, e, f))
#define GASNETT_UNUSED_ARGS7(a, b, c, d, e, f, g) ((void)(a), GASNETT_UNUSED_ARGS6(b, c, d, e, f, g))
#define GASNETT_UNUSED_ARGS8(a, b, c, d, e, f, g, h) ((void)(a), GASNETT_UNUSED_ARGS7(b, c, d, e, f, g, h))

#ifndef if_pt
#define if_pt(condition) if (GASNETT_PREDICT_TRUE(condition))
#endif
#ifndef if_pf
#define if_pf(condition) if (GASNETT_PREDICT_FALSE(condition))
#endif
#ifndef MIN
#define MIN(a, b) (((a) < (b)) ? (a) : (b))
#endif
#ifndef MAX
#define MAX(a, b) (((a) > (b)) ? (a) : (b))
#endif
#ifndef _STRINGIFY
#define _STRINGIFY_HELPER(tokens) #tokens
#define _STRINGIFY(tokens) _STRINGIFY_HELPER(tokens)
#endif
#ifndef _CONCAT
#define _CONCAT_HELPER(a, b) a##b
#define _CONCAT(a, b) _CONCAT_HELPER(a, b)
#endif

#endif
