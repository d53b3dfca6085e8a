/* Shows the race checker how GCC's OpenMP orders threads. The linker sends a program's calls here with --wrap, and takes
 * this file only if there are any. capi/install/install has the flags.
 *
 * Inside a parallel region each thread is a strand, and so is each section, which any thread might have run. Each kind
 * of construct has one name for all its instances, which can only hide a race. */

#include <stdbool.h>
#include <string.h>

#include "check_backend.h"

enum { STRANDS = 256, HAS_DEPENDENCES = 8 };

static char forked, joined, barrier, ordered, critical, task_made, task_done;
static __thread char before_sections, after_sections;
/* The strand of a thread that is running a section, and otherwise 0. */
static __thread uint32_t own_strand;

typedef void Body(void *);

struct region {
    Body *body;
    void *data;
};

static void run_region(void *given) {
    static uint32_t threads;
    static __thread uint32_t strand;
    if (!strand) strand = 1 + __atomic_fetch_add(&threads, 1, __ATOMIC_RELAXED) % STRANDS;
    struct region *region = given;
    uint32_t before = farside_check_switch_strand(strand), outer = own_strand;
    own_strand = 0;
    farside_check_acquire(&forked);
    region->body(region->data);
    farside_check_release(&joined);
    own_strand = outer;
    farside_check_switch_strand(before);
}

#define WRAP(result, name, parameters) result __real_##name parameters; result __wrap_##name parameters
#define FORKING(name, parameters, ...) \
    WRAP(void, name, parameters) { \
        struct region region = {body, data}; \
        farside_check_release(&forked); \
        __real_##name(run_region, &region, __VA_ARGS__); \
        farside_check_acquire(&joined), farside_check_acquire(&task_done); \
    }
FORKING(GOMP_parallel, (Body * body, void *data, unsigned threads, unsigned flags), threads, flags)
FORKING(GOMP_parallel_sections, (Body * body, void *data, unsigned threads, unsigned count, unsigned flags), threads, count, flags)

static unsigned enter_section(unsigned section) {
    if (own_strand) {
        farside_check_release(&after_sections);
        farside_check_switch_strand(own_strand);
        own_strand = 0;
    } else {
        farside_check_release(&before_sections);
    }
    if (section) own_strand = farside_check_switch_strand(1 + STRANDS + section % STRANDS);
    /* A thread that is no strand stays so. */
    if (section && !own_strand) farside_check_switch_strand(0);
    farside_check_acquire(section ? &before_sections : &after_sections);
    return section;
}

WRAP(unsigned, GOMP_sections_start, (unsigned count)) { return enter_section(__real_GOMP_sections_start(count)); }
WRAP(unsigned, GOMP_sections_next, (void)) { return enter_section(__real_GOMP_sections_next()); }

#define MEETING(name) \
    WRAP(void, name, (void)) { \
        farside_check_release(&barrier), __real_##name(); \
        farside_check_acquire(&barrier), farside_check_acquire(&task_done); \
    }
MEETING(GOMP_barrier)
MEETING(GOMP_loop_end)
MEETING(GOMP_sections_end)

#define TAKING(name, parameters, arguments, what) WRAP(void, name, parameters) { __real_##name arguments, farside_check_acquire(what); }
#define GIVING(name, parameters, arguments, what) WRAP(void, name, parameters) { farside_check_release(what), __real_##name arguments; }
TAKING(GOMP_ordered_start, (void), (), &ordered)
GIVING(GOMP_ordered_end, (void), (), &ordered)
TAKING(GOMP_critical_start, (void), (), &critical)
GIVING(GOMP_critical_end, (void), (), &critical)
TAKING(GOMP_critical_name_start, (void **name), (name), name)
GIVING(GOMP_critical_name_end, (void **name), (name), name)
TAKING(omp_set_lock, (void *lock), (lock), lock)
GIVING(omp_unset_lock, (void *lock), (lock), lock)
TAKING(omp_set_nest_lock, (void *lock), (lock), lock)
GIVING(omp_unset_nest_lock, (void *lock), (lock), lock)
TAKING(GOMP_taskwait, (void), (), &task_done)
TAKING(GOMP_taskgroup_end, (void), (), &task_done)

/* The runtime copies this, and then the task's own data behind it, at the data's alignment. */
struct task {
    Body *body;
    void (*copy)(void *, void *);
    void *data;
    long bytes, offset;
    unsigned flags;
};

static void copy_task(void *to, void *from) {
    struct task *task = memcpy(to, from, sizeof *task);
    if (task->copy) task->copy((char *)to + task->offset, task->data);
    else if (task->bytes) memcpy((char *)to + task->offset, task->data, (size_t)task->bytes);
}

static void run_task(void *given) {
    struct task *task = given;
    farside_check_acquire(&task_made);
    if (task->flags & HAS_DEPENDENCES) farside_check_acquire(&task_done);
    task->body((char *)given + task->offset);
    farside_check_release(&task_done);
}

WRAP(void, GOMP_task, (Body * body, void *data, void (*copy)(void *, void *), long bytes, long alignment, bool is_deferred,
                       unsigned flags, void **dependences, int priority, void *detach)) {
    long whole = alignment > 16 ? alignment : 16;
    struct task task = {body, copy, data, bytes, ((long)sizeof task + whole - 1) / whole * whole, flags};
    farside_check_release(&task_made);
    /* The runtime writes the event of a detached task into the first word of its data. */
    if (detach) __real_GOMP_task(body, data, copy, bytes, alignment, is_deferred, flags, dependences, priority, detach);
    else __real_GOMP_task(run_task, &task, copy_task, task.offset + bytes, whole, is_deferred, flags, dependences, priority, detach);
}
