/* Completion channels and queues, shared receive queues, and XRC domains. */
#include "stand_in.h"

#include <fcntl.h>
#include <sys/stat.h>

/* What the mlx5 provider allocates for an entry of a completion queue, and for a receive. */
enum { COMPLETION_BYTES = 64, RECEIVE_BYTES = 32 };

struct receive_queue *xrc_queues[MOST_PAIRS];

struct channel *ibv_create_comp_channel(void *verbs) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct channel *channel = create(sizeof *channel);
    channel->verbs.context = verbs;
    channel->event_pipe = event_pipe(&channel->verbs.fd);
    context_of(verbs)->children++;
    return channel;
}

int ibv_destroy_comp_channel(struct channel *channel) {
    LOCKED;
    require(!channel->children, "a channel is destroyed after its queues");
    close(channel->verbs.fd);
    close(channel->event_pipe);
    context_of(channel->verbs.context)->children--;
    destroy(channel);
    return fails(__func__) ? errno : 0;
}

int ibv_get_cq_event(struct channel *channel, struct completion_queue **queue, void **context) {
    (void)context;
    LOCKED;
    if (fails(__func__) || read(channel->verbs.fd, queue, sizeof *queue) < 0) return -1;
    (*queue)->unacknowledged++;
    return 0;
}

void ibv_ack_cq_events(struct completion_queue *queue, int events) {
    LOCKED;
    queue->unacknowledged -= events;
}

struct completion_queue *ibv_create_cq(void *verbs, int size, void *cookie, struct channel *channel, int vector) {
    (void)cookie;
    LOCKED;
    if (fails(__func__)) return NULL;
    if (size < 1 || size > option("max_cqe", 65536) || vector < 0 || vector >= option("vectors", 4)) return refuse(EINVAL);
    /* With room behind it, so that two threads' queues share no cache line. */
    struct completion_queue *queue = create(sizeof *queue + 128);
    *queue = (struct completion_queue){PTHREAD_MUTEX_INITIALIZER, context_of(verbs), channel, .size = size};
    queue->ring = calloc(size, sizeof *queue->ring);
    queue->context->children++;
    if (channel) channel->children++, note("vector", vector);
    gauge("queue_bytes", "most_queue_bytes", 2L * size * COMPLETION_BYTES);
    return queue;
}

int ibv_destroy_cq(struct completion_queue *queue) {
    LOCKED;
    require(!queue->children && !queue->unacknowledged, "a completion queue outlasts its pairs and its events");
    queue->context->children--;
    if (queue->channel) queue->channel->children--;
    count("queue_bytes", -2L * queue->size * COMPLETION_BYTES);
    free(queue->ring);
    destroy(queue);
    return fails(__func__) ? errno : 0;
}

static void notify(struct completion_queue *queue) {
    if (queue->armed) require(write(queue->channel->event_pipe, &queue, sizeof queue) > 0, "an event fits");
    queue->armed = false;
}

void complete(struct completion_queue *queue, struct completion completion) {
    pthread_mutex_lock(&queue->lock);
    require(queue->tail - queue->head < queue->size, "a completion queue never overflows");
    queue->ring[queue->tail % queue->size] = completion;
    queue->tail++;
    notify(queue);
    pthread_mutex_unlock(&queue->lock);
}

/* As the mlx5 provider does when a pair is destroyed: even messages that have arrived are gone. */
void forget_completions(struct completion_queue *queue, struct pair *pair) {
    pthread_mutex_lock(&queue->lock);
    unsigned kept = queue->head;
    for (unsigned index = queue->head; index != queue->tail; index++)
        if (queue->ring[index % queue->size].pair != pair) queue->ring[kept++ % queue->size] = queue->ring[index % queue->size];
    queue->tail = kept;
    pthread_mutex_unlock(&queue->lock);
}

static int ibv_poll_cq(void *object, int room, struct ibv_wc *completions) {
    struct completion_queue *queue = object;
    if (queue->head == queue->tail) return 0;
    if (!model) {
        LOCKED;
        if (fails(__func__)) return -1;
    }
    int taken = 0;
    pthread_mutex_lock(&queue->lock);
    for (; taken < room && queue->head != queue->tail; taken++, queue->head++) {
        struct completion *next = &queue->ring[queue->head % queue->size];
        if (next->ready_at && next->ready_at > now()) break;
        if (next->slots) next->pair->freed += next->slots;
        completions[taken] = next->verbs;
    }
    pthread_mutex_unlock(&queue->lock);
    return taken;
}

static int ibv_req_notify_cq(void *object, int solicited_only) {
    struct completion_queue *queue = object;
    LOCKED;
    if (fails(__func__)) return errno;
    pthread_mutex_lock(&queue->lock);
    queue->armed = !solicited_only;
    /* A modelled completion is in the queue before its time, and no thread waits for that. */
    if (model == COSTS_TIME && queue->head != queue->tail) notify(queue);
    pthread_mutex_unlock(&queue->lock);
    return 0;
}

struct receive_queue receive_queue(struct domain *domain, unsigned size) {
    return (struct receive_queue){.domain = domain, .ring = calloc(size + 1, sizeof(struct receive)), .size = size};
}

static struct receive_queue *shared_queue(struct domain *domain, unsigned size) {
    if (!option("srq", 1)) return refuse(EOPNOTSUPP);
    if (size > option("max_srq_wr", 4096)) return refuse(EINVAL);
    struct receive_queue *queue = create(sizeof *queue);
    *queue = receive_queue(domain, size);
    domain->children++;
    gauge("queue_bytes", "most_queue_bytes", 2L * size * RECEIVE_BYTES);
    return queue;
}

struct receive_queue *ibv_create_srq(struct domain *domain, struct ibv_srq_init_attr *request) {
    LOCKED;
    return fails(__func__) ? NULL : shared_queue(domain, request->attr.max_wr);
}

static struct receive_queue *ibv_create_srq_ex(void *verbs, struct ibv_srq_init_attr_ex *request) {
    LOCKED;
    if (fails(__func__)) return NULL;
    unsigned all = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    require(request->comp_mask == all && request->srq_type == IBV_SRQT_XRC, "an XRC queue has all its attributes");
    struct receive_queue *queue = shared_queue(request->pd, request->attr.max_wr);
    if (!queue) return NULL;
    unsigned index = 0;
    while (xrc_queues[index]) index++;
    queue->xrc = request->xrcd, queue->completions = request->cq, queue->number = wire_open() * MOST_PAIRS + index;
    require(queue->xrc->context == context_of(verbs) && queue->completions->context == context_of(verbs), "objects share a device");
    queue->xrc->children++, queue->completions->children++;
    return xrc_queues[index] = queue;
}

static int ibv_get_srq_num(struct receive_queue *queue, uint32_t *number) {
    LOCKED;
    *number = queue->number;
    return fails(__func__) ? errno : queue->xrc ? 0 : EOPNOTSUPP;
}

/* As on some real firmware. */
int ibv_modify_srq(void) { return EINVAL; }

int ibv_destroy_srq(struct receive_queue *queue) {
    LOCKED;
    settle(UINT64_MAX);
    require(!queue->children, "a shared queue is destroyed after its pairs");
    if (queue->xrc) xrc_queues[queue->number % MOST_PAIRS] = NULL, queue->xrc->children--, queue->completions->children--;
    queue->domain->children--;
    count("queue_bytes", -2L * queue->size * RECEIVE_BYTES);
    free(queue->ring);
    destroy(queue);
    return fails(__func__) ? errno : 0;
}

int post_receives(struct receive_queue *queue, struct ibv_recv_wr *request) {
    for (; request; request = request->next) {
        require(queue->tail - queue->head < queue->size && request->num_sge == 1, "a receive queue never overflows");
        queue->ring[queue->tail++ % queue->size] = (struct receive){request->wr_id, *request->sg_list};
    }
    return 0;
}

static int ibv_post_srq_recv(void *queue, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    LOCKED;
    *refused = request;
    return fails(__func__) ? errno : post_receives(queue, request);
}

/* As in the kernel, a domain belongs to a device and the inode of a file. */
static struct xrc_domain *ibv_open_xrcd(void *verbs, struct ibv_xrcd_init_attr *request) {
    LOCKED;
    if (fails(__func__)) return NULL;
    if (!option("xrc", 0)) return refuse(EOPNOTSUPP);
    struct stat file = {.st_ino = now()};
    require(request->comp_mask == (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS) && request->oflags == O_CREAT, "a domain is opened or made");
    if (request->fd != -1 && fstat(request->fd, &file)) return refuse(EBADF);
    struct xrc_domain *domain = create(sizeof *domain);
    domain->context = context_of(verbs);
    domain->identity = (option("xrc", 0) == 2 ? (uint64_t)getpid() : file.st_ino) << 16 | option("host", 0) << 8 | domain->context->device;
    domain->context->children++;
    return domain;
}

static int ibv_close_xrcd(struct xrc_domain *domain) {
    LOCKED;
    require(!domain->children, "an XRC domain is closed after its objects");
    domain->context->children--;
    destroy(domain);
    return fails(__func__) ? errno : 0;
}

void fill_queue_calls(struct verbs_context *extended) {
    extended->context.ops.poll_cq = ibv_poll_cq;
    extended->context.ops.req_notify_cq = ibv_req_notify_cq;
    extended->context.ops.post_srq_recv = ibv_post_srq_recv;
    extended->create_srq_ex = ibv_create_srq_ex, extended->get_srq_num = ibv_get_srq_num;
    extended->open_xrcd = ibv_open_xrcd, extended->close_xrcd = ibv_close_xrcd;
}
