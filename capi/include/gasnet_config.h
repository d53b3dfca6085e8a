/* Which GASNet this library stands in for, and the choices that a client's compiler flags make.
 *
 * Clients' configure scripts read the version macros from this file as text, so each is a plain number on the first
 * line that names it. */
#ifndef FARSIDE_GASNET_CONFIG_H
#define FARSIDE_GASNET_CONFIG_H

#define GASNET_RELEASE_VERSION_MAJOR 2025
#define GASNET_RELEASE_VERSION_MINOR 8
#define GASNET_RELEASE_VERSION_PATCH 0
#define GASNETI_RELEASE_VERSION 2025.8.0
#define GEX_SPEC_VERSION_MAJOR 0
#define GEX_SPEC_VERSION_MINOR 19
#define GASNET_SPEC_VERSION_MAJOR 1
#define GASNET_SPEC_VERSION_MINOR 8

/* Lets a client tell this library from GASNet itself. */
#define GASNET_FARSIDE 1

/* The `farside` command. Installing puts its full path here. */
#define FARSIDE_COMMAND "farside"

/* The library is the same in every segment mode. Installing puts its default on the marked line. */
#if !defined(GASNET_SEGMENT_FAST) && !defined(GASNET_SEGMENT_LARGE) && !defined(GASNET_SEGMENT_EVERYTHING)
#define GASNET_SEGMENT_FAST 1 /* the default */
#endif
#if defined(GASNET_SEGMENT_FAST) + defined(GASNET_SEGMENT_LARGE) + defined(GASNET_SEGMENT_EVERYTHING) > 1
#error "define only one of GASNET_SEGMENT_FAST, GASNET_SEGMENT_LARGE and GASNET_SEGMENT_EVERYTHING"
#elif defined(GASNET_SEGMENT_EVERYTHING)
#define FARSIDE_SEGMENT_MODE FARSIDE_EVERYTHING
#define FARSIDE_CONFIG_END ",SEGMENT=EVERYTHING,pshm,nodebug,notrace,nostats"
#elif defined(GASNET_SEGMENT_LARGE)
#define FARSIDE_SEGMENT_MODE FARSIDE_LARGE
#define FARSIDE_CONFIG_END ",SEGMENT=LARGE,pshm,nodebug,notrace,nostats"
#else
#define FARSIDE_SEGMENT_MODE FARSIDE_FAST
#define FARSIDE_CONFIG_END ",SEGMENT=FAST,pshm,nodebug,notrace,nostats"
#endif

#define GASNET_PSHM 1
#define GASNET_NDEBUG 1

/* A multiple of every page size that Linux uses on the processor. */
#if defined(__x86_64__) || defined(__i386__)
#define FARSIDE_PAGE_SHIFT 12
#define GASNET_PAGESIZE 4096
#else
#define FARSIDE_PAGE_SHIFT 16
#define GASNET_PAGESIZE 65536
#endif

/* The library is the same in every thread mode, and always safe for threads. */
#if defined(GASNET_SEQ) + defined(GASNET_PAR) + defined(GASNET_PARSYNC) > 1
#error "define only one of GASNET_SEQ, GASNET_PAR and GASNET_PARSYNC"
#elif defined(GASNET_SEQ)
#undef GASNET_SEQ
#define GASNET_SEQ 1
#define FARSIDE_THREAD_MODE "SEQ"
#elif defined(GASNET_PARSYNC)
#undef GASNET_PARSYNC
#define GASNET_PARSYNC 1
#define FARSIDE_THREAD_MODE "PARSYNC"
#else
#undef GASNET_PAR
#define GASNET_PAR 1
#define FARSIDE_THREAD_MODE "PAR"
#endif

/* The conduit is only the program's default. Without a flag, a conduit's folder on the include path names it. */
#if !defined(GASNET_CONDUIT_SMP) && !defined(GASNET_CONDUIT_UDP) && !defined(GASNET_CONDUIT_IBV)
#if __has_include(<farside_conduit.h>)
#include <farside_conduit.h>
#endif
#endif
#if defined(GASNET_CONDUIT_SMP) + defined(GASNET_CONDUIT_UDP) + defined(GASNET_CONDUIT_IBV) > 1
#error "define only one of GASNET_CONDUIT_SMP, GASNET_CONDUIT_UDP and GASNET_CONDUIT_IBV"
#elif defined(GASNET_CONDUIT_SMP)
#define GASNET_CONDUIT_NAME SMP
#define GASNET_CONDUIT_NAME_STR "SMP"
#define FARSIDE_DEFAULT_CONDUIT "smp"
#elif defined(GASNET_CONDUIT_UDP)
#define GASNET_CONDUIT_NAME UDP
#define GASNET_CONDUIT_NAME_STR "UDP"
#define FARSIDE_DEFAULT_CONDUIT "udp"
#elif defined(GASNET_CONDUIT_IBV)
#define GASNET_CONDUIT_NAME IBV
#define GASNET_CONDUIT_NAME_STR "IBV"
#define FARSIDE_DEFAULT_CONDUIT "ibv"
#else
#define GASNET_CONDUIT_NAME AUTO
#define GASNET_CONDUIT_NAME_STR "AUTO"
#define FARSIDE_DEFAULT_CONDUIT "auto"
#endif

#define GASNET_CORE_NAME GASNET_CONDUIT_NAME
#define GASNET_CORE_NAME_STR GASNET_CONDUIT_NAME_STR
#define GASNET_CORE_VERSION 2025.8
#define GASNET_CORE_VERSION_STR "2025.8"
#define GASNET_EXTENDED_NAME FARSIDE
#define GASNET_EXTENDED_NAME_STR "FARSIDE"
#define GASNET_EXTENDED_VERSION GASNET_CORE_VERSION
#define GASNET_EXTENDED_VERSION_STR GASNET_CORE_VERSION_STR

#define GASNET_CONFIG_STRING                                                                         \
  "RELEASE=2025.8.0,SPEC=1.8,CONDUIT=" GASNET_CONDUIT_NAME_STR "(FARSIDE),THREADMODEL=" FARSIDE_THREAD_MODE \
  FARSIDE_CONFIG_END

#endif
