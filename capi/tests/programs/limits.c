/* Attaches a segment under a limit of 1 GiB. The arguments are `-v` or `-f`, and `largest` or `too-large`. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <gasnet_coll.h>
#include <sys/resource.h>

#include "check.h"

int main(int argc, char **argv) {
    struct rlimit limit = {1 << 30, 1 << 30};
    CHECK(argc == 3 && setrlimit(strcmp(argv[1], "-v") ? RLIMIT_FSIZE : RLIMIT_AS, &limit) == 0);
    connect_ranks(&argc, &argv);
    if (!strcmp(argv[2], "too-large"))
        CHECK(fails(gex_Segment_Attach(&job.segment, job.tm, 1 << 29), GASNET_ERR_RESOURCE, "SEGMENT_TOO_LARGE"));
    size_t largest = gasnet_getMaxLocalSegmentSize();
    CHECK(largest > 100 << 20 && gex_Segment_Attach(&job.segment, job.tm, largest) == GASNET_OK);
    gex_RMA_PutBlockingVal(job.tm, job.next, segment_of(job.tm, job.next), 1, 1, 0);
    return finish();
}
