/* Memory kinds. Host memory, GEX_MK_HOST, is the only one, so gex_MK_Create refuses every class. */

#ifndef _GASNET_MK_H
#define _GASNET_MK_H

#include "gasnetex.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GASNET_HAVE_MK_CLASS_HOST 1

typedef enum { GEX_MK_CLASS_HOST, GEX_MK_CLASS_CUDA_UVA, GEX_MK_CLASS_HIP, GEX_MK_CLASS_ZE } gex_MK_Class_t;

typedef struct {
    uint64_t gex_flags;
    gex_MK_Class_t gex_class;
    union {
        struct { int gex_CUdevice; } gex_class_cuda_uva;
        struct { int gex_hipDevice; } gex_class_hip;
        struct { void *gex_zeDevice, *gex_zeContext; uint32_t gex_zeMemoryOrdinal; } gex_class_ze;
    } gex_args;
} gex_MK_Create_args_t;

extern int gex_MK_Create(gex_MK_t *_kind_p, gex_Client_t, const gex_MK_Create_args_t *, gex_Flags_t);
extern void gex_MK_Destroy(gex_MK_t, gex_Flags_t);

#ifdef __cplusplus
}
#endif

#endif
