/* What Soft-RoCE does when its link flaps, with no farside in the way. Each of two guests runs this: it writes to the
 * other, reads the bytes back and compares them, until /tmp/stop exists. After any fault it connects a new queue pair.
 * It prints a line for each fault: `wrong`, `failed STATUS` or `hung`. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 256 << 10, PORT = 18600, HUNG = -1, HANG_SECONDS = 8 };

struct endpoint {
    union ibv_gid gid;
    uint64_t address;
    uint32_t key, number;
};

static struct { char sent[MOST], back[MOST], open[MOST]; } memory;
static struct ibv_context *device;
static struct ibv_pd *domain;
static struct ibv_mr *region;

static struct ibv_qp *create(struct ibv_cq *completions) {
    struct ibv_qp_init_attr request = {
        .send_cq = completions, .recv_cq = completions, .cap = {4, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *pair = ibv_create_qp(domain, &request);
    struct ibv_qp_attr bind = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    ibv_modify_qp(pair, &bind, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    return pair;
}

/* The index of the IPv4 address, once the link is up. */
static int find_address(union ibv_gid *gid) {
    for (int index = 0;; index = (index + 1) % 8, usleep(10000))
        if (!ibv_query_gid(device, 1, index, gid) && gid->raw[10] == 0xff && !gid->raw[0]) return index;
}

static struct endpoint describe(struct ibv_qp *pair) {
    struct endpoint ours = {.address = (uintptr_t)memory.open, .key = region->rkey, .number = pair->qp_num};
    find_address(&ours.gid);
    return ours;
}

static void join(struct ibv_qp *pair, const struct endpoint *theirs) {
    union ibv_gid ours;
    struct ibv_qp_attr path = {
        .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_4096, .dest_qp_num = theirs->number, .max_dest_rd_atomic = 4,
        .ah_attr = {.grh = {.dgid = theirs->gid, .hop_limit = 64}, .is_global = 1, .port_num = 1}};
    do path.ah_attr.grh.sgid_index = find_address(&ours);
    while (ibv_modify_qp(pair, &path, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS, .timeout = 17, .retry_cnt = 6, .rnr_retry = 6, .max_rd_atomic = 4};
    ibv_modify_qp(pair, &sending, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                      IBV_QP_MAX_QP_RD_ATOMIC);
}

static int run(struct ibv_qp *pair, const struct endpoint *theirs, int opcode, char *local, uint32_t length) {
    struct ibv_sge piece = {(uintptr_t)local, length, region->lkey};
    struct ibv_send_wr *refused, request = {
        .sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {theirs->address, theirs->key}};
    if (ibv_post_send(pair, &request, &refused)) return IBV_WC_GENERAL_ERR;
    struct ibv_wc completion;
    for (time_t end = time(NULL) + HANG_SECONDS; time(NULL) < end; usleep(200))
        if (ibv_poll_cq(pair->send_cq, 1, &completion)) return completion.status;
    return HUNG;
}

static bool round_trip(struct ibv_qp *pair, const struct endpoint *theirs) {
    uint32_t length = 1 + rand() % MOST;
    memset(memory.sent, 1 + rand() % 255, length);
    memset(memory.back, 0, length);
    int status = run(pair, theirs, IBV_WR_RDMA_WRITE, memory.sent, length);
    if (!status) status = run(pair, theirs, IBV_WR_RDMA_READ, memory.back, length);
    bool is_wrong = !status && memcmp(memory.sent, memory.back, length);
    struct ibv_qp_attr now;
    ibv_query_qp(pair, &now, IBV_QP_STATE, &(struct ibv_qp_init_attr){0});
    if (is_wrong)
        printf("wrong: a read of %u bytes succeeded with %zu in place, and the queue pair is in state %d\n", length,
               strnlen(memory.back, length), now.qp_state);
    if (status) status == HUNG ? printf("hung\n") : printf("failed %d\n", status);
    return !status && !is_wrong;
}

/* Answers each endpoint that the other guest sends with a new queue pair. */
static void *respond(void *listener) {
    int control = accept(*(int *)listener, NULL, NULL);
    struct ibv_cq *completions = ibv_create_cq(device, 8, NULL, NULL, 0);
    struct ibv_qp *pair = NULL;
    for (struct endpoint theirs; recv(control, &theirs, sizeof theirs, MSG_WAITALL) > 0;) {
        if (pair) ibv_destroy_qp(pair);
        join(pair = create(completions), &theirs);
        struct endpoint ours = describe(pair);
        send(control, &ours, sizeof ours, 0);
    }
    return NULL;
}

int main(int count, char **arguments) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (count != 2 || !devices || !devices[0]) return fprintf(stderr, "usage, on a host with a device: bare PEER\n"), 2;
    domain = ibv_alloc_pd(device = ibv_open_device(devices[0]));
    region = ibv_reg_mr(domain, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), control = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) return perror("listen"), 1;
    pthread_t responder;
    pthread_create(&responder, NULL, respond, &listener);
    inet_pton(AF_INET, arguments[1], &address.sin_addr);
    while (connect(control, (void *)&address, sizeof address)) usleep(100000);

    while (access("/tmp/stop", F_OK)) {
        struct ibv_cq *completions = ibv_create_cq(device, 8, NULL, NULL, 0);
        struct ibv_qp *pair = create(completions);
        struct endpoint ours = describe(pair), theirs;
        send(control, &ours, sizeof ours, 0);
        if (recv(control, &theirs, sizeof theirs, MSG_WAITALL) <= 0) return 1;
        join(pair, &theirs);
        while (access("/tmp/stop", F_OK) && round_trip(pair, &theirs)) continue;
        ibv_destroy_qp(pair);
        ibv_destroy_cq(completions);
    }
    close(control);
    return pthread_join(responder, NULL);
}
