/* A stand-in for libibverbs that plays an HCA, for what Soft-RoCE cannot be made to do.
 *
 * Two threads per process move the data over Unix sockets, some time after it is posted and with no help from the
 * target's program. Packets are numbered, lost and sent again as on a reliable connection. The stand-in is strict:
 * whatever would kill a real queue prints "stand-in: violation" and aborts. At exit it prints "stand-in: leak" for
 * objects that are left.
 *
 * VERBS_STAND_IN holds NAME=VALUE words; the first of a name counts. A list gives a value for each port.
 *
 * The network
 *   fabric=NAME        processes with one name reach each other
 *   devices=1 ports=1  how many devices, and ports on each
 *   host=0             part of each GUID, LID and GID
 *   guids=1            0: every device's node GUID is 0, as on many virtual functions
 *   roce=0 state=4 speed=32 subnet=1 mtu=5 grh=0     lists; in the numbers of ibv_port_attr
 *   wiring=0           a list; ports that differ in this cannot reach each other, though nothing shows it
 *   routed=0           a list; ports with 1 reach each other's subnets
 *   gids=1             a list, for RoCE; 0: no address; 2: only a link-local one; 3: one on a VLAN comes first
 *   first_pkey=0xffff
 *   wire_mtu=4096      longer packets are lost
 *   deaf_to=-1         packets from this host are lost
 *
 * The device
 *   inline=64 max_wr=4096 max_cqe=65536 max_qp=4096 max_srq_wr=4096 max_msg=1073741824 max_mr=(no limit) reads=4
 *   vectors=4 srq=1 rc=1 transport=0
 *   granted=(inline)   creation succeeds, and writes back at most this inline size
 *   real_wr=(max_wr)   the queue size above which creation really fails
 *   inline_fault=0     1: inline bytes arrive as zeroes
 *   counts=1           0: ibv_query_qp gives the packet number that was set, not the next one expected
 *   atomics=0          atomic_cap. With 1, an atomic lingers between its read and its write, so a CPU's would be lost
 *   atomic_fault=0     1: the word is big-endian; 2: the answer is; 3: atomics are refused
 *   xrc=0              1: XRC works; 2: its objects can be made, but processes do not share a domain
 *   paging=0           1: on-demand paging works; 2: it can be registered, and fails when used; 3: it fails on XRC
 *   lazy=0             a list; writes and sends reach memory this many milliseconds after they are acknowledged, or
 *                      when a read follows. With relaxed ordering, every other write overtakes them
 *   old_kernel=0       1: registered pages are missing from a forked child
 *   sysfs=PATH
 *
 * Faults
 *   fail=CALL:N        the Nth use of the call fails, with errno=(EIO); with sticky=1, so do later ones
 *   break_after=N      at the job's Nth step on the wire, and with break_every=M about every Mth after it, break= says what
 *                      happens. A burst of packets is one step when it leaves or arrives, and one when it is answered
 *   break=1            see `enum breakage`
 *   breaks=1           a list; the ports that it happens to
 *   outage=0           the milliseconds after which a port is back, with its GID at another index; 0 is never
 *   refused=-1         a request of this length ends as if its peer's region had gone, without travelling
 *   refused_late=-1    a read of this length, at most a burst, is accepted, and its answer is refused 0.2 s later. By then
 *                      the responder has performed the requests behind it, up to the first with IBV_SEND_FENCE
 *   starves=0          1: a send to a stopped process finds no receive, as if other senders had used them all
 *
 * Measuring
 *   model=0            writes and reads of a region of 1 MiB or more move nothing. With 1 they cost nothing. With 2
 *                      they take the time of a 25 GB/s wire, and registering or first paging in memory takes 16 us
 *                      and 0.06 ns a byte, as UCX reckons
 *   report=0           1 prints counts, peaks and the last path at exit
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbs.h"

#pragma GCC visibility push(hidden)

enum { MOST_INLINE = 1024, MOST_PAIRS = 4096, MOST_BURST = 64 << 10, PACKET_MASK = 0xffffff };
enum breakage {
    PORT_DOWN = 1,
    DEVICE_DEAD,
    /* The queue pair goes to the error state. */
    PAIR_DEAD,
    /* The queue pair stops sending, and reports nothing. */
    PAIR_STUCK,
    ADDRESS_GONE,
    /* To 1,024. Longer packets are lost, and there is no event. */
    MTU_LOWERED,
    /* As on Soft-RoCE: the next long read succeeds without its data, and its queue pair goes to the error state. */
    READ_CUT_SHORT,
};
enum { WORD_SWAPPED = 1, ANSWER_SWAPPED, ATOMICS_REFUSED };
enum { COSTS_NOTHING = 1, COSTS_TIME };
/* Set in the remote key of a region whose transfers `model` plays. */
enum { MODELLED_KEY = 1 << 30 };
enum { VLAN_SUBNET = 200 };

struct context {
    struct verbs_context extended;
    int device, children, event_pipe;
    /* When the modelled wire is free. */
    uint64_t busy_until;
};

struct domain {
    struct context *context;
    int children;
};

struct xrc_domain {
    struct context *context;
    /* The same in all processes that share it. */
    uint64_t identity;
    int children;
};

struct region {
    struct ibv_mr verbs;
    struct domain *domain;
    uint64_t base, length;
    unsigned access;
    struct region *next;
    uint64_t address; /* What requests call the first byte. */
};

struct channel {
    struct ibv_comp_channel verbs;
    int children, event_pipe;
};

struct completion {
    struct ibv_wc verbs;
    /* The pair whose destruction takes it out of the queue, if any, and the send slots that polling it frees. */
    struct pair *pair;
    unsigned slots;
    uint64_t ready_at;
};

struct completion_queue {
    /* Guards the ring and `armed`, so that a modelled request needs no other lock. */
    pthread_mutex_t lock;
    struct context *context;
    struct channel *channel;
    struct completion *ring;
    unsigned size;
    _Atomic unsigned head, tail;
    int children, unacknowledged;
    bool armed;
};

struct receive {
    uint64_t id;
    struct ibv_sge piece;
};

struct receive_queue {
    struct domain *domain;
    struct receive *ring;
    unsigned size, head, tail;
    int children;
    /* For XRC. */
    struct xrc_domain *xrc;
    struct completion_queue *completions;
    uint32_t number;
    /* The messages that have begun to arrive. */
    struct landing *landings;
};

struct landing {
    uint32_t pair;
    struct receive receive;
    struct landing *next;
};

struct request {
    struct ibv_send_wr verbs;
    struct ibv_sge piece;
    char *bytes;
    /* For `refused_late`. */
    bool has_waited;
};

struct pair {
    struct ibv_qp verbs;
    int type;
    struct context *context;
    struct domain *domain;
    struct xrc_domain *xrc;
    struct completion_queue *sent, *received;
    struct receive_queue own, *receives;
    struct ibv_qp_cap capacity;
    struct ibv_qp_attr init, path, sending;
    /* It keeps its address, even if the table changes. */
    struct ibv_gid_entry source;
    _Atomic unsigned state;
    /* Tells it from an earlier pair of the same number. */
    uint64_t serial;

    /* Requests are posted, then carried out, then reported by a completion, then freed by its poll. */
    struct request *ring;
    _Atomic unsigned posted, done, freed;
    unsigned reported;
    /* The bytes of the oldest request that have been acknowledged, and the number of the packet after them. */
    uint32_t offset, next_packet;
    unsigned tries;
    uint64_t resume_at;

    uint32_t expected_packet;
    uint64_t last_answer;
    /* For XRC: the process, if any, that has the beginning of a message, and whether a burst is on its way to one. */
    uint32_t landing_queue;
    bool is_delivering;
};

/* What a burst of one request's packets says. Its payload follows it, or for a read or an atomic the answer. */
struct burst {
    /* On XRC, the process with the pair admits a burst, the one with the queue takes it, and the first commits it.
     * ACCEPT counts a read whose answer is still to come. */
    enum { WHOLE, ADMIT, TAKE, COMMIT, ABANDON, ACCEPT } step;
    struct ibv_send_wr request;
    struct ibv_qp_attr path, sending;
    uint32_t source, host, subnet, wiring, routed, gid_type, type;
    uint32_t packet, offset, length, total;
    uint16_t pkey;
    /* From the earlier steps. */
    uint32_t status, device, port;
    uint64_t xrc, old;
};

/* Besides the statuses of completions. */
enum { LOST = 100, NOT_READY, DUPLICATE };

/* One lock guards everything but a completion queue's ring. */
extern pthread_mutex_t lock;
extern pthread_cond_t changed;
extern struct pair *pairs[MOST_PAIRS];
/* How many of those have ever been used. */
extern int pair_places;
/* A pair that holds more than one request has been connected, which init's probes never do. */
extern bool has_job_begun;
extern struct receive_queue *xrc_queues[MOST_PAIRS];
extern long model;

/* options.c */
const char *option_text(const char *name);
long option(const char *name, long otherwise);
long port_option(const char *name, int device, int port, long otherwise);
void count(const char *name, long by);
void note(const char *name, long value);
void gauge(const char *name, const char *peak, long by);
bool fails(const char *call);
void require(bool holds, const char *rule);
void *create(size_t size);
void destroy(void *object);
void *refuse(int error);
uint64_t now(void);

/* device.c */
int event_pipe(int *reading_end);
void raise_event(struct context *context, struct ibv_async_event event);
uint16_t lid_of(int device, int port);
bool gid_of(int device, int port, int index, struct ibv_gid_entry *entry);
uint16_t pkey_at(int index);
long mtu_of(int device, int port);
bool is_broken(enum breakage kind, int device, int port);
bool step_passes(struct pair *pair);
bool take_breakage(enum breakage kind);

/* memory.c */
char *reach(struct domain *domain, uint32_t key, uint64_t address, uint64_t length, unsigned access);
bool is_paged(uint32_t key);
bool is_relaxed(uint32_t remote_key);
uint64_t paging_time(const struct ibv_sge *piece);

/* queues.c */
void complete(struct completion_queue *queue, struct completion completion);
void forget_completions(struct completion_queue *queue, struct pair *pair);
struct receive_queue receive_queue(struct domain *domain, unsigned size);
int post_receives(struct receive_queue *queue, struct ibv_recv_wr *request);
void fill_queue_calls(struct verbs_context *context);

/* pairs.c */
void finish(struct pair *pair, uint32_t status);
void fail_pair(struct pair *pair);
void fill_pair_calls(struct verbs_context *context);

/* responder.c */
uint32_t respond(struct burst *burst, char *payload);
void abandon_landing(struct receive_queue *queue, struct completion_queue *completions, uint32_t pair);
uint64_t settle(uint64_t until);

/* wire.c */
unsigned wire_open(void);
void wire_close(void);
void wire_abandon(uint32_t queue, uint32_t pair);

static inline struct context *context_of(void *verbs) {
    return (struct context *)((char *)verbs - offsetof(struct verbs_context, context));
}
static inline bool is_atomic(const struct ibv_send_wr *request) { return request->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP; }
/* Whether bytes come back to the request's local memory. */
static inline bool fetches(const struct ibv_send_wr *request) { return request->opcode >= IBV_WR_RDMA_READ; }
static inline uint32_t packets_in(const struct burst *burst) {
    return burst->length ? (burst->length - 1) / (128u << burst->path.path_mtu) + 1 : 1;
}

static inline int hold(void) { return pthread_mutex_lock(&lock); }
static inline void let_go(int *unused) {
    (void)unused;
    int saved = errno;
    pthread_mutex_unlock(&lock);
    errno = saved;
}
/* Holds the lock to the end of the block. */
#define LOCKED __attribute__((cleanup(let_go), unused)) int held = hold()

/* Lets go of the lock until something changes or the time comes. */
void wait_until(uint64_t time);

#pragma GCC visibility pop
