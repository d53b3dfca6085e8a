/* Devices and ports, their events, and the faults that strike them. */
#include "stand_in.h"

#include <arpa/inet.h>
#include <fcntl.h>

static int contexts;
/* What has broken, until when, and how often. */
static enum breakage broken;
static uint64_t mended_at;
static int breakages;

int event_pipe(int *reading_end) {
    int ends[2];
    require(!pipe2(ends, O_CLOEXEC), "a pipe opens");
    *reading_end = ends[0];
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    return ends[1];
}

void raise_event(struct context *context, struct ibv_async_event event) {
    if (write(context->event_pipe, &event, sizeof event) < 0) count("dropped_events", 1);
}

bool is_broken(enum breakage kind, int device, int port) {
    return broken == kind && now() < mended_at && port_option("breaks", device, port, 1);
}

bool take_breakage(enum breakage kind) {
    if (broken != kind) return false;
    broken = 0;
    return true;
}

static void strike(struct pair *pair) {
    broken = option("break", PORT_DOWN);
    mended_at = option("outage", 0) ? now() + 1000000 * option("outage", 0) : UINT64_MAX;
    note("breakages", ++breakages);
    struct ibv_async_event event = {.element.port_num = pair->init.port_num};
    if (broken == PORT_DOWN) event.event_type = IBV_EVENT_PORT_ERR;
    if (broken == ADDRESS_GONE) event.event_type = IBV_EVENT_GID_CHANGE;
    if (broken == DEVICE_DEAD) event.event_type = IBV_EVENT_DEVICE_FATAL;
    if (broken == PAIR_STUCK) pair->resume_at = UINT64_MAX;
    if (broken == PAIR_DEAD) {
        event = (struct ibv_async_event){.element.object = pair, .event_type = IBV_EVENT_QP_FATAL};
        fail_pair(pair);
    }
    if (event.event_type) raise_event(pair->context, event);
}

/* Counts a step on the wire, and says whether the pair and its port still work. */
bool step_passes(struct pair *pair) {
    static long steps, due = -1;
    static unsigned seed;
    int device = pair->context->device, port = pair->init.port_num;
    if (due < 0) due = option("break_after", 0), seed = option("host", 0) + due;
    bool is_down = is_broken(PORT_DOWN, device, port) || is_broken(ADDRESS_GONE, device, port);
    if (due && has_job_begun && !is_down && port_option("breaks", device, port, 1) && ++steps == due) {
        long every = option("break_every", 0);
        if (every) due += every / 2 + 1 + rand_r(&seed) % every;
        strike(pair);
    }
    return pair->state != IBV_QPS_ERR && !is_broken(PORT_DOWN, device, port) && !is_broken(ADDRESS_GONE, device, port) &&
           !is_broken(DEVICE_DEAD, device, port);
}

const char *ibv_get_sysfs_path(void) {
    static char path[4096] = "/nonexistent";
    if (option_text("sysfs")) sscanf(option_text("sysfs"), "%4095s", path);
    return path;
}

int ibv_is_fork_initialized(void) { return option("old_kernel", 0) ? IBV_FORK_DISABLED : IBV_FORK_UNNEEDED; }

int ibv_fork_init(void) {
    LOCKED;
    return fails(__func__) ? errno : 0;
}

const char *ibv_wc_status_str(unsigned status) { return status == IBV_WC_RETRY_EXC_ERR ? "too many retries" : "error"; }

const char *ibv_event_type_str(unsigned type) { return type == IBV_EVENT_QP_FATAL ? "dead queue pair" : "dead device"; }

struct ibv_device **ibv_get_device_list(int *length) {
    static struct ibv_device devices[8];
    LOCKED;
    if (fails(__func__)) return NULL;
    struct ibv_device **list = create(9 * sizeof *list);
    for (*length = 0; *length < option("devices", 1); ++*length) {
        struct ibv_device *device = list[*length] = &devices[*length];
        device->transport_type = (int)option("transport", IBV_TRANSPORT_IB);
        sprintf(device->name, "hca%d", *length);
        sprintf(device->dev_name, "stand-in%d", *length);
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    LOCKED;
    destroy(list);
}

uint64_t ibv_get_device_guid(struct ibv_device *device) {
    return option("guids", 1) ? option("host", 0) << 8 | device->name[3] : 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct context *context = create(sizeof *context);
    struct ibv_context *verbs = &context->extended.context;
    context->device = device->name[3] - '0';
    context->event_pipe = event_pipe(&verbs->async_fd);
    context->extended.sz = sizeof context->extended;
    verbs->cmd_fd = -1, verbs->abi_compat = (void *)-1, verbs->num_comp_vectors = option("vectors", 4);
    fill_queue_calls(&context->extended), fill_pair_calls(&context->extended);
    static long opened;
    note("devices_opened", opened |= 1 << context->device);
    contexts++;
    return verbs;
}

int ibv_close_device(struct ibv_context *verbs) {
    struct context *context = context_of(verbs);
    LOCKED;
    require(!context->children, "a device is closed after its objects");
    close(verbs->async_fd);
    close(context->event_pipe);
    destroy(context);
    if (!--contexts) wire_close();
    return fails(__func__) ? -1 : 0;
}

int ibv_query_device(struct ibv_context *verbs, struct ibv_device_attr *attributes) {
    (void)verbs;
    LOCKED;
    if (fails(__func__)) return errno;
    *attributes = (struct ibv_device_attr){
        .fw_ver = "1.2.3", .max_mr_size = (uint64_t)option("max_mr", -1), .max_mr = 1 << 20, .max_qp = 262144,
        .max_qp_wr = (int)option("max_wr", 4096), .max_cqe = (int)option("max_cqe", 65536),
        .max_qp_rd_atom = (int)option("reads", 4), .max_qp_init_rd_atom = (int)option("reads", 4),
        .atomic_cap = (int)option("atomics", IBV_ATOMIC_NONE),
        .max_srq_wr = (int)option("max_srq_wr", 4096), .phys_port_cnt = (uint8_t)option("ports", 1),
    };
    return 0;
}

uint16_t lid_of(int device, int port) {
    return port_option("roce", device, port, 0) ? 0 : (uint16_t)(option("host", 0) * 256 + device * 16 + port);
}

long mtu_of(int device, int port) {
    return is_broken(MTU_LOWERED, device, port) ? 3 : port_option("mtu", device, port, IBV_MTU_4096);
}

int ibv_query_port(struct ibv_context *verbs, uint8_t port, struct ibv_port_attr *attributes) {
    int device = context_of(verbs)->device;
    LOCKED;
    if (fails(__func__)) return errno;
    if (is_broken(DEVICE_DEAD, device, port)) return EIO;
    uint32_t state = is_broken(PORT_DOWN, device, port) ? IBV_PORT_DOWN : port_option("state", device, port, IBV_PORT_ACTIVE);
    *attributes = (struct ibv_port_attr){
        .state = state, .phys_state = state == IBV_PORT_DOWN ? 2 : 5, .lid = lid_of(device, port), .sm_lid = 1,
        .active_mtu = mtu_of(device, port), .max_msg_sz = option("max_msg", 1 << 30),
        .gid_tbl_len = 16, .pkey_tbl_len = 4, .active_width = 2, .active_speed = port_option("speed", device, port, 32),
        .link_layer = port_option("roce", device, port, 0) ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = port_option("grh", device, port, 0) ? IBV_QPF_GRH_REQUIRED : 0,
    };
    return 0;
}

/* A RoCE port has its address twice, among holes: for v1 at index 2, and for v2 at an index that depends on the host
 * and on the flaps so far. An address on a VLAN is at index 1. The third byte of an IPv4 address is its subnet. */
bool gid_of(int device, int port, int index, struct ibv_gid_entry *entry) {
    uint8_t host = option("host", 0), subnet = port_option("subnet", device, port, 1), place = device * 16 + port;
    if (!port_option("roce", device, port, 0)) {
        *entry = (struct ibv_gid_entry){.gid.raw = {0xfe, 0x80, [7] = subnet, [14] = host, place}};
        return index == 0;
    }
    long gids = is_broken(ADDRESS_GONE, device, port) ? 0 : port_option("gids", device, port, 1);
    bool has_moved = broken == PORT_DOWN && breakages % 2 && port_option("breaks", device, port, 1);
    *entry = (struct ibv_gid_entry){
        .gid.raw = {[10] = 0xff, 0xff, gids == 2 ? 169 : 198, gids == 2 ? 254 : 18, index == 1 ? VLAN_SUBNET : subnet,
                    (uint8_t)(host * 32 + device * 4 + port)},
        .gid_type = index == 2 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2,
    };
    return gids && (index == 2 || index == 4 + host % 4 + 4 * has_moved || (index == 1 && gids == 3));
}

int _ibv_query_gid_ex(void *verbs, int port, int index, struct ibv_gid_entry *entry, int flags, size_t size) {
    LOCKED;
    require(!flags && size == sizeof *entry, "a GID entry has its size");
    if (fails(__func__)) return errno;
    return gid_of(context_of(verbs)->device, port, index, entry) ? 0 : ENODATA;
}

int ibv_query_gid(void *verbs, uint8_t port, int index, union ibv_gid *gid) {
    struct ibv_gid_entry entry;
    *gid = gid_of(context_of(verbs)->device, port, index, &entry) ? entry.gid : (union ibv_gid){{0}};
    return 0;
}

/* The table's order depends on the host. */
uint16_t pkey_at(int index) {
    return index == 0 ? option("first_pkey", 0xffff) : index == 1 + option("host", 0) % 3 ? 0x8042 : 0;
}

int ibv_query_pkey(void *verbs, uint8_t port, int index, uint16_t *key) {
    (void)verbs, (void)port;
    LOCKED;
    *key = htons(pkey_at(index));
    return fails(__func__) ? -1 : 0;
}

int ibv_get_async_event(struct ibv_context *verbs, struct ibv_async_event *event) {
    LOCKED;
    if (fails(__func__) || read(verbs->async_fd, event, sizeof *event) < 0) return -1;
    count("unacknowledged_events", 1);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    (void)event;
    LOCKED;
    count("unacknowledged_events", -1);
}
