/* Each rank puts its number into the next rank's segment, then all add up what they received.
 *
 *   cc ring.c $(pkg-config --cflags --libs gasnet-smp-seq) -o ring
 *   farside run -n 4 ./ring
 */
#include <gasnetex.h>

#include <gasnet_coll.h>
#include <stdio.h>

int main(int argc, char **argv) {
  gex_Client_t client;
  gex_EP_t endpoint;
  gex_TM_t team;
  gex_Segment_t segment;
  /* On failure the job has already printed why. */
  if (gex_Client_Init(&client, &endpoint, &team, "RING", &argc, &argv, 0) != GASNET_OK) return 1;
  if (gex_Segment_Attach(&segment, team, GASNET_PAGESIZE) != GASNET_OK) return 1;

  uint32_t rank = gex_TM_QueryRank(team), size = gex_TM_QuerySize(team), next = (rank + 1) % size, sum;
  void *theirs;
  gex_Event_Wait(gex_EP_QueryBoundSegmentNB(team, next, &theirs, NULL, NULL, 0));
  gex_RMA_PutBlocking(team, next, theirs, &rank, sizeof rank, 0);
  gex_Event_Wait(gex_Coll_BarrierNB(team, 0));

  uint32_t *heard = gex_Segment_QueryAddr(segment);
  gex_Event_Wait(gex_Coll_ReduceToAllNB(team, &sum, heard, GEX_DT_U32, sizeof sum, 1, GEX_OP_ADD, NULL, NULL, 0));
  printf("%" PRIu32 " heard from %" PRIu32 ", and all add up to %" PRIu32 "\n", rank, *heard, sum);

  /* The first rank to exit ends the job. */
  gex_Event_Wait(gex_Coll_BarrierNB(team, 0));
  gasnet_exit(0);
}
