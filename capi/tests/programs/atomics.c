/* Every atomic operation on every type, and ranks that race for one word. */

#include <gasnet_coll.h>
#include <gasnet_ratomic.h>

#include "check.h"

#define ARITHMETIC (GEX_OP_ADD | GEX_OP_SUB | GEX_OP_MULT | GEX_OP_MIN | GEX_OP_MAX | GEX_OP_INC | GEX_OP_DEC)
#define BITWISE (GEX_OP_AND | GEX_OP_OR | GEX_OP_XOR)

/* What each operation makes of 12, with these operands. */
static const struct {
    gex_OP_t op;
    int first, second, outcome;
} cases[] = {
    {GEX_OP_ADD, 5, 0, 17}, {GEX_OP_SUB, 5, 0, 7},  {GEX_OP_MULT, 5, 0, 60}, {GEX_OP_MIN, 5, 0, 5},
    {GEX_OP_MIN, 20, 0, 12}, {GEX_OP_MAX, 5, 0, 12}, {GEX_OP_MAX, 20, 0, 20}, {GEX_OP_INC, 5, 0, 13},
    {GEX_OP_DEC, 5, 0, 11}, {GEX_OP_SET, 5, 0, 5},  {GEX_OP_CAS, 12, 3, 3},  {GEX_OP_CAS, 3, 4, 12},
    {GEX_OP_AND, 5, 0, 4},  {GEX_OP_OR, 5, 0, 13},  {GEX_OP_XOR, 5, 0, 9},
};

#define CHECK_TYPE(NAME, Value, more_ops)                                                                                 \
    static void check_##NAME(void) {                                                                                      \
        gex_OP_t plain = ARITHMETIC | GEX_OP_SET | GEX_OP_CAS | (more_ops);                                               \
        Value old = 0, now = 0, lesser = (Value)-1 < 1 ? (Value)-1 : 1;                                                   \
        gex_AD_t ad;                                                                                                      \
        gex_AD_Create(&ad, job.tm, GEX_DT_##NAME, plain | GEX_OP_TO_FETCHING(plain) | GEX_OP_GET, 0);                     \
        for (size_t index = 0; index < 2 * LENGTH(cases); index++) {                                                      \
            gex_OP_t op = cases[index / 2].op;                                                                            \
            Value first = (Value)cases[index / 2].first, second = (Value)cases[index / 2].second;                         \
            if (!(op & plain)) continue;                                                                                  \
            gex_AD_OpNBI_##NAME(ad, NULL, job.next, job.theirs, GEX_OP_SET, 12, 0, GEX_FLAG_AD_REL);                      \
            gex_NBI_Wait(GEX_EC_PUT, 0);                                                                                  \
            old = 1;                                                                                                      \
            if (index % 2) gex_AD_OpNBI_##NAME(ad, &old, job.next, job.theirs, GEX_OP_TO_FETCHING(op), first, second, 0); \
            else gex_Event_Wait(gex_AD_OpNB_##NAME(ad, &old, job.next, job.theirs, op, first, second, 0));                \
            gex_NBI_Wait(GEX_EC_RMW, 0);                                                                                  \
            CHECK(old == (index % 2 ? 12 : 1));                                                                           \
            gex_AD_OpNBI_##NAME(ad, &now, job.next, job.theirs, GEX_OP_GET, 0, 0, GEX_FLAG_AD_ACQ);                       \
            gex_NBI_Wait(GEX_EC_GET, 0);                                                                                  \
            CHECK(now == (Value)cases[index / 2].outcome);                                                                \
        }                                                                                                                 \
        gex_Event_Wait(gex_AD_OpNB_##NAME(ad, NULL, job.next, job.theirs, GEX_OP_SET, 1, 0, 0));                          \
        gex_Event_Wait(gex_AD_OpNB_##NAME(ad, NULL, job.next, job.theirs, GEX_OP_MIN, (Value)-1, 0, 0));                  \
        gex_Event_Wait(gex_AD_OpNB_##NAME(ad, &now, job.next, job.theirs, GEX_OP_GET, 0, 0, 0));                          \
        CHECK(now == lesser && gex_AD_QueryDT(ad) == GEX_DT_##NAME && gex_AD_QueryTM(ad) == job.tm);                      \
        barrier();                                                                                                        \
        gex_AD_Destroy(ad);                                                                                               \
    }

CHECK_TYPE(I32, int32_t, BITWISE)
CHECK_TYPE(U32, uint32_t, BITWISE)
CHECK_TYPE(I64, int64_t, BITWISE)
CHECK_TYPE(U64, uint64_t, BITWISE)
CHECK_TYPE(FLT, float, 0)
CHECK_TYPE(DBL, double, 0)

/* Every pair of edge values gives the documented bits, inline or not, and in a reduction whichever rank has which. */
#define CHECK_EDGES(NAME, Value, Bits, infinity, plain_nan)                                                             \
    static Bits expected_##NAME(gex_OP_t op, Bits left, Bits right) {                                                   \
        const Bits sign = (Bits)1 << (8 * sizeof(Bits) - 1);                                                            \
        Value a, b, outcome;                                                                                            \
        memcpy(&a, &left, sizeof a), memcpy(&b, &right, sizeof b);                                                      \
        if (op == GEX_OP_MIN || op == GEX_OP_MAX) {                                                                     \
            if (a != a || b != b) return a == a ? left : b == b ? right : (plain_nan);                                  \
            return (a < b || (a == b && (left & sign))) == (op == GEX_OP_MIN) ? left : right;                           \
        }                                                                                                               \
        outcome = op == GEX_OP_ADD ? a + b : op == GEX_OP_SUB ? a - b : a * b;                                          \
        memcpy(&left, &outcome, sizeof left);                                                                           \
        return outcome == outcome ? left : (plain_nan);                                                                 \
    }                                                                                                                   \
    static void check_edges_##NAME(void) {                                                                              \
        const Bits sign = (Bits)1 << (8 * sizeof(Bits) - 1), inf = (infinity);                                          \
        const Bits edges[] = {0, sign, 1, inf - 1, (inf - 1) | sign, inf, inf | sign, (plain_nan) + 5, ~(Bits)0};       \
        const gex_OP_t ops[] = {GEX_OP_MIN, GEX_OP_MAX, GEX_OP_ADD, GEX_OP_SUB, GEX_OP_MULT};                           \
        gex_AD_t ad;                                                                                                    \
        gex_TM_t pair;                                                                                                  \
        gex_AD_Create(&ad, job.tm, GEX_DT_##NAME, ARITHMETIC | GEX_OP_SET | GEX_OP_GET, 0);                             \
        gex_TM_Split(&pair, job.tm, job.rank / 2, 0, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);                                  \
        for (size_t index = 0; index < LENGTH(ops) * LENGTH(edges) * LENGTH(edges); index++) {                          \
            gex_OP_t op = ops[index % LENGTH(ops)];                                                                     \
            Bits given[] = {edges[index / LENGTH(ops) % LENGTH(edges)], edges[index / LENGTH(ops) / LENGTH(edges)]};    \
            Bits expected = expected_##NAME(op, given[0], given[1]);                                                    \
            Value values[2], outcome;                                                                                   \
            memcpy(values, given, sizeof values);                                                                       \
            gex_Event_Wait(gex_AD_OpNB_##NAME(ad, NULL, job.next, job.theirs, GEX_OP_SET, values[0], 0, 0));            \
            gex_Event_Wait(gex_AD_OpNB_##NAME(ad, NULL, job.next, job.theirs, op, values[1], 0, 0));                    \
            gex_Event_Wait(gex_AD_OpNB_##NAME(ad, &outcome, job.next, job.theirs, GEX_OP_GET, 0, 0, 0));                \
            CHECK(!memcmp(&outcome, &expected, sizeof outcome));                                                        \
            if (op == GEX_OP_SUB || gex_TM_QuerySize(pair) < 2) continue;                                               \
            gex_Event_Wait(gex_Coll_ReduceToAllNB(pair, &outcome, &values[job.rank % 2], GEX_DT_##NAME, sizeof outcome, \
                                                  1, op, NULL, NULL, 0));                                               \
            CHECK(!memcmp(&outcome, &expected, sizeof outcome));                                                        \
        }                                                                                                               \
        barrier();                                                                                                      \
        gex_AD_Destroy(ad);                                                                                             \
        gex_TM_Destroy(pair, NULL, 0);                                                                                  \
    }

CHECK_EDGES(FLT, float, uint32_t, 0x7f800000u, 0x7fc00000u)
CHECK_EDGES(DBL, double, uint64_t, UINT64_C(0x7ff) << 52, UINT64_C(0xfff) << 51)

/* The team is the job backwards, so its rank 0 is the job's last. */
static void no_ticket_is_given_twice(void) {
    enum { EACH = 200 };
    uint64_t tickets[EACH], sum = 0, total = (uint64_t)EACH * job.size, all;
    unsigned char *counter = segment_of(job.tm, job.size - 1) + 64;
    gex_TM_t backwards;
    gex_AD_t ad;
    gex_TM_Split(&backwards, job.tm, 0, -(int)job.rank, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
    gex_AD_Create(&ad, backwards, GEX_DT_U64, GEX_OP_FINC, 0);
    for (int index = 0; index < EACH; index += 2) {
        gex_AD_OpNBI_U64(ad, &tickets[index], 0, counter, GEX_OP_FINC, 0, 0, 0);
        gex_AD_OpNBI_U64(ad, &tickets[index + 1], job.size - 1, counter, GEX_OP_FINC, 0, 0, GEX_FLAG_RANK_IS_JOBRANK);
    }
    gex_NBI_Wait(GEX_EC_RMW, 0);
    for (int index = 0; index < EACH; index++) sum += tickets[index];
    gex_Event_Wait(gex_Coll_ReduceToAllNB(job.tm, &all, &sum, GEX_DT_U64, 8, 1, GEX_OP_ADD, NULL, NULL, 0));
    CHECK(all == total * (total - 1) / 2);
    gex_AD_Destroy(ad);
    gex_TM_Destroy(backwards, NULL, 0);
}

int main(int argc, char **argv) {
    connect_ranks(&argc, &argv);
    attach();
    check_I32(), check_U32(), check_I64(), check_U64(), check_FLT(), check_DBL();
    check_edges_FLT(), check_edges_DBL();
    no_ticket_is_given_twice();
    return finish();
}
