/* Memory kinds. Host memory, GEX_MK_HOST, is the only one, so there is no gex_MK_Create and no GASNET_HAVE_MK_CLASS_*. */

#ifndef _GASNET_MK_H
#define _GASNET_MK_H

#include "gasnetex.h"

typedef enum { GEX_MK_CLASS_HOST, GEX_MK_CLASS_CUDA_UVA, GEX_MK_CLASS_HIP, GEX_MK_CLASS_ZE } gex_MK_Class_t;

#endif
