/* A stand-in for libibverbs that plays an HCA, for what Soft-RoCE cannot be made to do.
 *
 * Two threads per process move the data over Unix sockets, some time after it is posted and with no help from the
 * target's program. The stand-in is strict: whatever would stall or kill a real queue prints "stand-in: violation"
 * and aborts. At exit it prints "stand-in: leak" for objects that are left.
 *
 * VERBS_STAND_IN holds NAME=VALUE words; the first of a name counts. A list gives a value for each port.
 *   fabric=NAME        processes with one name reach each other
 *   devices=1 ports=1  how many devices, and ports on each
 *   host=0             part of each port's LID and GID
 *   roce=0 state=4 speed=32 subnet=1 mtu=5 grh=0     lists; in the numbers of ibv_port_attr
 *   wiring=0           a list; ports that differ in this cannot reach each other, though nothing shows it
 *   first_pkey=0xffff
 *   gids=1             0 empties a RoCE port's table
 *   inline=64 max_wr=4096 max_cqe=65536 max_qp=4096 max_srq_wr=4096 max_msg=1073741824 max_mr=(no limit) reads=4
 *   real_wr=(max_wr)   the queue size above which creation really fails
 *   srq=1 rc=1 transport=0
 *   atomics=0          atomic_cap. With 1, an atomic lingers between its read and its write, so a CPU's would be lost
 *   atomic_fault=0     1: the word is big-endian; 2: the answer is; 3: atomics are refused
 *   old_kernel=0       1: registered pages are missing from a forked child
 *   wire_mtu=4096      longer packets are lost
 *   deaf_to=-1         packets from this host are lost
 *   fail=CALL:N        the Nth use of the call fails, with errno=(EIO); with sticky=1, so do later ones
 *   break_after=N      at the Nth request, break=1 takes the ports down, 2 kills the device, 3 the queue pair;
 *                      4 shows the ports as down, but lets requests pass
 *   refused=-1         a request of this length ends as if its peer's region had gone, without travelling
 *   sysfs=PATH
 *   report=0           1 prints counts, and the last path, at exit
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

enum { MOST_INLINE = 1024, MOST_PAIRS = 4096 };
enum { PORTS_DOWN = 1, DEVICE_DEAD, PAIR_DEAD, PORTS_SEEM_DOWN };
enum { WORD_SWAPPED = 1, ANSWER_SWAPPED, ATOMICS_REFUSED };

struct context {
    struct ibv_context verbs;
    int device, children, event_pipe;
};

struct domain {
    struct context *context;
    int children;
};

struct region {
    struct ibv_mr verbs;
    struct domain *domain;
    uint64_t base, length;
    unsigned access;
    struct region *next;
};

struct channel {
    struct ibv_comp_channel verbs;
    int children, event_pipe;
};

struct completion {
    struct ibv_wc verbs;
    /* The send slots that polling it frees. */
    unsigned slots;
};

struct completion_queue {
    struct context *context;
    struct channel *channel;
    struct completion *ring;
    unsigned size, head, tail;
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
};

struct request {
    struct ibv_send_wr verbs;
    struct ibv_sge piece;
    char bytes[MOST_INLINE];
};

struct pair {
    struct ibv_qp verbs;
    struct domain *domain;
    struct completion_queue *completions;
    struct receive_queue own, *receives;
    struct ibv_qp_cap capacity;
    struct ibv_qp_attr init, path, sending;
    unsigned state;
    struct request *ring;
    /* Requests are posted, then carried out, then reported by a completion, then freed by its poll. */
    unsigned posted, done, reported, freed;
    int socket;
    bool on_the_wire;
};

/* One lock guards everything. */
extern pthread_mutex_t lock;
extern pthread_cond_t changed;
extern struct pair *pairs[MOST_PAIRS];
extern int breakage;
extern bool ports_are_down;

/* device.c */
const char *option_text(const char *name);
long option(const char *name, long otherwise);
long port_option(const char *name, int device, int port, long otherwise);
void count(const char *name, long by);
void note(const char *name, long value);
bool fails(const char *call);
void require(bool holds, const char *rule);
void *create(size_t size);
void destroy(void *object);
int event_pipe(int *reading_end);
uint16_t lid_of(int device, int port);
bool gid_of(int device, int port, int index, struct ibv_gid_entry *entry);
uint16_t pkey_at(int index);

/* objects.c */
char *reach(struct domain *domain, uint32_t key, uint64_t address, uint64_t length, unsigned access);
void complete(struct pair *pair, struct ibv_wc completion, unsigned slots);
void fill_calls(struct ibv_context *context);

/* wire.c */
unsigned wire_open(void);
void wire_close(void);

static inline bool is_atomic(const struct ibv_send_wr *request) { return request->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP; }
/* Whether bytes come back to the request's local memory. */
static inline bool fetches(const struct ibv_send_wr *request) { return request->opcode >= IBV_WR_RDMA_READ; }

static inline int hold(void) { return pthread_mutex_lock(&lock); }
static inline void let_go(int *unused) {
    (void)unused;
    int saved = errno;
    pthread_mutex_unlock(&lock);
    errno = saved;
}
/* Holds the lock to the end of the block. */
#define LOCKED __attribute__((cleanup(let_go), unused)) int held = hold()

#pragma GCC visibility pop
