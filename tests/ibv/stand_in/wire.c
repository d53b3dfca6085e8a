/* The fabric. While a process has a device open, one thread carries out its requests and another answers its peers'.
 * The pairs take turns, a burst at a time. A pair's or queue's number starts with that of its process's socket. */
#include "stand_in.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { MOST_STATIONS = 4096 };

static int listener;
static unsigned station;
static bool closing;
static pthread_t threads[2];
/* The requesting thread's socket to each station, plus one. */
static _Atomic int sockets[MOST_STATIONS];
/* XRC queues that are to be told of a message that will never be whole. */
static struct { uint32_t queue, pair; } abandoned[MOST_PAIRS];
static unsigned abandoned_count;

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

struct frame {
    struct burst burst;
    char payload[MOST_BURST];
};

/* How much of a frame travels out, or back. */
static size_t frame_length(const struct burst *burst, bool out) {
    bool has_bytes = (burst->step == WHOLE || burst->step == TAKE) &&
                     (out ? !fetches(&burst->request) : burst->request.opcode == IBV_WR_RDMA_READ);
    return sizeof *burst + (has_bytes ? burst->length : 0);
}

static bool answer(int socket) {
    static struct frame frame;
    if (!move(socket, &frame.burst, sizeof frame.burst, false)) return false;
    if (!move(socket, frame.payload, frame_length(&frame.burst, true) - sizeof frame.burst, false)) return false;
    frame.burst.status = respond(&frame.burst, frame.payload);
    return move(socket, &frame, frame_length(&frame.burst, false), true);
}

static void *answer_all(void *unused) {
    static struct pollfd watched[MOST_STATIONS];
    int open = 1;
    watched[0] = (struct pollfd){.fd = listener, .events = POLLIN};
    while (poll(watched, open, -1) < 0 || !(watched[0].revents & POLLHUP)) {
        for (int index = open - 1; index > 0; index--) {
            if (!watched[index].revents || answer(watched[index].fd)) continue;
            close(watched[index].fd);
            watched[index] = watched[--open];
        }
        int accepted = watched[0].revents ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (accepted >= 0) watched[open++] = (struct pollfd){.fd = accepted, .events = POLLIN};
    }
    while (open) close(watched[--open].fd);
    return unused;
}

static bool is_stopped(int socket) {
    struct ucred peer;
    char path[64], state = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) return false;
    sprintf(path, "/proc/%d/stat", peer.pid);
    FILE *file = fopen(path, "re");
    bool is_known = file && fscanf(file, "%*[^)]) %c", &state) == 1;
    if (file) fclose(file);
    return is_known && state == 'T';
}

/* Takes one step at the station of a pair or queue. */
static uint32_t exchange(struct frame *frame, int step, uint32_t number) {
    _Atomic int *known = &sockets[number / MOST_PAIRS % MOST_STATIONS];
    frame->burst.step = step;
    if (number / MOST_PAIRS == station) return frame->burst.status = respond(&frame->burst, frame->payload);
    bool needs_receive = (step == WHOLE || step == TAKE) && frame->burst.request.opcode == IBV_WR_SEND_WITH_IMM;
    if (needs_receive && option("starves", 0) && *known && is_stopped(*known - 1)) return NOT_READY;
    /* A socket that is known may lead to an earlier process. */
    if (*known && !move(*known - 1, frame, frame_length(&frame->burst, true), true)) close(*known - 1), *known = 0;
    if (!*known) {
        *known = open_socket(number / MOST_PAIRS, false) + 1;
        move(*known - 1, frame, frame_length(&frame->burst, true), true);
    }
    return move(*known - 1, frame, frame_length(&frame->burst, false), false) ? frame->burst.status : LOST;
}

static uint32_t travel(struct frame *frame) {
    uint32_t target = frame->burst.path.dest_qp_num;
    if (frame->burst.type == IBV_QPT_RC) return exchange(frame, WHOLE, target);
    uint32_t status = exchange(frame, ADMIT, target);
    if (status) return status;
    frame->burst.status = exchange(frame, TAKE, frame->burst.request.qp_type.xrc.remote_srqn);
    return exchange(frame, COMMIT, target);
}

static struct burst next_burst(struct pair *pair, struct request *request) {
    int device = pair->context->device, port = pair->init.port_num;
    /* Two packets of a message, so that a fault can fall in the middle of one. */
    uint32_t most = request->verbs.opcode == IBV_WR_SEND_WITH_IMM ? 256u << pair->path.path_mtu : MOST_BURST;
    uint32_t rest = request->piece.length - pair->offset;
    return (struct burst){
        .request = request->verbs, .path = pair->path, .sending = pair->sending, .source = pair->verbs.qp_num,
        .host = option("host", 0), .subnet = pair->source.gid.raw[port_option("roce", device, port, 0) ? 14 : 7],
        .wiring = port_option("wiring", device, port, 0), .routed = port_option("routed", device, port, 0),
        .gid_type = pair->source.gid_type, .type = pair->type, .pkey = pkey_at(pair->init.pkey_index),
        .packet = pair->next_packet, .offset = pair->offset, .length = rest < most ? rest : most, .total = request->piece.length,
    };
}

/* The oldest request's local memory, unless it is paged and that fails. */
static char *local_memory(struct pair *pair, struct request *request) {
    struct ibv_sge piece = request->piece;
    if (request->bytes || !piece.length) return request->bytes ? request->bytes : "";
    if (pair->type != IBV_QPT_RC && option("paging", 0) == 3 && is_paged(piece.lkey)) return NULL;
    char *local = reach(pair->domain, piece.lkey, piece.addr, piece.length, fetches(&request->verbs) ? IBV_ACCESS_LOCAL_WRITE : 0);
    require(local || is_paged(piece.lkey), "a request's memory is registered until it completes");
    return local;
}

static void fail_request(struct pair *pair, uint32_t status) {
    finish(pair, status);
    fail_pair(pair);
}

/* Acts on what became of a burst. */
static void conclude(struct pair *pair, struct request *request, struct frame *frame, uint32_t status) {
    struct burst *burst = &frame->burst;
    if (status == LOST && pair->tries++ > pair->sending.retry_cnt) return fail_request(pair, IBV_WC_RETRY_EXC_ERR);
    if (status == NOT_READY) require(pair->sending.rnr_retry == 7, "a sender waits for a receiver that is not ready");
    if (status == LOST || status == NOT_READY) {
        if (pair->resume_at != UINT64_MAX) pair->resume_at = now() + (status == LOST ? 4096ull << pair->sending.timeout : 200000);
        return;
    }
    if (status && status != DUPLICATE) return fail_request(pair, status);
    if (request->verbs.opcode == IBV_WR_RDMA_READ && burst->total > 128u << pair->path.path_mtu && take_breakage(READ_CUT_SHORT))
        return fail_request(pair, IBV_WC_SUCCESS);
    if (fetches(&request->verbs))
        memcpy(local_memory(pair, request) + pair->offset, is_atomic(&request->verbs) ? (char *)&burst->old : frame->payload, burst->length);
    pair->tries = 0, pair->offset += burst->length, pair->next_packet = (pair->next_packet + packets_in(burst)) & PACKET_MASK;
    if (pair->offset == burst->total) finish(pair, IBV_WC_SUCCESS);
}

/* Plays `refused_late` for the pair's oldest request. */
static void refuse_late(int index, struct request *read) {
    static struct frame frame;
    struct pair *pair = pairs[index];
    uint64_t serial = pair->serial;
    if (!read->has_waited) {
        read->has_waited = true, pair->resume_at = now() + 200000000;
        return;
    }
    for (unsigned next = pair->done; next != pair->posted;) {
        struct request *request = &pair->ring[next % pair->capacity.max_send_wr];
        if (request != read && request->verbs.send_flags & IBV_SEND_FENCE) break;
        frame.burst = next_burst(pair, request);
        if (!fetches(&request->verbs)) memcpy(frame.payload, local_memory(pair, request) + pair->offset, frame.burst.length);
        pthread_mutex_unlock(&lock);
        uint32_t status = request == read ? exchange(&frame, ACCEPT, frame.burst.path.dest_qp_num) : travel(&frame);
        pthread_mutex_lock(&lock);
        if (!pairs[index] || pairs[index]->serial != serial || pair->state == IBV_QPS_ERR) return;
        if (status) break;
        pair->offset += frame.burst.length, pair->next_packet = (pair->next_packet + packets_in(&frame.burst)) & PACKET_MASK;
        if (pair->offset == frame.burst.total) pair->offset = 0, next++;
    }
    count("refused_late", 1);
    fail_request(pair, IBV_WC_REM_ACCESS_ERR);
}

/* Sends one burst of the pair's oldest request, and lets go of the lock while it travels. */
static void transmit(int index) {
    static struct frame frame;
    struct pair *pair = pairs[index];
    struct request *request = &pair->ring[pair->done % pair->capacity.max_send_wr];
    char *local = local_memory(pair, request);
    if (!local) return fail_request(pair, IBV_WC_LOC_PROT_ERR);
    if (request->piece.length == option("refused", -1)) return fail_request(pair, IBV_WC_REM_ACCESS_ERR);
    if (request->verbs.opcode == IBV_WR_RDMA_READ && request->piece.length == option("refused_late", -1))
        return refuse_late(index, request);
    frame.burst = next_burst(pair, request);
    if (!fetches(&request->verbs)) memcpy(frame.payload, local + pair->offset, frame.burst.length);

    uint64_t serial = pair->serial;
    uint32_t status = LOST, port_mtu = 128u << mtu_of(pair->context->device, pair->init.port_num);
    bool fits = frame.burst.length <= port_mtu || 128u << pair->path.path_mtu <= port_mtu;
    if (pair->tries <= pair->sending.retry_cnt && step_passes(pair) && fits) {
        pthread_mutex_unlock(&lock);
        status = travel(&frame);
        pthread_mutex_lock(&lock);
        if (!pairs[index] || pairs[index]->serial != serial) return;
        if (status != LOST && !step_passes(pair)) status = LOST;
    }
    if (pair->state != IBV_QPS_ERR) conclude(pair, request, &frame, status);
}

void wire_abandon(uint32_t queue, uint32_t pair) {
    abandoned[abandoned_count].queue = queue, abandoned[abandoned_count++].pair = pair;
    pthread_cond_broadcast(&changed);
}

static void tell_of_abandoned(void) {
    static struct frame frame;
    uint32_t queue = frame.burst.request.qp_type.xrc.remote_srqn = abandoned[--abandoned_count].queue;
    frame.burst.path.dest_qp_num = abandoned[abandoned_count].pair;
    pthread_mutex_unlock(&lock);
    exchange(&frame, ABANDON, queue);
    pthread_mutex_lock(&lock);
}

static void *request_all(void *unused) {
    LOCKED;
    while (!closing) {
        uint64_t time = now(), next = settle(time);
        for (; abandoned_count; next = 0) tell_of_abandoned();
        for (int index = 0; index < pair_places; index++) {
            struct pair *pair = pairs[index];
            if (!pair || pair->done == pair->posted || is_broken(DEVICE_DEAD, pair->context->device, pair->init.port_num)) continue;
            if (pair->resume_at < next) next = pair->resume_at;
            if (pair->resume_at <= time) transmit(index), next = 0;
        }
        if (next && !closing) wait_until(next < time + 1000000000 ? next : time + 1000000000);
    }
    return unused;
}

unsigned wire_open(void) {
    while (closing) pthread_cond_wait(&changed, &lock);
    if (station) return station;
    for (station = 1; (listener = open_socket(station, true)) < 0; station++) require(station < MOST_STATIONS - 1, "a socket opens");
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&threads[0], NULL, answer_all, NULL);
    pthread_create(&threads[1], NULL, request_all, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return station;
}

void wire_close(void) {
    if (!station) return;
    closing = true;
    pthread_cond_broadcast(&changed);
    shutdown(listener, SHUT_RDWR);
    /* A peer that is stopped would never answer. */
    for (int index = 0; index < MOST_STATIONS; index++)
        if (sockets[index]) shutdown(sockets[index] - 1, SHUT_RDWR);
    pthread_mutex_unlock(&lock);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    pthread_mutex_lock(&lock);
    for (int index = 0; index < MOST_STATIONS; index++)
        if (sockets[index]) close(sockets[index] - 1), sockets[index] = 0;
    closing = false, station = 0;
    pthread_cond_broadcast(&changed);
}
