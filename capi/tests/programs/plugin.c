/* A program whose calls are made by plug-ins that it then unloads. With -DPLUGIN=LINE, it is such a plug-in. */

#include <gasnet.h>

#ifdef PLUGIN

#line PLUGIN
void step(gex_TM_t tm) { gex_Event_Wait(gex_Coll_BarrierNB(tm, 0)), gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS); }

#else

#include <dlfcn.h>
#include <poll.h>

#include "check.h"

/* After each plug-in, rank 0 computes for long enough to be in a stall report. */
int main(int argc, char **argv) {
    connect_ranks(&argc, &argv);
    for (int index = 1; index < argc; index++) {
        void *plugin = dlopen(argv[index], RTLD_NOW), *symbol = plugin ? dlsym(plugin, "step") : NULL;
        void (*step)(gex_TM_t);
        CHECK(symbol);
        memcpy(&step, &symbol, sizeof step);
        step(job.tm);
        CHECK(dlclose(plugin) == 0);
        if (job.rank == 0) poll(NULL, 0, 2500);
        barrier();
    }
    return finish();
}

#endif
