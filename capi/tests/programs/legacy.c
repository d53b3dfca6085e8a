/* A GASNet-1 program, which does the last of its work in an exit handler as OpenSHMEM does. */

#include <gasnet.h>

#include "check.h"

static gasnet_hsl_t lock = GASNET_HSL_INITIALIZER;
static volatile int answers;
static unsigned char source[100000], target[100000];

static void on_short(gasnet_token_t token, gasnet_handlerarg_t amount) {
    gasnet_node_t sender;
    CHECK(gasnet_AMGetMsgSource(token, &sender) == GASNET_OK && sender == job.next);
    gasnet_hsl_lock(&lock);
    CHECK(gasnet_hsl_trylock(&lock) == GASNET_ERR_NOT_READY);
    answers = answers + amount;
    gasnet_hsl_unlock(&lock);
}

static void on_payload(gasnet_token_t token, void *bytes, size_t length, gasnet_handlerarg_t expected) {
    CHECK(length == (size_t)expected && holds(bytes, length, 1));
    gasnet_AMReplyShort1(token, 255, 1);
}

static void messages_need_no_declared_form(void) {
    fill(source, sizeof source, 1);
    gasnet_AMRequestMedium1(job.next, 200, NULL, 0, 0);
    gasnet_AMRequestMedium1(job.next, 200, source, gasnet_AMMaxMedium(), (int)gasnet_AMMaxMedium());
    gasnet_AMRequestLong1(job.next, 200, source, sizeof source, job.theirs, (int)sizeof source);
    gasnet_AMRequestLongAsync1(job.next, 200, NULL, 0, NULL, 0);
    GASNET_BLOCKUNTIL(answers == 4);
}

static void transfers(void) {
    const size_t count[] = {4, 3}, apart[] = {8}, together[] = {4};
    fill(source, sizeof source, 2);
    gasnet_put_nbi_bulk(job.next, job.theirs, source, sizeof source);
    gasnet_wait_syncnbi_puts();
    gasnet_handle_t handle = gasnet_memset_nb(job.next, job.theirs + 10, 7, sizeof source - 20);
    while (gasnet_try_syncnb(handle) != GASNET_OK) continue;
    gasnet_begin_nbi_accessregion();
    gasnet_get_nbi(target, job.next, job.theirs, sizeof target);
    gasnet_wait_syncnb(gasnet_end_nbi_accessregion());
    memset(source + 10, 7, sizeof source - 20);
    CHECK(!memcmp(source, target, sizeof source));

    gasnet_put_val(job.next, job.theirs, 0x12345, 2);
    CHECK(gasnet_wait_syncnb_valget(gasnet_get_nb_val(job.next, job.theirs, 2)) == 0x2345);
    gasnet_puts_bulk(job.next, job.theirs, apart, source, together, count, 1);
    gasnet_get(target, job.next, job.theirs, 20);
    CHECK(!memcmp(target + 8, source + 4, 4) && !memcmp(target + 16, source + 8, 4));
}

static void barriers_compare_names(void) {
    int name = 0, status;
    gasnet_barrier_notify(-5, job.rank ? GASNET_BARRIERFLAG_ANONYMOUS : 0);
    while ((status = gasnet_barrier_try(-5, 0)) == GASNET_ERR_NOT_READY) continue;
    CHECK(status == GASNET_OK && gasnet_barrier_result(&name) == 0 && name == -5);
    CHECK(gasnet_barrier(job.rank, GASNET_BARRIERFLAG_ANONYMOUS) == GASNET_OK && gasnet_barrier_result(&name));
    CHECK(gasnet_barrier(job.rank, 0) == (job.size > 1 ? GASNET_ERR_BARRIER_MISMATCH : GASNET_OK));
    CHECK(gasnet_barrier(1, job.rank ? 0 : GASNET_BARRIERFLAG_MISMATCH) == GASNET_ERR_BARRIER_MISMATCH);
    gasnet_barrier_notify(1, 0);
    CHECK(gasnet_barrier_wait(2, 0) == GASNET_ERR_BARRIER_MISMATCH);
}

static void at_exit(void) {
    gasnet_wait_syncnbi_all();
    gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS);
    CHECK(holds(job.mine, sizeof source, 3));
    finish();
}

int main(int argc, char **argv) {
    gasnet_handlerentry_t table[] = {{0, (void (*)())on_short}, {200, (void (*)())on_payload}};
    CHECK(gasnet_init(&argc, &argv) == GASNET_OK);
    gasnet_QueryGexObjects(&job.client, &job.ep, &job.tm, NULL);
    take_place();
    CHECK(gasnet_mynode() == job.rank && gasnet_nodes() == job.size);
    CHECK(gasnet_attach(table, 2, SEGMENT_BYTES, 0) == GASNET_OK && table[0].index == 255);

    gasnet_seginfo_t *segments = (gasnet_seginfo_t *)calloc(job.size, sizeof *segments);
    gasnet_nodeinfo_t *nodes = (gasnet_nodeinfo_t *)calloc(job.size, sizeof *nodes);
    CHECK(!gasnet_getSegmentInfo(segments, job.size) && !gasnet_getNodeInfo(nodes, job.size));
    CHECK(segments[job.next].size == SEGMENT_BYTES && nodes[job.rank].offset == 0);
    job.mine = (unsigned char *)segments[job.rank].addr, job.theirs = (unsigned char *)segments[job.next].addr;
    messages_need_no_declared_form();
    if (nodes[job.next].supernode == nodes[job.rank].supernode)
        CHECK(holds((void *)((uintptr_t)job.theirs + nodes[job.next].offset), sizeof source, 1));
    free(segments), free(nodes);
    transfers();
    barriers_compare_names();

    atexit(at_exit);
    fill(source, sizeof source, 3);
    gasnet_put_nbi_bulk(job.next, job.theirs, source, sizeof source);
    return 0;
}
