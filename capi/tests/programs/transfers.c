/* Every form of put and get, and every way of learning that one is complete. */

#include "check.h"

#define MOST 200000

static unsigned char source[MOST + 1], target[MOST + 2];

/* Puts in one way, spoils the source as soon as that allows, and completes the put. */
static void put(int way, unsigned char *to, unsigned char *from, size_t length) {
    gex_Event_t done = GEX_EVENT_INVALID, released = GEX_EVENT_NO_OP;
    switch (way) {
    case 0: CHECK(gex_RMA_PutBlocking(job.tm, job.next, to, from, length, 0) == 0); break;
    case 1: done = gex_RMA_PutNB(job.tm, job.next, to, from, length, GEX_EVENT_NOW, 0); break;
    case 2: gex_Event_Wait(gex_RMA_PutNB(job.tm, job.next, to, from, length, GEX_EVENT_DEFER, 0)); break;
    case 3:
        done = gex_RMA_PutNB(job.tm, job.next, to, from, length, &released, 0);
        CHECK(gex_Event_QueryLeaf(done, GEX_EC_LC) == released);
        gex_Event_Wait(released);
        break;
    case 4: gex_RMA_PutNBI(job.tm, job.next, to, from, length, GEX_EVENT_NOW, 0); break;
    case 5:
        gex_RMA_PutNBI(job.tm, job.next, to, from, length, GEX_EVENT_GROUP, 0);
        gex_NBI_Wait(GEX_EC_LC, 0);
        break;
    default:
        while ((done = gex_RMA_PutNB(job.tm, job.next, to, from, length, GEX_EVENT_NOW, GEX_FLAG_IMMEDIATE)) ==
               GEX_EVENT_NO_OP)
            gasnet_AMPoll();
    }
    memset(from, 0, length);
    while (gex_Event_Test(done) != GASNET_OK) gasnet_AMPoll();
    gex_NBI_Wait(GEX_EC_PUT, 0);
}

static void get(int way, unsigned char *to, unsigned char *from, size_t length) {
    if (way % 3 == 0) CHECK(gex_RMA_GetBlocking(job.tm, to, job.next, from, length, 0) == 0);
    if (way % 3 == 1) gex_Event_Wait(gex_RMA_GetNB(job.tm, to, job.next, from, length, 0));
    if (way % 3 == 2) gex_RMA_GetNBI(job.tm, to, job.next, from, length, 0);
    while (gex_NBI_Test(GEX_EC_GET, 0) != GASNET_OK) gasnet_AMPoll();
}

static void each_form_moves_exactly_its_bytes(void) {
    static const size_t lengths[] = {0, 1, 4, 8, 9, 15, 16, 32, 33, 47, 64, 65, 3000, MOST};
    for (int way = 0; way < 7; way++) {
        for (size_t index = 0; index < LENGTH(lengths); index++) {
            size_t length = lengths[index], offset = SEGMENT_BYTES - length;
            fill(source + 1, length, way + index);
            put(way, job.theirs + offset, source + 1, length);
            memset(target, 0xee, length + 2);
            get(way, target + 1, job.theirs + offset, length);
            CHECK(holds(target + 1, length, way + index) && target[0] == 0xee && target[length + 1] == 0xee);
        }
    }
    CHECK(gex_RMA_PutBlocking(job.tm, job.next, NULL, NULL, 0, 0) == 0);
}

/* A length that the compiler knows takes other code, and so do the last 7 bytes of a segment. */
#define CHECK_WORDS(Word)                                                                                   \
    for (size_t back = sizeof(Word); back < 10; back++) {                                                   \
        unsigned char *to = job.theirs + SEGMENT_BYTES - back;                                              \
        Word word = (Word)(0x1122334455667788u * back), seen[3] = {0, 0, 0};                                \
        CHECK(!gex_RMA_PutBlocking(job.tm, job.next, to, &word, sizeof word, 0));                           \
        CHECK(!gex_RMA_GetBlocking(job.tm, &seen[1], job.next, to, sizeof word, 0));                        \
        CHECK(seen[0] == 0 && seen[1] == word && seen[2] == 0);                                             \
        word++;                                                                                             \
        gex_Event_t done = gex_RMA_PutNB(job.tm, job.next, to, &word, sizeof word, GEX_EVENT_NOW, 0);       \
        word++;                                                                                             \
        gex_Event_Wait(done);                                                                               \
        gex_Event_Wait(gex_RMA_GetNB(job.tm, &seen[0], job.next, to, sizeof word, 0));                      \
        gex_RMA_PutNBI(job.tm, job.next, to, &word, sizeof word, GEX_EVENT_NOW, 0);                         \
        gex_NBI_Wait(GEX_EC_PUT, 0);                                                                        \
        while (gex_RMA_GetBlocking(job.tm, &seen[2], job.next, to, sizeof word, GEX_FLAG_IMMEDIATE)) {}     \
        CHECK(seen[0] == (Word)(word - 1) && seen[2] == word);                                              \
    }

static void words_arrive_up_to_the_last_byte(void) {
    CHECK_WORDS(uint8_t)
    CHECK_WORDS(uint32_t)
    CHECK_WORDS(uint64_t)
}

static void values_keep_their_low_bytes(void) {
    unsigned char *end = job.theirs + SEGMENT_BYTES;
    gex_RMA_PutBlockingVal(job.tm, job.next, end - 8, ~(gex_RMA_Value_t)0, 8, 0);
    CHECK(gex_RMA_GetBlockingVal(job.tm, job.next, end - 1, 1, 0) == 0xff);
    for (size_t length = 1; length <= 8; length++) {
        gex_RMA_Value_t value = 0x8899aabbccddeeffu, mask = ~(gex_RMA_Value_t)0 >> (64 - 8 * length);
        gex_RMA_PutBlockingVal(job.tm, job.next, job.theirs, value, length, 0);
        gex_Event_Wait(gex_RMA_PutNBVal(job.tm, job.next, job.theirs + 8, value - 1, length, 0));
        gex_RMA_PutNBIVal(job.tm, job.next, job.theirs + 16, value - 2, length, 0);
        gex_NBI_Wait(GEX_EC_ALL, 0);
        for (size_t index = 0; index < 3; index++)
            CHECK(gex_RMA_GetBlockingVal(job.tm, job.next, job.theirs + 8 * index, length, 0) == ((value - index) & mask));
    }
}

static void arrays_of_events_are_cleared_as_they_complete(void) {
    fill(source, 4000, 7);
    gex_RMA_PutBlocking(job.tm, job.next, job.theirs, source, 4000, 0);
    for (int way = 0; way < 4; way++) {
        gex_Event_t events[7];
        size_t left;
        memset(target, 0, 4000);
        gex_NBI_BeginAccessRegion(0);
        gex_RMA_GetNBI(job.tm, target, job.next, job.theirs, 2000, 0);
        gex_RMA_PutNBI(job.tm, job.next, job.theirs + 8000, source, MOST, GEX_EVENT_GROUP, 0);
        events[1] = gex_NBI_EndAccessRegion(0);
        /* Leaves may stand on either side of their root. */
        events[0] = gex_Event_QueryLeaf(events[1], GEX_EC_LC);
        events[2] = gex_Event_QueryLeaf(events[1], GEX_EC_GET);
        events[3] = GEX_EVENT_INVALID;
        events[4] = gex_RMA_GetNB(job.tm, target + 2000, job.next, job.theirs + 2000, 2000, 0);
        events[5] = gex_Coll_BarrierNB(job.tm, 0);
        events[6] = gex_Event_QueryLeaf(events[1], GEX_EC_PUT);
        do {
            if (way == 0) gex_Event_WaitAll(events, LENGTH(events), 0);
            if (way == 1) gex_Event_WaitSome(events, LENGTH(events), 0);
            int status = way == 2 ? gex_Event_TestAll(events, LENGTH(events), 0) : GASNET_ERR_NOT_READY;
            if (way == 3) gex_Event_TestSome(events, LENGTH(events), 0);
            gasnet_AMPoll();
            left = 0;
            for (size_t index = 0; index < LENGTH(events); index++) left += events[index] != GEX_EVENT_INVALID;
            CHECK(left == 0 || (way != 0 && status == GASNET_ERR_NOT_READY));
        } while (left);
        CHECK(holds(target, 4000, 7) && gex_Event_TestSome(events, LENGTH(events), 0) == GASNET_OK);
    }
}

static void a_wait_sees_a_put(void) {
    volatile uint64_t *flag = (volatile uint64_t *)(void *)job.mine;
    barrier();
    *flag = 0;
    barrier();
    gex_RMA_PutBlockingVal(job.tm, job.next, job.theirs, job.rank + 1, 8, 0);
    GASNET_BLOCKUNTIL(*flag != 0);
    CHECK(*flag == job.previous + 1);
}

int main(int argc, char **argv) {
    connect_ranks(&argc, &argv);
    attach();
    each_form_moves_exactly_its_bytes();
    words_arrive_up_to_the_last_byte();
    values_keep_their_low_bytes();
    arrays_of_events_are_cleared_as_they_complete();
    a_wait_sees_a_put();
    return finish();
}
