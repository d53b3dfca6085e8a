/* It is put before each source file that is compiled for the race checker. The compiler reports no copy that the C
 * library makes, so those calls are given other names, which libfarside_check has. */

#if !defined(FARSIDE_CHECKS_ACCESSES) && !defined(__ASSEMBLER__)
#define FARSIDE_CHECKS_ACCESSES 1
#define FARSIDE_SHMEM_NO_INLINE 1

/* GCC warns that ThreadSanitizer ignores fences, which libfarside_check carries out. */
#if __GNUC__ >= 11 && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

#ifdef __cplusplus
#define FARSIDE_CHECK_AS(name) throw() __asm__(name)
extern "C" {
#else
#define FARSIDE_CHECK_AS(name) __asm__(name)
#endif

extern void *memcpy(void *__restrict, const void *__restrict, __SIZE_TYPE__) FARSIDE_CHECK_AS("__tsan_memcpy");
extern void *memmove(void *, const void *, __SIZE_TYPE__) FARSIDE_CHECK_AS("__tsan_memmove");
extern void *memset(void *, int, __SIZE_TYPE__) FARSIDE_CHECK_AS("__tsan_memset");

#ifdef __cplusplus
}
#endif

#endif
