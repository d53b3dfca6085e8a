/* The GASNet-EX interface, as farside implements it. The parts are in farside/, and are not for direct use.
 *
 * Parameters and private fields begin with an underscore, since clients define macros with ordinary names. */

#ifndef _GASNETEX_H
#define _GASNETEX_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "gasnet_config.h"
#include "gasnet_fwd.h"
#include "gasnet_tools.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "farside/types.h"

#include "farside/client.h"
#include "farside/copy.h"
#include "farside/events.h"
#include "farside/messages.h"
#include "farside/rma.h"
#include "farside/system.h"

#include "farside/sanitized_calls.h"

#ifdef __cplusplus
}
#endif

#endif
