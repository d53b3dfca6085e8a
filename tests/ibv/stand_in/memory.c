/* Protection domains and regions. Here and in the other files, a call that destroys does so even if it fails. */
#include "stand_in.h"

#include <sys/mman.h>

static struct region *regions;
/* As on mlx5, the next region gets the key that was freed last. */
static uint32_t freed_key;

struct domain *ibv_alloc_pd(void *verbs) {
    LOCKED;
    if (fails(__func__)) return NULL;
    struct domain *domain = create(sizeof *domain);
    domain->context = context_of(verbs);
    domain->context->children++;
    return domain;
}

int ibv_dealloc_pd(struct domain *domain) {
    LOCKED;
    require(!domain->children, "a domain is freed after its objects");
    domain->context->children--;
    destroy(domain);
    return fails(__func__) ? errno : 0;
}

static void pin(struct region *region, int direction) {
    uint64_t start = region->base / getpagesize() * getpagesize();
    if (region->access & IBV_ACCESS_ON_DEMAND) return;
    gauge("pinned_bytes", "most_pinned_bytes", direction * (long)region->length);
    if (option("old_kernel", 0))
        madvise((void *)start, region->base + region->length - start, direction > 0 ? MADV_DONTFORK : MADV_DOFORK);
}

static uint64_t registration_time(uint64_t length) { return 16000 + length * 6 / 100; }

static struct region *register_memory(struct domain *domain, uint64_t base, size_t length, uint64_t address, unsigned access) {
    static uint32_t keys;
    bool on_demand = access & IBV_ACCESS_ON_DEMAND;
    if (model == COSTS_TIME && !on_demand)
        for (uint64_t end = now() + registration_time(length); now() < end;) continue;
    LOCKED;
    if (fails("ibv_reg_mr")) return NULL;
    if (on_demand && !option("paging", 0)) return refuse(EOPNOTSUPP);
    if (access & IBV_ACCESS_REMOTE_ATOMIC && !option("atomics", 0)) return refuse(EINVAL);
    require(length && (on_demand || length <= (uint64_t)option("max_mr", -1)), "a region is neither empty nor above max_mr_size");
    struct region *region = create(sizeof *region);
    uint32_t key = freed_key ? freed_key : (keys += 2);
    freed_key = 0;
    uint32_t remote_key = (key + 1) | (model && length >= 1 << 20 ? MODELLED_KEY : 0);
    *region = (struct region){{.lkey = key, .rkey = remote_key}, domain, base, length, access, regions, address};
    if (access & IBV_ACCESS_RELAXED_ORDERING) count(access & IBV_ACCESS_REMOTE_WRITE ? "relaxed_remote" : "relaxed_local", 1);
    pin(region, 1);
    domain->children++;
    return regions = region;
}

/* As in libibverbs, the plain call drops the optional flags. */
struct region *ibv_reg_mr(struct domain *domain, void *base, size_t length, unsigned access) {
    return register_memory(domain, (uint64_t)base, length, (uint64_t)base, access & ~IBV_ACCESS_RELAXED_ORDERING);
}

struct region *ibv_reg_mr_iova2(struct domain *domain, void *base, size_t length, uint64_t iova, unsigned access) {
    require((iova ^ (uint64_t)base) % getpagesize() == 0, "a region's address has its memory's offset in a page");
    return register_memory(domain, (uint64_t)base, length, iova, access);
}

int ibv_dereg_mr(struct region *region) {
    LOCKED;
    settle(UINT64_MAX);
    struct region **link = &regions;
    while (*link != region) link = &(*link)->next;
    *link = region->next;
    freed_key = region->verbs.lkey;
    pin(region, -1);
    region->domain->children--;
    destroy(region);
    return fails(__func__) ? errno : 0;
}

static struct region *find(uint32_t key) {
    struct region *region = regions;
    while (region && key != region->verbs.lkey && key != region->verbs.rkey) region = region->next;
    return region;
}

static bool is_writable(uint64_t address, uint64_t length) {
    FILE *maps = fopen("/proc/self/maps", "re");
    require(maps, "the process's mappings can be read");
    unsigned long start, end;
    char writes;
    bool all = true;
    while (fscanf(maps, "%lx-%lx %*c%c%*[^\n]", &start, &end, &writes) == 3)
        all &= writes == 'w' || end <= address || start >= address + length;
    fclose(maps);
    return all;
}

/* The memory, if the key covers it with that access. */
char *reach(struct domain *domain, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
    bool remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    struct region *region = find(key);
    if (!region || key != (remote ? region->verbs.rkey : region->verbs.lkey) || region->domain != domain) return NULL;
    if (region->access & IBV_ACCESS_ON_DEMAND) count("paged", 1);
    if (region->access & IBV_ACCESS_ON_DEMAND && option("paging", 0) == 2) return NULL;
    /* mlx5 faults pages in with the region's access, whatever the request needs. */
    if (region->access & IBV_ACCESS_ON_DEMAND && region->access & IBV_ACCESS_LOCAL_WRITE && !is_writable(address, length)) return NULL;
    bool covers = address >= region->address && length <= region->length && address - region->address <= region->length - length;
    return covers && (region->access & access) == access ? (char *)(address - region->address + region->base) : NULL;
}

bool is_paged(uint32_t key) { return find(key) && find(key)->access & IBV_ACCESS_ON_DEMAND; }

bool is_relaxed(uint32_t remote_key) { return find(remote_key)->access & IBV_ACCESS_RELAXED_ORDERING; }

/* What the device spends on page faults for a piece. It keeps the pages of the latest pieces. */
uint64_t paging_time(const struct ibv_sge *piece) {
    static struct ibv_sge seen[256];
    static unsigned next;
    LOCKED;
    struct region *region = find(piece->lkey);
    if (!region || !(region->access & IBV_ACCESS_ON_DEMAND)) return 0;
    for (unsigned index = 0; index < 256; index++)
        if (seen[index].addr <= piece->addr && piece->addr + piece->length <= seen[index].addr + seen[index].length) return 0;
    seen[next++ % 256] = *piece;
    return registration_time(piece->length);
}
