/* Queue pairs: their states, as the kernel checks them, and the calls that post to them. */
#include "stand_in.h"

struct pair *pairs[MOST_PAIRS];
int pair_places;
bool has_job_begun;

/* What the mlx5 provider allocates: whole blocks of 64 bytes for each request, in a power of two, and its bookkeeping. */
static long queue_bytes(const struct ibv_qp_cap *capacity) {
    long request = (capacity->max_inline_data + 68 + 63) / 64 * 64, ring = 4096;
    while (ring < request * capacity->max_send_wr) ring *= 2;
    return ring + ring / 64 * 16 + 4096 + 32 * capacity->max_recv_wr;
}

static struct pair *add_pair(struct context *context, int type, struct ibv_qp_cap capacity) {
    static uint64_t serial;
    long index = 0, most = option("max_qp", MOST_PAIRS);
    while (index < most && pairs[index]) index++;
    if (index == most) return refuse(ENOMEM);
    if (index == pair_places) pair_places++;
    uint32_t number = wire_open() * MOST_PAIRS + index;
    struct pair *pair = pairs[index] = create(sizeof *pair);
    *pair = (struct pair){.verbs.qp_num = number, .type = type, .context = context, .capacity = capacity, .serial = ++serial};
    pair->ring = calloc(capacity.max_send_wr + 1, sizeof *pair->ring);
    gauge("pairs", "most_pairs", 1);
    gauge("queue_bytes", "most_queue_bytes", queue_bytes(&capacity));
    return pair;
}

struct pair *ibv_create_qp(struct domain *domain, struct ibv_qp_init_attr *request) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct ibv_qp_cap *capacity = &request->cap;
    long most = option("real_wr", option("max_wr", 4096)), granted = option("granted", MOST_INLINE);
    bool is_xrc = request->qp_type == IBV_QPT_XRC_SEND;
    if (is_xrc ? !option("xrc", 0) : request->qp_type != IBV_QPT_RC || !option("rc", 1)) return refuse(EOPNOTSUPP);
    if (capacity->max_inline_data > option("inline", 64) || capacity->max_send_wr > most || capacity->max_recv_wr > most)
        return refuse(EINVAL);
    require(request->send_cq && (is_xrc ? !request->srq : !!request->recv_cq), "a pair has the queues of its type");
    if (capacity->max_inline_data > granted) capacity->max_inline_data = granted;
    struct pair *pair = add_pair(domain->context, request->qp_type, *capacity);
    if (!pair) return NULL;
    pair->domain = domain, pair->sent = request->send_cq, pair->received = is_xrc ? request->send_cq : request->recv_cq;
    pair->own = receive_queue(domain, is_xrc ? 0 : capacity->max_recv_wr);
    pair->receives = request->srq ? request->srq : &pair->own;
    require(!pair->receives->xrc, "only XRC reaches an XRC queue");
    require(pair->sent->context == domain->context && pair->receives->domain == domain, "objects share a device");
    domain->children++, pair->sent->children++, pair->received->children++, pair->receives->children++;
    return pair;
}

static struct pair *ibv_create_qp_ex(void *verbs, struct ibv_qp_init_attr_ex *request) {
    LOCKED;
    if (fails(__func__)) return NULL;
    require(request->qp_type == IBV_QPT_XRC_RECV && request->comp_mask == IBV_QP_INIT_ATTR_XRCD, "an XRC target has only a domain");
    struct pair *pair = add_pair(context_of(verbs), IBV_QPT_XRC_RECV, (struct ibv_qp_cap){0});
    if (pair) pair->xrc = request->xrcd, pair->xrc->children++;
    return pair;
}

/* Ends the oldest request. */
void finish(struct pair *pair, uint32_t status) {
    struct request *request = &pair->ring[pair->done % pair->capacity.max_send_wr];
    unsigned done = pair->done + 1;
    free(request->bytes);
    request->bytes = NULL, pair->offset = 0;
    if (status || request->verbs.send_flags & IBV_SEND_SIGNALED) {
        struct ibv_wc verbs = {.wr_id = request->verbs.wr_id, .status = status, .qp_num = pair->verbs.qp_num};
        complete(pair->sent, (struct completion){verbs, pair, done - pair->reported, 0});
        pair->reported = done;
    }
    pair->done = done;
}

/* Moves a pair to the error state, which flushes whatever it has or gets. */
void fail_pair(struct pair *pair) {
    pair->state = IBV_QPS_ERR;
    settle(UINT64_MAX);
    while (pair->done != pair->posted) finish(pair, IBV_WC_WR_FLUSH_ERR);
    if (pair->receives) abandon_landing(pair->receives, pair->received, pair->verbs.qp_num);
    if (pair->landing_queue) wire_abandon(pair->landing_queue, pair->verbs.qp_num);
    pair->landing_queue = 0;
    for (struct receive_queue *own = &pair->own; own->head != own->tail; own->head++) {
        struct ibv_wc verbs = {own->ring[own->head % own->size].id, IBV_WC_WR_FLUSH_ERR, .qp_num = pair->verbs.qp_num};
        complete(pair->received, (struct completion){.verbs = verbs, .pair = pair});
    }
}

/* The attributes that the kernel's table in core/verbs.c requires for a change of state. */
static int required(int type, unsigned state) {
    int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    int responding = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    int requesting = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    if (state == IBV_QPS_INIT) return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    if (state == IBV_QPS_RTR) return path | (type == IBV_QPT_XRC_SEND ? 0 : responding);
    return state == IBV_QPS_RTS ? IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | (type == IBV_QPT_XRC_RECV ? 0 : requesting) : 0;
}

static void await_delivery(struct pair *pair) {
    for (uint64_t end = now() + 2000000000; pair->is_delivering && now() < end;) wait_until(end);
}

int ibv_modify_qp(struct pair *pair, struct ibv_qp_attr *change, int mask) {
    LOCKED;
    if (fails(__func__)) return errno;
    require(mask == (IBV_QP_STATE | required(pair->type, change->qp_state)), "a change of state has its attributes");
    if (change->qp_state == IBV_QPS_ERR) return await_delivery(pair), fail_pair(pair), 0;
    require(change->qp_state == pair->state + 1, "states go in order");
    require(change->max_rd_atomic <= option("reads", 4) && change->max_dest_rd_atomic <= option("reads", 4), "reads fit");
    int device = pair->context->device, port = pair->init.port_num;
    if (change->qp_state == IBV_QPS_RTR && !gid_of(device, port, change->ah_attr.grh.sgid_index, &pair->source)) return ENODATA;
    pair->state++;
    *(pair->state == IBV_QPS_INIT ? &pair->init : pair->state == IBV_QPS_RTR ? &pair->path : &pair->sending) = *change;
    if (pair->state == IBV_QPS_RTR) pair->expected_packet = change->rq_psn;
    if (pair->state == IBV_QPS_RTS) pair->next_packet = change->sq_psn;
    if (pair->state == IBV_QPS_RTS && pair->capacity.max_send_wr > 1) {
        struct ibv_ah_attr *path = &pair->path.ah_attr;
        has_job_begun = true;
        note("device", device), note("port", path->port_num), note("mtu", pair->path.path_mtu);
        note("global", path->is_global), note("gid_index", path->grh.sgid_index), note("service_level", path->sl);
        note("traffic_class", path->grh.traffic_class), note("pkey", pkey_at(pair->init.pkey_index));
        note("timeout", change->timeout), note("retries", change->retry_cnt), note("type", pair->type);
    }
    return 0;
}

int ibv_query_qp(struct pair *pair, struct ibv_qp_attr *attributes, int mask, struct ibv_qp_init_attr *initial) {
    (void)mask;
    LOCKED;
    *initial = (struct ibv_qp_init_attr){.cap = pair->capacity};
    *attributes = (struct ibv_qp_attr){pair->state, .rq_psn = option("counts", 1) ? pair->expected_packet : pair->path.rq_psn};
    return fails(__func__) ? errno : 0;
}

/* Takes a pair's events out of the pipe, as the kernel does. */
static void forget_events(struct pair *pair) {
    struct ibv_async_event event, end = {.event_type = -1};
    raise_event(pair->context, end);
    while (read(pair->context->extended.context.async_fd, &event, sizeof event) > 0 && event.event_type != end.event_type)
        if (event.element.object != pair) raise_event(pair->context, event);
}

int ibv_destroy_qp(struct pair *pair) {
    LOCKED;
    await_delivery(pair);
    if (pair->state == IBV_QPS_ERR) forget_events(pair);
    pairs[pair->verbs.qp_num % MOST_PAIRS] = NULL;
    settle(UINT64_MAX);
    if (pair->xrc) {
        pair->xrc->children--;
    } else {
        abandon_landing(pair->receives, NULL, pair->verbs.qp_num);
        forget_completions(pair->sent, pair), forget_completions(pair->received, pair);
        pair->domain->children--, pair->sent->children--, pair->received->children--, pair->receives->children--;
    }
    count("pairs", -1), count("queue_bytes", -queue_bytes(&pair->capacity));
    for (unsigned index = 0; index < pair->capacity.max_send_wr; index++) free(pair->ring[index].bytes);
    free(pair->ring), free(pair->own.ring);
    destroy(pair);
    return fails(__func__) ? errno : 0;
}

static int ibv_post_recv(void *object, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    struct pair *pair = object;
    LOCKED;
    *refused = request;
    require(pair->state != IBV_QPS_RESET, "a pair takes receives only from INIT on");
    if (fails(__func__)) return errno;
    post_receives(&pair->own, request);
    if (pair->state == IBV_QPS_ERR) fail_pair(pair);
    return 0;
}

/* Completes a transfer that `model` plays, if nothing real is ahead of it. */
static bool is_modelled(struct pair *pair, struct ibv_send_wr *request) {
    bool is_transfer = request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_READ;
    if (!is_transfer || !(request->wr.rdma.rkey & MODELLED_KEY) || pair->done != pair->posted) return false;
    uint64_t ready_at = 0, *busy_until = &pair->context->busy_until;
    if (model == COSTS_TIME) {
        uint64_t start = now() > *busy_until ? now() : *busy_until;
        *busy_until = start + paging_time(request->sg_list) + request->sg_list->length / 25;
        /* A round trip. */
        ready_at = *busy_until + 2000;
    }
    if (request->send_flags & IBV_SEND_SIGNALED)
        complete(pair->sent, (struct completion){{request->wr_id, .qp_num = pair->verbs.qp_num}, pair, 0, ready_at});
    return true;
}

static int ibv_post_send(void *object, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
    static const char *devices[] = {"bytes_0", "bytes_1", "bytes_2", "bytes_3", "bytes_4", "bytes_5", "bytes_6", "bytes_7"};
    struct pair *pair = object;
    while (model && request && is_modelled(pair, request)) request = request->next;
    if (!request) return 0;
    LOCKED;
    *refused = request;
    if (fails(__func__)) return errno;
    require(pair->state >= IBV_QPS_RTS && pair->type != IBV_QPT_XRC_RECV, "a pair sends only from RTS on");
    for (; request; request = request->next) {
        require(pair->posted - pair->freed < pair->capacity.max_send_wr, "a send queue never overflows");
        struct request *copy = &pair->ring[pair->posted++ % pair->capacity.max_send_wr];
        copy->verbs = *request, copy->has_waited = false;
        copy->piece = request->num_sge ? *request->sg_list : (struct ibv_sge){0};
        require(!request->num_sge || copy->piece.length, "no piece is empty");
        require(copy->piece.length <= option("max_msg", 1 << 30), "a request fits max_msg_sz");
        if (request->send_flags & IBV_SEND_INLINE) {
            require(!fetches(request), "a read or an atomic is not inline");
            require(copy->piece.length <= pair->capacity.max_inline_data, "inline bytes fit");
            copy->bytes = calloc(copy->piece.length + 1, 1);
            if (!option("inline_fault", 0)) memcpy(copy->bytes, (void *)copy->piece.addr, copy->piece.length);
            count("inline", 1);
        }
        if (is_atomic(request))
            require(copy->piece.length == 8 && (copy->piece.addr | request->wr.atomic.remote_addr) % 8 == 0,
                    "an atomic has aligned words at both ends");
        const char *kind = request->opcode == IBV_WR_RDMA_WRITE ? "writes" : "sends";
        count(is_atomic(request) ? "atomics" : fetches(request) ? "reads" : kind, 1);
        count("signalled", !!(request->send_flags & IBV_SEND_SIGNALED));
        count(devices[pair->context->device], copy->piece.length);
    }
    if (pair->state == IBV_QPS_ERR) fail_pair(pair);
    pthread_cond_broadcast(&changed);
    return 0;
}

void fill_pair_calls(struct verbs_context *extended) {
    extended->context.ops.post_send = ibv_post_send;
    extended->context.ops.post_recv = ibv_post_recv;
    extended->create_qp_ex = ibv_create_qp_ex;
}
