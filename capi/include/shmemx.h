/* The place for extensions to OpenSHMEM, which the specification asks for even where there are none. */

#include "shmem.h"
