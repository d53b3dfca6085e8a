/* Two processes that form a job from their own all-gather, over a socket pair. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int all_gather(const void *mine, void *all, size_t bytes, void *context) {
    int link = *(int *)context;
    memcpy((char *)all + job.rank * bytes, mine, bytes);
    return write(link, mine, bytes) != (ssize_t)bytes ||
           recv(link, (char *)all + !job.rank * bytes, bytes, MSG_WAITALL) != (ssize_t)bytes;
}

int main(void) {
    int links[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, links) == 0);
    gex_Rank_t rank = job.rank = fork() == 0;
    CHECK(farside_init_with(&job.client, &job.ep, &job.tm, "TEST", rank, 2, all_gather, &links[rank], 0) == GASNET_OK);
    take_place();
    CHECK(job.rank == rank && job.size == 2);
    attach();
    gex_RMA_PutBlockingVal(job.tm, job.next, job.theirs, 5 + rank, 1, 0);
    barrier();
    CHECK(job.mine[0] == 5 + job.next);
    return finish();
}
