/* The fabric. While a process has a queue pair, one thread carries out its requests and another answers its peers'.
 * A pair's number starts with the number of the socket on which its process listens. */
#include "stand_in.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

/* A request's header. Its payload follows it, or for a read or an atomic follows the status that comes back. */
struct packet {
    struct ibv_send_wr request;
    struct ibv_qp_attr path, sending;
    uint32_t source, length, host, subnet, gid_type;
    uint16_t pkey;
};

static int listener, users;
static unsigned station;
static bool closing;
static pthread_t threads[2];

static bool move(int socket, void *bytes, size_t length, bool out) {
    for (size_t done = 0; done < length;) {
        char *rest = (char *)bytes + done;
        ssize_t step = out ? send(socket, rest, length - done, MSG_NOSIGNAL) : recv(socket, rest, length - done, 0);
        if (step <= 0) return false;
        done += step;
    }
    return true;
}

static int open_socket(unsigned number, bool listens) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *fabric = option_text("fabric") ? option_text("fabric") : "";
    snprintf(address.sun_path + 1, 100, "verbs-stand-in-%.*s-%u", (int)strcspn(fabric, " "), fabric, number);
    int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    void *name = &address;
    if (listens ? !bind(opened, name, sizeof address) && !listen(opened, 4096) : !connect(opened, name, sizeof address))
        return opened;
    close(opened);
    return -1;
}

static uint32_t network_of(int device, int port) {
    return port_option("subnet", device, port, 1) << 8 | port_option("wiring", device, port, 0);
}

/* Whether the fabric would bring the packet to the pair. */
static bool arrives(struct packet *packet, struct pair *pair) {
    if (!pair || breakage || pair->state < IBV_QPS_RTR || pair->state == IBV_QPS_ERR) return false;
    struct ibv_ah_attr *path = &packet->path.ah_attr;
    struct ibv_gid_entry ours;
    int device = pair->domain->context->device, port = pair->init.port_num;
    gid_of(device, port, pair->path.ah_attr.grh.sgid_index, &ours);
    bool roce = port_option("roce", device, port, 0), needs_header = roce || port_option("grh", device, port, 0);
    bool addressed = path->dlid == lid_of(device, port) &&
                     (path->is_global ? !memcmp(&path->grh.dgid, &ours.gid, 16) : !needs_header);
    unsigned mtu = 128u << packet->path.path_mtu, longest = packet->length < mtu ? packet->length : mtu;
    return addressed && packet->subnet == network_of(device, port) && packet->gid_type == ours.gid_type &&
           packet->pkey == pkey_at(pair->init.pkey_index) && longest <= option("wire_mtu", 4096) &&
           packet->host != option("deaf_to", -1) && packet->source == pair->path.dest_qp_num &&
           packet->sending.sq_psn == pair->path.rq_psn;
}

static uint32_t apply_atomic(struct pair *pair, struct ibv_send_wr *request, char *answer) {
    unsigned access = IBV_ACCESS_REMOTE_ATOMIC;
    long fault = option("atomic_fault", 0);
    uint64_t *word = (void *)reach(pair->domain, request->wr.atomic.rkey, request->wr.atomic.remote_addr, 8, access);
    if (fault == ATOMICS_REFUSED) return IBV_WC_REM_INV_REQ_ERR;
    if (!word || !(pair->init.qp_access_flags & access)) return IBV_WC_REM_ACCESS_ERR;
    uint64_t operand = request->wr.atomic.compare_add, stored = __atomic_load_n(word, __ATOMIC_SEQ_CST), old;
    for (;;) {
        old = fault == WORD_SWAPPED ? __builtin_bswap64(stored) : stored;
        bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
        uint64_t new = adds ? old + operand : old == operand ? request->wr.atomic.swap : old;
        if (fault == WORD_SWAPPED) new = __builtin_bswap64(new);
        if (option("atomics", 0) != IBV_ATOMIC_GLOB) {
            for (volatile int pause = 0; pause < 5000; pause++) continue;
            __atomic_store_n(word, new, __ATOMIC_SEQ_CST);
            break;
        }
        if (__atomic_compare_exchange_n(word, &stored, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) break;
    }
    if (fault == ANSWER_SWAPPED) old = __builtin_bswap64(old);
    memcpy(answer, &old, 8);
    return IBV_WC_SUCCESS;
}

/* Applies a peer's request, and returns its status. */
static uint32_t apply(struct packet *packet, char *payload) {
    LOCKED;
    struct pair *pair = pairs[packet->path.dest_qp_num % MOST_PAIRS];
    if (!arrives(packet, pair)) return IBV_WC_RETRY_EXC_ERR;
    long active_mtu = port_option("mtu", pair->domain->context->device, pair->init.port_num, IBV_MTU_4096);
    require(packet->path.path_mtu == pair->path.path_mtu && pair->path.path_mtu <= active_mtu, "both ends have one MTU");
    require(packet->sending.max_rd_atomic <= pair->path.max_dest_rd_atomic, "reads fit the responder");
    require(packet->length <= option("max_msg", 1 << 30), "a request fits the responder's max_msg_sz");
    struct ibv_send_wr *request = &packet->request;
    if (request->opcode == IBV_WR_SEND_WITH_IMM) {
        struct receive_queue *queue = pair->receives;
        require(queue->head != queue->tail, "the receiver is ready");
        struct receive next = queue->ring[queue->head++ % queue->size];
        char *place = reach(pair->domain, next.piece.lkey, next.piece.addr, next.piece.length, IBV_ACCESS_LOCAL_WRITE);
        require(place && packet->length <= next.piece.length, "a receive is registered, and large enough");
        memcpy(place, payload, packet->length);
        complete(pair, (struct ibv_wc){.wr_id = next.id, .byte_len = packet->length, .imm_data = request->imm_data}, 0);
        return IBV_WC_SUCCESS;
    }
    if (is_atomic(request)) return apply_atomic(pair, request, payload);
    bool reads = fetches(request);
    unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    char *place = reach(pair->domain, request->wr.rdma.rkey, request->wr.rdma.remote_addr, packet->length, access);
    if (!place || !(pair->init.qp_access_flags & access)) return IBV_WC_REM_ACCESS_ERR;
    memcpy(reads ? payload : place, reads ? place : payload, packet->length);
    return IBV_WC_SUCCESS;
}

static bool answer(int socket) {
    struct packet packet;
    if (!move(socket, &packet, sizeof packet, false)) return false;
    char *payload = malloc(packet.length + 1);
    bool reads = fetches(&packet.request), open = reads || move(socket, payload, packet.length, false);
    if (open) {
        uint32_t status = apply(&packet, payload);
        open = move(socket, &status, sizeof status, true) && (!reads || status || move(socket, payload, packet.length, true));
    }
    free(payload);
    return open;
}

static void *respond(void *unused) {
    static struct pollfd sockets[MOST_PAIRS];
    int open = 1;
    sockets[0] = (struct pollfd){.fd = listener, .events = POLLIN};
    while (poll(sockets, open, -1) < 0 || !(sockets[0].revents & POLLHUP)) {
        for (int index = open - 1; index > 0; index--) {
            if (!sockets[index].revents || answer(sockets[index].fd)) continue;
            close(sockets[index].fd);
            sockets[index] = sockets[--open];
        }
        int accepted = sockets[0].revents ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (accepted >= 0) sockets[open++] = (struct pollfd){.fd = accepted, .events = POLLIN};
    }
    while (open) close(sockets[--open].fd);
    return unused;
}

/* Carries out one request, letting go of the lock while it travels, and returns its status. */
static uint32_t transmit(struct pair *pair, struct request *request) {
    int device = pair->domain->context->device, port = pair->init.port_num;
    struct ibv_gid_entry source;
    require(gid_of(device, port, pair->path.ah_attr.grh.sgid_index, &source), "the source GID exists");
    struct ibv_sge piece = request->piece;
    struct packet packet = {
        request->verbs, pair->path, pair->sending, pair->verbs.qp_num, piece.length, option("host", 0),
        network_of(device, port), source.gid_type, pkey_at(pair->init.pkey_index),
    };
    bool reads = fetches(&request->verbs);
    char *local = request->bytes;
    if (piece.length && !(request->verbs.send_flags & IBV_SEND_INLINE))
        local = reach(pair->domain, piece.lkey, piece.addr, piece.length, reads ? IBV_ACCESS_LOCAL_WRITE : 0);
    require(local, "a request's memory is registered until it completes");

    if (piece.length == option("refused", -1)) return IBV_WC_REM_ACCESS_ERR;

    uint32_t status;
    pair->on_the_wire = true;
    pthread_mutex_unlock(&lock);
    if (pair->socket < 0) pair->socket = open_socket(pair->path.dest_qp_num / MOST_PAIRS, false);
    bool passed = move(pair->socket, &packet, sizeof packet, true) &&
                  (reads || move(pair->socket, local, piece.length, true)) &&
                  move(pair->socket, &status, sizeof status, false) &&
                  (!reads || status || move(pair->socket, local, piece.length, false));
    pthread_mutex_lock(&lock);
    pair->on_the_wire = false;
    pthread_cond_broadcast(&changed);
    return passed ? status : IBV_WC_RETRY_EXC_ERR;
}

/* A lost request fails only after a while, as it does when the device tries again. Meanwhile a job may end. */
static bool outlives_retries(int index) {
    struct pair *pair = pairs[index];
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    long long wait = end.tv_nsec + (4096LL << pair->sending.timeout) * (pair->sending.retry_cnt + 1);
    end = (struct timespec){end.tv_sec + wait / 1000000000, wait % 1000000000};
    uint32_t first_packet = pair->sending.sq_psn;
    do {
        if (!pairs[index] || pairs[index]->sending.sq_psn != first_packet) return false;
    } while (pthread_cond_timedwait(&changed, &lock, &end) != ETIMEDOUT);
    return pairs[index] && pairs[index]->sending.sq_psn == first_packet;
}

static bool advance(int index) {
    struct pair *pair = pairs[index];
    if (!pair || pair->done == pair->posted || breakage == DEVICE_DEAD) return false;
    struct request *request = &pair->ring[pair->done % pair->capacity.max_send_wr];
    uint32_t status = pair->state == IBV_QPS_ERR || breakage == PAIR_DEAD ? IBV_WC_WR_FLUSH_ERR
                      : breakage                                          ? IBV_WC_RETRY_EXC_ERR
                                                                          : transmit(pair, request);
    if (status == IBV_WC_RETRY_EXC_ERR && !outlives_retries(index)) return true;
    pair->done++;
    if (status) pair->state = IBV_QPS_ERR;
    if (status || request->verbs.send_flags & IBV_SEND_SIGNALED) {
        complete(pair, (struct ibv_wc){.wr_id = request->verbs.wr_id, .status = status}, pair->done - pair->reported);
        pair->reported = pair->done;
    }
    return true;
}

static void *request(void *unused) {
    LOCKED;
    while (!closing) {
        bool busy = false;
        for (int index = 0, seen = 0; index < MOST_PAIRS && seen < users; index++) {
            seen += !!pairs[index];
            busy |= advance(index);
        }
        if (!busy && !closing) pthread_cond_wait(&changed, &lock);
    }
    return unused;
}

unsigned wire_open(void) {
    while (closing) pthread_cond_wait(&changed, &lock);
    if (users++) return station;
    for (station = 1; (listener = open_socket(station, true)) < 0; station++) require(station < 4095, "a socket opens");
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&threads[0], NULL, respond, NULL);
    pthread_create(&threads[1], NULL, request, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return station;
}

void wire_close(void) {
    pthread_cond_broadcast(&changed);
    if (--users) return;
    closing = true;
    shutdown(listener, SHUT_RDWR);
    pthread_mutex_unlock(&lock);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    pthread_mutex_lock(&lock);
    closing = false;
    pthread_cond_broadcast(&changed);
}
