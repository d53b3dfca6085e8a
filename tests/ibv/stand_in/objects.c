/* Domains, regions and queues, and the calls that post to and poll them. A call that destroys does so even if it fails. */
#include "stand_in.h"

#include <sys/mman.h>

struct pair *pairs[MOST_PAIRS];
static struct region *regions;

static void *refuse(int error) {
    errno = error;
    return NULL;
}

struct domain *ibv_alloc_pd(struct context *context) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct domain *domain = create(sizeof *domain);
    domain->context = context;
    context->children++;
    return domain;
}

int ibv_dealloc_pd(struct domain *domain) {
    LOCKED;
    require(!domain->children, "a domain is freed after its objects");
    domain->context->children--;
    destroy(domain);
    return fails(__func__) ? errno : 0;
}

static void hide_from_children(struct region *region, int advice) {
    uint64_t start = region->base / getpagesize() * getpagesize();
    if (option("old_kernel", 0)) madvise((void *)start, region->base + region->length - start, advice);
}

struct region *ibv_reg_mr(struct domain *domain, void *base, size_t length, unsigned access) {
    static uint32_t keys;
    LOCKED;
    if (fails(__func__)) return NULL;
    if (access & IBV_ACCESS_ON_DEMAND) return refuse(EOPNOTSUPP);
    if (access & IBV_ACCESS_REMOTE_ATOMIC && !option("atomics", 0)) return refuse(EINVAL);
    require(length && length <= (uint64_t)option("max_mr", -1), "a region is neither empty nor above max_mr_size");
    struct region *region = create(sizeof *region);
    keys += 2;
    *region = (struct region){{.lkey = keys, .rkey = keys + 1}, domain, (uint64_t)base, length, access, regions};
    hide_from_children(region, MADV_DONTFORK);
    domain->children++;
    return regions = region;
}

int ibv_dereg_mr(struct region *region) {
    LOCKED;
    struct region **link = &regions;
    while (*link != region) link = &(*link)->next;
    *link = region->next;
    hide_from_children(region, MADV_DOFORK);
    region->domain->children--;
    destroy(region);
    return fails(__func__) ? errno : 0;
}

/* The memory, if the key covers it with that access. */
char *reach(struct domain *domain, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
    bool remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    for (struct region *region = regions; region; region = region->next)
        if (key == (remote ? region->verbs.rkey : region->verbs.lkey) && region->domain == domain &&
            (region->access & access) == access && address >= region->base &&
            address + length <= region->base + region->length)
            return (char *)address;
    return NULL;
}

struct channel *ibv_create_comp_channel(struct context *context) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct channel *channel = create(sizeof *channel);
    channel->verbs.context = context;
    channel->event_pipe = event_pipe(&channel->verbs.fd);
    context->children++;
    return channel;
}

int ibv_destroy_comp_channel(struct channel *channel) {
    LOCKED;
    require(!channel->children, "a channel is destroyed after its queues");
    close(channel->verbs.fd);
    close(channel->event_pipe);
    ((struct context *)channel->verbs.context)->children--;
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

struct completion_queue *ibv_create_cq(struct context *context, int size, void *cookie, struct channel *channel, int vector) {
    (void)cookie, (void)vector;
    LOCKED;
    if (fails(__func__)) return NULL;
    if (size < 1 || size > option("max_cqe", 65536)) return refuse(EINVAL);
    struct completion_queue *queue = create(sizeof *queue);
    *queue = (struct completion_queue){.context = context, .channel = channel, .size = size};
    queue->ring = calloc(size, sizeof *queue->ring);
    context->children++;
    if (channel) channel->children++;
    return queue;
}

int ibv_destroy_cq(struct completion_queue *queue) {
    LOCKED;
    require(!queue->children && !queue->unacknowledged, "a completion queue outlasts its pairs and its events");
    queue->context->children--;
    if (queue->channel) queue->channel->children--;
    free(queue->ring);
    destroy(queue);
    return fails(__func__) ? errno : 0;
}

void complete(struct pair *pair, struct ibv_wc completion, unsigned slots) {
    struct completion_queue *queue = pair->completions;
    require(queue->tail - queue->head < queue->size, "a completion queue never overflows");
    completion.qp_num = pair->verbs.qp_num;
    queue->ring[queue->tail++ % queue->size] = (struct completion){completion, slots};
    if (queue->armed) require(write(queue->channel->event_pipe, &queue, sizeof queue) > 0, "an event fits");
    queue->armed = false;
}

static int ibv_poll_cq(void *object, int room, struct ibv_wc *completions) {
    struct completion_queue *queue = object;
    LOCKED;
    if (fails(__func__)) return -1;
    int taken = 0;
    for (; taken < room && queue->head != queue->tail; taken++) {
        struct completion *next = &queue->ring[queue->head++ % queue->size];
        struct pair *pair = pairs[next->verbs.qp_num % MOST_PAIRS];
        if (pair) pair->freed += next->slots;
        completions[taken] = next->verbs;
    }
    return taken;
}

static int ibv_req_notify_cq(void *object, int solicited_only) {
    LOCKED;
    if (fails(__func__)) return errno;
    ((struct completion_queue *)object)->armed = !solicited_only;
    return 0;
}

static struct receive_queue receive_queue(struct domain *domain, unsigned size) {
    return (struct receive_queue){.domain = domain, .ring = calloc(size + 1, sizeof(struct receive)), .size = size};
}

struct receive_queue *ibv_create_srq(struct domain *domain, struct ibv_srq_init_attr *request) {
    LOCKED;
    if (fails(__func__)) return NULL;
    if (!option("srq", 1)) return refuse(EOPNOTSUPP);
    if (request->attr.max_wr > option("max_srq_wr", 4096)) return refuse(EINVAL);
    struct receive_queue *queue = create(sizeof *queue);
    *queue = receive_queue(domain, request->attr.max_wr);
    domain->children++;
    return queue;
}

/* As on some real firmware. */
int ibv_modify_srq(void) { return EINVAL; }

int ibv_destroy_srq(struct receive_queue *queue) {
    LOCKED;
    require(!queue->children, "a shared queue is destroyed after its pairs");
    queue->domain->children--;
    free(queue->ring);
    destroy(queue);
    return fails(__func__) ? errno : 0;
}

static int post_receives(struct receive_queue *queue, struct ibv_recv_wr *request) {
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

static int ibv_post_recv(void *object, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    struct pair *pair = object;
    LOCKED;
    *refused = request;
    require(pair->state != IBV_QPS_RESET, "a pair takes receives only from INIT on");
    return fails(__func__) ? errno : post_receives(&pair->own, request);
}

struct pair *ibv_create_qp(struct domain *domain, struct ibv_qp_init_attr *request) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct ibv_qp_cap capacity = request->cap;
    long most = option("real_wr", option("max_wr", 4096)), index = 0;
    if (!option("rc", 1) || request->qp_type != IBV_QPT_RC) return refuse(EOPNOTSUPP);
    if (capacity.max_inline_data > option("inline", 64) || capacity.max_send_wr > most || capacity.max_recv_wr > most)
        return refuse(EINVAL);
    require(request->send_cq == request->recv_cq, "the stand-in has one completion queue for a pair");
    while (index < option("max_qp", MOST_PAIRS) && pairs[index]) index++;
    if (index == option("max_qp", MOST_PAIRS)) return refuse(ENOMEM);
    uint32_t number = wire_open() * MOST_PAIRS + index;
    struct pair *pair = pairs[index] = create(sizeof *pair);
    *pair = (struct pair){
        .verbs.qp_num = number, .domain = domain, .completions = request->send_cq, .capacity = capacity, .socket = -1,
        .own = receive_queue(domain, capacity.max_recv_wr), .receives = request->srq ? request->srq : &pair->own,
        .ring = calloc(capacity.max_send_wr, sizeof *pair->ring),
    };
    domain->children++, pair->completions->children++, pair->receives->children++;
    return pair;
}

int ibv_modify_qp(struct pair *pair, struct ibv_qp_attr *change, int mask) {
    static const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    };
    LOCKED;
    if (fails(__func__)) return errno;
    require(change->qp_state == pair->state + 1 && mask == (IBV_QP_STATE | masks[change->qp_state]), "states go in order");
    require(change->max_rd_atomic <= option("reads", 4) && change->max_dest_rd_atomic <= option("reads", 4), "reads fit");
    pair->state++;
    *(pair->state == IBV_QPS_INIT ? &pair->init : pair->state == IBV_QPS_RTR ? &pair->path : &pair->sending) = *change;
    if (pair->state == IBV_QPS_RTS) {
        struct ibv_ah_attr *path = &pair->path.ah_attr;
        note("device", pair->domain->context->device), note("port", path->port_num), note("mtu", pair->path.path_mtu);
        note("global", path->is_global), note("gid_index", path->grh.sgid_index), note("service_level", path->sl);
        note("traffic_class", path->grh.traffic_class), note("pkey", pkey_at(pair->init.pkey_index));
        note("timeout", change->timeout), note("retries", change->retry_cnt);
    }
    return 0;
}

int ibv_destroy_qp(struct pair *pair) {
    LOCKED;
    while (pair->on_the_wire) pthread_cond_wait(&changed, &lock);
    pairs[pair->verbs.qp_num % MOST_PAIRS] = NULL;
    pair->domain->children--, pair->completions->children--, pair->receives->children--;
    if (pair->socket >= 0) close(pair->socket);
    free(pair->ring), free(pair->own.ring);
    destroy(pair);
    wire_close();
    return fails(__func__) ? errno : 0;
}

static void break_when_due(struct pair *pair) {
    static long requests;
    if (++requests != option("break_after", 0)) return;
    int kind = (int)option("break", PORTS_DOWN);
    ports_are_down = kind == PORTS_DOWN || kind == PORTS_SEEM_DOWN;
    breakage = kind == PORTS_SEEM_DOWN ? 0 : kind;
    struct ibv_async_event event = {.element.port_num = pair->init.port_num, .event_type = IBV_EVENT_PORT_ERR};
    if (kind == DEVICE_DEAD) event.event_type = IBV_EVENT_DEVICE_FATAL;
    if (kind == PAIR_DEAD) event = (struct ibv_async_event){.element.object = pair, .event_type = IBV_EVENT_QP_FATAL};
    require(write(pair->domain->context->event_pipe, &event, sizeof event) > 0, "an event fits");
}

static int ibv_post_send(void *object, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
    struct pair *pair = object;
    LOCKED;
    *refused = request;
    if (fails(__func__)) return errno;
    require(pair->state >= IBV_QPS_RTS, "a pair sends only from RTS on");
    for (; request; request = request->next) {
        require(pair->posted - pair->freed < pair->capacity.max_send_wr, "a send queue never overflows");
        struct request *copy = &pair->ring[pair->posted++ % pair->capacity.max_send_wr];
        copy->verbs = *request;
        copy->piece = request->num_sge ? *request->sg_list : (struct ibv_sge){0};
        require(!request->num_sge || copy->piece.length, "no piece is empty");
        require(copy->piece.length <= option("max_msg", 1 << 30), "a request fits max_msg_sz");
        if (request->send_flags & IBV_SEND_INLINE) {
            require(!fetches(request), "a read or an atomic is not inline");
            require(copy->piece.length <= pair->capacity.max_inline_data, "inline bytes fit");
            memcpy(copy->bytes, (void *)copy->piece.addr, copy->piece.length);
            count("inline", 1);
        }
        if (is_atomic(request))
            require(copy->piece.length == 8 && (copy->piece.addr | request->wr.atomic.remote_addr) % 8 == 0,
                    "an atomic has aligned words at both ends");
        const char *kind = request->opcode == IBV_WR_RDMA_WRITE ? "writes" : "sends";
        count(is_atomic(request) ? "atomics" : fetches(request) ? "reads" : kind, 1);
        count("signalled", !!(request->send_flags & IBV_SEND_SIGNALED));
        break_when_due(pair);
    }
    pthread_cond_broadcast(&changed);
    return 0;
}

void fill_calls(struct ibv_context *context) {
    context->ops.poll_cq = ibv_poll_cq;
    context->ops.req_notify_cq = ibv_req_notify_cq;
    context->ops.post_srq_recv = ibv_post_srq_recv;
    context->ops.post_send = ibv_post_send;
    context->ops.post_recv = ibv_post_recv;
}
