/* What farside offers a C program beyond GASNet: precise errors, and joining processes that already exist. */

#ifndef FARSIDE_H
#define FARSIDE_H

#include "gasnetex.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The latest error that a call returned to this thread, of which the call gave only the class. The strings last until
 * the thread's next error. Before the first, the number is 0 and the strings are empty. */

/* Its stable number, such as 203. */
extern int farside_error_code(void);

/* Its stable name, such as "CONDUIT_UNUSABLE". */
extern const char *farside_error_name(void);

/* Its diagnosis, in several lines: which ranks and hosts, what was found and what to do. */
extern const char *farside_error_text(void);

/* The conduit that the job chose when it started: "smp", "udp" or "ibv". GASNET_CONDUIT_NAME is only the default. */
extern const char *farside_conduit(void);

/* Marks these bytes of this rank's as racy on purpose, for the race checker. A barrier must follow before others use them. */
extern void farside_allow_races(const void *_first, size_t _nbytes);

/* Gives every process the `bytes_each` bytes at `mine` of all of them, in `all`, in the order of their ranks, as
 * MPI_Allgather does. It returns 0 if it succeeded. */
typedef int (*farside_all_gather_t)(const void *_mine, void *_all, size_t _bytes_each, void *_context);

struct farside_peers {
    gex_Rank_t _rank;
    gex_Rank_t _size;
    farside_all_gather_t _all_gather;
    void *_context;
};

/* Collective: gex_Client_Init for a runtime that has started its processes itself. It needs no launcher, and calls
 * `_all_gather` on this thread before it returns. */
static inline int farside_init_with(gex_Client_t *_client_p, gex_EP_t *_ep_p, gex_TM_t *_tm_p, const char *_name,
                                    gex_Rank_t _rank, gex_Rank_t _size, farside_all_gather_t _all_gather,
                                    void *_context, gex_Flags_t _flags) {
    struct farside_segment_build _whole = farside_whole_build();
    struct farside_peers _peers = {_rank, _size, _all_gather, _context};
    return farside_client_init(&_whole._build, &_peers, _client_p, _ep_p, _tm_p, _name, NULL, NULL, _flags);
}

#ifdef __cplusplus
}
#endif

#endif
