/* Puts to the next rank and reads what the previous one put. Without an argument it waits only for its source. */

#include "check.h"

int main(int argc, char **argv) {
    uint64_t values[2] = {1, 2};
    connect_ranks(&argc, &argv);
    attach();
    if (argc > 1 && !strcmp(argv[1], "allow")) farside_allow_races(job.mine, sizeof values), barrier();
    gex_RMA_PutNBI(job.tm, job.next, job.theirs, values, sizeof values, GEX_EVENT_GROUP, 0);
    gex_NBI_Wait(GEX_EC_LC, 0);
    if (argc > 1 && !strcmp(argv[1], "wait")) gex_NBI_Wait(GEX_EC_PUT, 0);
    barrier();
    gex_RMA_GetBlocking(job.tm, values, job.rank, job.mine, sizeof values, 0);
    return finish();
}
