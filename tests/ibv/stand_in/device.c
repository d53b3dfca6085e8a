/* Options, counts and injected faults; devices, ports and their events. */
#include "stand_in.h"

#include <arpa/inet.h>
#include <fcntl.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
int breakage;
bool ports_are_down;

static struct { const char *name; long value; } counts[64];
static long objects, unacknowledged_events;
static pid_t owner;

const char *option_text(const char *name) {
    size_t length = strlen(name);
    for (const char *word = getenv("VERBS_STAND_IN"); word; word = strchr(word, ' ')) {
        word += strspn(word, " ");
        if (!strncmp(word, name, length) && word[length] == '=') return word + length + 1;
    }
    return NULL;
}

long option(const char *name, long otherwise) { return port_option(name, 0, 1, otherwise); }

/* The last value in a list serves the remaining ports. */
long port_option(const char *name, int device, int port, long otherwise) {
    char *text = (char *)option_text(name);
    if (!text) return otherwise;
    long value = strtol(text, &text, 0);
    for (long skip = (device ? device * option("ports", 1) : 0) + port - 1; skip > 0 && *text == ','; skip--)
        value = strtol(text + 1, &text, 0);
    return value;
}

static long *counter(const char *name) {
    int index = 0;
    while (counts[index].name && strcmp(counts[index].name, name)) index++;
    counts[index].name = name;
    return &counts[index].value;
}

void count(const char *name, long by) { *counter(name) += by; }

void note(const char *name, long value) { *counter(name) = value; }

bool fails(const char *call) {
    long use = ++*counter(call);
    const char *fault = option_text("fail");
    size_t length = strlen(call);
    if (!fault || strncmp(fault, call, length) || fault[length] != ':') return false;
    long first = atol(fault + length + 1);
    if (use != first && !(use > first && option("sticky", 0))) return false;
    errno = (int)option("errno", EIO);
    return true;
}

void require(bool holds, const char *rule) {
    if (holds) return;
    fprintf(stderr, "stand-in: violation: %s\n", rule);
    abort();
}

void *create(size_t size) {
    owner = getpid();
    objects++;
    return calloc(1, size);
}

void destroy(void *object) {
    objects--;
    free(object);
}

int event_pipe(int *reading_end) {
    int ends[2];
    require(!pipe2(ends, O_CLOEXEC), "a pipe opens");
    *reading_end = ends[0];
    return ends[1];
}

__attribute__((destructor)) static void report(void) {
    if (owner != getpid()) return;
    if (objects || unacknowledged_events)
        fprintf(stderr, "stand-in: leak: %ld objects, %ld events\n", objects, unacknowledged_events);
    for (int index = 0; counts[index].name && option("report", 0); index++)
        fprintf(stderr, "stand-in: count %s %ld\n", counts[index].name, counts[index].value);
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

struct context *ibv_open_device(struct ibv_device *device) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct context *context = create(sizeof *context);
    context->device = device->name[3] - '0';
    context->verbs.cmd_fd = -1;
    context->event_pipe = event_pipe(&context->verbs.async_fd);
    fill_calls(&context->verbs);
    return context;
}

int ibv_close_device(struct context *context) {
    LOCKED;
    require(!context->children, "a device is closed after its objects");
    close(context->verbs.async_fd);
    close(context->event_pipe);
    destroy(context);
    return fails(__func__) ? -1 : 0;
}

int ibv_query_device(struct context *context, struct ibv_device_attr *attributes) {
    (void)context;
    LOCKED;
    if (fails(__func__)) return errno;
    *attributes = (struct ibv_device_attr){
        .fw_ver = "1.2.3", .max_mr_size = (uint64_t)option("max_mr", -1), .max_mr = 1 << 20, .max_qp = MOST_PAIRS,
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

int ibv_query_port(struct context *context, uint8_t port, struct ibv_port_attr *attributes) {
    LOCKED;
    if (fails(__func__)) return errno;
    if (breakage == DEVICE_DEAD) return EIO;
    int device = context->device;
    uint32_t state = ports_are_down ? IBV_PORT_DOWN : port_option("state", device, port, IBV_PORT_ACTIVE);
    *attributes = (struct ibv_port_attr){
        .state = state, .phys_state = state == IBV_PORT_DOWN ? 2 : 5, .lid = lid_of(device, port), .sm_lid = 1,
        .active_mtu = port_option("mtu", device, port, IBV_MTU_4096), .max_msg_sz = option("max_msg", 1 << 30),
        .gid_tbl_len = 8, .pkey_tbl_len = 4, .active_width = 2, .active_speed = port_option("speed", device, port, 32),
        .link_layer = port_option("roce", device, port, 0) ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = port_option("grh", device, port, 0) ? IBV_QPF_GRH_REQUIRED : 0,
    };
    return 0;
}

/* A RoCE port has its address twice, among holes: for v1 at index 2, and for v2 at an index that depends on the host. */
bool gid_of(int device, int port, int index, struct ibv_gid_entry *entry) {
    uint8_t host = option("host", 0), subnet = port_option("subnet", device, port, 1), place = device * 16 + port;
    if (!port_option("roce", device, port, 0)) {
        *entry = (struct ibv_gid_entry){.gid.raw = {0xfe, 0x80, [7] = subnet, [14] = host, place}};
        return index == 0;
    }
    *entry = (struct ibv_gid_entry){
        .gid.raw = {[10] = 0xff, 0xff, 198, 18, subnet, (uint8_t)(host * 64 + place)},
        .gid_type = index == 2 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2,
    };
    return option("gids", 1) && (index == 2 || index == 4 + host % 4);
}

int _ibv_query_gid_ex(struct context *context, int port, int index, struct ibv_gid_entry *entry, int flags, size_t size) {
    LOCKED;
    require(!flags && size == sizeof *entry, "a GID entry has its size");
    if (fails(__func__)) return errno;
    return gid_of(context->device, port, index, entry) ? 0 : ENODATA;
}

int ibv_query_gid(struct context *context, uint8_t port, int index, union ibv_gid *gid) {
    struct ibv_gid_entry entry;
    *gid = gid_of(context->device, port, index, &entry) ? entry.gid : (union ibv_gid){{0}};
    return 0;
}

/* The table's order depends on the host. */
uint16_t pkey_at(int index) {
    return index == 0 ? option("first_pkey", 0xffff) : index == 1 + option("host", 0) % 3 ? 0x8042 : 0;
}

int ibv_query_pkey(struct context *context, uint8_t port, int index, uint16_t *key) {
    (void)context, (void)port;
    LOCKED;
    *key = htons(pkey_at(index));
    return fails(__func__) ? -1 : 0;
}

int ibv_get_async_event(struct context *context, struct ibv_async_event *event) {
    LOCKED;
    if (fails(__func__) || read(context->verbs.async_fd, event, sizeof *event) < 0) return -1;
    unacknowledged_events++;
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    (void)event;
    LOCKED;
    unacknowledged_events--;
}
